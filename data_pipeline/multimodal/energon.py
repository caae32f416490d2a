"""The `.nv-meta` folder that makes a folder of shards a Megatron-Energon dataset."""

import json
from collections.abc import Collection, Sequence

from msgspec import Struct

from data_pipeline.errors import UserError
from data_pipeline.multimodal.samples import Sample
from data_pipeline.multimodal.splits import SPLITS
from data_pipeline.store.place import Place

META = ".nv-meta"
ENCODER, LENGTHS = "encoder.json", "lengths.parquet"
"""Beside the shards if a processor was set: its `EncoderSpec`, and the samples' lengths in the order of the shards."""

MIXED = "SimilarityInterleavedSample"
_TYPES = {"caption": "CaptioningSample", "ocr": "OCRSample", "vqa": "VQASample", "choice": "MultiChoiceVQASample"}
_ANY_IMAGE = {"image": "jpg,png,webp,gif,bmp,tiff"}
_FIELDS = {
    "CaptioningSample": {"caption": "txt"},
    "OCRSample": {"text": "txt"},
    "VQASample": {"context": "json[question]", "answers": "json[answers]", "answer_weights": "json[answer_weights]"},
    "MultiChoiceVQASample": {
        "context": "json[question]",
        "choices": "json[choices]",
        "correct_choice_idx": "json[correct_choice_idx]",
    },
}
# A field map cannot gather a varying number of parts.
_SAMPLE_LOADER = """def sample_loader(raw):
    sample = raw["json"]
    return {
        "texts": sample["conversations"],
        "images": [raw[part] for part in sample.get("images", [])],
        "audio": [raw[part] for part in sample.get("audios", [])] or None,
    }


def part_filter(part):
    return part != "txt"
"""


class ShardEntry(Struct, frozen=True):
    name: str
    split: str
    samples: int


def sample_type_of(sample: Sample) -> str:
    """The narrowest of Energon's classes that holds it."""
    return _TYPES.get(sample.task, MIXED) if len(sample.images) == 1 and not sample.audios else MIXED


def common_type(types: Collection[str]) -> str:
    return next(iter(types)) if len(types) == 1 else MIXED


def metadata_files(shards: Sequence[ShardEntry], sample_type: str) -> dict[str, bytes]:
    """By path within the dataset. The YAML files are in YAML's JSON form."""
    dataset: dict[str, object] = {"sample_type": {"__module__": "megatron.energon", "__class__": sample_type}}
    if sample_type == MIXED:
        dataset |= {"sample_loader": "sample_loader.py:sample_loader", "part_filter": "sample_loader.py:part_filter"}
    else:
        dataset["field_map"] = _ANY_IMAGE | _FIELDS[sample_type]
    parts = {split: [shard.name for shard in shards if shard.split == split] for split in SPLITS}
    documents = {
        ".info.json": {"shard_counts": {shard.name: shard.samples for shard in shards}},
        "split.yaml": {"split_parts": parts, "exclude": []},
        "dataset.yaml": dataset,
    }
    files = {name: json.dumps(content, indent=2) + "\n" for name, content in documents.items()}
    files |= {"sample_loader.py": _SAMPLE_LOADER} if sample_type == MIXED else {}
    return {f"{META}/{name}": content.encode() for name, content in files.items()}


def list_shards(folder: Place) -> list[ShardEntry]:
    try:
        counts = json.loads((folder / META / ".info.json").read() or b"")["shard_counts"]
        parts = json.loads((folder / META / "split.yaml").read() or b"")["split_parts"]
    except ValueError:
        raise UserError(f"{folder} is not what a source's current.json names under `energon`") from None
    splits = {name: split for split, names in parts.items() for name in names}
    return [ShardEntry(name, splits.get(name, ""), count) for name, count in counts.items()]
