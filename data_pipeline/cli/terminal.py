"""How the commands print: results to standard output; progress, the log and errors to standard error.

Names of files and the text of records reach all of these. None of them can steer the terminal, or pass for a message.
"""

import io
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from data_pipeline.errors import one_line
from data_pipeline.progress import Meter, use_display

_HEADING = re.compile(r"\s*(?:Error|Warning):")


def escape_what_cannot_be_encoded() -> None:
    """Standard output then does on an ASCII terminal what standard error always does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def say(text: str = "") -> None:
    """Prints a line, and any blank lines around it. A text of several lines is shown as a quotation, behind bars."""
    body = text.strip("\n")
    lines = [one_line(line) for line in body.split("\n")]
    if len(lines) > 1 or _HEADING.match(body):
        lines = [f"| {line}" for line in lines]
    print(text.replace(body, "\n".join(lines), 1), flush=True)


def complain(message: str) -> None:
    print(f"Error: {_as_one_message(message)}", file=sys.stderr, flush=True)


def say_table(rows: Sequence[Sequence[str]], align: str) -> None:
    """`align` has `<` or `>` for each column."""
    rows = [[one_line(cell).replace("\t", r"\t") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)).rstrip())


def _as_one_message(message: str) -> str:
    """Every further line is indented. One that reads like the start of a message stays on the line before it."""
    first, *others = map(one_line, message.rstrip("\n").split("\n"))
    return first + "".join(
        rf"\n{line}" if _HEADING.match(line) else f"\n  {line.removeprefix('  ')}" for line in others
    )


class _Log(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        message = _as_one_message(record.getMessage())
        start = "Warning: " if record.levelno >= logging.WARNING else "| " if _HEADING.match(message) else ""
        # Looked up each time: while bars are showing, it is rich's, which prints above them.
        print(start + message, file=sys.stderr, flush=True)


class _Bars:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TaskID, TextColumn

        label, detail = (
            TextColumn("{task.description}", markup=False),
            TextColumn("{task.fields[detail]}", markup=False),
        )
        console = Console(stderr=True)
        self.progress = Progress(
            SpinnerColumn("line" if console.options.ascii_only else "dots"),
            label,
            BarColumn(20),
            detail,
            console=console,
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
        )
        self._tasks: dict[int, TaskID] = {}

    def show(self, meter: Meter) -> None:
        if id(meter) not in self._tasks:
            self.progress.start()  # Only while there is a bar: it would garble those of a download.
            self._tasks[id(meter)] = self.progress.add_task(one_line(meter.label), total=None, detail="")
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
