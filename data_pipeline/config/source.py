"""A source of text: how it is read, and how it differs from the others."""

import os
from typing import Any, Literal

from pydantic import Field, PositiveFloat

from data_pipeline.config.blend import Split
from data_pipeline.config.curation import Curation
from data_pipeline.config.exports import Exports
from data_pipeline.config.models import ScoringOverrides
from data_pipeline.config.reading import Reading
from data_pipeline.config.sampling import Sampling, Share
from data_pipeline.config.signals import Signal, SignalName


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
    max_missing: Share = 0.25
    """Fail if more than this share of the published records have gone with their files."""
    scoring: ScoringOverrides | None = ScoringOverrides()
    """Overrides of the top-level `scoring`, key by key. `null` turns it off."""
    sampling: Sampling | None = Sampling()
    """Overrides of the top-level `sampling`, key by key. `null` lifts its rules."""
    signals: dict[SignalName, Signal | None] | None = Field(default_factory=dict)
    """Further signals, or others in place of the top level's. `null` turns off one, or all."""
    curation: Curation | None = Curation()
    """Overrides of the top-level `curation`, key by key. `null` turns off all but `personal_data`."""
    exports: Exports | None = Exports()
    """Overrides of the top-level `exports`, key by key. `null` turns them off."""

    def stated(self) -> dict[str, Any]:
        """The settings for reading that differ from their defaults, without any local path."""
        stated = self.model_dump(mode="json", include=set(Reading.model_fields) - {"path"}, exclude_defaults=True)
        return {key: value for key, value in stated.items() if not (key == "dataset" and os.path.isabs(value))}

    def reading_options(self) -> dict[str, Any]:
        """The settings that decide what one file's bytes are read as, where they differ from their defaults."""
        # A hub dataset's listing is stored, so what it leaves out counts too.
        ignored = {"path", "limit"} if self.dataset else {"path", "limit", "exclude"}
        return self.model_dump(mode="json", include=set(Reading.model_fields) - ignored, exclude_defaults=True)
