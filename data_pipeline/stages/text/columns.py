"""Joins the stages' narrow tables. All have a row for each record and the same row groups, so they go side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from data_pipeline.config.sampling import AFTER_SCORING, FIELD, SIGNAL
from data_pipeline.errors import UserError
from data_pipeline.selection.documents import Documents
from data_pipeline.selection.reasons import Reason
from data_pipeline.stages.build import Build
from data_pipeline.stages.curation.inputs import Curated
from data_pipeline.stages.results import Encoded, Files, Scores
from data_pipeline.stages.text.fields import field_groups, fields_in, listed, store_fields
from data_pipeline.stages.text.ingest import marks_of, records_of
from data_pipeline.stages.text.tokenize import lengths_of
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups

BUILT_IN = ("tokens", "bytes", AFTER_SCORING)


def scores_of(build: Build, name: str) -> Place:
    """A row of `score.SCORES` for each record, null where it was not scored."""
    return build.result(f"{name}.parquet")


def side_by_side(*streams: Iterator[pa.Table]) -> Iterator[pa.Table]:
    for groups in zip(*streams, strict=True):
        yield pa.table({name: group[name] for group in groups for name in group.column_names})


@dataclass(frozen=True)
class Columns:
    build: Build
    files: Files
    encoded: Encoded
    frame: int
    """The tokens that go around each document: BOS and EOD."""
    curation: Curated | None
    scores: Scores | None = None

    @property
    def curated(self) -> Place | None:
        return self.build.result(f"{self.curation.fingerprint}.parquet") if self.curation else None

    @cached_property
    def signals(self) -> list[str]:
        """The numbers that curation stored."""
        schema = next(read_groups(self.curated)).schema if self.curated and self.build.sampling.bounded else []
        return [own.name for own in schema if own.type in (pa.float64(), pa.int64())]

    @cached_property
    def fields(self) -> dict[str, str]:
        """For each rule on a field of the records, that field."""
        stored = (*BUILT_IN, *self.signals, *(SIGNAL + name for name in self.signals))
        return {name: name.removeprefix(FIELD) for name in self.build.sampling.bounded if name not in stored}

    def prepare(self) -> None:
        """Stores the fields that the rules look at."""
        if not self.build.sampling.bounded:
            return
        found = fields_in(self.build.text_of(next(self.files.shards()).shard.id))
        for name in self.build.sampling.bounded:
            if name in self.signals and name in found:
                raise UserError(
                    f"sampling.columns: '{name}' is both a field of '{self.build.name}' and a signal of curation. "
                    f"Write '{FIELD}{name}' or '{SIGNAL}{name}'."
                )
        store_fields(self.build, self.files, list(self.fields.values()))
        for name, field in self.fields.items():
            if all(group.null_count == len(group) for group in field_groups(self.build, self.files, field)):
                raise UserError(
                    f"sampling.columns: no record of '{self.build.name}' has a number under '{name}'. Fields found: "
                    f"{listed(found)}; `a.b` reaches into one. Stored signals: {', '.join([*BUILT_IN, *self.signals])}."
                )

    def field_streams(self) -> list[Iterator[pa.Table]]:
        def stream(field: str) -> Iterator[pa.Table]:
            return (pa.table({FIELD + field: group}) for group in field_groups(self.build, self.files, field))

        return [stream(field) for field in self.fields.values()]

    def blocks(self) -> Iterator[Documents]:
        build, corpus = self.build, self.files.corpus
        names = {
            name: name.removeprefix(SIGNAL) for name in build.sampling.bounded if name not in ("tokens", AFTER_SCORING)
        }
        names |= {name: FIELD + field for name, field in self.fields.items()}
        streams = [
            read_groups(marks_of(build, corpus), ["fault", "key"]),
            read_groups(lengths_of(build, self.encoded.fingerprint)),
            *self.field_streams(),
        ]
        if "bytes" in names:
            streams.append(read_groups(records_of(build, corpus), ["bytes"]))
        if curated := self.curated:
            streams.append(read_groups(curated, ["reason", *(name for name in self.signals if name in names.values())]))
        if self.scores:
            scored = ["perplexity", "perplexity_error", AFTER_SCORING]
            streams.append(read_groups(scores_of(build, self.scores.fingerprint), scored))
            names |= {name: name for name in scored}
        start = 0
        for group in side_by_side(*streams):
            faults, lengths = group["fault"].to_numpy(), group["length"].to_numpy()
            has_text = (lengths > 0) & ((faults == Reason.KEPT) | (faults == Reason.DUPLICATE))
            yield Documents(
                reasons=faults,
                tokens=np.where(has_text, lengths + self.frame, 0),
                keys=group["key"].to_numpy(),
                columns={name: group[stored].to_numpy() for name, stored in names.items()},
                curated=group["reason"].to_numpy() if curated else None,
                start=start,
            )
            start += len(group)
