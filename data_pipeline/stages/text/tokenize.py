"""`tokenized_corpus`: the ids of each shard that has none yet, without BOS or EOD, and every record's length."""

import logging
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.execution.shards import map_shards
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.stages.results import Encoded, Files
from data_pipeline.stages.tokenizers import StoredTokenizer
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import require_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups, read_table, read_tables, write_table, write_tables
from data_pipeline.tokenization.encoder import Disagreement, Encoder
from data_pipeline.tokenization.spec import TokenizerSpec

log = logging.getLogger(__name__)

LENGTHS = pa.schema([("length", pa.int32())])


@dataclass(frozen=True)
class _Task:
    tokenizer: Place
    allow_fast: bool
    text: Place
    tokens: Place


def encode(build: Build, files: Files, tokenizer: StoredTokenizer, name: str) -> Encoded:
    place = build.root / tokenizer.path
    engine = _encoder(place, True).engine
    try:
        folder = _encode_missing(build, files, tokenizer, engine)
    except Disagreement as error:
        log.warning("%s: %s; encoding the whole source with tokenizers instead", build.name, error)
        engine = "tokenizers"
        folder = _encode_missing(build, files, tokenizer, engine)
    finally:
        _encoder.cache_clear()
    shards = (build.tokens_of(folder, placed.shard.id) for placed in files.shards())
    write_tables(lengths_of(build, name), LENGTHS, read_tables(shards, LENGTHS.names))
    tokens = sum(pc.sum(group["length"]).as_py() for group in read_groups(lengths_of(build, name)))
    return Encoded(name, folder, engine, tokens)


def lengths_of(build: Build, name: str) -> Place:
    """Each record's `length`."""
    return build.result(f"{name}.parquet")


def _encode_missing(build: Build, files: Files, tokenizer: StoredTokenizer, engine: str) -> str:
    folder = fingerprint(VERSIONS["tokenize"], tokenizer.spec.encoding, engine)
    stored = set((build.work / "tokens" / folder).names())
    sizes = {placed.shard.id: placed.shard.text_bytes for placed in files.shards()}
    sizes = {shard: size for shard, size in sizes.items() if build.tokens_of(folder, shard).name not in stored}
    if not sizes:
        return folder
    fast = engine == "gigatoken"
    tasks = [_Task(build.root / tokenizer.path, fast, build.text_of(id), build.tokens_of(folder, id)) for id in sizes]
    tokens = 0
    with build.track("tokenizing", sum(sizes.values()), "bytes") as meter:
        results = map_shards(_encode_shard, tasks, list(sizes.values()), build.workers)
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
