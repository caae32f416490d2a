"""A row of the table against peers. Each benchmark module has a `compare(corpus, folder)` that yields its rows."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

ROUNDS = 3


@dataclass(frozen=True)
class Comparison:
    """One job, done by both sides on the same input and cores, in the same run."""

    job: str
    input: str
    peer: str
    peer_seconds: float
    own_seconds: float

    def __str__(self) -> str:
        times = f"{self.peer_seconds:.2f} | {self.own_seconds:.2f} | {self.peer_seconds / self.own_seconds:.1f}"
        return f"| {self.job} | {self.input} | {self.peer} | {times} |"


HEADER = "| Job | Input | Peer | Peer, s | Ours, s | Ratio |\n|---|---|---|--:|--:|--:|"


def best_seconds(*sides: Callable[[], object], before: Callable[[], object] = lambda: None) -> list[float]:
    """The sides take turns, and each keeps its best round. `before` runs before each turn, and is not timed."""

    def turn(side: Callable[[], object]) -> float:
        before()
        return timeit.timeit(side, number=1)

    rounds = [[turn(side) for side in sides] for _ in range(ROUNDS)]
    return [min(own) for own in zip(*rounds, strict=True)]
