"""A row of the table against peers. Each benchmark module has a `compare(corpus, folder)` that yields its rows."""

from dataclasses import dataclass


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
