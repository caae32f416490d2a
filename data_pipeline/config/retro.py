"""The `retro` section: the chunks that can be retrieved, their index, and the samples that are given neighbours."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from data_pipeline.config.blend import shares_in
from data_pipeline.config.sampling import Share
from data_pipeline.config.section import Count, CountOrZero, Location, Section


class Retro(Section):
    sequence_length: PositiveInt
    """Tokens in a training sample: a multiple of `chunk_length`."""
    split: str | None = None
    """Shares of train, valid and test, such as `98,1,1`. Default: as for `open_gpt_datasets`."""
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1234
    """The seed of the samples' order."""
    train_samples: Count | None = None
    """Default: the blend's tokens."""
    valid_samples: CountOrZero | None = None
    """Default: each sample once."""
    test_samples: CountOrZero | None = None
    """Default: each sample once."""
    chunk_length: PositiveInt = 64
    neighbors: Annotated[int, Field(ge=1, le=1000)] = 2
    """For each chunk of a sample."""
    model: Location = "sentence-transformers/all-MiniLM-L6-v2"
    """The encoder that embeds chunks: a Hugging Face name or a folder."""
    revision: str | None = None
    """The encoder's branch, tag or commit on the hub."""
    pooling: Literal["auto", "mean", "cls", "last"] = "auto"
    """`auto` follows a Sentence Transformers model's own files, and takes the mean for any other."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """The precision in which the encoder runs."""
    index: Annotated[str, Field(min_length=1)] | None = None
    """A FAISS factory string. Default: chosen from the number of chunks."""
    nprobe: PositiveInt | None = None
    """The lists of an IVF index that a search reads. Default: as few as give a recall of 0.95."""
    min_recall: Share = 0.9
    """Below this recall at 10, the index's check fails."""

    @field_validator("split", mode="before")
    @classmethod
    def _is_three_shares(cls, split: Any) -> str | None:
        if split is None:
            return None
        shares = shares_in(split)
        if not float(shares[0]):
            raise ValueError("the first share is that of training, and cannot be 0")
        return ",".join(shares)

    @model_validator(mode="after")
    def _holds_whole_chunks(self) -> Self:
        if self.sequence_length % self.chunk_length:
            raise ValueError(
                f"sequence_length {self.sequence_length} is not a multiple of chunk_length {self.chunk_length}"
            )
        return self

    def anchored(self, local_or_hub: Callable[[str], str]) -> Self:
        return self.model_copy(update={"model": local_or_hub(self.model)})
