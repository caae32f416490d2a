"""`inspect`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from data_pipeline.cli.running import say_counts
from data_pipeline.cli.terminal import say, say_table
from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.errors import UserError, file_and_line
from data_pipeline.formats.published import Dataset
from data_pipeline.selection.reasons import MEANINGS
from data_pipeline.stages.build import look_at
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.trace import Trace, decode_tokens, trace_document, trace_record, trace_token

CHARACTERS_SHOWN = 1_500
TOKENS_AROUND = 12


@dataclass(frozen=True)
class Target:
    document: int | None
    token: int | None
    file: str | None
    line: int | None
    row: int | None


def show(config: Path, source: str | None, target: Target, *, as_json: bool) -> None:
    settings = load_settings(config)
    contexts = [look_at(settings, name) for name in chosen_sources(settings, [source] if source else None)]
    datasets = [dataset for context in contexts if (dataset := context.published())]
    if not datasets:
        raise UserError(
            f"Nothing is published in {settings.output} for {source or 'any source'}. Run the pipeline first."
        )
    given = {option for option, value in asdict(target).items() if value is not None}
    if not given:
        return print(json.dumps(msgspec.to_builtins(datasets), indent=2)) if as_json else say_counts(datasets)
    if given not in ({"document"}, {"token"}, {"file", "line"}, {"file", "row"}):
        raise UserError("Give one of --document, --token, or --file with --line or --row.")
    contexts = [context for context in contexts if source or context.name in settings.sources] or contexts
    datasets = [dataset for dataset in datasets if dataset.source == contexts[0].name]
    if len(contexts) > 1 or not datasets:
        raise UserError(f"Name the source first: one of {', '.join(settings.sources)}.")
    (context,), (dataset,) = contexts, datasets
    if context.name not in settings.sources:
        raise UserError(f"Only text is traced. {context.root / dataset.documents} has the fate of each record.")
    trace = _trace(context, dataset, target)
    token = {} if target.token is None else _token(context, dataset, trace, target.token)
    if as_json:
        return print(json.dumps(trace.record | {"text": trace.text, "meta": trace.meta} | token, indent=2))
    return _say_trace(trace, token, list(context.sampling.rounds))


def _trace(context: TextContext, dataset: Dataset, target: Target) -> Trace:
    if target.document is not None:
        return trace_document(context, dataset, target.document)
    if target.token is not None:
        return trace_token(context, dataset, target.token)
    return trace_record(context, dataset, str(target.file), line=target.line, row=target.row)


def _token(context: TextContext, dataset: Dataset, trace: Trace, token: int) -> dict[str, Any]:
    first = trace.first_token or 0
    start, stop = max(first, token - TOKENS_AROUND), min(first + trace.record["tokens"], token + 1 + TOKENS_AROUND)
    spans = [
        decode_tokens(context.root, dataset, *span) for span in ((start, token), (token, token + 1), (token + 1, stop))
    ]
    return {"token_id": spans[1][0][0], "token_offset": token - first, "token_context": [text for _, text in spans]}


def _say_trace(trace: Trace, token: dict[str, Any], signals: list[str]) -> None:
    record, reason = trace.record, trace.record["drop_reason"]
    rows = [("from", file_and_line(record["file"], record["row"], record["line"])), ("row", f"{record['row']}")]
    if record["id"] is not None:
        rows.append(("id", record["id"]))
    if reason:
        rows.append(
            (
                "dropped",
                f"{reason}: {record['problem'] or record.get('drop_detail') or MEANINGS.get(reason, 'by a step')}",
            )
        )
    else:
        rows.append(("kept", f"document {record['position']:,}, from token {trace.first_token:,}"))
    if first := trace.original:
        rows.append(("copy of", file_and_line(first["file"], first["row"], first["line"])))
    rows.append(("tokens", f"{record['tokens']:,}"))
    if record["perplexity"] is not None:
        estimate = f" ± {record['perplexity_error']:.1%}, estimated" if record["estimated"] else ""
        rows.append(
            ("perplexity", f"{record['perplexity']:.2f}{estimate} ({record['bits_per_byte']:.3f} bits per byte)")
        )
    values = ((name, value) for name in signals if (value := record.get(name)) is not None)
    rows += [
        (name, f"{value:.4g}" if isinstance(value, float) else _shortened(str(value), 300)) for name, value in values
    ]
    if trace.meta:
        rows.append(("metadata", _shortened(trace.meta, 300)))
    if token:
        before, itself, after = token["token_context"]
        rows.append(("token", f"id {token['token_id']}, at offset {token['token_offset']:,} of the document"))
        rows.append(("around it", f"{before!r} >> {itself!r} << {after!r}"))
    say_table(rows, "<<")
    if trace.text:
        say(f"\n{_shortened(trace.text, CHARACTERS_SHOWN)}")


def _shortened(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}… ({len(text) - size:,} more characters; --json has all)"
