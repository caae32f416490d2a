"""`steps.json`: what each publication was made from, and how that differs from what the settings ask for now."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from pydantic import BaseModel

from data_pipeline.store.fingerprint import is_fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.place import Place

PROVENANCE = "steps.json"


class StepState(Struct, frozen=True):
    version: int
    key: str
    """The fingerprint of the settings that differ from their defaults."""
    settings: dict[str, Any]
    """The step's settings with their defaults, to explain a change."""
    inputs: str | None

    @property
    def work(self) -> tuple[str, str | None]:
        return self.key, self.inputs


class Provenance(Struct, frozen=True):
    fingerprint: str
    """The fingerprint of the version that was published."""
    trial: bool
    steps: dict[str, StepState]


class _File(Struct):
    publications: dict[str, Provenance]


def load_provenance(home: Place) -> dict[str, Provenance]:
    stored = load_manifest(home / PROVENANCE, _File)
    return stored.publications if stored else {}


def save_provenance(home: Place, publication: str, made: Provenance) -> None:
    (home / PROVENANCE).update(encode_manifest(_File(load_provenance(home) | {publication: made})))


def plain(settings: Any, *, defaults: bool) -> Any:
    """Sections of the settings as JSON values. Without `defaults`, a new setting changes no fingerprint."""
    if isinstance(settings, BaseModel):
        return settings.model_dump(mode="json", by_alias=True, exclude_defaults=not defaults)
    if isinstance(settings, dict):
        return {name: plain(value, defaults=defaults) for name, value in settings.items()}
    return list(settings) if isinstance(settings, tuple) else settings


def without_new_defaults(now: Any, stated: Any, before: Any) -> Any:
    """`now`, less the settings that did not exist `before` and are not `stated`: those that a later release added."""
    if not (isinstance(now, dict) and isinstance(before, dict)):
        return now
    stated = stated if isinstance(stated, dict) else {}
    known = (name for name in now if name in before or name in stated)
    return {name: without_new_defaults(now[name], stated.get(name), before.get(name)) for name in known}


def differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    """A key that is absent is the same as one that is null or empty."""
    if isinstance(before, dict) and isinstance(now, dict):
        for name in before | now:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now and not (before in (None, {}) and now in (None, {})):
        shown = ["on" if isinstance(value, dict) else "unset" if value is None else value for value in (before, now)]
        yield f"{key} changed" if is_fingerprint(str(now)) else f"{key} changed from {shown[0]} to {shown[1]}"
