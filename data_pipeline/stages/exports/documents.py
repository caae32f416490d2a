"""The kept documents' text and metadata, in the order of their files."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import pyarrow as pa

from data_pipeline.config.exports import DocumentsExport
from data_pipeline.execution.shards import map_shards
from data_pipeline.formats import documents
from data_pipeline.formats.published import Dataset
from data_pipeline.stages.exports.parts import ExportPart
from data_pipeline.stages.text.results import Files, PlacedShard
from data_pipeline.stages.text.source import TextContext
from data_pipeline.store.place import Place
from data_pipeline.store.tables import in_pieces, read_groups, read_tables

# Of text before selection.
FILE_BYTES = 256 << 20


@dataclass(frozen=True)
class _Span:
    """Consecutive shards."""

    source: str
    id_field: str
    options: DocumentsExport
    table: Place
    first_record: int
    shards: list[tuple[Place, int]]
    """Each one's text, and its number of records."""

    def kept(self, *columns: str) -> Iterator[tuple[pa.Table, list[documents.Meta]]]:
        sizes = [rows for _, rows in self.shards]
        rows = range(self.first_record, self.first_record + sum(sizes))
        fates = in_pieces(read_groups(self.table, ["position", "tokens", "perplexity"], rows), sizes)
        stored = read_tables((place for place, _ in self.shards), ["id", "meta", *columns])
        for shard, fate in zip(stored, fates, strict=True):
            shard, fate = (table.filter(fate["position"].is_valid()) for table in (shard, fate))
            values = (shard["id"], shard["meta"].fill_null("{}"), fate["tokens"], fate["perplexity"])
            if len(shard):
                yield shard, list(map(self._meta, *(column.to_pylist() for column in values)))

    def _meta(self, id: str | None, fields: str, tokens: int, perplexity: float | None) -> documents.Meta:
        added = {"source": self.source, self.options.length_field: tokens, self.options.perplexity_field: perplexity}
        return documents.meta_of(({} if id is None else {self.id_field: id}) | msgspec.json.decode(fields), added)


def document_parts(
    context: TextContext, files: Files, dataset: Dataset, options: DocumentsExport
) -> tuple[list[ExportPart], dict[str, bytes]]:
    """The data files, and those that describe them."""
    spans, costs = zip(*_spans(context, files, dataset, options), strict=True)
    types = None
    if options.format == "parquet":  # All files need one schema.
        types = documents.unified(map_shards(_types, spans, costs, context.workers()))
    parts = [
        ExportPart((f"train-{number:05d}-of-{len(spans):05d}.{options.format}",), partial(_write, span, types), cost)
        for number, (span, cost) in enumerate(zip(spans, costs, strict=True))
    ]
    return parts, {} if types else {"README.md": documents.JSON_LINES_CARD}


def _spans(
    context: TextContext, files: Files, dataset: Dataset, options: DocumentsExport
) -> Iterator[tuple[_Span, int]]:
    """Each with its bytes of text. Shards of which nothing is kept join a neighbour, so that no file is empty."""
    assert files.corpus == dataset.corpus
    shards, table = list(files.shards()), context.root / dataset.documents
    spans: list[list[PlacedShard]] = []
    positions = in_pieces(read_groups(table, ["position"]), (placed.shard.rows for placed in shards))
    size = 0
    for placed, shard_positions in zip(shards, positions, strict=True):
        has_kept = shard_positions["position"].null_count < len(shard_positions)
        if not spans or (has_kept and size >= FILE_BYTES):
            spans.append([])
            size = 0
        spans[-1].append(placed)
        size += placed.shard.text_bytes * has_kept
    for span in spans:
        texts = [(context.text_of(placed.shard.id), placed.shard.rows) for placed in span]
        cost = sum(placed.shard.text_bytes for placed in span)
        yield _Span(context.name, context.source.id_field, options, table, span[0].first_record, texts), cost


def _types(span: _Span) -> documents.Types:
    return documents.unified(documents.types_of(metas) for _, metas in span.kept())


def _write(span: _Span, types: documents.Types | None, paths: list[Path]) -> tuple[int, int]:
    count = tokens = 0

    def pieces() -> Iterator[tuple[pa.ChunkedArray, list[documents.Meta]]]:
        nonlocal count, tokens
        for shard, metas in span.kept("text"):
            count, tokens = count + len(metas), tokens + sum(meta[span.options.length_field] for meta in metas)
            yield shard["text"], metas

    if types:
        documents.write_parquet(paths[0], pieces(), types)
    else:
        documents.write_json_lines(paths[0], pieces())
    return count, tokens
