"""Embeds texts with a Hugging Face encoder, on the threads, devices and layers that scoring uses.

Texts are sorted by length, so that next to nothing is spent on padding. Batches depend on the texts of one call alone,
and so do the vectors' bits, for any number of workers.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from data_pipeline.errors import UserError
from data_pipeline.retro.encoders import VectorEncoder, fault, load_encoder, own_vectors
from data_pipeline.retro.pooling import stated_length, stated_pooling
from data_pipeline.scoring.failures import gpu_errors
from data_pipeline.scoring.hardware import torch_threads
from data_pipeline.scoring.loading import load_tokenizer, quiet
from data_pipeline.scoring.padded import Text, Way, by_length
from data_pipeline.scoring.probe import PROBE_TEXT
from data_pipeline.scoring.text_model import TextModel
from data_pipeline.scoring.windows import context_length

_TEXTS_AT_ONCE = 1 << 15
"""Bounds the tokenizer's memory."""


class Embedder(TextModel[VectorEncoder]):
    """A loaded and checked encoder. Use it as a context manager.

    `folder` holds the model. `pooling` is auto, mean, cls or last; the other options are those of `Scorer`.
    """

    width: int

    def __init__(
        self,
        folder: Path,
        *,
        pooling: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        workers: int | None = None,
    ) -> None:
        super().__init__(folder, device, precision, workers)
        pooling = stated_pooling(folder) if pooling == "auto" else pooling
        with quiet(), torch_threads(1):
            model, self._tokenizer = load_encoder(str(folder)), load_tokenizer(str(folder))
            # RoBERTa and its kin start their positions at 2.
            context = (context_length(model.config.to_dict()) or 514) - 2
            self._longest = min(context, stated_length(folder) or self._tokenizer.model_max_length)
            # What transformers does around it is done on one core, and would keep a GPU waiting.
            if backend := getattr(self._tokenizer, "backend_tokenizer", None):
                backend.enable_truncation(self._longest)
                backend.no_padding()
            self._backend = backend
            probe = self._tokenized([PROBE_TEXT[:400], *PROBE_TEXT.split("\n\n")])
            expected = own_vectors(model, pooling, probe)
            self.width = expected.shape[1]
            ways = [Way(kind, swapped) for kind in self._precisions for swapped in (True, False)]
            self._start(model, ways, partial(VectorEncoder, model, pooling), partial(fault, probe, expected, precision))

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """A float32 row of unit length for each text, or of zeros if the encoder finds no token in it."""
        vectors = np.zeros((len(texts), self.width), np.float32)
        with gpu_errors(self._name), closing(self._crew.map(_embed_batch, self._batches(texts))) as results:
            for rows, embedded in results:
                vectors[rows] = embedded
        if not np.isfinite(vectors).all():
            raise UserError(f"The model {self._name} gave a vector that is not finite, in {self.precision}.")
        return vectors

    def _batches(self, texts: Sequence[str]) -> Iterator[list[Text]]:
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            yield from by_length(self._tokenized(texts[first : first + _TEXTS_AT_ONCE], first), self._budget)

    def _tokenized(self, texts: Sequence[str], first: int = 0) -> list[Text]:
        """Tokenizes the texts, and leaves out those that have only special tokens."""
        if self._backend:
            ids = [encoded.ids for encoded in self._backend.encode_batch_fast(texts)]
        else:
            ids = self._tokenizer(list(texts), truncation=True, max_length=self._longest)["input_ids"]
        special = self._tokenizer.num_special_tokens_to_add()
        return [Text(row, np.array(text_ids)) for row, text_ids in enumerate(ids, first) if len(text_ids) > special]


def _embed_batch(encoder: VectorEncoder, batch: list[Text]) -> tuple[list[int], np.ndarray]:
    return [text.row for text in batch], encoder.vectors(batch).cpu().numpy()
