"""What the report shows of a published source."""

from msgspec import Struct


class ShownSample(Struct, frozen=True):
    place: str
    turns: list[tuple[str, str]]
    """Each speaker, and the start of what they say."""
    pictures: list[bytes]
    """Small JPEGs."""
    seconds: list[float]
    tokens: int
    tiles: int


class Profile(Struct, frozen=True):
    tasks: dict[str, int]
    images: int
    seconds: float
    fits: dict[str, int]
    """Samples, by what became of them at the sequence length."""
    packs: int
    packing: float
    """The share of the packs' room that holds tokens."""
    unpacked: float
    """The share that would hold tokens, were each sample padded to the sequence length."""
    problems: dict[str, list[str]]
    """The first few dropped records of each reason."""
    examples: list[ShownSample]
    plots: dict[str, bytes]
