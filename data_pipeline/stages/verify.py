"""Checks of a published dataset. Each returns the faults that it found."""

from collections import Counter
from collections.abc import Mapping

from data_pipeline.errors import DamagedFile
from data_pipeline.formats.megatron import open_index
from data_pipeline.formats.published import Accounted, Dataset, StoredFile
from data_pipeline.stages.context import Context
from data_pipeline.store.fingerprint import checksum
from data_pipeline.store.place import Place
from data_pipeline.store.tables import read_groups


def check_accounting(root: Place, dataset: Accounted) -> list[str]:
    """Records read = kept + dropped, and the per-document table says the same, reason by reason."""
    faults = []
    if dataset.read != dataset.kept + sum(dataset.dropped.values()):
        faults.append(f"{dataset.read:,} records were read, but {dataset.kept:,} kept and {dataset.dropped} dropped")
    counts: Counter[str] = Counter()
    try:
        for table in read_groups(root / dataset.documents, ["drop_reason"]):
            for entry in table["drop_reason"].value_counts().to_pylist():
                counts[entry["values"] or "kept"] += entry["counts"]
    except DamagedFile as error:
        return [*faults, str(error)]
    if counts != Counter(dataset.dropped | {"kept": dataset.kept}):
        faults.append(f"{root / dataset.documents} counts {dict(counts)}, unlike current.json")
    return faults


def check_index(root: Place, dataset: Dataset) -> list[str]:
    """The index is well formed, covers the `.bin` exactly, and holds the documents and tokens that were kept."""
    try:
        index = open_index(root / dataset.prefix)
    except DamagedFile as error:
        return [str(error)]
    in_index = (len(index.lengths), index.tokens, index.dtype.name)
    if in_index != (dataset.kept, dataset.tokens, dataset.dtype):
        return ["{} holds {:,} documents and {:,} tokens of {}, unlike current.json".format(dataset.prefix, *in_index)]
    return []


def stored_file(place: Place) -> StoredFile | None:
    """None if there is no such file."""
    if (size := place.size()) is None:
        return None
    with place.open() as stream:
        return StoredFile(size, checksum(stream))


def check_bytes(context: Context, files: Mapping[str, StoredFile]) -> list[str]:
    """Every file is, byte for byte, what was read back before publishing."""
    root, faults = context.root, []
    with context.track("verifying", sum(file.size for file in files.values()), "bytes") as meter:
        for path, stored in files.items():
            if (on_disk := stored_file(root / path)) != stored:
                faults.append(f"{root / path} {'has changed since it was published' if on_disk else 'is missing'}")
            meter.advance(stored.size)
    return faults
