"""How many tokens a run would score, for `plan`: counted among what is tokenized already, and guessed for the rest."""

from collections.abc import Callable
from dataclasses import dataclass

from data_pipeline.errors import DamagedFile
from data_pipeline.progress import compact, duration
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.names import compression_of
from data_pipeline.selection.documents import Blocks
from data_pipeline.stages.text.columns import Columns
from data_pipeline.stages.text.reference_model import last_rate
from data_pipeline.stages.text.tokenize import Tokenize

# For a guess at the tokens of files that were never read.
BYTES_PER_TOKEN = 4.3
BYTES_PER_RECORD = 3_000
COMPRESSION = 2.8


@dataclass(frozen=True)
class ToScore:
    tokens: int = 0
    at_most: bool = False
    guessed: bool = False
    rate: float | None = None
    """In tokens a second, as last measured."""

    def __add__(self, other: "ToScore") -> "ToScore":
        at_most, guessed = self.at_most or other.at_most, self.guessed or other.guessed
        return ToScore(self.tokens + other.tokens, at_most, guessed, self.rate or other.rate)

    @property
    def amount(self) -> str:
        amount = f"{'up to ' * self.at_most}{'about ' * self.guessed}{compact(self.tokens)} tokens"
        return f"{amount}, {duration(self.tokens / self.rate)}" if self.rate else amount

    def __str__(self) -> str:
        return f"score {self.amount}"


def estimate_scoring(
    columns: Columns, model_tokens: Tokenize, count_missing: Callable[[Blocks], int]
) -> ToScore | None:
    """From here on, the read-only context takes the files as they were last read for the present ones."""
    read, context = columns.duplicate_marks.read, columns.context
    unread = [] if read.stored() else read.unread_files()
    if last := read.stored() or context.last_read():
        context.results[read.name] = "", last
    judged = tuple(step for step in columns.steps if last and step.stored())
    missing = None
    if last and columns.duplicate_marks.stored() and model_tokens.stored():
        # Until a new training tokenizer has run, the model's lengths stand in for its own.
        known = Columns(columns.duplicate_marks, columns.tokens if columns.tokens.stored() else model_tokens, judged)
        # A step that has yet to run moves the quantiles of every column, so any document may pass those rules.
        rules = context.rules.model_copy(update={} if judged == columns.steps else {"columns": {}})
        try:
            missing = count_missing(known.screened(rules))
        except DamagedFile:
            missing = None
    files = {file.name: file for file in (last.files if last else [])}
    shards = [shard for file in files.values() for shard in file.shards]
    text, rows = sum(shard.text_bytes for shard in shards), sum(shard.rows for shard in shards)
    new = sum(file.size * (COMPRESSION if _is_compressed(file) else 1) for file in unread)
    if context.source.limit:
        new = min(new, context.source.limit * (text / rows if text else BYTES_PER_RECORD))
    guessed = round((new + (text if missing is None else 0)) / BYTES_PER_TOKEN)
    if not (tokens := (missing or 0) + guessed):
        return None
    # A file that was read before may still hold texts that have scores, and steps may yet drop documents.
    at_most = any(file.name in files for file in unread) or judged != columns.steps or bool(guessed and columns.steps)
    is_adaptive = context.settings.scoring and context.settings.scoring.adaptive
    return ToScore(tokens, at_most or bool(is_adaptive), bool(guessed), last_rate(context))


def _is_compressed(file: RawFile) -> bool:
    return bool(compression_of(file.name)) or file.format == "parquet"
