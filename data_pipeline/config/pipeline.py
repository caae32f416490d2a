"""The whole of `pipeline.yaml`.

Every setting goes into the fingerprint of the results that depend on it. Only `output`, `execution`, `schedule` and a
source's `max_unreadable` change no result.
"""

import os
import re
from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from data_pipeline.config.blend import Blending, Split
from data_pipeline.config.curation import Curation, priority_order
from data_pipeline.config.exports import Exports
from data_pipeline.config.multimodal import MediaSource
from data_pipeline.config.reading import Reading
from data_pipeline.config.retro import Retro
from data_pipeline.config.sampling import AFTER_SCORING, Sampling, Share
from data_pipeline.config.section import Location, Section

RESERVED_NAMES = ("blend", "report.html")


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


class Scoring(Section):
    model: Location = "HuggingFaceTB/SmolLM2-135M"
    """The reference causal language model: a Hugging Face name or a folder."""
    revision: str | None = None
    """As for the tokenizer."""
    window: Annotated[int, Field(ge=2)] = 1024
    """Tokens in one pass of the model, the start token included. Capped by the model's context."""
    overlap: NonNegativeInt = 0
    """Tokens of earlier context in each window after the first."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` takes bf16 where the hardware has it and the model agrees with fp32."""
    adaptive: bool = False
    """Stop scoring a long document once it is clearly on one side of every cut."""

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.overlap > self.window - 2:
            raise ValueError(f"an overlap of {self.overlap} leaves no new tokens in a window of {self.window}")
        return self


class Execution(Section):
    engine: Literal["local", "ray"] = "local"
    """Where the work runs. `ray` joins the cluster at $RAY_ADDRESS, or starts one on this machine."""
    workers: PositiveInt | None = None
    """CPU cores to use. Default: all."""
    device: str = "auto"
    """Where scoring runs: `auto` (every visible GPU, else the CPU), `cpu`, `cuda` or `cuda:N`."""

    @field_validator("device")
    @classmethod
    def _is_a_device(cls, device: str) -> str:
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device):
            raise ValueError(f"expected auto, cpu, cuda or cuda:N, not '{device}'")
        return device

    @model_validator(mode="after")
    def _leaves_the_choice_to_ray(self) -> Self:
        if self.engine == "ray" and ":" in self.device:
            raise ValueError("Ray hands out the GPUs, so the device is auto, cpu or cuda")
        return self


class Source(Reading):
    kind: Literal["text", "multimodal"] = "text"
    weight: PositiveFloat | None = None
    """This source's share of the blend's tokens."""
    max_epochs: PositiveFloat | None = None
    """In place of `blend.max_epochs`, for this source."""
    use_for: Split = "train"
    """`valid` or `test` holds the whole source out of training."""
    max_unreadable: Share = 0.001
    """Fail if more than this share of the records cannot be read."""
    sampling: Sampling = Sampling()
    """Overrides of the top-level `sampling`, key by key."""
    curation: Curation | None = Curation()
    """Overrides of the top-level `curation`, likewise. `null` turns it off for this source."""
    exports: Exports | None = Exports()
    """Likewise."""

    def stated(self) -> dict[str, Any]:
        """The settings for reading that differ from their defaults, without any local path."""
        stated = self.model_dump(mode="json", include=set(Reading.model_fields) - {"path"}, exclude_defaults=True)
        return {key: value for key, value in stated.items() if not (key == "dataset" and os.path.isabs(value))}

    def reading_options(self) -> dict[str, Any]:
        """The settings that decide what one file's bytes are read as."""
        # A hub dataset's listing is stored, so what it leaves out counts too.
        ignored = {"path", "limit"} if self.dataset else {"path", "limit", "exclude"}
        return self.model_dump(mode="json", include=set(Reading.model_fields) - ignored)


class Pipeline(Section):
    output: Location = "out"
    """The folder or URL that everything is written under."""
    tokenizer: Tokenizer
    scoring: Scoring | None = Scoring()
    """`null` turns scoring off, and with it every rule on perplexity."""
    sampling: Sampling = Sampling()
    curation: Curation = Curation()
    blend: Blending = Blending()
    exports: Exports = Exports()
    retro: Retro | None = None
    execution: Execution = Execution()
    schedule: str | None = None
    """A cron expression, in UTC: at these times, build the sources that are out of date."""
    sources: dict[str, Source]
    """Those of text."""
    multimodal_sources: dict[str, MediaSource] = Field(default_factory=dict)
    """Users write these under `sources` too, with `kind: multimodal`."""

    @model_validator(mode="before")
    @classmethod
    def _part_the_kinds(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(sources := given.get("sources"), dict)):
            return given
        media = {
            name: own for name, own in sources.items() if isinstance(own, dict) and own.get("kind") == "multimodal"
        }
        text = {name: own for name, own in sources.items() if name not in media}
        return given | {"sources": text, "multimodal_sources": media} if media else given

    @model_validator(mode="after")
    def _have_usable_names(self) -> Self:
        if not self.source_names:
            raise ValueError("sources: give at least one source")
        taken = dict.fromkeys(RESERVED_NAMES, "the output folder uses that name itself")
        for name in self.source_names:
            if not re.fullmatch(r"[^\W_]([\w-]|\.(?=\w)){0,99}", name):
                raise ValueError(f"'{name}' cannot name a source: use letters and digits, with - _ or . between them")
            if name.lower() in taken:
                raise ValueError(f"'{name}' cannot name a source: {taken[name.lower()]}")
            taken[name.lower()] = f"it differs from '{name}' only in letter case"
        return self

    @field_validator("sources")
    @classmethod
    def _leave_a_share(cls, sources: dict[str, Source]) -> dict[str, Source]:
        for split in {source.use_for for source in sources.values()}:
            weights = {name: source.weight for name, source in sources.items() if source.use_for == split}
            unweighted = [name for name, weight in weights.items() if weight is None]
            given = sum(weight or 0 for weight in weights.values())
            if unweighted and given > 1 - 1e-9:
                raise ValueError(
                    f"the weights add up to {given:g}, which leaves no share for {', '.join(unweighted)}; "
                    "give every source a weight, or keep the sum below 1"
                )
        if sources and all(source.use_for != "train" for source in sources.values()):
            raise ValueError("every source is held out by `use_for`, which leaves none for training")
        return sources

    @model_validator(mode="after")
    def _overrides_fit(self) -> Self:
        for name in self.sources:
            try:
                rules, *_ = self.sampling_for(name), self.curation_for(name), self.exports_for(name)
            except ValidationError as error:
                first = error.errors()[0]
                where, why = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
                raise ValueError(f"with the overrides of '{name}', {where}: {why}") from None
            if AFTER_SCORING in rules.bounded and not (self.scoring and not self.scoring.adaptive):
                raise ValueError(f"a rule on {AFTER_SCORING} needs scoring that is on, and not adaptive")
        self.in_order(self.sources)
        return self

    @property
    def source_names(self) -> list[str]:
        """Of both kinds."""
        return [*self.sources, *self.multimodal_sources]

    @property
    def features(self) -> set[str]:
        """Those that are on, of the ones that have assets of their own."""
        on = {
            "curation": any(self.curation_for(name).is_on for name in self.sources),
            "retro": self.retro and self.sources,
            "multimodal": self.multimodal_sources,
        }
        exports = {kind for name in self.sources for kind, options in self.exports_for(name) if options}
        return exports | {feature for feature, is_on in on.items() if is_on}

    def in_order(self, names: Collection[str]) -> list[str]:
        """These sources, each after those that take priority over it."""
        order = priority_order({name: self.curation_for(name) for name in self.sources})
        return [name for name in (*order, *self.multimodal_sources) if name in names]

    def exports_for(self, source: str) -> Exports:
        own = self.sources[source].exports
        return Exports() if own is None else self.exports.overridden(own)

    def curation_for(self, source: str) -> Curation:
        own = self.sources[source].curation
        return Curation() if own is None else self.curation.overridden(own)

    def sampling_for(self, source: str) -> Sampling:
        return self.sampling.overridden(self.sources[source].sampling)
