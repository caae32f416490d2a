"""One multimodal source's settings and its part of the output folder. Nothing here opens a raw file.

<source>/current.json                   the published dataset
<source>/media.json                     the raw files as last read, and their parts
<source>/datasets/<fingerprint>/        each published version
<source>/work/records/<part>            the records of an annotation file's part
<source>/work/fates/<part>              what became of each, and the part's receipt
<source>/work/shards/                   the shards, by content; published versions link to them
<source>/work/lengths/<model>/          each shard's lengths for a model
<source>/work/totals/<plan>             the sum of all receipts
"""

from functools import cached_property
from typing import Any

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.execution.shards import Workers
from data_pipeline.multimodal.listing import MediaListing, list_media_source
from data_pipeline.multimodal.profile import Profile
from data_pipeline.progress import counted
from data_pipeline.reports.multimodal import render_section
from data_pipeline.stages.home import SourceHome, workers_for
from data_pipeline.stages.multimodal.results import MediaDataset, Plan, Receipt
from data_pipeline.stages.status import differences, file_changes, why_not_current
from data_pipeline.stages.verify import check_accounting, check_bytes
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import TOKENIZER_FILES, Pretrained, resolve

# Raise a stage's version when the same inputs would give another result.
VERSIONS = {"shard": 1, "measure": 1, "publish": 2}
PROCESSOR_FILES = [*TOKENIZER_FILES, "*.jinja"]


class MediaBuild(SourceHome):
    """It lists the raw files once."""

    @property
    def source(self) -> MediaSource:
        return self.settings.multimodal_sources[self.name]

    def workers(self, *inputs: str) -> Workers:
        return workers_for(self.settings, self.root, *inputs)

    @cached_property
    def listing(self) -> MediaListing:
        return list_media_source(self.source, output=self.settings.output)

    @cached_property
    def reader(self) -> str:
        """Changes whenever the same records might become other samples."""
        return fingerprint(VERSIONS["shard"], self.source.options())

    @cached_property
    def raw_state(self) -> str:
        files = [(file.name, file.stamp) for file in self.listing.files]
        media = [(name, entry.stamp) for name, entry in self.listing.media.items()]
        return fingerprint(self.reader, files, media, bool(self.source.media_path))

    @cached_property
    def processor(self) -> Pretrained | None:
        model, setting = self.source.model, f"sources.{self.name}.model.processor"
        return (
            resolve(self.root, model.processor, model.revision, PROCESSOR_FILES, setting) if model.processor else None
        )

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """Every setting that changes the result, with the processor's identity."""
        model = self.source.model.model_dump(mode="json", exclude={"revision"})
        return self.source.options() | {"model": model | {"processor": self.processor and self.processor.identity}}

    @property
    def lengths(self) -> Place:
        return self.work / "lengths" / fingerprint(VERSIONS["measure"], self.recipe["model"])

    def version_of(self, total: Receipt) -> str:
        return fingerprint(VERSIONS["publish"], total.fingerprint, self.lengths.name, self.recipe, self.name)

    def last_read(self) -> Plan | None:
        return load_manifest(self.home / "media.json", Plan)

    def total_of(self, plan: Plan) -> Place:
        return self.work / "totals" / f"{plan.fingerprint}.json"

    def published(self) -> MediaDataset | None:
        return load_manifest(self.home / "current.json", MediaDataset)

    def why_stale(self) -> list[str]:
        """Empty if the published dataset is what a run would publish now."""
        _ = self.raw_state, self.recipe  # Either may be a user's error, published or not.
        return why_not_current(self, self.published(), self._changes)

    def _changes(self, dataset: MediaDataset) -> list[str]:
        plan, reasons = self.last_read(), list(differences(dataset.settings, self.recipe))
        if not plan:
            reasons.append("the record of its files is gone")
        elif plan.raw_state != self.raw_state:
            reasons = reasons + self._changed_files(plan) or ["media files changed, or were read with other settings"]
        elif not reasons:
            total = load_manifest(self.total_of(plan), Receipt)
            if not total or self.version_of(total) != dataset.fingerprint:
                reasons.append("the files as last read are not published, or only by an earlier release")
        if limit := self.limit_passed(dataset.read, dataset.dropped):
            reasons.append(f"more of its records are dropped than {limit} allows")
        return reasons

    def limit_passed(self, read: int, dropped: dict[str, int]) -> str | None:
        counts = {"max_unreadable": dropped.get("unreadable", 0), "max_dropped": sum(dropped.values())}
        return next((name for name, count in counts.items() if count / read > getattr(self.source, name)), None)

    def accounting_faults(self, dataset: MediaDataset) -> list[str]:
        faults = check_accounting(self.root, dataset)
        if (held := sum(dataset.splits.values())) != dataset.kept:
            faults.append(f"its shards hold {held:,} samples, but {dataset.kept:,} were kept")
        return faults

    def faults(self, dataset: MediaDataset | None = None) -> list[str]:
        """Reads every byte of a version: by default, of the published one."""
        if not (dataset := dataset or self.published()):
            return ["nothing is published yet"]
        return self.accounting_faults(dataset) + check_bytes(self.root, dataset)

    def profile(self, dataset: MediaDataset) -> Profile | None:
        return load_manifest(self.root / dataset.folder / "profile.json", Profile)

    def report_section(self) -> str | None:
        """HTML, from a heading whose id is the source's name. None if nothing is published."""
        dataset, plan = self.published(), self.last_read()
        profile = dataset and self.profile(dataset)
        return render_section(dataset, profile, plan.notices if plan else []) if dataset and profile else None

    def _changed_files(self, plan: Plan) -> list[str]:
        now = {file.name: file.stamp for file in self.listing.files}
        found = file_changes(
            new=[name for name in now if name not in plan.stamps],
            changed=[name for name, stamp in now.items() if plan.stamps.get(name, stamp) != stamp],
            removed=[name for name in plan.stamps if name not in now],
        )
        more = len(self.listing.media) - plan.media_files
        return found + [counted(abs(more), f"{'more' if more > 0 else 'fewer'} media file")] * bool(more)
