"""Reads from a run's events why it failed."""

from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg


def was_interrupted(events: Iterable[dg.DagsterEvent]) -> bool:
    """Whether a signal stopped the run. Ray wraps an interruption in an error of its own."""
    errors = (getattr(event.event_specific_data, "error", None) for event in events)
    return any(
        str(cause.cls_name).endswith(("KeyboardInterrupt", "DagsterExecutionInterruptedError"))
        for error in errors
        for cause in _causes(error)
    )


def describe(event: dg.DagsterEvent) -> str:
    """The failure of a step or of a whole run: the message that was meant for the user, else the whole error."""
    failure: Any = event.event_specific_data
    if event.is_step_failure:
        return str(
            (failure.user_failure_data and failure.user_failure_data.description) or failure.error_display_string
        )
    if not (causes := list(_causes(failure and failure.error))):
        return str(event.message)
    return causes[-1].to_string().strip()  # Those around it only say where in Dagster it was caught.


def _causes(error: Any) -> Iterator[Any]:
    while error:
        yield error
        error = error.cause
