"""Where a source's records are, and how to read them."""

import codecs
from typing import Literal, Self

from pydantic import PositiveInt, field_validator, model_validator

from data_pipeline.config.section import Count, Location, Section

Format = Literal["jsonl", "json", "csv", "tsv", "parquet", "arrow", "text", "wet"]


class Reading(Section):
    """All that the readers need. Every field but `path`, `exclude` and `limit` can change what a file yields."""

    path: Location | None = None
    """A file, folder or glob; local or an fsspec URL."""
    dataset: Location | None = None
    """Instead of `path`: a hub name or a folder that `datasets.load_dataset` reads, or a `save_to_disk` folder."""
    name: str | None = None
    """The dataset's configuration, where it has several."""
    split: str | None = None
    """The dataset's split. Default: `train`, or the only one."""
    revision: str | None = None
    """A hub dataset's branch, tag or commit. Default: the main branch as it is when first read."""
    exclude: tuple[str, ...] = ()
    """Globs for files and folders to leave out. One without a slash matches at any depth."""
    format: Format | None = None
    """Read every file as this format. Default: each file's ending decides."""
    encoding: str = "utf-8"
    """The encoding of JSON, CSV, TSV and plain text files, by its Python name: `cp1252`, `utf-16`..."""
    delimiter: str | None = None
    """What separates cells in CSV and TSV. Default: the comma, tab, semicolon or bar that the header uses."""
    quoting: bool | None = None
    """Whether double quotes enclose cells in CSV and TSV. Default: they do, but doubtful ones stop the run."""
    header_line: PositiveInt | None = None
    """The line, from 1, of the column names in CSV and TSV. Default: the first line below any title."""
    document_per: Literal["file", "line", "paragraph"] | None = None
    """How plain text is cut into documents. Default: `file`; for a `dataset`, as `datasets` cuts it."""
    text_field: str = "text"
    """The field that holds the text; `a.b` reaches into a nested one."""
    id_field: str = "id"
    """The field that holds the record's id, where it has one."""
    limit: Count | None = None
    """Read only this many records, for a trial run."""

    @field_validator("exclude", mode="before")
    @classmethod
    def _allow_one_pattern(cls, given: object) -> object:
        return (given,) if isinstance(given, str) else given

    @field_validator("encoding")
    @classmethod
    def _normalise_encoding(cls, given: str) -> str:
        try:
            "".encode(given)
        except LookupError:
            raise ValueError(f"unknown encoding '{given}'; examples: utf-8, utf-16, cp1252, shift_jis") from None
        # A byte-order mark is always dropped, so utf-8-sig needs no path of its own.
        return codecs.lookup(given).name.removesuffix("-sig")

    @field_validator("delimiter")
    @classmethod
    def _is_one_character(cls, given: str | None) -> str | None:
        # YAML leaves an unquoted \t as two characters.
        delimiter = "\t" if given in ("\\t", "tab") else given
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError("the delimiter is one character, other than a quote or a line end; or `tab`")
        return delimiter

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give either 'path' or 'dataset'")
        for setting in ("name", "split", "revision"):
            if self.dataset is None and getattr(self, setting) is not None:
                raise ValueError(f"'{setting}' goes with 'dataset', not with 'path'")
        return self
