"""Where a source's records are, and how to read them."""

from typing import Self

from pydantic import PositiveInt, model_validator

from data_pipeline.config.section import Location, Section


class Reading(Section):
    """All that the readers need. Every field but `path` and `limit` goes into the fingerprint of each file read."""

    path: Location | None = None
    """A file, folder or glob; local or an fsspec URL."""
    dataset: Location | None = None
    """Instead of `path`: what `datasets.load_dataset` reads."""
    text_field: str = "text"
    """The field that holds the text."""
    id_field: str = "id"
    """The field that holds the record's id, where it has one."""
    limit: PositiveInt | None = None
    """Read only this many records, for a trial run."""

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either 'path' or 'dataset'")
        return self
