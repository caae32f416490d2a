"""The three steps of a multimodal source."""

import logging
from typing import Any

from data_pipeline.errors import UserError
from data_pipeline.execution.shards import map_shards
from data_pipeline.formats.published import DATASET_MANIFEST
from data_pipeline.multimodal.profile import Profile
from data_pipeline.multimodal.sharding import ShardTask, shard_part, summed
from data_pipeline.multimodal.splits import SPLITS
from data_pipeline.multimodal.summaries import MediaDataset, MediaPart, Pairing, Tally
from data_pipeline.progress import counted
from data_pipeline.reports.multimodal import render_section
from data_pipeline.stages.dataset import A_FEW_FILES, SourceDataset, file_changes, place_as_set, refuse_vanished_files
from data_pipeline.stages.multimodal.measuring import encoder_spec
from data_pipeline.stages.multimodal.planning import pair_records
from data_pipeline.stages.multimodal.publishing import write_dataset
from data_pipeline.stages.multimodal.source import VERSIONS, MediaContext
from data_pipeline.stages.provenance import StepState
from data_pipeline.stages.publication import Check
from data_pipeline.stages.step import Asset, Step
from data_pipeline.stages.verify import check_accounting
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest
from data_pipeline.store.place import Place

log = logging.getLogger(__name__)

RAW_MEDIA = Asset(
    "raw_media", "The annotation files' records, each paired by name with its images and audio.", "pairing"
)
MEDIA_SHARDS = Asset("media_shards", "The samples whose media decode, in WebDataset shards.", "checking media")
ENERGON_DATASET = Asset(
    "energon_dataset",
    "The shards as a Megatron-Energon dataset, with a table of every record's fate.",
    "measuring",
    in_report=True,
)
PROBLEMS_SHOWN = 3
# A byte of small images costs about as much as this many bytes of text do elsewhere.
_COST_OF_A_BYTE = 10
_FIXES = {"no_text": "text_field", "no_media": "media_field", "missing_media": "media_path"}


class PairMedia(Step[Pairing]):
    name, version, summary_type, asset = "pairing", VERSIONS["shard"], Pairing, RAW_MEDIA
    context: MediaContext

    def key(self) -> dict[str, Any]:
        source = self.context.source
        stated = {"split": source.split if "split" in source.model_fields_set else None}
        return source.options() | stated | {"path": place_as_set(self.context, source.path), "exclude": source.exclude}

    def inputs(self) -> str:
        return self.context.raw_state

    def run(self, name: str) -> Pairing:
        return pair_records(self.context)

    def is_usable(self, pairing: Pairing) -> bool:
        return pairing.skipped == fingerprint(self.context.listing.skipped)

    def accept(self, name: str, pairing: Pairing) -> Pairing:
        (self.context.home / "media.json").update(encode_manifest(pairing))
        for notice in pairing.notices:
            log.warning("%s: %s", self.context.name, notice)
        return pairing

    def explain_inputs(self, before: StepState) -> list[str]:
        listing, last = self.context.listing, self.context.last_read()
        if not last or last.raw_state != before.inputs:
            return ["its files have changed since it was published"]
        now, more = {file.name: file.stamp for file in listing.files}, len(listing.media) - last.media_files
        changes = file_changes(
            new=[name for name in now if name not in last.stamps],
            changed=[name for name, stamp in now.items() if last.stamps.get(name, stamp) != stamp],
            removed=[name for name in last.stamps if name not in now],
        )
        changes += [counted(abs(more), f"{'more' if more > 0 else 'fewer'} media file")] if more else []
        return changes or ["media files changed"]

    def forecast(self) -> str:
        return "pair the records with their media"

    def facts(self, pairing: Pairing) -> dict[str, Any]:
        facts = {"files": len(pairing.stamps), "media files": pairing.media_files, "parts": len(pairing.parts)}
        return facts | {"notices": pairing.notices or None}


class ShardMedia(Step[Tally]):
    name, summary_type, asset = "shards", Tally, MEDIA_SHARDS
    context: MediaContext

    def __init__(self, pairing: PairMedia) -> None:
        super().__init__(pairing.context, pairing)
        self.pairing = pairing

    def run(self, name: str) -> Tally:
        return _shard_missing(self.context, self.pairing.ensure())

    def is_usable(self, total: Tally) -> bool:
        sizes = {file.name: size for file, size in (self.context.work / "shards").files().items()}
        return all(sizes.get(name) == file.size for shard in total.shards for name, file in shard.files.items())

    def accept(self, name: str, total: Tally) -> Tally:
        context, source = self.context, self.context.source
        self._refuse_losses(total)
        for reason, count in total.dropped.items():
            first = total.problems[reason][0]
            log.warning("%s: %s dropped as %s, first %s", context.name, counted(count, "record"), reason, first)
        filled = {shard.split for shard in total.shards}
        for split, share in zip(SPLITS, (1, 0, 0) if source.split == "folders" else source.split, strict=True):
            if share and split not in filled:
                log.warning("%s: no sample fell into the split '%s'", context.name, split)
        return total

    def forecast(self) -> str:
        return "decode and store what is new"

    def facts(self, total: Tally) -> dict[str, Any]:
        kept = sum(shard.samples for shard in total.shards)
        dropped = {f"dropped: {reason}": count for reason, count in total.dropped.items()}
        facts = {"dagster/row_count": kept, "read": total.read, "shards": len(total.shards)}
        return facts | dropped | {"first dropped": total.problems or None}

    def _refuse_losses(self, total: Tally) -> None:
        context, source, published = self.context, self.context.source, self.context.published()
        if limit := _limit_passed(context, total.read, total.dropped):
            reasons = ["unreadable"] if limit == "max_unreadable" else list(total.dropped)
            count, most = sum(total.dropped[reason] for reason in reasons), getattr(source, limit)
            raise UserError(
                f"{count:,} of {counted(total.read, 'record')} in {source.path} cannot be used, more than the "
                f"{most * 100:g}% that sources.{context.name}.{limit} allows:{_listed(total, reasons)}"
            )
        refuse_vanished_files(self.pairing, published, total.read, context.listing, source.max_missing)
        if published:
            missing = total.dropped.get("missing_media", 0) - published.dropped.get("missing_media", 0)
            lost = min(missing, published.kept - total.read + sum(total.dropped.values()))
            if lost > max(A_FEW_FILES, source.max_missing * published.kept):
                raise UserError(
                    f"The media of {lost:,} of the {counted(published.kept, 'sample')} of '{context.name}' are gone:"
                    f"{_listed(total, ['missing_media'])}\nThe published dataset is untouched. Bring them back, or "
                    f"accept the loss with the override sources.{context.name}.max_missing=1."
                )


def check_samples(root: Place, dataset: MediaDataset) -> list[str]:
    """Records read = kept + dropped, in current.json, the table of records and the shards alike."""
    held = sum(dataset.splits.values())
    miscounted = [f"its shards hold {held:,} samples, but {dataset.kept:,} were kept"] if held != dataset.kept else []
    return check_accounting(root, dataset) + miscounted


class WriteEnergon(SourceDataset[MediaDataset]):
    version, summary_type, asset = VERSIONS["publish"], MediaDataset, ENERGON_DATASET
    checks = {"accounting": Check(str(check_samples.__doc__), check_samples)}  # noqa: RUF012
    context: MediaContext

    def __init__(self, shards: ShardMedia) -> None:
        super().__init__(shards.context, shards)
        self._shards = shards

    def key(self) -> dict[str, Any]:
        return self.context.recipe | {"source": self.context.name}

    def inputs(self) -> str:
        return self.context.lengths.name

    def check(self) -> None:
        encoder_spec(self.context)

    def run(self, name: str) -> MediaDataset:
        context, total, current = self.context, self._shards.ensure(), self.published()
        earlier = load_manifest(context.home / "datasets" / context.version_of(total) / DATASET_MANIFEST, MediaDataset)
        if earlier and self.is_usable(earlier):
            return earlier
        is_sound = current and not earlier and self.is_whole(current)
        vouched = {path.rpartition("/")[2] for path in current.files} if current and is_sound else set()
        return self.seal(write_dataset(context, self._shards.pairing.ensure(), total, vouched))

    def objections(self, dataset: MediaDataset) -> list[str]:
        limit = _limit_passed(self.context, dataset.read, dataset.dropped)
        return [f"more of its records are dropped than {limit} allows"] if limit else []

    def forecast(self) -> str:
        return "measure and publish"

    def shown(self, dataset: MediaDataset) -> tuple[str, Place]:
        return "Dataset", self.context.root / dataset.energon

    def profile(self, dataset: MediaDataset) -> Profile | None:
        return load_manifest(self.context.root / dataset.folder / "profile.json", Profile)

    def facts(self, dataset: MediaDataset) -> dict[str, Any]:
        root = self.context.root
        facts: dict[str, Any] = {
            "dagster/row_count": dataset.kept,
            "sample type": dataset.sample_type,
            **dataset.splits,
        }
        if profile := self.profile(dataset):
            facts |= {"tokens": dataset.tokens, "packing efficiency": round(profile.packing, 4)}
            facts |= {f"plot: {name.removesuffix('.png')}": png for name, png in profile.plots.items()}
        return facts | {"energon": root / dataset.energon, "documents": root / dataset.documents}

    def report_section(self, dataset: MediaDataset) -> str | None:
        """HTML, from a heading whose id is the source's name."""
        profile, last = self.profile(dataset), self.context.last_read()
        return render_section(dataset, profile, last.notices if last else []) if profile else None


def media_steps(context: MediaContext) -> list[Step]:
    return [WriteEnergon(ShardMedia(PairMedia(context)))]


def _limit_passed(context: MediaContext, read: int, dropped: dict[str, int]) -> str | None:
    counts = {"max_unreadable": dropped.get("unreadable", 0), "max_dropped": sum(dropped.values())}
    return next((name for name, count in counts.items() if count / read > getattr(context.source, name)), None)


def _shard_missing(context: MediaContext, pairing: Pairing) -> Tally:
    sizes = {
        file.name: size for folder in ("shards", "fates") for file, size in (context.work / folder).files().items()
    }
    receipts = {part.key: receipt for part in pairing.parts if (receipt := _finished(context, part, sizes))}
    if wanted := [part for part in pairing.parts if part.key not in receipts]:
        files, folder = {file.name: file for file in context.listing.files}, context.listing.folder
        tasks = [ShardTask(context.source, part.key, files[part.file], folder, context.work) for part in wanted]
        costs = [part.size * _COST_OF_A_BYTE for part in wanted]
        with context.track("checking media", sum(part.size for part in wanted), "bytes") as meter:
            results = map_shards(shard_part, tasks, costs, context.workers(context.source.path, folder))
            for part, receipt in zip(wanted, results, strict=True):
                receipts[part.key] = receipt
                meter.advance(part.size)
    _check_fields(context, pairing, receipts)
    total = summed([receipts[part.key] for part in pairing.parts])
    if not total.with_media:
        commonest = max(total.dropped, key=total.dropped.__getitem__, default="no_media")
        fix = f"\nSee sources.{context.name}.{_FIXES[commonest]}." if commonest in _FIXES else ""
        raise UserError(
            f"None of the {counted(total.read, 'record')} in {context.source.path} gives a sample with an image or "
            f"audio.{_listed(total, list(total.dropped))}{fix}"
        )
    return total


def _finished(context: MediaContext, part: MediaPart, sizes: dict[str, int]) -> Tally | None:
    receipt = (
        load_manifest(context.work / "fates" / f"{part.key}.json", Tally) if f"{part.key}.parquet" in sizes else None
    )
    files = [item for shard in receipt.shards for item in shard.files.items()] if receipt else []
    return receipt if all(sizes.get(name) == file.size for name, file in files) else None


def _check_fields(context: MediaContext, pairing: Pairing, receipts: dict[str, Tally]) -> None:
    """Some records may lack their text or media, but a file in which most do holds it under another name."""
    by_file: dict[str, list[Tally]] = {}
    for part in pairing.parts:
        by_file.setdefault(part.file, []).append(receipts[part.key])
    for file, receipts_of_file in by_file.items():
        total = summed(receipts_of_file)
        for reason in ("no_text", "no_media"):
            if (count := total.dropped.get(reason, 0)) > total.read / 2:
                raise UserError(
                    f"{file} in {context.source.path}: {count:,} of {counted(total.read, 'record')} have "
                    f"{reason.replace('_', ' ')}:{_listed(total, [reason])}\n"
                    f"Set sources.{context.name}.{_FIXES[reason]}, or `exclude` the file."
                )


def _listed(total: Tally, reasons: list[str]) -> str:
    return "".join(f"\n  {problem}" for reason in reasons for problem in total.problems[reason][:PROBLEMS_SHOWN])
