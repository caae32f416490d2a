"""Learning-rate schedules, with GaLore's names and values. Each gives a factor of the optimizer's rate at each step."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from data_pipeline.config.section import Section
from data_pipeline.training.options import checked

if TYPE_CHECKING:
    from torch.optim import Optimizer
    from torch.optim.lr_scheduler import LambdaLR

# The first two steps of each later cosine cycle.
CYCLE_START = 1e-7


class Schedule(Section):
    scheduler_type: Literal["linear", "cosine", "cosine_restarts"] = "cosine"
    num_training_steps: PositiveInt
    warmup_steps: NonNegativeInt
    min_lr_ratio: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The floor of the cosines."""
    cycle_length: PositiveInt | None = None
    """The steps of each cosine, or between restarts."""
    restart_warmup_steps: NonNegativeInt | None = None
    adjust_step: NonNegativeInt = 0
    """Brings the restarts forward by this many steps."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        restarts = self.scheduler_type == "cosine_restarts"
        if restarts and (self.cycle_length is None or self.restart_warmup_steps is None):
            raise ValueError("cosine_restarts needs cycle_length and restart_warmup_steps")
        if self.adjust_step and not restarts:
            raise ValueError("adjust_step is for cosine_restarts only")
        if self.scheduler_type != "linear" and self.num_training_steps % self.cycle:
            raise ValueError(f"cycle_length ({self.cycle}) must divide num_training_steps ({self.num_training_steps})")
        if restarts and self.warmup_steps + self.adjust_step >= self.cycle:
            raise ValueError("the first restart would come during the warm-up: shorten warmup_steps or adjust_step")
        return self

    @property
    def cycle(self) -> int:
        return self.cycle_length or self.num_training_steps

    def cosine(self, step: int) -> float:
        within = step % self.cycle
        if within >= self.warmup_steps:
            return self._decayed(within - self.warmup_steps, self.cycle)
        return CYCLE_START if step >= self.cycle and within < 2 else within / self.warmup_steps

    def cosine_restarts(self, step: int) -> float:
        if step < self.warmup_steps:
            return step / self.warmup_steps
        step += self.adjust_step
        within, ramp = step % self.cycle, self.restart_warmup_steps or 0
        if within < ramp:
            return within / ramp * self._decayed(step - within, self.num_training_steps)
        return self._decayed(step - self.warmup_steps, self.num_training_steps)

    def _decayed(self, steps: int, end: int) -> float:
        angle = math.pi * steps / max(1, end - self.warmup_steps)
        return self.min_lr_ratio + (1 - self.min_lr_ratio) * (1 + math.cos(angle)) / 2


def get_scheduler(optimizer: "Optimizer", *, last_epoch: int = -1, **settings: Any) -> "LambdaLR":
    """`settings` are those of `Schedule`. Call the result's `step` after each of the optimizer's."""
    from torch.optim.lr_scheduler import LambdaLR

    schedule = checked(Schedule, **settings)
    if schedule.scheduler_type == "linear":
        from transformers import get_linear_schedule_with_warmup as linear

        return linear(optimizer, schedule.warmup_steps, schedule.num_training_steps, last_epoch)
    # Of a plain function, a checkpoint holds nothing, so it loads with `weights_only`.
    return LambdaLR(optimizer, lambda step: getattr(schedule, schedule.scheduler_type)(step), last_epoch)
