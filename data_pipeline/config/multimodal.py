"""A source of images or audio with text. Only `max_unreadable` and `max_dropped` change no result."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from data_pipeline.config.blend import shares_in
from data_pipeline.config.reading import Reading
from data_pipeline.config.sampling import Share
from data_pipeline.config.section import Count, Location, Section
from data_pipeline.errors import cause_of

_OF_READING = {"path", "exclude", "format", "encoding", "delimiter", "quoting", "header_line", "id_field"}


class MediaModel(Section):
    """The model that samples are encoded for. It has no effect on the shards."""

    processor: Location | None = None
    """A vision-language model, or a tokenizer with a chat template: a Hugging Face name or a folder.

    Without it, the report's lengths are estimates.
    """
    revision: str | None = None
    """The processor's branch, tag or commit on the hub."""
    sequence_length: Count = 4096
    """Tokens in a pack, and the most in a sample."""
    max_tiles: Annotated[int, Field(ge=1, le=64)] | None = None
    """For each image, the thumbnail aside. Default: 6; for LLaVA, 1."""
    thumbnail: bool = True
    """Follow several tiles with the whole image as one more."""
    grid: Literal["aspect", "area"] = "aspect"
    """Take the grid nearest in aspect ratio, or weigh that against how much of the image's area the grid keeps."""
    tile_size: PositiveInt | None = None
    """In pixels. Default: the processor's, else 448."""
    tokens_per_tile: PositiveInt | None = None
    """Default: the processor's, else 256."""
    mel_bins: PositiveInt = 80
    """The number of mel bins in Whisper's features: 128 for large-v3."""


class MediaSource(Section):
    kind: Literal["multimodal"]
    path: Location
    """A folder, file or glob of annotation files or WebDataset tars; local or an fsspec URL."""
    media_path: Location | None = None
    """The folder that the records' file names are relative to. Default: that of each annotation file."""
    follow_links: bool = False
    """Take media through symbolic links that lead out of the source."""
    exclude: tuple[str, ...] | str = ()
    format: Literal["jsonl", "json", "csv", "tsv", "parquet"] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quoting: bool | None = None
    header_line: PositiveInt | None = None
    id_field: str = "id"
    """These seven are as for a source of text."""
    text_field: str | None = None
    """The field with the caption or transcript. Default: `text`, `caption`, `transcription` or `sentence`."""
    media_field: str | None = None
    """The field with the file names. Default: `file_name`, `image`, `audio` and their like."""
    task: Literal["caption", "ocr"] = "caption"
    """What plain text is to its image. Questions and conversations are known by their fields."""
    prompt: str | None = None
    """The user's turn before plain text. Default: one that suits the task."""
    split: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] | Literal["folders"] = (1.0, 0.0, 0.0)
    """Shares of train, val and test, as `98,1,1`; or `folders`, to go by the names in the files' paths."""
    max_bytes: Count = 100_000_000
    """The largest size of one media file."""
    max_pixels: Annotated[Count, Field(le=178_000_000)] = 120_000_000
    """The largest size of one image. Pillow opens none beyond the upper bound."""
    max_seconds: PositiveFloat = 600.0
    """The greatest length of one recording."""
    max_unreadable: Share = 0.001
    """Fail if more than this share of the records cannot be parsed."""
    max_dropped: Share = 1.0
    """Fail if more than this share of the records is dropped, for whatever reason."""
    max_missing: Share = 0.25
    """Fail if more than this share of the published records have gone with their files."""
    model: MediaModel = MediaModel()

    @field_validator("split", mode="before")
    @classmethod
    def _parse_shares(cls, given: Any) -> Any:
        if given == "folders":
            return given
        try:
            shares = shares_in(given)
        except ValueError as error:
            raise ValueError(f"{error}; or `folders`") from None
        if not float(shares[0]):
            raise ValueError("the first share is that of training, and cannot be 0")
        return (*map(float, shares), 0.0, 0.0)[:3]

    @model_validator(mode="after")
    def _can_be_read(self) -> Self:
        try:
            self.reading()
        except ValidationError as error:
            raise ValueError(cause_of(error.errors()[0])) from None
        return self

    def reading(self) -> Reading:
        """The settings for the readers that parse annotation files. A table's file names stand in for its text."""
        return Reading(**self.model_dump(include=_OF_READING), text_field=self.media_field or "file_name")

    def options(self) -> dict[str, Any]:
        """The settings that decide what becomes of a record."""
        ignored = {"kind", "path", "media_path", "exclude", "max_unreadable", "max_dropped", "max_missing", "model"}
        return self.model_dump(mode="json", exclude=ignored)
