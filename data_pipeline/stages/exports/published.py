"""Which exports a source should have, and whether it has them. Reads only manifests.

<source>/exports/<kind>.json              points to the published export
<source>/exports/<kind>/<fingerprint>/    each published version
"""

from msgspec import Struct

from data_pipeline.config.section import Section
from data_pipeline.formats.published import Dataset, StoredFile
from data_pipeline.stages.build import VERSIONS, Build
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place


class Export(Struct, frozen=True):
    source: str
    fingerprint: str
    dataset: str
    """The fingerprint of the dataset that it is a copy of."""
    folder: str
    """Relative to the output folder."""
    documents: int
    tokens: int
    files: dict[str, StoredFile]


def wanted_exports(build: Build) -> dict[str, Section]:
    return {kind: options for kind, options in build.settings.exports_for(build.name) if options}


def export_name(build: Build, kind: str, dataset: Dataset) -> str:
    return fingerprint(VERSIONS["export"], kind, dataset.fingerprint, wanted_exports(build)[kind].model_dump())


def pointer_of(build: Build, kind: str) -> Place:
    return build.home / "exports" / f"{kind}.json"


def current_export(build: Build, kind: str) -> Export | None:
    """None unless it is whole, and a copy of the published dataset as the settings ask."""
    export, dataset = load_manifest(pointer_of(build, kind), Export), build.published()
    if not (export and dataset) or export.fingerprint != export_name(build, kind, dataset):
        return None
    return export if all((build.root / path).size() == file.size for path, file in export.files.items()) else None


def why_exports_stale(build: Build) -> list[str]:
    return [f"its {kind} export is not up to date" for kind in wanted_exports(build) if not current_export(build, kind)]
