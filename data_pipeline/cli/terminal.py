"""How the commands print: results to standard output; progress, the log and errors to standard error."""

import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from data_pipeline.progress import Meter, use_display

# A document or a file name must not be able to steer the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(printable(text), flush=True)


def complain(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr, flush=True)


def say_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """`align` has `<` or `>` for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)).rstrip())


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = "Warning: " if record.levelno >= logging.WARNING else ""
        # Looked up each time: while bars are showing, it is rich's, which prints above them.
        print(warning + printable(record.getMessage()), file=sys.stderr, flush=True)


class _Bars:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

        label, detail = (
            TextColumn("{task.description}", markup=False),
            TextColumn("{task.fields[detail]}", markup=False),
        )
        self.progress = Progress(
            SpinnerColumn(),
            label,
            BarColumn(20),
            detail,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
        )
        self._tasks: dict[int, TaskID] = {}

    def show(self, meter: Meter) -> None:
        if id(meter) not in self._tasks:
            self.progress.start()  # Only while there is a bar: it would garble those of a download.
            self._tasks[id(meter)] = self.progress.add_task(meter.label, total=None, detail="")
        self.progress.update(
            self._tasks[id(meter)], total=meter.total or None, completed=meter.done, detail=meter.describe()
        )

    def hide(self, meter: Meter) -> None:
        self.progress.remove_task(self._tasks.pop(id(meter)))
        if not self._tasks:
            self.progress.stop()


@contextmanager
def showing_progress() -> Iterator[None]:
    logger, handler = logging.getLogger("data_pipeline"), _Log()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    use_display(_Bars() if sys.stderr.isatty() else None)
    try:
        yield
    finally:
        use_display(None)
        logger.removeHandler(handler)
