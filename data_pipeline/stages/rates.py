"""How fast scoring last went in this output folder, for `plan`. No result depends on it."""

import msgspec

from data_pipeline.stages.build import Build
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODELS_FOLDER


class _Rate(msgspec.Struct):
    tokens_per_second: float


def note_rate(build: Build, tokens_per_second: float) -> None:
    save_manifest(_place(build), _Rate(tokens_per_second))


def last_rate(build: Build) -> float | None:
    rate = load_manifest(_place(build), _Rate)
    return rate.tokens_per_second if rate else None


def _place(build: Build) -> Place:
    scoring = build.recipe["scoring"]
    name = fingerprint(scoring["model"], scoring["precision"], build.settings.execution.model_dump())
    return build.root / MODELS_FOLDER / f"rate-{name}.json"
