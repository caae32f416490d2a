"""Where a Ray cluster is, and what its workers must be able to see."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Cluster:
    address: str | None = None
    """Default: $RAY_ADDRESS, else a cluster that is started on this machine."""
    cpus: int = 1
    """For each task."""
    shared: tuple[str, ...] = ()
    """Paths and URLs that must exist for every worker."""
