"""Gathers what is published into `report.html`."""

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.formats.published import BLEND, BLEND_MANIFEST, Blend
from data_pipeline.reports.page import render_report
from data_pipeline.stages.build import look_at
from data_pipeline.stages.context import Context
from data_pipeline.stages.dataset import SourceDataset
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.output import claim
from data_pipeline.store.place import Place

REPORT = "report.html"


def write_report(settings: Pipeline) -> Place:
    with claim(settings.output, BLEND, wait=True) as output:
        root, sections = Context(settings, BLEND, output).root, {}
        for name in settings.source_names:
            (step,) = (step for step in look_at(settings, name).steps if isinstance(step, SourceDataset))
            sections[name] = (dataset := step.published()) and step.report_section(dataset)
        blend, plot = load_manifest(root / BLEND_MANIFEST, Blend), (root / BLEND / "sources.png").read()
        (root / REPORT).update(render_report(sections, blend, plot).encode())
        return root / REPORT
