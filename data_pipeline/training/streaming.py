"""Batches from any iterable of text, tokenized on the fly.

Only the rank's own process reads the records. It deals their texts to the workers and takes the ids back in order, so
generators and open files work too, and the batches are the same for any number of workers.
"""

import os
import shutil
import sys
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from pydantic import NonNegativeInt, PositiveInt

from data_pipeline.config.section import Section
from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import Ragged
from data_pipeline.tokenization.encoder import Disagreement, Encoder
from data_pipeline.tokenization.spec import TokenizerSpec, describe_loaded, template_of
from data_pipeline.training.collation import groups
from data_pipeline.training.options import checked

# A worker's task ends at whichever is reached first.
TASK_TEXTS, TASK_CHARACTERS = 1024, 1 << 20
NO_LOSS = -100


class Streaming(Section):
    batch_size: PositiveInt
    max_length: PositiveInt
    packed: bool = False
    """Lay whole texts end to end, each with an EOD. Otherwise each is one row, cut or padded."""
    text_field: str = "text"
    rank: int | None = None
    world_size: int | None = None
    num_workers: NonNegativeInt = 0


class TextLoader:
    """Yields `input_ids`, `attention_mask` and `labels`. `settings` are those of `Streaming`.

    `records` are strings or mappings, and the same on every rank. `tokenizer` is one of transformers'.
    """

    def __init__(self, records: Iterable[Any], tokenizer: Any, **settings: Any) -> None:
        from data_pipeline.training.loader import ranks

        self._records, self._given = records, checked(Streaming, **settings)
        self._rank, self._world_size = ranks(self._given.rank, self._given.world_size)
        if isinstance(records, str | os.PathLike | Mapping):
            raise UserError(f"Expected an iterable of records, such as one split of a dataset, not {type(records)}")
        if self._world_size > 1:
            _require_whole(records)
        spec = describe_loaded(tokenizer, Path(), tokenizer.name_or_path, None, False)
        if spec.folder:  # It exists only as a Python class, which each worker loads from a folder.
            spec = replace(spec, folder=tempfile.mkdtemp())
            weakref.finalize(self, shutil.rmtree, str(spec.folder), ignore_errors=True)
            tokenizer.save_pretrained(spec.folder)
        self._encoding, self._tokenizer = _Encoding(spec), tokenizer
        self._pad = (spec.eod or 0) if tokenizer.pad_token_id is None else tokenizer.pad_token_id
        self._before, self._after = _frame(tokenizer, spec, self._given)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        import torch

        from data_pipeline.training.loader import unchanged

        tasks = torch.utils.data.DataLoader(
            self._encoding,  # type: ignore[arg-type, var-annotated]
            batch_size=None,
            sampler=self._tasks(),
            num_workers=self._given.num_workers,
            collate_fn=unchanged,
            generator=torch.Generator(),
        )
        documents = (ids[row] for ids in tasks for row in range(len(ids)))
        rows = self._packed(documents) if self._given.packed else map(self._cut, documents)
        for group in groups(rows, self._given.batch_size):
            yield {key: torch.from_numpy(array) for key, array in self._padded(group).items()}

    def _tasks(self) -> Iterator[list[str]]:
        texts, size = [], 0
        for number, record in islice(enumerate(self._records), self._rank, None, self._world_size):
            if text := _text_of(record, self._given.text_field, number):
                texts.append(text)
                size += len(text)
            if len(texts) >= TASK_TEXTS or size >= TASK_CHARACTERS:
                yield texts
                texts, size = [], 0
        if texts:
            yield texts

    def _cut(self, ids: np.ndarray) -> np.ndarray:
        room = self._given.max_length - len(self._before) - len(self._after)
        kept = ids[-room:] if self._tokenizer.truncation_side == "left" else ids[:room]
        return np.concatenate([self._before, kept, self._after])

    def _packed(self, documents: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        length, rest = self._given.max_length, np.empty(0, np.int64)
        for ids in documents:
            rest = np.concatenate([rest, self._before, ids, self._after])
            whole = len(rest) - len(rest) % length
            yield from rest[:whole].reshape(-1, length)
            rest = rest[whole:]
        if len(rest):
            yield rest

    def _padded(self, rows: list[np.ndarray]) -> dict[str, np.ndarray]:
        real = np.arange(self._given.max_length) < np.array([len(row) for row in rows])[:, None]
        real = real[:, ::-1].copy() if self._tokenizer.padding_side == "left" else real
        ids = np.full(real.shape, self._pad, np.int64)
        ids[real] = np.concatenate(rows)
        return {"input_ids": ids, "attention_mask": real.astype(np.int64), "labels": np.where(real, ids, NO_LOSS)}


class _Encoding:
    """To PyTorch, a dataset whose keys are lists of texts. Each process makes its own encoder."""

    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        self._encoder: Encoder | None = None

    def __getitem__(self, texts: list[str]) -> Ragged:
        self._encoder = self._encoder or Encoder(self._spec)
        try:
            column = pa.array(texts, pa.large_string())
        except UnicodeEncodeError:  # Lone surrogates become U+FFFD.
            mended = [text.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for text in texts]
            column = pa.array(mended, pa.large_string())
        try:
            return self._encoder.encode(column)
        except Disagreement as error:
            warnings.warn(f"{error}; going on with tokenizers alone", stacklevel=1)
            self._encoder = Encoder(self._spec, allow_fast=False)
            return self._encoder.encode(column)


def _require_whole(records: Iterable[Any]) -> None:
    """A stream that `datasets` has split by node would be split again, and most of it would reach no rank."""
    datasets = sys.modules.get("datasets")
    if not (datasets and isinstance(records, getattr(datasets, "IterableDataset", ()))):
        return
    # Only this private attribute tells.
    if not hasattr(records, "_distributed"):
        raise UserError(
            f"With datasets {datasets.__version__} there is no telling whether the records were split by node already. "
            "Split them with `split_dataset_by_node`, and give rank=0 and world_size=1."
        )
    if records._distributed:
        raise UserError("The records were split by node already. Give rank=0 and world_size=1, or the whole of them.")


def _frame(tokenizer: Any, spec: TokenizerSpec, options: Streaming) -> list[np.ndarray]:
    """The ids before and after each text: the pipeline's if packed, else those of the tokenizer's template."""
    if options.packed:
        if spec.eod is None:
            raise UserError("Packing needs a token that ends each text. Set the tokenizer's eos_token.")
        before, after = [] if spec.template_bos is None else [spec.template_bos], [spec.eod]
    else:
        before, after = template_of(tokenizer)
        if options.max_length <= len(before) + len(after):
            raise UserError(f"max_length={options.max_length} leaves no room beside the tokenizer's special tokens")
    return [np.array(ids, np.int64) for ids in (before, after)]


def _text_of(record: Any, field: str, number: int) -> str | None:
    if isinstance(record, Mapping) and field not in record:
        raise UserError(f"Record {number} has no '{field}', only {', '.join(map(str, record))}. Set text_field.")
    text = record[field] if isinstance(record, Mapping) else record
    if not isinstance(text, str | None):
        raise UserError(f"The text of record {number} is of type {type(text).__name__}, not a string")
    return text
