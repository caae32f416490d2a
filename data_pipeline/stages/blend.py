"""`training_blend`: Megatron's data arguments for all sources, published only when every one is up to date."""

import json
from dataclasses import dataclass

import msgspec

from data_pipeline.config.blend import SPLITS, capped, limit_of
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.published import BLEND, BLEND_MANIFEST, Blend, Dataset, Ingredient
from data_pipeline.stages.build import VERSIONS, look_at
from data_pipeline.stages.status import why_stale
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place

DATA_ARGS = f"{BLEND}/data_args.txt"
PER_SPLIT_DATA_ARGS = f"{BLEND}/per_split_data_args.json"
BLEND_PLOT = f"{BLEND}/sources.png"


@dataclass(frozen=True)
class Waiting:
    sources: dict[str, str]
    """Why each is not up to date."""

    def __str__(self) -> str:
        return "waiting for " + "; ".join(f"{name} ({why})" for name, why in self.sources.items())


def wanted_blend(settings: Pipeline) -> Blend | Waiting:
    """The blend that the published datasets call for."""
    if not settings.sources:
        return Waiting({"a source of text": "there is none"})
    datasets, waiting = [], {}
    for name in settings.sources:
        build = look_at(settings, name)
        try:
            reasons = why_stale(build)
        except UserError as error:
            reasons = [str(error)]
        if reasons or not (dataset := build.published()):
            waiting[name] = ", ".join(reasons)
        else:
            datasets.append(dataset)
    return Waiting(waiting) if waiting else mix(datasets, settings)


def mix(datasets: list[Dataset], settings: Pipeline) -> Blend:
    own = settings.sources
    by_split = {split: [dataset for dataset in datasets if own[dataset.source].use_for == split] for split in SPLITS}
    shares = {name: share for group in by_split.values() for name, share in _shares(group, settings).items()}
    training = by_split["train"]
    caps = {dataset.source: own[dataset.source].max_epochs or settings.blend.max_epochs for dataset in training}
    limits = [limit_of(dataset.tokens, caps[dataset.source]) for dataset in training]
    total = sum(dataset.tokens for dataset in training)
    budget = settings.blend.token_budget or min(total, sum(limits))
    shares |= zip(caps, capped([shares[name] for name in caps], budget, limits, "blend.token_budget"), strict=True)
    sources = []
    for dataset in datasets:
        name, split = dataset.source, own[dataset.source].use_for
        epochs = shares[name] * budget / dataset.tokens if split == "train" else 0.0
        counts = dataset.kept, dataset.tokens
        sources.append(Ingredient(name, dataset.prefix, *counts, shares[name], epochs, split, caps.get(name)))
    token_budget = settings.blend.token_budget
    return Blend(_fingerprint(sources, token_budget), total, sources, token_budget, PER_SPLIT_DATA_ARGS)


def _shares(datasets: list[Dataset], settings: Pipeline) -> dict[str, float]:
    """Weights are shares of tokens. Sources without one divide what the others leave, by their token counts."""
    weighed = [(dataset, settings.sources[dataset.source].weight) for dataset in datasets]
    given = sum(weight or 0 for _, weight in weighed)
    unweighted = sum(dataset.tokens for dataset, weight in weighed if weight is None)
    return {
        dataset.source: weight / (1 if unweighted else given) if weight else (1 - given) * dataset.tokens / unweighted
        for dataset, weight in weighed
    }


def _fingerprint(sources: list[Ingredient], token_budget: int | None) -> str:
    """Settings at their defaults leave no trace, so that a blend keeps its name when a setting is added."""
    unset = {"split": "train", "max_epochs": None}
    stated = [
        {key: value for key, value in fields.items() if key != "drawn" and (key, value) not in unset.items()}
        for fields in map(msgspec.structs.asdict, sources)
    ]
    return fingerprint(VERSIONS["blend"], stated, *([token_budget] if token_budget else []))


def is_published(settings: Pipeline, blend: Blend) -> bool:
    root = open_output(settings.output)
    stored = load_manifest(root / BLEND_MANIFEST, Blend)
    return (
        stored is not None
        and stored.fingerprint == blend.fingerprint
        and not _altered(root, stored)
        and bool((root / BLEND_PLOT).size())
    )


def check_blend(settings: Pipeline) -> list[str]:
    """Whether the data arguments, if there are any, lead a trainer to the current datasets. Needs no raw file."""
    root = open_output(settings.output)
    if (root / DATA_ARGS).read() is None:
        return []
    blend = load_manifest(root / BLEND_MANIFEST, Blend)
    altered = _altered(root, blend) if blend else [DATA_ARGS]
    if altered or not blend:
        return [f"{root / altered[0]} was altered, or written before the folder was moved"]
    blended = {part.source: part.prefix for part in blend.sources}
    current = {name: dataset.prefix for name in settings.sources if (dataset := look_at(settings, name).published())}
    others = [name for name in blended | current if blended.get(name) != current.get(name)]
    return [f"{root / DATA_ARGS} does not name the current dataset of {', '.join(others)}"] if others else []


def publish_blend(settings: Pipeline) -> Blend | Waiting:
    with claim(settings.output, BLEND, wait=True) as root:
        blend = wanted_blend(settings)
        if isinstance(blend, Blend) and (not is_published(settings, blend) or _altered(root, blend)):
            from data_pipeline.reports.mix import draw_mix

            if any(character.isspace() for character in str(root)):
                raise UserError(
                    f"Megatron splits data_args.txt at white space, so it cannot name datasets in '{root}'. "
                    "They are built: move that folder to a path without spaces, set `output`, and run again."
                )
            (root / BLEND_PLOT).update(draw_mix(blend))
            for name, content in _arguments(root, blend).items():
                (root / name).update(content)
            (root / BLEND_MANIFEST).update(encode_manifest(blend))
        return blend


def _altered(root: Place, blend: Blend) -> list[str]:
    return [name for name, content in _arguments(root, blend).items() if (root / name).read() != content]


def _arguments(root: Place, blend: Blend) -> dict[str, bytes]:
    """The files for Megatron, with absolute paths: it would take relative ones from wherever it is started."""
    lines = {
        split: [f"{source.share!r} {root / source.prefix}" for source in blend.sources_for(split)] for split in SPLITS
    }
    files = {DATA_ARGS: "".join(f"{line}\n" for line in lines["train"])}
    if blend.per_split_data_args:
        lists = {split: " ".join(own).split() or None for split, own in lines.items()}
        files[blend.per_split_data_args] = json.dumps(lists, indent=2) + "\n"
    return {name: text.encode() for name, text in files.items()}
