"""A Dagster asset for each one that the steps name: with a partition for each source, unless it spans them all.

Data passes between them through the output folder, never through Dagster. `stages/steps.py` shows the pipeline.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.orchestration.metadata import materialized
from data_pipeline.orchestration.resource import PipelineResource
from data_pipeline.stages.build import open_build
from data_pipeline.stages.chain import build_asset
from data_pipeline.stages.context import Context
from data_pipeline.stages.graph import Graph, Node
from data_pipeline.stages.publication import Publication, Waiting
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import steps_in
from data_pipeline.stages.steps import owners
from data_pipeline.store.fingerprint import fingerprint


def pipeline_assets(graph: Graph, config: Path) -> list[dg.AssetsDefinition]:
    # Static, because Dagster's command line cannot materialize a dynamic partition on a fresh instance.
    sources = dg.StaticPartitionsDefinition(graph.sources)
    return [
        _asset(graph, node, config, None if name in graph.shared else sources) for name, node in graph.nodes.items()
    ]


def _asset(graph: Graph, node: Node, config: Path, sources: dg.PartitionsDefinition | None) -> dg.AssetsDefinition:
    name = node.asset.name

    @dg.asset(
        name=name,
        description=node.asset.description,
        deps=graph.parents(name),
        partitions_def=sources,
        group_name="pretraining",  # Given several groups, the UI's graph opens with each folded into a box.
        kinds={node.asset.icon} - {""},
        check_specs=[
            dg.AssetCheckSpec(title, asset=name, description=check.description, blocking=check.blocking)
            for title, check in node.checks.items()
        ],
        output_required=False,  # Dagster skips what follows an asset that gives nothing.
    )
    def asset(context: dg.AssetExecutionContext, pipeline: PipelineResource) -> Iterator[dg.MaterializeResult]:
        with pipeline.settings(context, code_from=config) as settings:
            result: dg.MaterializeResult | None
            try:
                if sources:
                    result = _of_source(graph, name, pipeline.source(context))
                else:
                    result = _of_all_sources(settings, node)
            except Waiting as waiting:
                context.log.info(f"No {node.owners[0].lstrip('_')} is published: {waiting}")
                result = None
            if node.asset.in_report:
                report = dg.MetadataValue.path(str(write_report(settings)))
                result = result and result._replace(metadata={**(result.metadata or {}), "report": report})
        if result:
            yield result

    return asset


def _of_source(graph: Graph, name: str, source: Context) -> dg.MaterializeResult:
    if steps_in(source, name):
        return _built(source, name)
    checks = [dg.AssetCheckResult(check_name=title, passed=True) for title in graph.nodes[name].checks]
    return materialized("off", {name: "off for this source"}, checks)


def _of_all_sources(settings: Pipeline, node: Node) -> dg.MaterializeResult | None:
    if node.owners[0] not in owners(settings):  # An override turned it off.
        return None
    with open_build(settings, node.owners[0], wait=True) as shared:
        return _built(shared, node.asset.name)


def _built(owner: Context, name: str) -> dg.MaterializeResult:
    owner.meters.clear()
    summary, steps = build_asset(owner, name), steps_in(owner, name)
    facts: dict[str, Any] = {key: value for step in steps for key, value in step.facts(step.ensure()).items()}
    if steps[-1].asset and (activity := steps[-1].asset.activity):
        facts |= _work_done(owner, activity)
    checks = []
    for title, check in steps[-1].checks.items() if isinstance(steps[-1], Publication) else ():
        faults = check.find_faults(owner.root, summary)
        if faults and check.blocking and isinstance(steps[-1], Publication):
            steps[-1].withdraw(summary)
        description, about = "; ".join(faults) or None, {"source": owner.name}
        checks.append(dg.AssetCheckResult(check_name=title, passed=not faults, description=description, metadata=about))
    versions = [step.ensure().fingerprint for step in steps]
    return materialized(versions[0] if len(steps) == 1 else fingerprint(versions), facts, checks)


def _work_done(owner: Context, activity: str) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for name, meter in owner.meters.items():
        if name.startswith(activity) and meter.done:
            signal = name.removeprefix(activity)  # Such as " for edu", or nothing.
            facts[f"{meter.unit} in this run{signal}"] = meter.done
            facts[f"{meter.unit} a second{signal}"] = round(meter.rate)
    return facts or {"work in this run": "none needed"}
