"""`preprocess-mmdata`: each document is a text's ids, then its image's bytes, undecoded, as int32.

Document i is record i, so a record that cannot be used stops the run.
"""

import os
from itertools import islice

import numpy as np
import pyarrow as pa

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError, file_and_line
from data_pipeline.megatron_tools.inputs import source_of
from data_pipeline.megatron_tools.output import NewDataset, WrittenDataset, new_dataset, workspace
from data_pipeline.multimodal.annotations import MediaFinder, read_annotations
from data_pipeline.multimodal.fields import has, take
from data_pipeline.multimodal.listing import TABLES, list_media_source
from data_pipeline.multimodal.media import read_media
from data_pipeline.multimodal.samples import MediaRecord
from data_pipeline.progress import track
from data_pipeline.readers import remote
from data_pipeline.tokenization.megatron import MegatronEncoder, MegatronTokenizer, NotIds

TEXT_MODE, IMAGE_MODE = 0, 1
_RECORDS_AT_ONCE = 1024


def media_source(path: str, images: str, read: list[str], *, follow_links: bool) -> MediaSource:
    """`read` has the `SETTING=VALUE` words of `--read`."""
    reading = source_of(path, read).model_dump(exclude_defaults=True)
    if "document_per" in reading or reading.get("format") not in (None, *TABLES):
        raise UserError("--read: the input is JSON Lines, JSON, CSV, TSV or Parquet, with a record for each image.")
    folder = images if remote.is_url(images) else os.path.abspath(images)
    return MediaSource(kind="multimodal", media_path=folder, follow_links=follow_links, **reading)


def write_pairs(
    source: MediaSource, tokenizer: MegatronTokenizer, prefix: str, pad_length: int | None
) -> WrittenDataset:
    listing, encoder = list_media_source(source), MegatronEncoder(tokenizer, allow_fast=False)
    finder = MediaFinder(source, listing)
    with workspace(prefix) as work, new_dataset(work, prefix, np.int32) as out, track(prefix, 0, "images") as meter:
        for file in listing.files:
            if file.format == "tar":
                raise UserError(f"{file.name} is a tar; --input takes the texts, and --input-image a folder.")
            records = read_annotations(source, file, finder)
            while run := list(islice(records, _RECORDS_AT_ONCE)):
                try:
                    ids = encoder.encode(pa.array([_text(file.name, record) for record in run], pa.large_string()))
                except NotIds as error:
                    raise _refused(file.name, run[error.args[0]], error.args[1]) from None
                for number, record in enumerate(run):
                    text = ids[number].astype("<i4")
                    if pad_length and len(text):
                        text = np.append(text, np.full(pad_length, tokenizer.spec.eod, "<i4"))[:pad_length]
                    _append(out, text, read_media(listing.folder, record.media[0].name))
                meter.advance(len(run))
        if not out.index.documents:
            raise UserError(f"{source.path} holds no records.")
    return WrittenDataset.of(prefix, out.index)


def _append(out: NewDataset, text: np.ndarray, image: bytes) -> None:
    """The image is filled up to whole int32 values, and follows the number of bytes that this took."""
    filling = -len(image) % 4
    out.tokens.writelines([text.tobytes(), filling.to_bytes(4, "little"), image, bytes(filling)])
    lengths = np.array([len(text), 1 + (len(image) + filling) // 4])
    out.index.add(lengths, np.array([2]), np.array([TEXT_MODE, IMAGE_MODE]))


def _text(file: str, record: MediaRecord) -> str:
    """Checks the whole record."""
    if record.fault:
        raise _refused(file, record, record.fault[1].replace("`follow_links`", "--follow-links"))
    if not record.media:
        raise _refused(
            file,
            record,
            'it names no image. Give each record one, as in {"text": "A cat.", "image": "0001.jpg"}. '
            "Megatron's script pairs lines with files in the order in which the disk lists them, which is arbitrary.",
        )
    if len(record.media) > 1:
        raise _refused(file, record, f"it names {len(record.media)} files, and a document holds one")
    if not record.media[0].size:
        raise _refused(file, record, f"{record.media[0].name} is empty")
    text = take(fields := dict(record.fields), "text")
    if not (isinstance(text, str) or (text is None and has(fields, "text"))):
        raise _refused(file, record, "it has no string in the field 'text'")
    return text or ""


def _refused(file: str, record: MediaRecord, cause: str) -> UserError:
    return UserError(f"{file_and_line(file, record.row, record.line)}: {cause}")
