"""What a selection did, in a form small enough to publish beside the dataset and to show in the report."""

from msgspec import Struct


class Cut(Struct, frozen=True):
    reason: str
    column: str
    """`tokens`, `perplexity`, or one of `sampling.columns`."""
    value: float
    drops_above: bool
    setting: str
    by: str | None = None
    groups: tuple[tuple[str | None, float], ...] = ()
    """With `by`, each group and where the cut falls in it, the largest first. `value` is that of the first."""


class Example(Struct, frozen=True):
    place: str
    tokens: int
    perplexity: float | None
    error: float
    """One standard error of an estimated perplexity, as a share of it; 0 if fully scored."""
    text: str
    detail: str = ""
    """What curation found, and the values that `sampling.columns` looks at."""


class Rule(Struct, frozen=True):
    reason: str
    documents: int
    tokens: int
    cut: Cut | None
    dropped: list[Example]
    kept: list[Example]
    """The nearest on the other side of the cut."""


class Landmark(Struct, frozen=True):
    """The document at one quantile of perplexity."""

    quantile: float
    tokens: float
    """The share of the scored documents' tokens that a cut just above it would keep."""
    example: Example


class Ends(Struct, frozen=True):
    """The documents with the lowest and the highest values of a signal."""

    column: str
    lowest: list[Example]
    highest: list[Example]


class Pair(Struct, frozen=True):
    """How two signals agree, on the documents that have both."""

    columns: tuple[str, str]
    documents: int
    correlation: float
    """Spearman's."""
    above: list[Example]
    below: list[Example]
    """The documents that the first ranks furthest above and below where the second would put them."""


class Selection(Struct, frozen=True):
    fingerprint: str
    read: int
    read_tokens: int
    kept: int
    tokens: int
    rules: list[Rule]
    """The rules that dropped something, in the order in which they apply."""
    typical: list[Example]
    notes: list[str]
    plots: dict[str, bytes]
    """PNG files by name."""
    findings: list[str] = []
    """Curation's counts."""
    landmarks: list[Landmark] = []
    reasons: tuple[str, ...] = ()
    """The names of the numbers under which each record's reason is stored."""
    ends: list[Ends] = []
    pairs: list[Pair] = []
    grouped_cuts: list[Cut] = []

    @property
    def dropped(self) -> dict[str, int]:
        return {rule.reason: rule.documents for rule in self.rules}
