"""One source's settings and its part of the output folder, as every stage sees them.

<source>/current.json                 the published dataset
<source>/files.json                   the raw files as last read, and their shards
<source>/datasets/<fingerprint>/      each published version
<source>/exports/                     copies of it in other formats
<source>/plots/                       the latest selection's plots
<source>/work/text/                   a Parquet file for each shard
<source>/work/tokens/<encoding>/      the same, for each tokenizer
<source>/work/scores/<scorer>/        every window's loss, by the hash of its document
<source>/work/signals/<kind>/         each shard's signals for curation
<source>/work/fields/<field>/         each shard's numbers under a field that a rule looks at
<source>/work/results/                each stage's summary and narrow columns, by fingerprint
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from data_pipeline.config.curation import Curation
from data_pipeline.config.pipeline import Pipeline
from data_pipeline.config.sampling import Sampling
from data_pipeline.config.source import Source
from data_pipeline.execution.shards import Workers
from data_pipeline.formats.published import Dataset
from data_pipeline.readers.listing import Listing, RawFile, list_source
from data_pipeline.stages.curation.inputs import curated_name, curation_inputs
from data_pipeline.stages.home import SourceHome, workers_for
from data_pipeline.stages.results import Files
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest, save_manifest
from data_pipeline.store.output import claim, open_output
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import MODEL_FILES, TOKENIZER_FILES, Pretrained, resolve

# Raise a stage's version when the same inputs would give another result.
VERSIONS = {"read": 1, "tokenize": 1, "score": 1, "sample": 1, "index": 1, "blend": 1, "export": 1}


@dataclass(frozen=True)
class Fingerprints:
    tokens: str
    curation: str | None
    scores: str
    selection: str
    dataset: str


@dataclass
class Build(SourceHome):
    """It lists the raw files once, so a file dropped in meanwhile waits for the next run."""

    _files: Files | None = None

    @property
    def source(self) -> Source:
        return self.settings.sources[self.name]

    @cached_property
    def sampling(self) -> Sampling:
        return self.settings.sampling_for(self.name)

    @cached_property
    def curation(self) -> Curation:
        return self.settings.curation_for(self.name)

    @cached_property
    def workers(self) -> Workers:
        return workers_for(self.settings, self.root)

    def result(self, name: str) -> Place:
        return self.work / "results" / name

    def text_of(self, shard: str) -> Place:
        return self.work / "text" / f"{shard}.parquet"

    def tokens_of(self, folder: str, shard: str) -> Place:
        return self.work / "tokens" / folder / f"{shard}.parquet"

    def published(self) -> Dataset | None:
        return load_manifest(self.home / "current.json", Dataset)

    def last_read(self) -> Files | None:
        self._files = self._files or load_manifest(self.home / "files.json", Files)
        return self._files

    def note_read(self, files: Files) -> None:
        self._files = save_manifest(self.home / "files.json", files)

    @cached_property
    def listing(self) -> Listing:
        if self.source.dataset and (last := self.last_read()) and last.pinned and last.options == self.options:
            return last.pinned
        return list_source(self.source, output=self.settings.output)

    @cached_property
    def options(self) -> dict[str, Any]:
        personal = self.curation.personal_data
        return self.source.reading_options() | ({"personal_data": personal.model_dump()} if personal else {})

    def file_key(self, file: RawFile, limit: int | None) -> str:
        """Changes whenever reading at most `limit` records of this file might give something else."""
        return fingerprint(self._reader, file.name, file.size, file.stamp, file.format, limit)

    @cached_property
    def _reader(self) -> str:
        return fingerprint(VERSIONS["read"], self.options)

    @cached_property
    def raw_state(self) -> str:
        """The same for the whole source."""
        return fingerprint([self.file_key(file, self.source.limit) for file in self.listing.files])

    @property
    def reading(self) -> dict[str, Any]:
        """What a published dataset records of how its source was read."""
        return self.source.stated() | ({"commit": self.listing.files[0].stamp} if self.listing.pinned else {})

    @cached_property
    def tokenizer(self) -> Pretrained:
        given = self.settings.tokenizer
        return resolve(self.root, given.name, given.revision, TOKENIZER_FILES, "tokenizer.name")

    @cached_property
    def model(self) -> Pretrained | None:
        given = self.settings.scoring
        return resolve(self.root, given.model, given.revision, MODEL_FILES, "scoring.model") if given else None

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """Every setting that acts after reading, with the tokenizer's and the model's identity."""
        given = self.settings.tokenizer
        unset = {name for name in ("pattern", "special_tokens") if getattr(given, name) is None}
        tokenizer = given.model_dump(exclude={"revision", *unset}) | {"name": self.tokenizer.identity}
        scoring = None
        if self.settings.scoring and self.model:
            scoring = self.settings.scoring.model_dump(exclude={"revision"}) | {"model": self.model.identity}
        # What is off leaves no key, so that adding a setting to the product makes no dataset stale.
        sampling = self.sampling.model_dump(mode="json", exclude={"columns"})
        if columns := {name: bounds.model_dump(mode="json") for name, bounds in self.sampling.bounded.items()}:
            sampling["columns"] = columns
        recipe = {"tokenizer": tokenizer, "scoring": scoring, "sampling": sampling}
        return recipe | ({"curation": inputs} if (inputs := curation_inputs(self)) else {})

    def fingerprints(self, corpus: str) -> Fingerprints:
        scoring, sampling = self.recipe["scoring"], self.recipe["sampling"]
        tokens = fingerprint(VERSIONS["tokenize"], corpus, self.recipe["tokenizer"])
        # Which documents are scored depends on the rules that need no score; how far, if adaptive, on all of them.
        early = [sampling[rule] for rule in ("drop_duplicates", "length", "columns") if rule in sampling]
        wanted = sampling if scoring and scoring["adaptive"] else early
        curation = curated_name(corpus, self.recipe["curation"]) if "curation" in self.recipe else None
        scores = fingerprint(VERSIONS["score"], [tokens, curation] if curation else tokens, scoring, scoring and wanted)
        selection = fingerprint(VERSIONS["sample"], scores, sampling, self.name)  # The plots bear the name.
        return Fingerprints(tokens, curation, scores, selection, fingerprint(VERSIONS["index"], selection))


def look_at(settings: Pipeline, name: str) -> Build:
    """A source, read-only."""
    return Build(settings, name, open_output(settings.output))


@contextmanager
def open_build(settings: Pipeline, name: str) -> Iterator[Build]:
    """A source, locked against other runs."""
    with claim(settings.output, name) as root:
        yield Build(settings, name, root)
