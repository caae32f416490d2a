"""The three stages of a multimodal source. As with those of text, each may be called alone, and any number of times."""

import logging

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.execution.shards import map_shards
from data_pipeline.formats.published import DATASET_MANIFEST
from data_pipeline.multimodal.splits import SPLITS
from data_pipeline.progress import counted
from data_pipeline.stages.multimodal.measuring import encoder_spec
from data_pipeline.stages.multimodal.planning import make_plan
from data_pipeline.stages.multimodal.publishing import write_dataset
from data_pipeline.stages.multimodal.repair import discard_damaged
from data_pipeline.stages.multimodal.results import MediaDataset, Part, Plan, Receipt
from data_pipeline.stages.multimodal.sharding import PartTask, shard_part, summed
from data_pipeline.stages.multimodal.source import MediaBuild
from data_pipeline.stages.repair import repairing
from data_pipeline.stages.status import is_whole
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import encode_manifest, load_manifest, save_manifest

log = logging.getLogger(__name__)

PROBLEMS_SHOWN = 3
# A byte of small images costs about as much as this many bytes of text do elsewhere.
_COST_OF_A_BYTE = 10
_FIXES = {"no_text": "text_field", "no_media": "media_field", "missing_media": "media_path"}


@repairing(discard_damaged)
def pair(build: MediaBuild) -> Plan:
    if not build.last_read():
        encoder_spec(build)  # A wrong name should fail now, not after hours of decoding.
    plan = _plan(build)
    for notice in plan.notices:
        log.warning("%s: %s", build.name, notice)
    return plan


@repairing(discard_damaged)
def shard(build: MediaBuild) -> Receipt:
    total = _total(build, _plan(build))
    for reason, count in total.dropped.items():
        log.warning(
            "%s: %s dropped as %s, first %s", build.name, counted(count, "record"), reason, total.problems[reason][0]
        )
    shares, filled = build.source.split, {shard.split for shard in total.shards}
    for split, share in zip(SPLITS, (1, 0, 0) if shares == "folders" else shares, strict=True):
        if share and split not in filled:
            log.warning("%s: no sample fell into the split '%s'", build.name, split)
    return total


@repairing(discard_damaged)
def publish(build: MediaBuild) -> MediaDataset:
    plan = _plan(build)
    version, current = build.version_of(_total(build, plan)), build.published()
    manifest = build.home / "datasets" / version / DATASET_MANIFEST
    dataset = load_manifest(manifest, MediaDataset)
    # An older version may have lain unchecked for long.
    if dataset and (not current or current.fingerprint != version) and (faults := build.faults(dataset)):
        manifest.remove()
        raise DamagedFile(faults[0])
    if not dataset or not is_whole(build.root, dataset):
        dataset = write_dataset(build, plan, _shard_missing(build, plan))
        if faults := build.accounting_faults(dataset):
            raise UserError(f"The dataset was not published: {faults[0]}")
        save_manifest(manifest, dataset, durable=True)
    (build.home / "current.json").update(encode_manifest(dataset))
    return dataset


def _plan(build: MediaBuild) -> Plan:
    last = build.last_read()
    if last and (last.raw_state, last.skipped) == (build.raw_state, fingerprint(build.listing.skipped)):
        return last
    return save_manifest(build.home / "media.json", make_plan(build))


def _total(build: MediaBuild, plan: Plan) -> Receipt:
    total = load_manifest(build.total_of(plan), Receipt) or _shard_missing(build, plan)
    if limit := build.limit_passed(total.read, total.dropped):
        reasons = ["unreadable"] if limit == "max_unreadable" else list(total.dropped)
        count, most = sum(total.dropped[reason] for reason in reasons), getattr(build.source, limit)
        raise UserError(
            f"{count:,} of {counted(total.read, 'record')} in {build.source.path} cannot be used, more than the "
            f"{most * 100:g}% that sources.{build.name}.{limit} allows:{_listed(total, reasons)}"
        )
    return total


def _shard_missing(build: MediaBuild, plan: Plan) -> Receipt:
    sizes = {file.name: size for folder in ("shards", "fates") for file, size in (build.work / folder).files().items()}
    receipts = {part.key: receipt for part in plan.parts if (receipt := _finished(build, part, sizes))}
    if wanted := [part for part in plan.parts if part.key not in receipts]:
        files, folder = {file.name: file for file in build.listing.files}, build.listing.folder
        tasks = [PartTask(build.source, part.key, files[part.file], folder, build.work) for part in wanted]
        costs = [part.size * _COST_OF_A_BYTE for part in wanted]
        with build.track("checking media", sum(part.size for part in wanted), "bytes") as meter:
            results = map_shards(shard_part, tasks, costs, build.workers(build.source.path, folder))
            for part, receipt in zip(wanted, results, strict=True):
                receipts[part.key] = receipt
                meter.advance(part.size)
    _check_fields(build, plan, receipts)
    total = summed([receipts[part.key] for part in plan.parts])
    if not total.with_media:
        commonest = max(total.dropped, key=total.dropped.__getitem__, default="no_media")
        fix = f"\nSee sources.{build.name}.{_FIXES[commonest]}." if commonest in _FIXES else ""
        raise UserError(
            f"None of the {counted(total.read, 'record')} in {build.source.path} gives a sample with an image or audio."
            f"{_listed(total, list(total.dropped))}{fix}"
        )
    return save_manifest(build.total_of(plan), total)


def _finished(build: MediaBuild, part: Part, sizes: dict[str, int]) -> Receipt | None:
    receipt = (
        load_manifest(build.work / "fates" / f"{part.key}.json", Receipt) if f"{part.key}.parquet" in sizes else None
    )
    files = [item for shard in receipt.shards for item in shard.files.items()] if receipt else []
    return receipt if all(sizes.get(name) == file.size for name, file in files) else None


def _check_fields(build: MediaBuild, plan: Plan, receipts: dict[str, Receipt]) -> None:
    """Some records may lack their text or media, but a file in which most do holds it under another name."""
    by_file: dict[str, list[Receipt]] = {}
    for part in plan.parts:
        by_file.setdefault(part.file, []).append(receipts[part.key])
    for file, own in by_file.items():
        total = summed(own)
        for reason in ("no_text", "no_media"):
            if (count := total.dropped.get(reason, 0)) > total.read / 2:
                raise UserError(
                    f"{file} in {build.source.path}: {count:,} of {counted(total.read, 'record')} have "
                    f"{reason.replace('_', ' ')}:{_listed(total, [reason])}\n"
                    f"Set sources.{build.name}.{_FIXES[reason]}, or `exclude` the file."
                )


def _listed(total: Receipt, reasons: list[str]) -> str:
    return "".join(f"\n  {problem}" for reason in reasons for problem in total.problems[reason][:PROBLEMS_SHOWN])
