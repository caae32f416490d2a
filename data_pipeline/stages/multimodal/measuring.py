"""Each sample's length for the source's model, from the JSON in each shard that has none yet."""

from dataclasses import dataclass
from functools import lru_cache, partial

import pyarrow as pa

from data_pipeline.config.multimodal import MediaModel
from data_pipeline.execution.shards import map_shards
from data_pipeline.multimodal.encoder import SampleEncoder
from data_pipeline.multimodal.energon import ENCODER
from data_pipeline.multimodal.lengths import Measure, estimate, measure_shard
from data_pipeline.multimodal.processors import EncoderSpec, describe_processor
from data_pipeline.multimodal.summaries import TarShard
from data_pipeline.stages.multimodal.source import PROCESSOR_FILES, MediaContext
from data_pipeline.store.manifests import load_manifest, require_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_tables, write_table

# A sample costs about as much as this many bytes of text do elsewhere.
_COST_OF_A_SAMPLE = 5_000


@dataclass(frozen=True)
class _Task:
    model: MediaModel
    shard: Place
    folder: Place


def encoder_spec(context: MediaContext) -> EncoderSpec | None:
    """Stored at first use, so that neither workers nor later runs load the processor."""
    if not context.processor:
        return None
    return load_manifest(context.lengths / ENCODER, EncoderSpec) or save_manifest(
        context.lengths / ENCODER, describe_processor(context.source.model, context.processor.fetch(PROCESSOR_FILES))
    )


def measure(context: MediaContext, shards: list[TarShard]) -> pa.Table:
    """`LENGTHS`, in the order of the shards."""
    encoder_spec(context)
    stored = set(context.lengths.names())
    if wanted := [shard for shard in shards if f"{shard.name}.parquet" not in stored]:
        tasks = [_Task(context.source.model, context.work / "shards" / shard.name, context.lengths) for shard in wanted]
        costs = [shard.samples * _COST_OF_A_SAMPLE for shard in wanted]
        with context.track("measuring", sum(shard.samples for shard in wanted), "samples") as meter:
            for samples in map_shards(_measure_shard, tasks, costs, context.workers()):
                meter.advance(samples)
    return pa.concat_tables(read_tables(context.lengths / f"{shard.name}.parquet" for shard in shards))


def _measure_shard(task: _Task) -> int:
    table = measure_shard(task.shard, _measure_for(task.model, task.folder / ENCODER))
    write_table(task.folder / f"{task.shard.name}.parquet", table)
    return len(table)


@lru_cache(maxsize=1)
def _measure_for(model: MediaModel, place: Place) -> Measure:
    return SampleEncoder(require_manifest(place, EncoderSpec)).measure if model.processor else partial(estimate, model)
