"""Decides whether the sensor starts a run for a source, or for the blend, and if not, why.

Each change gets one run. So a failed run is not repeated, a cancelled one stays cancelled, and one with overrides is
not undone. What was interrupted is resumed, and what has vanished from the output is rebuilt.
"""

from dataclasses import dataclass
from typing import Literal

import msgspec

from data_pipeline.orchestration.looks import Look
from data_pipeline.orchestration.runs import Ended

# A run that the system kills each time, for its memory, is not to be started for ever.
MOST_TRIES = 3


class Memory(msgspec.Struct):
    """What the sensor keeps from tick to tick about one state of a source or of the blend."""

    state: str
    since: float
    """When the state was first seen, or last seen up to date. Runs that started earlier say nothing about it."""
    published: str | None = None
    """What was published when the sensor last asked for a run, or saw that none was needed."""
    asked_after: str | None = None
    """The id of the run that was the last when the sensor asked for another, or "" if there was none."""
    tries: int = 0


@dataclass(frozen=True)
class Verdict:
    kind: Literal["current", "run", "waiting", "suspect", "stuck"]
    """`stuck` needs a person. `suspect` is an error that was seen just once, as from a file that is half saved."""
    text: str = ""


def decide(look: Look, memory: Memory, last: Ended | None, *, is_red: bool) -> Verdict:
    """For what could be looked at, and has no run under way. Notes in `memory` what it decides."""
    if look.started < memory.since:
        return Verdict("waiting", "waiting to see that its files and settings have settled")
    if last and look.started < last.ended:
        return Verdict("waiting", "looking at it again after its run")
    if not (look.reasons or is_red):
        memory.since, memory.published, memory.asked_after, memory.tries = look.started, look.published, None, 0
        return Verdict("current")
    reasons, last_id = "; ".join(look.reasons) or "its last run failed", last.run_id if last else ""
    stale = f"out of date ({reasons})" if look.reasons else "shown as failed"
    if obstacle := _obstacle(look, memory, last if last and last.started >= memory.since else None):
        return Verdict("stuck", f"{stale}, but {obstacle}")
    if memory.asked_after == last_id:
        return Verdict("waiting", f"{stale}, and a run is asked for")
    if memory.tries >= MOST_TRIES:
        return Verdict("stuck", f"{stale}, and {MOST_TRIES} runs have not changed that. Materialize it to try again")
    memory.published, memory.asked_after, memory.tries = look.published, last_id, memory.tries + 1
    return Verdict("run", reasons)


def _obstacle(look: Look, memory: Memory, last: Ended | None) -> str | None:
    if last and last.how == "failed" and (look.reasons or last.is_automatic):
        return f"its last run failed. Put that right, or materialize it to try again. The error: {last.error}"
    if not look.reasons or (last and last.how == "interrupted"):
        return None
    if last and last.how == "cancelled":
        return "its last run was cancelled. Materialize it to carry on"
    was_handled = memory.published is not None or memory.tries > 0
    if was_handled and look.published and (look.published != memory.published or (last and last.has_overrides)):
        return (
            "it was published with overrides, which the sensor does not undo, and all that is made from it waits. "
            "Materialize it without overrides, or write them into the settings"
        )
    return None
