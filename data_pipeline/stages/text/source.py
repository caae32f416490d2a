"""A source of text, as its steps see it.

<source>/current.json                 the published dataset
<source>/files.json                   the raw files as last read, and their shards
<source>/datasets/<fingerprint>/      each published version
<source>/plots/                       the latest selection's plots
_work/text/                           a Parquet file for each shard
_work/tokens/<encoding>/              the same, for each tokenizer
_work/signals/<step>/                 the same, for each step that measures shards
_work/scores/<scorer>/                every window's loss, or every value of a classifier, by the hash of the text
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from typing import Any

from data_pipeline.config.curation import Curation
from data_pipeline.config.models import Scoring
from data_pipeline.config.reading import Reading
from data_pipeline.config.sampling import Round, Sampling
from data_pipeline.config.signals import Signal
from data_pipeline.config.source import Source
from data_pipeline.errors import UserError
from data_pipeline.formats.published import Dataset
from data_pipeline.readers.listing import Listing, RawFile, is_on_hub, list_source
from data_pipeline.selection.lists import read_list
from data_pipeline.stages.context import Context
from data_pipeline.stages.text.results import Files
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import TOKENIZER_FILES, Pretrained, resolve

READING_VERSION = 2
"""Raise it when the same file would be read as other records."""
_DEFAULTS = Reading.model_construct().model_dump(mode="json")
_listings: ContextVar[dict[tuple[int, str], Listing] | None] = ContextVar("listings", default=None)


@contextmanager
def listing_once() -> Iterator[None]:
    """For questions about one moment: meanwhile, the contexts of one source and settings share a listing."""
    token = _listings.set({})
    try:
        yield
    finally:
        _listings.reset(token)


class TextContext(Context):
    """It lists the raw files once, so a file dropped in meanwhile waits for the next run."""

    @property
    def source(self) -> Source:
        return self.settings.sources[self.name]

    @cached_property
    def sampling(self) -> Sampling:
        return self.settings.sampling_for(self.name)

    @cached_property
    def rules(self) -> Sampling:
        """`sampling`, with the values in each file of `in` or `not_in`. A run reads those once, also for its keys."""
        return self.sampling.with_list_files(self._list_in)

    def rules_key(self, before: Round = Round.END) -> dict[str, Any]:
        """The rules that apply before a round, as part of a step's key. A file counts by the values that it lists."""
        rules = self._rules_by_content.before(before)
        if before == Round.END:
            return {"sampling": rules.model_copy(update={"columns": rules.bounded})}
        return {
            "sampling": {"drop_duplicates": rules.drop_duplicates, "length": rules.length, "columns": rules.bounded}
        }

    @cached_property
    def _rules_by_content(self) -> Sampling:
        return self.sampling.with_list_files(lambda path: fingerprint(sorted(set(self._list_in(path)))))

    @cached_property
    def _list_in(self) -> Callable[[str], tuple[str, ...]]:
        return cache(read_list)

    @cached_property
    def curation(self) -> Curation:
        return self.settings.curation_for(self.name)

    @cached_property
    def scoring(self) -> Scoring | None:
        return self.settings.scoring_for(self.name)

    @cached_property
    def signals(self) -> dict[str, Signal]:
        return self.settings.signals_for(self.name)

    def borrow(self, name: str) -> "TextContext":
        """Another source, whose steps this run may compute without its lock: they write only files of shared work."""
        return TextContext(self.settings, name, self.output, self.borrower or self)

    def text_of(self, shard: str) -> Place:
        return self.work / "text" / f"{shard}.parquet"

    def published(self) -> Dataset | None:
        return load_manifest(self.home / "current.json", Dataset)

    @property
    def record_of_files(self) -> Place:
        """Where this run notes what it has read."""
        return self.borrower.home / "borrowed" / f"{self.name}.json" if self.borrower else self.home / "files.json"

    @cached_property
    def earlier_reads(self) -> list[Files]:
        """What earlier runs noted: the source's real publication first, and then this one's, if that is another."""
        places = dict.fromkeys([self.output / self.name / "files.json", self.record_of_files])
        return [files for place in places if (files := load_manifest(place, Files))]

    def last_read(self) -> Files | None:
        return self.earlier_reads[-1] if self.earlier_reads else None

    @cached_property
    def listing(self) -> Listing:
        for files in self.earlier_reads if is_on_hub(self.source) else ():
            if files.pinned and _DEFAULTS | files.options == _DEFAULTS | self.options:
                return files.pinned
        shared, key = {} if (known := _listings.get()) is None else known, (id(self.settings), self.name)
        try:
            return shared.get(key) or shared.setdefault(key, list_source(self.source, output=self.settings.output))
        except UserError as error:
            raise UserError(f"It needs the source '{self.name}': {error}") if self.borrower else error from None

    @cached_property
    def options(self) -> dict[str, Any]:
        personal = self.curation.personal_data
        return self.source.reading_options() | ({"personal_data": personal.model_dump()} if personal else {})

    def file_key(self, file: RawFile, limit: int | None) -> str:
        """Changes whenever reading at most `limit` records of this file might give something else."""
        return fingerprint(self._reader, file.name, file.size, file.stamp, file.format, limit)

    @cached_property
    def _reader(self) -> str:
        return fingerprint(READING_VERSION, self.options)

    @cached_property
    def raw_state(self) -> str:
        """Changes whenever reading the whole source might give something else."""
        return fingerprint([self.file_key(file, self.source.limit) for file in self.listing.files])

    @cached_property
    def tokenizer(self) -> Pretrained:
        tokenizer = self.settings.tokenizer
        return resolve(self.output, tokenizer.name, tokenizer.revision, TOKENIZER_FILES, "tokenizer.name")
