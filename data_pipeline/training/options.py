"""How samples are cut and what an item holds. The names are Megatron's, but for `eod`, `pad`, `seed` and `cache`."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, ValidationError

from data_pipeline.config.section import Section
from data_pipeline.errors import UserError, cause_of

Checked = TypeVar("Checked", bound=Section)


class Options(Section):
    sequence_length: PositiveInt
    eod: NonNegativeInt
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 1234
    reset_position_ids: bool = False
    """Count positions from 0 again after each EOD."""
    reset_attention_mask: bool = False
    """Block attention across an EOD."""
    eod_mask_loss: bool = False
    """No loss where the input is an EOD."""
    create_attention_mask: bool = True
    """Off spares memory for a model that makes its own."""
    add_extra_token_to_sequence: bool = True
    """Read one token more, as the last label."""
    drop_last_partial_validation_sequence: bool = True
    mid_level_dataset_surplus: NonNegativeFloat = 0.005
    """The share of spare samples in each member of a weighted blend."""
    pad: NonNegativeInt | None = None
    """An id in the data that is to carry no loss and be read as 0. Ignored if it is the EOD."""
    cache: Path | None = None
    """A folder that keeps the indices."""

    @cached_property
    def extra(self) -> int:
        return int(self.add_extra_token_to_sequence)

    @cached_property
    def window(self) -> int:
        """The tokens read for one item."""
        return self.sequence_length + self.extra

    @property
    def order(self) -> tuple[int, ...]:
        """What the order of items depends on."""
        return self.sequence_length, self.extra, self.seed


def checked(kind: type[Checked], **given: Any) -> Checked:
    try:
        return kind(**given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = cause_of(first)
        raise UserError(f"{first['loc'][0]}={first['input']!r}: {cause}" if first["loc"] else cause) from None
