"""Progress of long steps: bars on a terminal, a plain line now and then anywhere else."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15
NAMES_SHOWN = 3


def compact(number: float) -> str:
    """1234567 as '1.23M'."""
    for limit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= limit * 0.9995:
            return f"{number / limit:.3g}{suffix}"
    return f"{number:.3g}"


def byte_size(count: float) -> str:
    for limit, unit in ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= limit * 0.9995:
            return f"{count / limit:.3g} {unit}"
    return f"{count:.0f} bytes"


def duration(seconds: float) -> str:
    for limit, unit, size in ((172_800, "days", 86_400), (5_400, "h", 3_600), (90, "min", 60)):
        if seconds >= limit:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: list[str]) -> str:
    """The first few."""
    return ", ".join(names[:NAMES_SHOWN]) + (", ..." if len(names) > NAMES_SHOWN else "")


@dataclass
class Meter:
    """How far one step has come."""

    label: str
    total: int
    unit: str
    done: int = 0
    seconds: float = 0.0
    """From the start to the latest advance."""
    _started: float = field(default_factory=time.monotonic)
    _reported: float = 0.0

    def advance(self, amount: int) -> None:
        self.done += amount
        self.seconds = time.monotonic() - self._started
        if display := _display.get():
            display.show(self)
        elif self.seconds - self._reported >= SECONDS_BETWEEN_LINES:
            self._reported = self.seconds
            log.info("%s: %s", self.label, self.describe())

    @property
    def rate(self) -> float:
        return self.done / self.seconds if self.seconds else 0.0

    def describe(self) -> str:
        def amount(number: float) -> str:
            return byte_size(number) if self.unit == "bytes" else f"{compact(number)} {self.unit}"

        text = f"{amount(self.done)} of {amount(self.total)}" if self.total else amount(self.done)
        if self.rate:
            text += f", {amount(self.rate)}/s"
        if self.rate and self.total > self.done:
            text += f", {duration((self.total - self.done) / self.rate)} left"
        return text


class Display(Protocol):
    def show(self, meter: Meter) -> None: ...
    def hide(self, meter: Meter) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)


def use_display(display: Display | None) -> None:
    _display.set(display)


@contextmanager
def track(label: str, total: int, unit: str) -> Iterator[Meter]:
    meter = Meter(label, total, unit)
    meter.advance(0)
    try:
        yield meter
    finally:
        if display := _display.get():
            display.hide(meter)
