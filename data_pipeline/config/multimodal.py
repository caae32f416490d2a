"""A source of images or audio with text."""

from typing import Literal

from data_pipeline.config.section import Location, Section


class MediaSource(Section):
    kind: Literal["multimodal"]
    path: Location
