"""A column from the user's own function, which is called in worker processes, a shard at a time."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from data_pipeline.config.signals import FunctionSignal
from data_pipeline.errors import UserError, file_and_line, naming
from data_pipeline.execution.cluster import WorkerDied
from data_pipeline.stages.dataset import place_as_set
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.column_steps import Measure, ShardStep
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.results import Measured, PlacedShard
from data_pipeline.store.fingerprint import checksum, fingerprint
from data_pipeline.store.place import Place
from data_pipeline.user_code.calling import FunctionFailed, call_on_records, common_type, kind_of
from data_pipeline.user_code.sources import UserFunction, read_function

SIGNAL_COLUMNS = Asset(
    "signal_columns", "A column for each of the user's functions under `signals`.", "measuring", "python"
)


class CallFunction(ShardStep):
    asset, plotted, alone = SIGNAL_COLUMNS, True, True
    reads = ["text", "id", "meta", "line", "fault"]  # noqa: RUF012

    def __init__(self, read: Read, column: str, signal: FunctionSignal) -> None:
        super().__init__(read)
        self.name, self.gives, self._column, self._signal = f"signals.{column}", (column,), column, signal

    @cached_property
    def _function(self) -> UserFunction:
        with naming(self.name):
            return read_function(self._signal.function, self.context.settings.folder, self._files)

    @cached_property
    def _files(self) -> list[Path]:
        """The files under `files`, with those in its folders."""
        paths = [path for given in map(Path, self._signal.files) for path in (given, *sorted(given.rglob("*")))]
        return [path for path in paths if not path.is_dir() and not {"__pycache__", ".git"} & set(path.parts)]

    @cached_property
    def _definition(self) -> dict[str, Any]:
        signal = self._signal.model_copy(update={"function": self._function.label, "files": ()})
        files = {place_as_set(self.context, str(file)): _content_of(self.name, file) for file in self._files}
        content = {"code": self._function.fingerprint} | ({"files": files} if files else {})
        return signal.model_dump(exclude_defaults=True) | content

    def key(self) -> dict[str, Any]:
        return {"signals": {self._column: self._definition}}

    @cached_property
    def folder(self) -> Place:
        """The column's name is no part of it, so renaming a signal computes nothing again."""
        return self.context.work / "signals" / fingerprint(self.version, self._definition, self.inputs())

    def inputs(self) -> str:
        return self.context.source.id_field  # The records have their id under that name.

    def measurer(self) -> Measure:
        return partial(_measure, self.name, self._function, self._signal.batched, self.context.source.id_field)

    def run(self, name: str) -> Measured:
        try:
            return super().run(name)
        except WorkerDied:
            raise UserError(
                f"{self.name}: a worker process died while it ran {self._function.label}. The function crashed or "
                "exited, or the machine ran out of memory. Finished shards are kept."
            ) from None

    def forecast(self) -> str:
        return f"call {self._function.label} on what is new"

    def facts(self, summary: Measured) -> dict[str, Any]:
        return {self._column: self._function.label}

    def gathered(self) -> Iterator[pa.Table]:
        files = self.types_of_shards()
        if (common := common_type(files)) is None:
            kinds = " and ".join(f"{kind_of(kind)} for {file}" for kind, file in files.items() if kind != pa.null())
            raise UserError(f"{self.name}: {self._function.label} returned {kinds}. A column has one kind of value.")
        return self.gathered_as(common)


def _content_of(setting: str, file: Path) -> str:
    try:
        status = file.stat()
        return _checksum(file, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise UserError(f"{setting}.files: cannot read {file}: {error.strerror}") from None


@lru_cache(maxsize=10_000)
def _checksum(file: Path, *stamp: int) -> str:
    """A model may be large, and the sensor asks every few seconds."""
    with file.open("rb") as stream:
        return fingerprint(checksum(stream))


def _measure(
    setting: str, function: UserFunction, batched: bool, id_field: str, shard: pa.Table, place: PlacedShard
) -> pa.Table:
    """Only the records that have a text are given to the function. The others get null."""
    rows = np.flatnonzero(has_text := shard["fault"].to_numpy() == 0)

    def where(at: int) -> str:
        line = shard["line"][rows[at]].as_py()
        return file_and_line(place.file, place.first_row + rows[at], line and place.lines_before + line)

    try:
        values = call_on_records(function, shard.filter(has_text), id_field, batched=batched)
    except FunctionFailed as failure:
        at = "" if failure.rows is None else " on " + " to ".join(dict.fromkeys(map(where, failure.rows)))
        raise UserError(f"{setting}: {function.label} failed{at}: {failure}") from None
    return pa.table({"value": values.take(pa.array(np.cumsum(has_text) - 1, mask=~has_text))})
