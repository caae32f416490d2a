"""A causal language model as the settings name it, under `scoring` or as a signal: its files, windows and ledger."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from data_pipeline.config.models import LanguageModel
from data_pipeline.errors import UserError
from data_pipeline.scoring.windows import Windowing, context_length
from data_pipeline.stages.text.ledger import Ledger
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.pretrained import MODEL_FILES, TOKENIZER_FILES, Pretrained, resolve
from data_pipeline.tokenization.spec import TokenizerSpec

LOSS_VERSION = 1
"""Raising it discards every stored score. Do so only if the same ids would get other losses."""


@dataclass(eq=False)
class NamedModel:
    context: TextContext
    settings: LanguageModel
    signal: str | None = None
    """None for the model of `scoring`."""

    @cached_property
    def files(self) -> Pretrained:
        setting = f"signals.{self.signal}.model" if self.signal else "scoring.model"
        return resolve(self.context.output, self.settings.model, self.settings.revision, MODEL_FILES, setting)

    @property
    def activity(self) -> str:
        return f"scoring for {self.signal}" if self.signal else "scoring"

    def key(self, stated: Any) -> dict[str, Any]:
        """`stated`, at this model's place in the settings."""
        return {"signals": {self.signal: stated}} if self.signal else {"scoring": stated}

    @cached_property
    def windowing(self) -> Windowing:
        files = self.files
        try:
            longest = context_length(json.loads((files.fetch(TOKENIZER_FILES) / "config.json").read_bytes()))
        except (OSError, ValueError):
            raise UserError(f"{files.setting}: {files.name} is not a model: it has no readable config.json") from None
        return Windowing(min(self.settings.window, longest or self.settings.window), self.settings.overlap)

    def ledger(self, spec: TokenizerSpec) -> Ledger:
        """Its folder is named by what decides a window's loss, and by no other setting. `spec` is its tokenizer.

        The name is part of the stored format: a new setting may enter it only where it differs from its default.
        """
        scorer = {"model": self.files.identity, "window": self.windowing.size, "overlap": self.windowing.overlap}
        options = {"precision": self.settings.precision, "adaptive": None}
        name = fingerprint(LOSS_VERSION, scorer | options, spec.encoding, self.start_token(spec))
        return Ledger(self.context.work / "scores" / name, self.windowing)

    def start_token(self, spec: TokenizerSpec) -> int:
        start = spec.eod if spec.bos is None else spec.bos
        if start is None:
            raise UserError(
                f"{self.files.setting}: its tokenizer has neither a BOS nor an EOS token to start a window with"
            )
        return start
