"""A folder for each version, with the shards, Energon's metadata and every record's fate."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from data_pipeline.errors import DamagedFile
from data_pipeline.formats.published import StoredFile
from data_pipeline.multimodal import energon
from data_pipeline.multimodal.lengths import LENGTHS, Fit
from data_pipeline.multimodal.splits import SPLITS
from data_pipeline.multimodal.summaries import FATES, MediaDataset, Pairing, Tally, TarShard
from data_pipeline.stages.multimodal.measuring import encoder_spec, measure
from data_pipeline.stages.multimodal.profiling import make_profile
from data_pipeline.stages.multimodal.source import MediaContext
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.manifests import encode_manifest
from data_pipeline.store.tables import read_tables, write_tables

DOCUMENTS = pa.schema([*FATES, ("position", pa.int64()), ("tokens", pa.int32()), ("tiles", pa.int32())])


def write_dataset(context: MediaContext, pairing: Pairing, total: Tally, vouched: set[str]) -> MediaDataset:
    """`vouched` names the shards that the published dataset vouches for."""
    version = context.version_of(total)
    relative = f"{context.name}/datasets/{version}"
    folder = context.root / relative
    _read_back(context, total.shards, vouched)
    lengths, spec = measure(context, total.shards), encoder_spec(context)

    stored: dict[str, StoredFile] = {}
    for shard in total.shards:
        for name, file in shard.files.items():
            (folder / "energon" / name).share(context.work / "shards" / name)
            stored[f"energon/{name}"] = file
    entries = [energon.ShardEntry(shard.name, shard.split, shard.samples) for shard in total.shards]
    sample_type = energon.common_type(total.sample_types)
    contents = {f"energon/{name}": content for name, content in energon.metadata_files(entries, sample_type).items()}
    tables = {"documents.parquet": (DOCUMENTS, _documents(context, pairing, total.shards, lengths))}
    if spec:
        contents[f"energon/{energon.ENCODER}"] = encode_manifest(spec)
        tables[f"energon/{energon.LENGTHS}"] = (LENGTHS, iter([lengths]))
    for name, (schema, rows) in tables.items():
        write_tables(folder / name, schema, rows, durable=True)
    contents["profile.json"] = encode_manifest(make_profile(context, total, folder / "documents.parquet", lengths))
    for name, content in contents.items():
        (folder / name).write(content, durable=True)
    stored |= {name: written for name in (*tables, *contents) if (written := stored_file(folder / name))}

    splits: Counter[str] = Counter()
    for shard in total.shards:
        splits[shard.split] += shard.samples
    tokens = lengths["tokens"].to_numpy()[lengths["fit"].to_numpy() != Fit.TOO_LONG]
    return MediaDataset(
        kind="multimodal",
        source=context.name,
        fingerprint=version,
        energon=f"{relative}/energon",
        documents=f"{relative}/documents.parquet",
        read=total.read,
        kept=total.read - sum(total.dropped.values()),
        dropped=total.dropped,
        splits={name: splits[name] for name in SPLITS if name in splits},
        sample_type=sample_type,
        tokens=int(tokens.sum(dtype=np.int64)) if spec else None,
        settings=context.recipe,
        files={f"{relative}/{name}": file for name, file in stored.items()},
    )


def _read_back(context: MediaContext, shards: list[TarShard], vouched: set[str]) -> None:
    """Checks the other shards, and discards those that have changed."""
    files = {name: file for shard in shards for name, file in shard.files.items() if name not in vouched}
    damaged = []
    with context.track("reading back", sum(file.size for file in files.values()), "bytes") as meter:
        for name, file in files.items():
            if stored_file(place := context.work / "shards" / name) != file:
                damaged.append(place)
                place.remove()
            meter.advance(file.size)
    if damaged:
        raise DamagedFile(f"{damaged[0]} has changed since it was written")


def _documents(
    context: MediaContext, pairing: Pairing, shards: list[TarShard], lengths: pa.Table
) -> Iterator[pa.Table]:
    """`position` counts through the shards, in the order in which Energon's metadata lists them."""
    starts = np.cumsum([0, *(shard.samples for shard in shards)]).tolist()
    upcoming = {
        shard.name: iter(range(start, start + shard.samples)) for shard, start in zip(shards, starts, strict=False)
    }
    tokens, tiles = lengths["tokens"].combine_chunks(), lengths["tiles"].combine_chunks()
    for fates in read_tables(context.work / "fates" / f"{part.key}.parquet" for part in pairing.parts):
        positions = pa.array([shard and next(upcoming[shard]) for shard in fates["shard"].to_pylist()], pa.int64())
        exact = tokens.take(positions) if context.processor else pa.nulls(len(fates), pa.int32())
        yield pa.table([*fates.columns, positions, exact, tiles.take(positions)], schema=DOCUMENTS)
