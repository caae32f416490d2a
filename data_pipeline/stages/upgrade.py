"""Makes a folder an output of this release: a new one, or one that release 0.3.0 or an earlier one wrote.

Those kept each source's work in `<source>/work/`. It moves to `_work/`, file by file, and the marker is written last,
so an upgrade that is killed carries on where it was. No published file is touched.

They also took a tokenizer as transformers rebuilds it, which can give other ids than its `tokenizer.json`. Each stored
tokenizer is therefore described anew when settings first name it, and the scores of the texts whose ids stay the same
are carried over.
"""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.pipeline import Pipeline
from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.execution.shards import map_shards
from data_pipeline.formats.published import Dataset
from data_pipeline.formats.ragged import Ragged
from data_pipeline.progress import some
from data_pipeline.stages.context import WORK
from data_pipeline.stages.text.language_model import NamedModel
from data_pipeline.stages.text.ledger import ENTRIES, Ledger
from data_pipeline.stages.text.read import EXPANSION
from data_pipeline.stages.text.shard_writer import HASH
from data_pipeline.stages.text.source import TextContext
from data_pipeline.stages.text.tokenizers import described_anew, stored_path
from data_pipeline.store.manifests import load_manifest, require_manifest, save_manifest
from data_pipeline.store.marker import MARKER, is_output
from data_pipeline.store.output import all_but, claim, open_output
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODELS_FOLDER
from data_pipeline.store.tables import read_groups, read_table, write_tables
from data_pipeline.tokenization.encoder import Disagreement, Encoder
from data_pipeline.tokenization.spec import TokenizerSpec

log = logging.getLogger(__name__)

LAYOUT_VERSION = 2
EARLIER_TOKENIZERS = f"{WORK}/earlier tokenizers"
KEPT_WORK = ("text", "tokens", "scores", "vectors", "records", "fates", "shards", "lengths")
DROPPED_WORK = ("results", "receipts", "signals", "fields", "chunks", "totals", "exports")
"""These are named in ways that this release does not look for, and are cheap to make again."""
SAME_IDS = pa.schema([("hash", HASH), ("length", pa.int32())])


def is_behind(output: Place) -> bool:
    """Whether an earlier release wrote it. Raises for a folder that is not the pipeline's to write to."""
    if content := (output / MARKER).read():
        if (version := _version_in(content)) > LAYOUT_VERSION:
            raise UserError(f"{output} has format version {version}. Upgrade data-pipeline to use it.")
        return False
    names = [name for name in output.names() if not name.startswith(".") and name != "lost+found"]
    if names and not is_output(output.fs, output.path):
        raise UserError(
            f"The output {output} holds files that the pipeline did not write: {some(names)}. "
            "Set `output` to a new or an empty folder."
        )
    return bool(names)


def prepare_output(settings: Pipeline) -> None:
    """To be called before any source is claimed."""
    output = open_output(settings.output)
    if is_behind(output) or not (output / MARKER).size() or _earlier_tokenizers(settings, output):
        with claim(settings.output, "_the upgrade", wait=True) as output:
            if is_behind(output):
                _share_work(settings.output, output)
            (output / MARKER).update(json.dumps({"format_version": LAYOUT_VERSION}).encode() + b"\n")
            for for_model, earlier in _earlier_tokenizers(settings, output).items():
                _renew_tokenizer(TextContext(settings, next(iter(settings.sources)), output), for_model, earlier)
            for earlier in set(_earlier_tokenizers(settings, output).values()):
                earlier.remove()


def _version_in(content: bytes) -> int:
    """A damaged marker still says whose folder this is."""
    try:
        return int(json.loads(content)["format_version"])
    except (ValueError, LookupError, TypeError):
        return LAYOUT_VERSION


def _share_work(url: str, output: Place) -> None:
    log.info("Upgrading %s: its sources will share their work. Nothing is scored or embedded again.", output)
    for name in (output / MODELS_FOLDER).names():
        if name.startswith("tokenizer-"):
            (output / EARLIER_TOKENIZERS / name).write((output / MODELS_FOLDER / name).read() or b"", durable=True)
    for name in output.names():
        if name.startswith(("_", ".")) or not (home := output / name).is_folder():
            continue
        with claim(url, name):  # Refused while the earlier release is at work on it.
            for entry in (entry for area in KEPT_WORK for entry in all_but(home / "work" / area, ())):
                for file in entry.files():
                    file.move_to(output / WORK / file.path.removeprefix(f"{home.path}/work/"))
            # Until the source runs again, this tells `clean` which vectors are its own.
            for summary in (file for file in all_but(home / "work/chunks", ()) if file.name.endswith(".json")):
                summary.move_to(home / "chunks.json")
            for area in (home / "work" / area for area in (*KEPT_WORK, *DROPPED_WORK)):
                for entry in all_but(area, ()):
                    entry.remove()
                _remove_if_empty(area)
            _remove_if_empty(home / "work")
            _keep_settings_only(home / "current.json")
        if output.staging:  # What a killed run left.
            shutil.rmtree(output.staging.with_name(name), ignore_errors=True)


def _remove_if_empty(folder: Place) -> None:
    if folder.is_folder() and not folder.names():
        folder.remove()


def _keep_settings_only(pointer: Place) -> None:
    """Its `settings` held two more keys. With them, a dataset that comes out the same would get a new path."""
    if (dataset := load_manifest(pointer, Dataset)) and "curation" in dataset.settings:
        dataset.settings["curation"].pop("priority_sources", None)
        dataset.settings["curation"].get("near_duplicates", {}).pop("version", None)
        save_manifest(pointer, dataset, durable=True)


def _earlier_tokenizers(settings: Pipeline, output: Place) -> dict[bool, Place]:
    """The earlier forms that are left of the scoring model's tokenizer (True), and of the one for training (False)."""
    if not (settings.sources and (names := (output / EARLIER_TOKENIZERS).names())):
        return {}
    context = TextContext(settings, next(iter(settings.sources)), output)
    kinds = {True: NamedModel(context, settings.scoring).files} if settings.scoring else {}
    files = {kind: stored_path(context, model).rpartition("/")[2] for kind, model in (kinds | {False: None}).items()}
    return {model: output / EARLIER_TOKENIZERS / file for model, file in files.items() if file in names}


def _renew_tokenizer(context: TextContext, for_model: bool, earlier: Place) -> None:
    model = NamedModel(context, context.settings.scoring) if for_model and context.settings.scoring else None
    renewed, old = described_anew(context, model.files if model else None), load_manifest(earlier, TokenizerSpec)
    save_manifest(place := context.output / renewed.path, renewed.spec, durable=True)
    is_other = old and old.encoding != renewed.spec.encoding
    if model and old and is_other and model.start_token(old) == model.start_token(renewed.spec):
        _carry_scores(context, model.ledger(old), model.ledger(renewed.spec), (earlier, place))


def _carry_scores(context: TextContext, before: Ledger, now: Ledger, tokenizers: tuple[Place, Place]) -> None:
    """Copies the scores of the stored texts to which both tokenizers give the same ids. The earlier ledger stays."""
    shards, records = (context.work / "text").files() if before.folder.names() else {}, 0
    with tempfile.TemporaryDirectory(dir=context.output.staging) as scratch:
        same = replace(context.output, fs=open_output(scratch).fs, path=f"{scratch}/same.parquet")

        def numbered() -> Iterator[pa.Table]:
            nonlocal records
            sizes = [EXPANSION * 2 * size for size in shards.values()]
            with context.track("comparing token ids", len(shards), "shards") as meter:
                for table in map_shards(partial(_same_ids, tokenizers), list(shards), sizes, context.workers()):
                    yield table.append_column("record", [np.arange(records, records := records + len(table))])
                    meter.advance(1)

        write_tables(same, SAME_IDS.append(pa.field("record", pa.int64())), numbered())
        stored_losses = before.find(lambda: read_groups(same), records, context.output.staging)
        for texts, entries in zip(read_groups(same, ["hash"]), stored_losses, strict=False):
            if len(entries):
                now.add(pa.table([texts["hash"].take(entries["record"]), *entries.columns[1:]], schema=ENTRIES))


def _same_ids(tokenizers: tuple[Place, Place], shard: Place) -> pa.Table:
    try:
        texts = read_table(shard, ["text", "hash"])
    except DamagedFile:  # A run will read that file again.
        return SAME_IDS.empty_table()
    old, new = (_encoded(place, texts["text"]) for place in tokenizers)
    table = pa.table([texts["hash"], new.lengths.astype(np.int32)], schema=SAME_IDS)
    return table.filter(pc.equal(old.to_arrow(), new.to_arrow()))


def _encoded(tokenizer: Place, texts: pa.ChunkedArray) -> Ragged:
    try:
        return _encoder(tokenizer, True).encode(texts)
    except Disagreement:
        return _encoder(tokenizer, False).encode(texts)


@lru_cache(maxsize=2)
def _encoder(tokenizer: Place, allow_fast: bool) -> Encoder:
    return Encoder(require_manifest(tokenizer, TokenizerSpec), allow_fast=allow_fast)
