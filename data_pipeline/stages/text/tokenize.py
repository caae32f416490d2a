"""The ids of each shard that has none yet, without BOS or EOD, and every record's length."""

import logging
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.execution.shards import map_shards
from data_pipeline.stages.step import Asset
from data_pipeline.stages.text.column_steps import ColumnStep
from data_pipeline.stages.text.results import Tokenized
from data_pipeline.stages.text.tokenizers import VERSION, StoredTokenizer, framing, tokenizer_of
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import require_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups, read_table, read_tables, write_table, write_tables
from data_pipeline.tokenization.encoder import Disagreement, Encoder
from data_pipeline.tokenization.spec import TokenizerSpec

log = logging.getLogger(__name__)

TOKENIZED_CORPUS = Asset(
    "tokenized_corpus", "The training tokenizer's ids for every record.", "tokenizing", "huggingface"
)
LENGTHS = pa.schema([("length", pa.int32())])


@dataclass(frozen=True)
class _Task:
    tokenizer: Place
    allow_fast: bool
    text: Place
    tokens: Place


class Tokenize(ColumnStep[Tokenized]):
    """Tokenizes with the training tokenizer. Its one column is `length`."""

    name, summary_type, asset = "tokens", Tokenized, TOKENIZED_CORPUS

    @property
    def tokenizer(self) -> StoredTokenizer:
        return tokenizer_of(self.context)

    @cached_property
    def frame(self) -> int:
        """The tokens that go around each document: BOS and EOD."""
        return framing(self.context).length

    def key(self) -> dict[str, Any]:
        identity = {"name": self.context.tokenizer.identity, "revision": None}
        return {"tokenizer": self.context.settings.tokenizer.model_copy(update=identity)}

    def check(self) -> None:
        framing(self.context)

    def run(self, name: str) -> Tokenized:
        engine = _encoder(self.context.output / self.tokenizer.path, True).engine
        try:
            folder = self._encode_missing(engine)
        except Disagreement as error:
            log.warning("%s: %s; encoding the whole source with tokenizers instead", self.context.name, error)
            folder = self._encode_missing(engine := "tokenizers")
        finally:
            _encoder.cache_clear()
        shards = (self.ids_of(placed.shard.id, folder) for placed in self.read.ensure().shards())
        write_tables(self.table(name), LENGTHS, read_tables(shards, LENGTHS.names))
        return Tokenized(name, folder, engine, sum(pc.sum(group[0]).as_py() for group in read_groups(self.table(name))))

    def ids_of(self, shard: str, folder: str | None = None) -> Place:
        return self.context.work / "tokens" / (folder or self.ensure().folder) / f"{shard}.parquet"

    def forecast(self) -> str | None:
        return "tokenize what is new"

    def facts(self, encoded: Tokenized) -> dict[str, Any]:
        return {"tokens": encoded.tokens, "tokenizer": self.context.tokenizer.identity, "engine": encoded.engine}

    def _encode_missing(self, engine: str) -> str:
        context, tokenizer = self.context, self.tokenizer
        folder = fingerprint(VERSION, tokenizer.spec.encoding, engine)
        stored = set((context.work / "tokens" / folder).names())
        sizes = {placed.shard.id: placed.shard.text_bytes for placed in self.read.ensure().shards()}
        if not (sizes := {shard: size for shard, size in sizes.items() if f"{shard}.parquet" not in stored}):
            return folder
        place, fast, tokens = context.output / tokenizer.path, engine == "gigatoken", 0
        tasks = [_Task(place, fast, context.text_of(shard), self.ids_of(shard, folder)) for shard in sizes]
        with context.track("tokenizing", sum(sizes.values()), "bytes") as meter:
            results = map_shards(_encode_shard, tasks, list(sizes.values()), context.workers())
            for size, count in zip(sizes.values(), results, strict=True):
                tokens += count
                meter.advance(size)
        meter.total = meter.done = tokens  # Known only now, and what users compare.
        meter.unit = "tokens"
        return folder


def _encode_shard(task: _Task) -> int:
    ids = _encoder(task.tokenizer, task.allow_fast).encode(read_table(task.text, ["text"])["text"])
    # Raw bytes, not a list column: Parquet then copies them instead of encoding each id.
    table = pa.table({"length": ids.lengths.astype(np.int32), "ids": ids.to_arrow()})
    write_table(task.tokens, table, compression="none")
    return len(ids.values)


@lru_cache(maxsize=1)
def _encoder(place: Place, allow_fast: bool) -> Encoder:
    spec = require_manifest(place, TokenizerSpec)
    return Encoder(spec, allow_fast=allow_fast)
