"""Copies of a source's dataset in other formats."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from data_pipeline.config.section import Count, Section, Steps

Name = Annotated[str, Field(min_length=1)]


class NpyExport(Section):
    shard_tokens: Count = 250_000_000
    """A shard ends before the document that would take it beyond this."""
    dtype: Literal["auto", "uint16", "uint32", "int32", "int64"] = "auto"
    """`auto` is uint16 if it holds every id of the vocabulary, else uint32."""


class DocumentsExport(Section):
    format: Literal["jsonl", "parquet"] = "jsonl"
    length_field: Name = "qwen_tokenized_len"
    """The key in `meta` for a document's training tokens."""
    perplexity_field: Name = "qwen_ppl"

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({"source", self.length_field, self.perplexity_field}) < 3:
            raise ValueError("length_field and perplexity_field must differ from each other, and from 'source'")
        return self


class Exports(Steps):
    npy: NpyExport | None = None
    documents: DocumentsExport | None = None
