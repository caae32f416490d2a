"""The assets of a project and their order, worked out from its steps. It opens no file."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.stages.build import look_at
from data_pipeline.stages.publication import Check, Publication
from data_pipeline.stages.step import Asset, Step
from data_pipeline.stages.steps import owners


@dataclass
class Node:
    asset: Asset
    owners: list[str] = field(default_factory=list)
    """The sources that have a step in it; or the blend, or Retro."""
    ancestors: set[str] = field(default_factory=set)
    """The assets that it needs, directly or not."""
    checks: dict[str, Check] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, Node]
    sources: list[str]

    def parents(self, asset: str) -> list[str]:
        ancestors = self.nodes[asset].ancestors
        return sorted(ancestors.difference(*(self.nodes[name].ancestors for name in ancestors)))

    @property
    def shared(self) -> list[str]:
        """The assets that span all sources."""
        return [name for name, node in self.nodes.items() if node.owners[0] not in self.sources]

    def assets_of(self, source: str) -> list[str]:
        """The assets in which the source has a step, and those before them, if only for other sources' sake."""
        assets = {name for name, node in self.nodes.items() if source in node.owners}
        assets = assets.union(*(self.nodes[name].ancestors for name in assets))
        return [name for name in self.nodes if name in assets]

    def run_of(self, source: str) -> list[str]:
        """What a run of the source builds: its assets, and the shared ones that follow from them."""
        assets = self.assets_of(source)
        return assets + [name for name in self.shared if self.nodes[name].ancestors.intersection(assets)]


def graph_of(settings: Pipeline) -> Graph:
    nodes: dict[str, Node] = {}
    for owner in owners(settings):
        for step in look_at(settings, owner).steps:
            if step.is_on and step.asset:
                node = nodes.setdefault(step.asset.name, Node(step.asset))
                node.owners += [] if node.owners[-1:] == [owner] else [owner]
                node.ancestors |= set(_assets_needed(step)) - {step.asset.name}
                node.checks |= step.checks if isinstance(step, Publication) else {}
    for _ in nodes:  # As often as the longest path may need.
        for node in nodes.values():
            node.ancestors = node.ancestors.union(*(nodes[name].ancestors for name in node.ancestors))
    return Graph(dict(sorted(nodes.items(), key=lambda entry: len(entry[1].ancestors))), settings.source_names)


def _assets_needed(step: Step) -> Iterator[str]:
    for need in step.needs:
        if not need.context.borrower:
            yield from [need.asset.name] if need.asset else _assets_needed(need)
