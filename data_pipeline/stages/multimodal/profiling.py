"""Sums a version up for the report: its lengths and tiles, how well it packs, and a few of its samples."""

import io
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.multimodal.lengths import Fit
from data_pipeline.multimodal.packing import shuffled_packs
from data_pipeline.multimodal.profile import Profile, ShownSample
from data_pipeline.multimodal.samples import SAMPLE_RATE
from data_pipeline.multimodal.shards import read_offsets, read_sample
from data_pipeline.multimodal.summaries import Tally, TarShard
from data_pipeline.stages.multimodal.source import MediaContext
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups

EXAMPLES, PICTURES_SHOWN, TURNS_SHOWN, CHARACTERS_SHOWN, PICTURE_SIDE = 6, 3, 4, 400, 200


def make_profile(context: MediaContext, total: Tally, documents: Place, lengths: pa.Table) -> Profile:
    from data_pipeline.reports.multimodal_plots import draw_plots

    tasks: Counter[str] = Counter()
    images, seconds = 0, 0.0
    for table in read_groups(documents, ["task", "images", "seconds"]):
        tasks.update(table["task"].drop_null().to_pylist())
        images += pc.sum(table["images"]).as_py() or 0
        seconds += pc.sum(table["seconds"]).as_py() or 0
    tokens, tiles, fits = (column.to_numpy() for column in lengths.columns)
    room, random = context.source.model.sequence_length, np.random.default_rng(0)
    fitting = tokens[fits != Fit.TOO_LONG].astype(np.int64)
    packs = len(shuffled_packs(fitting, room, random))
    shown = np.sort(random.choice(len(tokens), min(EXAMPLES, len(tokens)), replace=False)).tolist()
    return Profile(
        tasks=dict(tasks),
        images=images,
        seconds=seconds,
        fits={fit.name.lower(): int((fits == fit).sum()) for fit in Fit},
        packs=packs,
        packing=int(fitting.sum()) / max(packs * room, 1),
        unpacked=int(fitting.sum()) / max(len(fitting) * room, 1),
        problems=total.problems,
        examples=[_example(context, total.shards, at, int(tokens[at]), int(tiles[at])) for at in shown],
        plots=draw_plots(context.name, tokens, tiles, fits, exact=bool(context.processor)),
    )


def _example(context: MediaContext, shards: list[TarShard], position: int, tokens: int, tiles: int) -> ShownSample:
    for shard in shards:
        if position < shard.samples:
            break
        position -= shard.samples
    place = context.work / "shards" / shard.name
    key, sample, parts = read_sample(place, *read_offsets(place)[position : position + 2].tolist())
    return ShownSample(
        place=f"{sample.origin.file}, row {sample.origin.row}" if sample.origin else key,
        turns=[(turn.speaker, _start_of(turn.value)) for turn in sample.conversations[:TURNS_SHOWN]],
        pictures=[_picture(parts[part]) for part in sample.images[:PICTURES_SHOWN]],
        seconds=[samples / SAMPLE_RATE for samples in sample.audio_samples],
        tokens=tokens,
        tiles=tiles,
    )


def _start_of(text: str) -> str:
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:CHARACTERS_SHOWN]}…"


def _picture(content: bytes) -> bytes:
    from data_pipeline.multimodal.images import decode_image

    picture, buffer = decode_image(content, (PICTURE_SIDE, PICTURE_SIDE)), io.BytesIO()
    picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    picture.info.clear()
    picture.save(buffer, "JPEG", quality=80)
    return buffer.getvalue()
