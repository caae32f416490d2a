"""Why a run was started."""


def why(reasons: list[str]) -> dict[str, str]:
    """A run's tags."""
    return {"why": "; ".join(reasons)[:200]}
