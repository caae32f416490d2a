"""The rules `in` and `not_in`: which values of a column a list holds."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.errors import UserError


def read_list(given: tuple[str, ...] | str) -> tuple[str, ...]:
    """`given` is the values, or the path of a file with one on each line."""
    if not isinstance(given, str):
        return given
    try:
        lines = Path(given).read_text("utf-8-sig").split("\n")
    except OSError as error:
        raise UserError(
            f"sampling.columns: cannot read the list {given}: {error.strerror}. Values go in brackets, as in [en, de]."
        ) from None
    except UnicodeDecodeError as error:
        raise UserError(f"sampling.columns: the list {given} is not UTF-8 text, at byte {error.start:,}.") from None
    return tuple(filter(None, map(str.strip, lines)))


class Listed:
    """A list of values. In a column of numbers, they count as numbers, and `true` as 1."""

    def __init__(self, column: str, given: tuple[str, ...] | str) -> None:
        self._column, self._texts = column, pa.array(read_list(given), pa.large_string())

    def holds(self, values: np.ndarray | pa.ChunkedArray) -> np.ndarray:
        if isinstance(values, np.ndarray):
            return np.isin(values, list(map(self._number, self._texts.to_pylist())))
        if values.type != pa.int64():
            return pc.is_in(values.cast(pa.large_string()), self._texts).to_numpy()
        numbers = (
            int(text) if text.lstrip("-").isdecimal() else self._number(text) for text in self._texts.to_pylist()
        )
        whole = [int(number) for number in numbers if abs(number) < 2**63 and number == int(number)]
        return pc.is_in(values, pa.array(whole, pa.int64())).to_numpy()

    def _number(self, text: str) -> float:
        try:
            return float({"true": "1", "false": "0"}.get(text.lower(), text))
        except ValueError:
            raise UserError(f"sampling.columns: '{self._column}' holds numbers, so it cannot be '{text}'.") from None
