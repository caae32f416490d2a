"""Gathers what is published into `report.html`."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND, BLEND_MANIFEST, Blend
from data_pipeline.reports.page import SourcePage, render_report
from data_pipeline.selection.summary import Selection
from data_pipeline.stages.blend import BLEND_PLOT
from data_pipeline.stages.build import Build
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import claim
from data_pipeline.store.place import Place

REPORT = "report.html"


def write_report(settings: Pipeline) -> Place:
    with claim(settings.output, BLEND, wait=True) as root:
        pages, missing = [], []
        for name in settings.sources:
            build = Build(settings, name, root)
            dataset, last = build.published(), build.last_read()
            selection = dataset and load_manifest(root / dataset.folder / "selection.json", Selection)
            if dataset and selection:
                pages.append(SourcePage(dataset, selection, last.skipped if last else {}))
            else:
                missing.append(name)
        blend = load_manifest(root / BLEND_MANIFEST, Blend)
        if missing or not blend or [part.prefix for part in blend.sources] != [page.dataset.prefix for page in pages]:
            blend = None
        media = {name: MediaBuild(settings, name, root).report_section() for name in settings.multimodal_sources}
        (root / REPORT).update(render_report(pages, missing, blend, (root / BLEND_PLOT).read(), media).encode())
        return root / REPORT
