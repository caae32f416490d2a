"""Reads `pipeline.yaml` and dotted overrides into validated settings, with relative paths made absolute."""

import difflib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.config.section import Blank
from data_pipeline.config.source import Source
from data_pipeline.errors import UserError, cause_of

CONFIG_VARIABLE = "DATA_PIPELINE_CONFIG"


def config_path(given: Path | str | None = None) -> Path:
    return Path(given or os.environ.get(CONFIG_VARIABLE) or "pipeline.yaml").expanduser().absolute()


def load_settings(path: Path | str | None = None, overrides: Sequence[str] = ()) -> Pipeline:
    """`overrides` are `KEY=VALUE`, with dotted keys and YAML values."""
    path = config_path(path)
    try:
        given = _parse(path.read_bytes(), str(path))
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. `data-pipeline init` writes one; --config names another.") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if not isinstance(given, dict):
        raise UserError(f"{path}: expected settings such as 'tokenizer:' and 'sources:'")
    for override in overrides:
        key, equals, value = override.partition("=")
        if not (key and equals):
            raise UserError(f"'{override}' is not an override; write KEY=VALUE, such as sampling.seed=7")
        given = _overridden(given, key.split("."), _parse(value, f"the override of {key}"))
    try:
        return _anchored(Pipeline.model_validate(given), path.parent)
    except ValidationError as error:
        where = f"{path} with its overrides" if overrides else str(path)
        raise UserError(f"{where}: " + "\n".join(map(_describe, error.errors()))) from None


def chosen_sources(settings: Pipeline, names: Iterable[str] | None) -> list[str]:
    """The named sources, or all."""
    chosen = list(dict.fromkeys(names or settings.source_names))
    for name in chosen:
        if name not in settings.source_names:
            nearest = difflib.get_close_matches(name, settings.source_names, n=1)
            hint = f"did you mean '{nearest[0]}'?" if nearest else f"there are: {', '.join(settings.source_names)}"
            raise UserError(f"There is no source '{name}'; {hint}")
    return settings.in_order(chosen)


class _AsWritten(SafeConstructor):
    """Leaves each value as text for its setting's own type to read, so that `revision: 1.10` keeps its last digit."""


for _tag in ("int", "float", "bool", "timestamp"):
    _AsWritten.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_AsWritten.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else Blank)


def _parse(text: bytes | str, origin: str) -> Any:
    # With this parser, a repeated key is an error instead of a lost source.
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsWritten
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        # Only the problem's first words: the rest quotes values, which may be secret.
        problem = str(error.problem).split(" with value")[0]
        raise UserError(f"{origin}, line {error.problem_mark.line + 1}: {problem}") from None
    except YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}") from None


def _overridden(section: Any, keys: list[str], value: Any) -> Any:
    """A copy, because YAML anchors let two sources share one mapping."""
    if not keys:
        return value
    section = section if isinstance(section, dict) else {}
    # A source's name may itself hold dots.
    size = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in section), 1)
    key = ".".join(keys[:size])
    return section | {key: _overridden(section.get(key), keys[size:], value)}


def _describe(error: Any) -> str:
    if error["type"] == "missing":
        message = "this setting is required"
    elif error["type"] == "model_type":
        example = {"sources": "path", "tokenizer": "name", "scoring": "model"}.get(error["loc"][0], "key")
        message = f"expected settings, as in {{{example}: ...}}"
    else:
        message = cause_of(error)
    place = ".".join(map(str, error["loc"])).removeprefix("multimodal_")
    return f"{place}: {message}" if place else message


def _anchored(settings: Pipeline, base: Path) -> Pipeline:
    def absolute(location: str) -> str:
        location = location.removeprefix("file://")
        return location if "://" in location else os.path.abspath(base / os.path.expanduser(location))

    def local_or_hub(name: str) -> str:
        return absolute(name) if name.startswith((".", "~")) or os.path.exists(absolute(name)) else name

    def source(given: Source) -> Source:
        path, dataset = given.path and absolute(given.path), given.dataset and local_or_hub(given.dataset)
        curation = given.curation and given.curation.anchored(absolute)
        return given.model_copy(update={"path": path, "dataset": dataset, "curation": curation})

    def media(given: MediaSource) -> MediaSource:
        model = given.model.model_copy(
            update={"processor": given.model.processor and local_or_hub(given.model.processor)}
        )
        media_path = given.media_path and absolute(given.media_path)
        return given.model_copy(update={"path": absolute(given.path), "media_path": media_path, "model": model})

    tokenizer, scoring = settings.tokenizer, settings.scoring
    return settings.model_copy(
        update={
            "output": absolute(settings.output).rstrip("/"),
            "tokenizer": tokenizer.model_copy(update={"name": local_or_hub(tokenizer.name)}),
            "scoring": scoring and scoring.model_copy(update={"model": local_or_hub(scoring.model)}),
            "curation": settings.curation.anchored(absolute),
            "retro": settings.retro and settings.retro.anchored(local_or_hub),
            "sources": {name: source(given) for name, given in settings.sources.items()},
            "multimodal_sources": {name: media(given) for name, given in settings.multimodal_sources.items()},
        }
    )
