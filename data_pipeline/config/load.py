"""Reads `pipeline.yaml` and dotted overrides into validated settings, with relative paths made absolute."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from data_pipeline.config.curation import Curation
from data_pipeline.config.exports import Exports
from data_pipeline.config.models import Scoring
from data_pipeline.config.multimodal import MediaSource
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.config.signals import Signal
from data_pipeline.config.source import Source
from data_pipeline.config.yaml_values import Blank, Keys, leaves, parse, without_blanks
from data_pipeline.errors import UserError, cause_of, suggestion

CONFIG_VARIABLE = "DATA_PIPELINE_CONFIG"


def config_path(given: Path | str | None = None) -> Path:
    return Path(given or os.environ.get(CONFIG_VARIABLE) or "pipeline.yaml").expanduser().absolute()


def load_settings(
    path: Path | str | None = None, overrides: Sequence[str] = (), *, code_from: Path | None = None
) -> Pipeline:
    """`overrides` are `KEY=VALUE`, with dotted keys and YAML values.

    Only code that the settings file names may run. `code_from` is that file, where a run may choose another `path`.
    """
    path = config_path(path)
    given = written = _read(path)
    for override in overrides:
        key, equals, value = override.partition("=")
        if not (key and equals):
            raise UserError(f"'{override}' is not an override; write KEY=VALUE, such as sampling.seed=7")
        given = _overridden(given, key.split("."), parse(value, f"the override of {key}"))
    given = _keeping_personal_data(written, given)
    where, trusted = f"{path} with its overrides" if overrides else str(path), code_from or path
    if foreign := _code_in(given, path) - _code_in(written if trusted == path else _read(trusted), trusted):
        raise UserError(f"{min(foreign)} is not named in {trusted}, and only that file may name code to run.")
    try:
        settings = Pipeline.model_validate(without_blanks(given))
    except ValidationError as error:
        raise UserError(f"{where}: " + "\n".join(map(_describe, error.errors()))) from None
    if problems := [problem for keys in _blanks(given) if (problem := _ambiguity(given, keys, settings))]:
        raise UserError(f"{where}: " + "\n".join(problems))
    trials = [name for name, _ in _limits(given) - _limits(written)]
    return _anchored(settings, path.parent).loaded_from(path.parent, trials)


def chosen_sources(settings: Pipeline, names: Iterable[str] | None) -> list[str]:
    """The named sources, or all."""
    chosen = list(dict.fromkeys(names or settings.source_names))
    for name in chosen:
        if name not in settings.source_names:
            raise UserError(f"There is no source '{name}'; {suggestion(name, settings.source_names)}")
    return [name for name in settings.source_names if name in chosen]


def _read(path: Path) -> dict[str, Any]:
    try:
        given = parse(path.read_bytes(), str(path))
    except FileNotFoundError:
        raise UserError(f"{path} does not exist. `data-pipeline init` writes one; --config names another.") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    if not isinstance(given, dict):
        raise UserError(f"{path}: expected settings such as 'tokenizer:' and 'sources:'")
    return given


def _overridden(section: Any, keys: list[str], value: Any) -> Any:
    """A copy, because YAML anchors let two sources share one mapping."""
    if not keys:
        return value
    section = section if isinstance(section, dict) else {}
    # A source's name may itself hold dots.
    size = next((n for n in range(len(keys), 1, -1) if ".".join(keys[:n]) in section), 1)
    key = ".".join(keys[:size])
    return section | {key: _overridden(section.get(key), keys[size:], value)}


def _keeping_personal_data(written: Any, given: Any) -> Any:
    """An override that replaces a whole `curation` section keeps its `personal_data`, unless it names that too."""
    if not (isinstance(written, dict) and isinstance(given, dict)):
        return given
    given = {key: _keeping_personal_data(written.get(key), value) for key, value in given.items()}
    before, now = written.get("curation"), given.get("curation", {})
    if isinstance(before, dict) and "personal_data" in before and isinstance(now, dict | None):
        steps = dict.fromkeys(Curation.model_fields.keys() - {"personal_data"}) if now is None else now
        given["curation"] = {"personal_data": before["personal_data"]} | steps
    return given


def _code_in(given: Any, path: Path) -> set[str]:
    functions = (str(value) for keys, value in leaves(given) if keys[-1] == "function" and "signals" in keys[:-2])
    return {os.path.abspath(path.parent / os.path.expanduser(function)) for function in functions}


def _limits(given: Any) -> set[tuple[str, Any]]:
    """Each source that has a `limit`, with that limit as it is written."""
    limits = ((keys[1], value) for keys, value in leaves(given) if keys[::2] == ("sources", "limit"))
    return {(name, value) for name, value in limits if value not in (None, Blank)}


def _blanks(given: Any) -> list[Keys]:
    return [keys for keys, value in leaves(given) if value is Blank]


def _ambiguity(given: Any, keys: Keys, settings: Pipeline) -> str | None:
    """YAML reads a key with nothing after it as `null`, and tools that rewrite a file spell that out.

    People mean the default by it, or a step that is on. So it passes only where all these readings agree.
    """
    start = f"{'.'.join(keys)} has nothing after it, which YAML reads as null."
    if keys[-2:-1] in (("curation",), ("exports",)) and keys[-1] in Curation.model_fields | Exports.model_fields:
        return f"{start} Write `{keys[-1]}: true` to turn it on, or `{keys[-1]}: false`."
    if keys[:-1] == ("sources",):
        return f"{start} Give it settings, as in {{path: ...}}, or write `null` to leave it out."
    try:
        if _in_effect(Pipeline.model_validate(without_blanks(given, as_null=[keys]))) == _in_effect(settings):
            return None
    except ValidationError:
        return f"{start} Give it a value, or delete the line for the default."
    return f"{start} Delete the line for the default, or write `{keys[-1]}: null` if that is what you mean."


def _in_effect(settings: Pipeline) -> Any:
    sections = "scoring", "sampling", "signals", "curation", "exports"
    overrides = {"sources": {"__all__": set(sections)}}
    resolved = [getattr(settings, f"{section}_for")(name) for name in settings.sources for section in sections]
    return settings.model_dump(exclude=overrides), [section and dict(section) for section in resolved]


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
        sampling = given.sampling and given.sampling.with_list_files(absolute)
        sections = {"curation": curation, "sampling": sampling, "signals": given.signals and signals(given.signals)}
        own_scoring = {"scoring": scoring(given.scoring)} if "scoring" in given.model_fields_set else {}
        return given.model_copy(update={"path": path, "dataset": dataset} | sections | own_scoring)

    def scoring(given: Scoring | None) -> Scoring | None:
        """A copy counts what it updates as stated, and only that overrides the top level."""
        is_stated = given and "model" in given.model_fields_set
        return given.model_copy(update={"model": local_or_hub(given.model)}) if given and is_stated else given

    def signals(given: dict[str, Signal | None]) -> dict[str, Signal | None]:
        return {name: signal and signal.anchored(absolute, local_or_hub) for name, signal in given.items()}

    def media(given: MediaSource) -> MediaSource:
        model = given.model.model_copy(
            update={"processor": given.model.processor and local_or_hub(given.model.processor)}
        )
        media_path = given.media_path and absolute(given.media_path)
        return given.model_copy(update={"path": absolute(given.path), "media_path": media_path, "model": model})

    tokenizer = settings.tokenizer
    return settings.model_copy(
        update={
            "output": absolute(settings.output).rstrip("/"),
            "tokenizer": tokenizer.model_copy(update={"name": local_or_hub(tokenizer.name)}),
            "scoring": scoring(settings.scoring),
            "sampling": settings.sampling.with_list_files(absolute),
            "signals": signals(settings.signals),
            "curation": settings.curation.anchored(absolute),
            "retro": settings.retro and settings.retro.anchored(local_or_hub),
            "sources": {name: source(given) for name, given in settings.sources.items()},
            "multimodal_sources": {name: media(given) for name, given in settings.multimodal_sources.items()},
        }
    )
