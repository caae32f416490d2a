"""One multimodal source's settings and its part of the output folder. Nothing here opens a raw file.

<source>/current.json                   the published dataset
<source>/media.json                     the raw files as last read, and their parts
<source>/datasets/<fingerprint>/        each published version
_work/records/<part>                    the records of an annotation file's part
_work/fates/<part>                      what became of each, and the part's receipt
_work/shards/                           the shards, by content; published versions link to them
_work/lengths/<model>/                  each shard's lengths for a model
"""

from functools import cached_property
from typing import Any

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.multimodal.listing import MediaListing, list_media_source
from data_pipeline.multimodal.summaries import MediaDataset, Pairing, Tally
from data_pipeline.stages.context import Context
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline.store.manifests import load_manifest
from data_pipeline.store.place import Place
from data_pipeline.store.pretrained import TOKENIZER_FILES, Pretrained, resolve

# Raise a step's version when the same inputs would give another result.
VERSIONS = {"shard": 2, "measure": 1, "publish": 2}
PROCESSOR_FILES = [*TOKENIZER_FILES, "*.jinja"]


class MediaContext(Context):
    """It lists the raw files once."""

    @property
    def source(self) -> MediaSource:
        return self.settings.multimodal_sources[self.name]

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
            resolve(self.output, model.processor, model.revision, PROCESSOR_FILES, setting) if model.processor else None
        )

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """Every setting that changes the result, with the processor's identity."""
        model = self.source.model.model_dump(mode="json", exclude={"revision"})
        return self.source.options() | {"model": model | {"processor": self.processor and self.processor.identity}}

    @property
    def lengths(self) -> Place:
        return self.work / "lengths" / fingerprint(VERSIONS["measure"], self.recipe["model"])

    def version_of(self, total: Tally) -> str:
        return fingerprint(VERSIONS["publish"], total.fingerprint, self.lengths.name, self.recipe, self.name)

    def last_read(self) -> Pairing | None:
        return load_manifest(self.home / "media.json", Pairing)

    def published(self) -> MediaDataset | None:
        return load_manifest(self.home / "current.json", MediaDataset)
