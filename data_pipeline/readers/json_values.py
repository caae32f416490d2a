"""JSON that is not one record a line: the elements of an array, or indented objects one after another.

The file is streamed, and only cut into pieces here. Past a syntax error nothing shows where the next record starts, so
unlike a broken line it fails the file.
"""

import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from data_pipeline.errors import UserError
from data_pipeline.readers import records

_READ_BYTES = 1 << 20
# A number or a word that the end of the buffer cuts looks whole, or broken, up to this far from that end.
_MARGIN = 32
_BETWEEN = re.compile(r"[ \t\r\n,]*")
_IN_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_IN_BRACKETS = re.compile(r'[^"\[\]{}]*+')
_SPANS_LINES = re.compile(rb"\s*(\[|\{([^\n]*[\[{,])?[ \t\r]*\n|\{\r)")

_scan = json.JSONDecoder(strict=False, parse_int=len).raw_decode


def spans_lines(head: bytes) -> bool:
    """Whether a `.json` file that starts so is for this module. Many are JSON Lines under another name."""
    return _SPANS_LINES.match(head) is not None


def json_values(stream: BinaryIO) -> Iterator[bytes]:
    window = _Window(stream)
    in_array = False
    while character := window.next_character():
        if character == ("]" if in_array else "["):
            in_array = not in_array
            window.at += 1
        else:
            yield window.take_value()
    if in_array:
        raise EOFError("its array is never closed")


class _Window:
    """The unread bytes, as Latin-1 so that characters are bytes and an invalid one costs only its own record."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._text, self._lines, self._ended = stream, "", 0, False
        self.at = 0

    def next_character(self) -> str:
        while True:
            self.at = _BETWEEN.match(self._text, self.at).end()  # type: ignore[union-attr]
            if self.at < len(self._text) or self._ended:
                return self._text[self.at : self.at + 1]
            self._extend()

    def take_value(self) -> bytes:
        while (end := self._end_of_value()) is None and len(self._text) - self.at <= self._most_held():
            self._extend()
        if end is None or end - self.at > records.MAX_DOCUMENT_BYTES:
            stand_in = records.stand_in(self._text[self.at : self.at + _MARGIN].encode("latin-1"))
            self._pass_value()
            return stand_in
        start, self.at = self.at, end
        return self._text[start:end].encode("latin-1")

    def _pass_value(self) -> None:
        """Moves past an object, array or string of any size, by its brackets and quotes alone."""
        line, depth, in_string = self._line(self.at), 0, False
        if self._text[self.at] not in '{["':
            raise UserError(f"broken JSON in line {line}: a number of {records.too_large()}")
        while True:
            self.at = (_IN_STRING if in_string else _IN_BRACKETS).match(self._text, self.at).end()  # type: ignore[union-attr]
            character = self._text[self.at : self.at + 1]
            if character in ("", "\\"):  # The buffer ends here, or in the middle of an escape.
                if self._ended:
                    raise EOFError(f"the value that starts in line {line} is never closed")
                self._extend()
                continue
            self.at += 1
            if character == '"':
                in_string = not in_string
            else:
                depth += 1 if character in "[{" else -1
            if not (depth or in_string):
                return

    def _end_of_value(self) -> int | None:
        """None if it takes more bytes to tell."""
        trusted = len(self._text) - (0 if self._ended else _MARGIN)
        try:
            end = _scan(self._text, self.at)[1]
        except RecursionError:
            raise UserError(f"line {self._line(self.at)} is nested too deeply") from None
        except json.JSONDecodeError as error:
            if not self._ended and (error.pos > trusted or error.msg.startswith("Unterminated")):
                return None
            raise UserError(
                f"broken JSON in line {self._line(error.pos)} ({error.msg.removesuffix(' at')}: "
                f"{self._text[error.pos : error.pos + 40]!r}). If the file was cut short, copy it again; if it has "
                "one record a line, set `format: jsonl`; if it is not UTF-8, set `encoding`"
            ) from None
        return end if end <= trusted else None

    def _extend(self) -> None:
        held = len(self._text) - self.at
        # Doubling keeps the repeated scans of a long value linear.
        more = self._stream.read(min(max(_READ_BYTES, held), self._most_held() + 1 - held))
        self._lines += self._text.count("\n", 0, self.at)
        self._text, self.at, self._ended = self._text[self.at :] + more.decode("latin-1"), 0, not more

    def _line(self, at: int) -> int:
        return self._lines + self._text.count("\n", 0, at) + 1

    @staticmethod
    def _most_held() -> int:
        return records.MAX_DOCUMENT_BYTES + _MARGIN
