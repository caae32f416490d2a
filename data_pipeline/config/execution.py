"""Where the work runs. None of it changes a result."""

import re
from typing import Literal, Self

from pydantic import PositiveInt, field_validator, model_validator

from data_pipeline.config.section import Section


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
