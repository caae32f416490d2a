"""`training_blend`: Megatron's data arguments for all sources, published only when every one is up to date."""

from dataclasses import dataclass

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import UserError
from data_pipeline.formats.published import Blend, Dataset, Ingredient
from data_pipeline.stages.build import VERSIONS, look_at
from data_pipeline.stages.status import why_stale
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place

BLEND = "blend"
DATA_ARGS = f"{BLEND}/data_args.txt"
BLEND_MANIFEST = f"{BLEND}/current.json"
BLEND_PLOT = f"{BLEND}/sources.png"


@dataclass(frozen=True)
class Waiting:
    sources: dict[str, str]
    """Why each is not up to date."""

    def __str__(self) -> str:
        return "waiting for " + "; ".join(f"{name} ({why})" for name, why in self.sources.items())


def wanted_blend(settings: Pipeline) -> Blend | Waiting:
    """The blend that the published datasets call for."""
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
    return Waiting(waiting) if waiting else mix(datasets, [settings.sources[name].weight for name in settings.sources])


def mix(datasets: list[Dataset], weights: list[float | None]) -> Blend:
    """Weights are shares of tokens. Sources without one divide what the others leave, by their token counts."""
    given = sum(weight or 0 for weight in weights)
    unweighted = sum(dataset.tokens for dataset, weight in zip(datasets, weights, strict=True) if weight is None)
    total = sum(dataset.tokens for dataset in datasets)
    sources = []
    for dataset, weight in zip(datasets, weights, strict=True):
        share = (1 - given) * dataset.tokens / unweighted if weight is None else weight / (1 if unweighted else given)
        epochs = share * total / dataset.tokens
        sources.append(Ingredient(dataset.source, dataset.prefix, dataset.kept, dataset.tokens, share, epochs))
    return Blend(fingerprint(VERSIONS["blend"], sources), total, sources)


def is_published(settings: Pipeline, blend: Blend) -> bool:
    root = open_output(settings.output)
    return (
        load_manifest(root / BLEND_MANIFEST, Blend) == blend
        and (root / DATA_ARGS).read() == _data_args(root, blend)
        and bool((root / BLEND_PLOT).size())
    )


def check_blend(settings: Pipeline) -> list[str]:
    """Whether `data_args.txt`, if there is one, leads a trainer to the current datasets. Needs no raw file."""
    root = open_output(settings.output)
    if (content := (root / DATA_ARGS).read()) is None:
        return []
    blend = load_manifest(root / BLEND_MANIFEST, Blend)
    if not blend or content != _data_args(root, blend):
        return [f"{root / DATA_ARGS} was altered, or written before the folder was moved"]
    blended = {part.source: part.prefix for part in blend.sources}
    current = {name: dataset.prefix for name in settings.sources if (dataset := look_at(settings, name).published())}
    others = [name for name in blended | current if blended.get(name) != current.get(name)]
    return [f"{root / DATA_ARGS} does not name the current dataset of {', '.join(others)}"] if others else []


def publish_blend(settings: Pipeline) -> Blend | Waiting:
    with claim(settings.output, BLEND, wait=True) as root:
        blend = wanted_blend(settings)
        if isinstance(blend, Blend) and not is_published(settings, blend):
            from data_pipeline.reports.mix import draw_mix

            if any(character.isspace() for character in str(root)):
                raise UserError(
                    f"Megatron splits data_args.txt at white space, so it cannot name datasets in '{root}'. "
                    "They are built: move that folder to a path without spaces, set `output`, and run again."
                )
            (root / BLEND_PLOT).update(draw_mix(blend))
            (root / DATA_ARGS).update(_data_args(root, blend))
            (root / BLEND_MANIFEST).update(encode_manifest(blend))
        return blend


def _data_args(root: Place, blend: Blend) -> bytes:
    """With absolute paths: Megatron would take relative ones from wherever it is started."""
    return "".join(f"{source.share!r} {root / source.prefix}\n" for source in blend.sources).encode()
