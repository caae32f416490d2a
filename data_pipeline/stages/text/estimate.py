"""How much a model would have to read, for `plan`: counted among what is read already, and guessed for the rest."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from data_pipeline.errors import DamagedFile
from data_pipeline.progress import compact, duration
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.names import compression_of
from data_pipeline.selection.documents import Blocks
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.read import Read
from data_pipeline.stages.text.tokenize import Tokenize

# For a guess at the tokens of files that were never read.
BYTES_PER_TOKEN = 4.3
BYTES_PER_RECORD = 3_000
COMPRESSION = 2.8


@dataclass(frozen=True)
class ToScore:
    model: str
    signal: str | None = None
    count: int = 0
    unit: str = "tokens"
    """Or `documents`."""
    at_most: bool = False
    guessed: bool = False
    rate: float | None = None
    """In units a second, as last measured."""

    def __add__(self, other: "ToScore") -> "ToScore":
        at_most, guessed = self.at_most or other.at_most, self.guessed or other.guessed
        return replace(self, count=self.count + other.count, at_most=at_most, guessed=guessed)

    @property
    def label(self) -> str:
        model = os.path.basename(self.model) if os.path.isabs(self.model) else self.model
        return f"{self.signal} ({model})" if self.signal else model

    @property
    def amount(self) -> str:
        amount = f"{'up to ' * self.at_most}{'about ' * self.guessed}{compact(self.count)} {self.unit}"
        return f"{amount}, {duration(self.count / self.rate)}" if self.rate else amount

    def __str__(self) -> str:
        return f"{self.signal}: score {self.amount}" if self.signal else f"score {self.amount}"


def estimate_scoring(
    nothing: ToScore, columns: Columns, count_missing: Callable[[Blocks], int], tokens: Tokenize | None = None
) -> ToScore | None:
    """`nothing`, with its count: of the model's `tokens`, or of documents.

    From here on, the read-only context takes the files as they were last read for the present ones.
    """
    read, context = columns.duplicate_marks.read, columns.context
    unread = [] if is_read(read) else read.unread_files()
    if last := read.stored() or context.last_read():
        context.results.setdefault(read.name, ("", last))
    judged = tuple(step for step in columns.steps if last and step.stored())
    missing = None
    if last and columns.duplicate_marks.stored() and (not tokens or tokens.stored()):
        # Until a new training tokenizer has run, the model's lengths stand in for its own.
        lengths = columns.tokens if columns.tokens.stored() else tokens
        known = replace(columns, tokens=lengths or columns.tokens, steps=judged)
        # A step that has yet to run moves the quantiles of every column, so any document may pass those rules.
        rules = columns.rules.model_copy(update={} if judged == columns.steps else {"columns": {}})
        try:
            missing = count_missing(known.screened(rules)) if lengths or not columns.has_lengths else None
        except DamagedFile:
            missing = None
    files = {file.name: file for file in (last.files if last else [])}
    shards = [shard for file in files.values() for shard in file.shards]
    text, rows = sum(shard.text_bytes for shard in shards), sum(shard.rows for shard in shards)
    record_size = text / rows if text else BYTES_PER_RECORD
    new = sum(file.size * (COMPRESSION if _is_compressed(file) else 1) for file in unread)
    if context.source.limit:
        new = min(new, context.source.limit * record_size)
    guessed = round((new + (text if missing is None else 0)) / (BYTES_PER_TOKEN if tokens else record_size))
    if not (count := (missing or 0) + guessed):
        return None
    # A file that was read before may still hold texts that have scores, and steps may yet drop documents.
    at_most = any(file.name in files for file in unread) or judged != columns.steps or bool(guessed and columns.steps)
    return replace(nothing, count=count, at_most=at_most or nothing.at_most, guessed=bool(guessed))


def is_read(read: Read) -> bool:
    """Whether the present files are read, and not just taken to be by an earlier estimate."""
    return bool(read.stored() and read.context.results[read.name][0])


def _is_compressed(file: RawFile) -> bool:
    return bool(compression_of(file.name)) or file.format == "parquet"
