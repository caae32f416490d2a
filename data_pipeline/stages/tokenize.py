"""`tokenized_corpus`: the ids of each shard that has none yet, without BOS or EOD, and every record's length."""

import logging
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from data_pipeline.errors import DamagedFile
from data_pipeline.execution.shards import map_shards
from data_pipeline.selection.reasons import Reason
from data_pipeline.selection.rules import Documents
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.stages.ingest import marks_of
from data_pipeline.stages.results import Corpus, Encoded, Files
from data_pipeline.stages.tokenizers import StoredTokenizer, framing
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_arrays, read_table, read_tables, write_table
from data_pipeline.tokenization.encoder import Disagreement, Encoder
from data_pipeline.tokenization.spec import TokenizerSpec

log = logging.getLogger(__name__)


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
    tables = read_tables((build.tokens_of(folder, placed.shard.id) for placed in files.shards()), ["length"])
    lengths = np.concatenate([table["length"].to_numpy() for table in tables])
    write_table(build.result(f"{name}.parquet"), pa.table({"length": lengths}))
    return Encoded(name, folder, engine, int(lengths.sum(dtype=np.int64)))


def lengths_of(build: Build, encoded: Encoded) -> np.ndarray:
    return read_arrays(build.result(f"{encoded.fingerprint}.parquet"), "length")[0]


def documents_of(build: Build, corpus: Corpus, encoded: Encoded, *, framed: bool = True) -> Documents:
    """`framed` counts BOS and EOD, for which the training tokenizer has to be loaded."""
    faults, keys = read_arrays(marks_of(build, corpus.fingerprint), "fault", "key")
    lengths = lengths_of(build, encoded)
    has_text = (lengths > 0) & ((faults == Reason.KEPT) | (faults == Reason.DUPLICATE))
    return Documents(faults, np.where(has_text, lengths + (framing(build).length if framed else 0), 0), keys)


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
    if not (spec := load_manifest(place, TokenizerSpec)):
        raise DamagedFile(f"{place} is missing or damaged")
    return Encoder(spec, allow_fast=allow_fast)
