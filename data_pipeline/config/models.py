"""The training tokenizer, and the language models that score."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from data_pipeline.config.section import Location, Section

Precision = Literal["auto", "fp32", "bf16"]


class Tokenizer(Section):
    name: Location
    """A Hugging Face name, a folder, or a file: `tokenizer.json`, a SentencePiece model or tiktoken ranks."""
    revision: str | None = None
    """Branch, tag or commit on the hub. Whatever it means at first use stays pinned in the output folder."""
    bos: bool | None = None
    """Start each document with BOS. Default: as the tokenizer's own template does."""
    eod: str | None = None
    """The token that ends each document. Default: the tokenizer's EOS, else its SEP."""
    parse_special_tokens: bool = False
    """Turn text that spells a special token into that token, instead of treating it as ordinary text."""
    pattern: str | None = None
    """For tiktoken ranks: the name of the pattern that splits the text, or a regular expression."""
    special_tokens: dict[str, NonNegativeInt] | None = None
    """For a `.tiktoken` file that is not one of OpenAI's: each special token and its id."""


class LanguageModel(Section):
    model: Location
    """A causal language model: a Hugging Face name or a folder."""
    revision: str | None = None
    """Branch, tag or commit on the hub. Whatever it means at first use stays pinned in the output folder."""
    window: Annotated[int, Field(ge=2)] = 1024
    """Tokens in one pass of the model, the start token included. Capped by the model's context."""
    overlap: NonNegativeInt = 0
    """Tokens of earlier context in each window after the first."""
    precision: Precision = "auto"
    """`auto` takes bf16 where the hardware has it and the model agrees with fp32."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.overlap > self.window - 2:
            raise ValueError(f"an overlap of {self.overlap} leaves no new tokens in a window of {self.window}")
        return self


class Scoring(LanguageModel):
    model: Location = "HuggingFaceTB/SmolLM2-135M"
    """The reference causal language model: a Hugging Face name or a folder."""
    adaptive: bool = False
    """Stop scoring a long document once it is clearly on one side of every cut."""

    def overridden(self, by: Self) -> Self:
        """A revision belongs to its model, so it is not handed on to another."""
        is_another = "model" in by.model_fields_set and by.model != self.model
        return Section.overridden(self.model_copy(update={"revision": None} if is_another else {}), by)


class ScoringOverrides(Scoring):
    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        """The window may be the top level's, so this is checked once the two are merged."""
        return self
