"""What a run would do for a source, and how long its scoring would take. Changes nothing."""

from copy import copy
from dataclasses import dataclass

from data_pipeline.errors import DamagedFile
from data_pipeline.progress import byte_size, compact, counted, duration
from data_pipeline.readers.listing import RawFile
from data_pipeline.readers.names import compression_of
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.inputs import Curated
from data_pipeline.stages.exports.published import wanted_exports
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.rates import last_rate
from data_pipeline.stages.results import Encoded, Files, Scores
from data_pipeline.stages.sources import why_unfinished
from data_pipeline.stages.status import encoded_name, files_to_read, why_stale
from data_pipeline.stages.tokenizers import framing, stored_tokenizer
from data_pipeline.store.manifests import load_manifest

# For a guess at the tokens of files that were never read.
BYTES_PER_TOKEN = 4.3
BYTES_PER_RECORD = 3_000
COMPRESSION = 2.8
MEDIA_STEPS = {
    "raw_media": "pair the records with their media, if any file changed",
    "media_shards": "decode and store what is new",
    "energon_dataset": "measure and publish",
}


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

    def __str__(self) -> str:
        amount = f"{'up to ' * self.at_most}{'about ' * self.guessed}{compact(self.tokens)} tokens"
        return f"{amount}, {duration(self.tokens / self.rate)}" if self.rate else amount


@dataclass(frozen=True)
class Plan:
    reasons: list[str]
    """Empty if the source is up to date."""
    steps: dict[str, str]
    """By asset."""
    scoring: ToScore | None = None


def plan(build: Build | MediaBuild) -> Plan:
    if isinstance(build, MediaBuild):
        return Plan(reasons := build.why_stale(), MEDIA_STEPS if reasons else {})
    if not (reasons := why_stale(build)):
        return Plan(why_unfinished(build), {})
    last = build.last_read()
    unread = files_to_read(build, last)
    same_files = last is not None and last.raw_state == build.raw_state
    encoded, curated = _encoded(build, last, model=False), _curated(build, last)
    steps = {}
    if not same_files:
        limit = f", up to {counted(build.source.limit, 'record')}" if build.source.limit else ""
        size = byte_size(sum(file.size for file in unread))
        steps["raw_corpus"] = f"read {counted(len(unread), 'file')} ({size}){limit}" if unread else "recount"
    if not encoded or unread:
        steps["tokenized_corpus"] = "tokenize what is new" if encoded else "tokenize"
    if build.curation.is_on and not (same_files and curated):
        steps["curated_corpus"] = "measure what is new, and apply the rules"
    if scoring := _scoring(build, last, curated) if build.model else None:
        steps["perplexity_scores"] = f"score {scoring}"
    steps |= {"sampled_corpus": "select and plot", "indexed_dataset": "write and publish"}
    steps |= {f"{kind}_export": "write and publish" for kind in wanted_exports(build)}
    return Plan(reasons, steps | ({"retro_chunks": "embed what is new"} if build.settings.retro else {}), scoring)


def _encoded(build: Build, last: Files | None, *, model: bool) -> Encoded | None:
    if not last or not (tokenizer := stored_tokenizer(build, model=model)):
        return None
    return load_manifest(build.result(f"{encoded_name(last.corpus, tokenizer.spec.encoding)}.json"), Encoded)


def _curated(build: Build, last: Files | None) -> Curated | None:
    name = last and build.fingerprints(last.corpus).curation
    return load_manifest(build.result(f"{name}.json"), Curated) if name else None


def _scoring(build: Build, last: Files | None, curated: Curated | None) -> ToScore | None:
    """The count is exact for what is tokenized already, and a guess from sizes for the rest."""
    assert build.settings.scoring
    read = {file.name: file for file in (last.files if last else [])}
    unread = files_to_read(build, last)
    missing = _missing_tokens(build, last, curated) if last else None
    shards = [shard for file in read.values() for shard in file.shards]
    text, rows = sum(shard.text_bytes for shard in shards), sum(shard.rows for shard in shards)
    new = sum(file.size * (COMPRESSION if _is_compressed(file) else 1) for file in unread)
    if build.source.limit:
        new = min(new, build.source.limit * (text / rows if text else BYTES_PER_RECORD))
    guessed = round((new + (text if missing is None else 0)) / BYTES_PER_TOKEN)
    if not (tokens := (missing or 0) + guessed):
        return None
    # A file that was read before may still hold texts that have scores.
    at_most = build.settings.scoring.adaptive or any(file.name in read for file in unread)
    at_most |= bool(guessed and build.sampling.bounded)
    at_most |= build.curation.is_on and bool(guessed or not curated)
    return ToScore(tokens, at_most, bool(guessed), last_rate(build))


def _is_compressed(file: RawFile) -> bool:
    return bool(compression_of(file.name)) or file.format == "parquet"


def _missing_tokens(build: Build, last: Files, curated: Curated | None) -> int | None:
    """Among the records as last read; None if they are not tokenized for this model."""
    from data_pipeline.stages.text.columns import Columns
    from data_pipeline.stages.text.score import stretches

    if load_manifest(build.result(f"{build.fingerprints(last.corpus).scores}.json"), Scores):
        return 0
    training, model = _encoded(build, last, model=False), _encoded(build, last, model=True)
    if not model:
        return None
    if build.curation.is_on and not curated:
        # Its signals and its effect on the columns' quantiles are unknown, so any document may pass those rules.
        build = copy(build)
        build.sampling = build.sampling.model_copy(update={"columns": {}})
    # Until a new training tokenizer has run, the model's lengths stand in for its own.
    columns = Columns(build, last, training or model, framing(build).length if training else 0, curated)
    try:
        return sum(int(own.ledger.tokens[~own.ledger.stored].sum()) for own in stretches(columns, model))
    except DamagedFile:
        return None
