"""A record as read, the sample that it becomes, and why it may not."""

from typing import Any, Literal

from msgspec import Struct, field

IMAGE, AUDIO = "<image>", "<audio>"
SAMPLE_RATE = 16_000

MEANINGS = {
    "unreadable": "The record could not be parsed",
    "no_text": "It has no caption, question or conversation",
    "empty": "Its text is empty",
    "no_media": "It names no image or audio",
    "invalid": "Its turns, tags or answer do not make a sample",
    "outside_source": "A file name leads out of the source",
    "missing_media": "A file that it names is not there",
    "unsupported_media": "A file is of a kind that is not read",
    "corrupt_media": "A file does not decode",
    "oversized_media": "A file has too many bytes, pixels or seconds",
}

Task = Literal["caption", "ocr", "vqa", "choice", "conversation"]


class Dropped(Exception):
    """Costs one record and no other."""

    def __init__(self, reason: str, problem: str) -> None:
        super().__init__(problem)
        self.reason, self.problem = reason, problem


class MediaFile(Struct, frozen=True):
    name: str
    """Relative to the source's media folder, or within a tar."""
    size: int
    stamp: str = ""


class MediaRecord(Struct, frozen=True):
    row: int
    line: int | None = None
    id: str | None = None
    fields: dict[str, Any] = {}
    media: list[MediaFile] = []
    fault: tuple[str, str] | None = None
    """The reason and the problem, if it is known already that the record is dropped."""


class Media(Struct, frozen=True):
    """A file that decodes."""

    content: bytes
    ending: str
    """By its content, whatever it was called."""
    size: tuple[int, int] | None = None
    """An image's width and height, upright."""
    samples: int = 0
    """A recording's length at `SAMPLE_RATE`."""


class Turn(Struct, frozen=True):
    speaker: Literal["system", "human", "gpt"] = field(name="from")
    value: str


class Origin(Struct, frozen=True):
    file: str
    row: int
    id: str | None
    media: list[str]


class Sample(Struct, frozen=True, omit_defaults=True):
    """A sample's `json` part. Whatever its task, `conversations` says all that a model is to see."""

    task: Task
    conversations: list[Turn]
    images: list[str] = []
    """The part for each `IMAGE` tag, in order. Tags count only outside the assistant's turns."""
    image_sizes: list[tuple[int, int]] = []
    audios: list[str] = []
    audio_samples: list[int] = []
    text: str | None = None
    question: str | None = None
    answers: list[str] | None = None
    answer_weights: list[float] | None = None
    choices: list[str] | None = None
    correct_choice_idx: int | None = None
    origin: Origin | None = None
    extra: dict[str, Any] = {}
    """The record's other fields."""
