"""`training_blend`: Megatron's data arguments for all sources, published only when every one is up to date."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from data_pipeline.config.blend import SPLITS, capped, limit_of
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.published import DATA_ARGS, PER_SPLIT_DATA_ARGS, Blend, Dataset, Ingredient
from data_pipeline.stages.context import Context
from data_pipeline.stages.publication import Publication
from data_pipeline.stages.step import Asset
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.place import Place

TRAINING_BLEND = Asset(
    "training_blend",
    "Megatron's data arguments for all sources. Skipped while any is out of date.",
    icon="megatron",
    in_report=True,
)


class PublishBlend(Publication[Blend]):
    name, summary_type, asset = "blend", Blend, TRAINING_BLEND

    def __init__(self, context: Context, datasets: Sequence[Publication[Dataset]]) -> None:
        super().__init__(context, *datasets)
        self.datasets, self.plot = datasets, context.home / "sources.png"

    def key(self) -> dict[str, Any]:
        settings, mixing = self.context.settings, {"weight", "max_epochs", "use_for"}
        sources = {name: source.model_dump(include=mixing) for name, source in settings.sources.items()}
        return {"blend": settings.blend, "sources": sources, "the order of sources": list(sources)}

    def run(self, name: str) -> Blend:
        from data_pipeline.reports.mix import draw_mix

        root, blend = self.context.root, mix([need.ensure() for need in self.datasets], self.context.settings)
        if any(character.isspace() for character in str(root)):
            raise UserError(
                f"Megatron splits data_args.txt at white space, so it cannot name datasets in '{root}'. "
                "They are built: move that folder to a path without spaces, set `output`, and run again."
            )
        self.plot.update(draw_mix(blend))
        for file, content in _arguments(root, blend).items():
            (root / file).update(content)
        return blend

    def is_usable(self, blend: Blend) -> bool:
        """Its files are written in place, so a stored summary does not vouch for them."""
        return False

    def is_whole(self, blend: Blend) -> bool:
        return not self._altered(blend) and bool(self.plot.size())

    def verify(self, blend: Blend) -> list[str]:
        """Whether the data arguments lead a trainer to the current datasets."""
        if altered := self._altered(blend):
            return [f"{altered[0]} was altered, or written before the folder was moved"]
        blended = {part.source: part.prefix for part in blend.sources}
        current = {dataset.source: dataset.prefix for need in self.datasets if (dataset := need.published())}
        others = ", ".join(name for name in blended | current if blended.get(name) != current.get(name))
        return [f"{self.context.root / DATA_ARGS} does not name the current dataset of {others}"] if others else []

    def is_missed(self) -> bool:
        return bool((self.context.root / DATA_ARGS).size())

    def remedy(self, blend: Blend) -> str:
        return "`data-pipeline run` publishes it anew."

    def shown(self, blend: Blend) -> tuple[str, Place]:
        return "Blend", self.context.root / DATA_ARGS

    def facts(self, blend: Blend) -> dict[str, Any]:
        root, shown = self.context.root, ("source", "split", "tokens", "drawn")
        rows = []
        for part in blend.sources:
            rounded = {"share": round(part.share, 4), "epochs": round(part.epochs, 3)}
            rows.append({key: getattr(part, key) for key in shown} | rounded)
        facts = {"tokens": blend.tokens, "tokens drawn": blend.drawn, "mix": rows, "caution": blend.caution}
        files = {"data args": root / DATA_ARGS, "per-split data args": root / PER_SPLIT_DATA_ARGS}
        return facts | files | {"plot: sources": self.plot.read()}

    def _altered(self, blend: Blend) -> list[Place]:
        root = self.context.root
        return [root / file for file, content in _arguments(root, blend).items() if (root / file).read() != content]


def mix(datasets: list[Dataset], settings: Pipeline) -> Blend:
    source_settings = settings.sources
    by_split = {
        split: [dataset for dataset in datasets if source_settings[dataset.source].use_for == split] for split in SPLITS
    }
    shares = {name: share for group in by_split.values() for name, share in _shares(group, settings).items()}
    training = by_split["train"]
    caps = {
        dataset.source: source_settings[dataset.source].max_epochs or settings.blend.max_epochs for dataset in training
    }
    limits = [limit_of(dataset.tokens, caps[dataset.source]) for dataset in training]
    total = sum(dataset.tokens for dataset in training)
    budget = settings.blend.token_budget or min(total, sum(limits))
    shares |= zip(caps, capped([shares[name] for name in caps], budget, limits, "blend.token_budget"), strict=True)
    sources = []
    for dataset in datasets:
        name, split = dataset.source, source_settings[dataset.source].use_for
        epochs = shares[name] * budget / dataset.tokens if split == "train" else 0.0
        counts = dataset.kept, dataset.tokens
        sources.append(Ingredient(name, dataset.prefix, *counts, shares[name], epochs, split, caps.get(name)))
    token_budget = settings.blend.token_budget
    return Blend(_fingerprint(sources, token_budget), total, sources, token_budget)


def _shares(datasets: list[Dataset], settings: Pipeline) -> dict[str, float]:
    """Weights are shares of tokens. Sources without one divide what the others leave, by their token counts."""
    weighed = [(dataset, settings.sources[dataset.source].weight) for dataset in datasets]
    total_weight = sum(weight or 0 for _, weight in weighed)
    unweighted = sum(dataset.tokens for dataset, weight in weighed if weight is None)
    return {
        dataset.source: weight / (1 if unweighted else total_weight)
        if weight
        else (1 - total_weight) * dataset.tokens / unweighted
        for dataset, weight in weighed
    }


def _fingerprint(sources: list[Ingredient], token_budget: int | None) -> str:
    """Retro's saved loader states hold it. A field at its default leaves no trace, so that a new one changes none."""
    defaults = {field.name: field.default for field in msgspec.structs.fields(Ingredient)}
    stated = []
    for source in sources:
        fields = msgspec.structs.asdict(source)
        stated.append({key: value for key, value in fields.items() if key != "drawn" and value != defaults[key]})
    return fingerprint(PublishBlend.version, stated, *filter(None, [token_budget]))


def _arguments(root: Place, blend: Blend) -> dict[str, bytes]:
    """The files for Megatron, with absolute paths: it would take relative ones from wherever it is started."""
    lines = {
        split: [f"{source.share!r} {root / source.prefix}" for source in blend.sources_for(split)] for split in SPLITS
    }
    lists = {split: " ".join(entries).split() or None for split, entries in lines.items()}
    files = {DATA_ARGS: "\n".join(lines["train"]), PER_SPLIT_DATA_ARGS: json.dumps(lists, indent=2)}
    return {name: f"{text}\n".encode() for name, text in files.items()}
