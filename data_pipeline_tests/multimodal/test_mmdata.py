"""`preprocess-mmdata`, read back with megatron-core."""

import shlex
import warnings

import numpy as np
import pytest

from data_pipeline.cli.mmdata import preprocess_mmdata
from data_pipeline.errors import UserError
from data_pipeline_tests.multimodal.drawing import jpeg, lines
from data_pipeline_tests.test_docs import blocks

IMAGES = {f"{name}.jpg": jpeg(seed) + bytes(seed) for seed, name in enumerate("dcba")}


def run(media, records, *flags):
    media.put({f"images/{name}": content for name, content in IMAGES.items()} | {"texts.jsonl": lines(records)})
    paths = ["--input", media.raw / "texts.jsonl", "--input-image", media.raw / "images"]
    tokenizer = ["--tokenizer-type", "NullTokenizer", "--vocab-size", "100", "--null-tokenizer-eod-id", "99"]
    preprocess_mmdata([*map(str, paths), *tokenizer, "--output-prefix", str(media.folder / "pairs"), *flags])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from megatron.core.datasets.indexed_dataset import IndexedDataset

    return IndexedDataset(str(media.folder / "pairs"), multimodal=True)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--append-eod", "--pad-length", "3", "--workers", "2"], [[1, 99, 99], [2, 3, 4], [5, 6, 7], []]),
        (["--pad-length", "3"], [[1], [2, 3, 4], [5, 6, 7, 8], []]),
    ],
)
def test_each_text_is_followed_by_the_image_that_it_names(media, flags, expected):
    texts = ["1", "2 3 4", "5 6 7 8", ""]
    dataset = run(media, [{"image": name, "text": text} for name, text in zip(IMAGES, texts, strict=True)], *flags)
    assert dataset.document_indices.tolist() == [0, 2, 4, 6, 8]
    assert dataset.index.sequence_modes.tolist() == [0, 1] * 4
    assert [dataset[number][0].tolist() for number in range(0, 8, 2)] == expected
    for number, content in enumerate(IMAGES.values()):
        values = dataset[2 * number + 1][0]
        assert (values.dtype, values[0]) == (np.int32, -len(content) % 4)
        assert values[1:].tobytes() == content + bytes(int(values[0]))


@pytest.mark.hub
def test_the_manuals_command(media, monkeypatch):
    media.put({"images/0001.jpg": jpeg(), "captions.jsonl": lines([{"text": "A cat.", "image": "0001.jpg"}])})
    monkeypatch.chdir(media.raw)
    [command] = blocks("docs/multimodal.md", "sh")
    preprocess_mmdata(shlex.split(command.replace("\\\n", ""))[2:])
    assert np.fromfile("pairs.bin", np.int32, 77).tolist() == [32, 3797, 13] + [50256] * 74


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"text": "1"}, 'it names no image. Give each record one, as in {"text"'),
        ({"text": "1", "image": ["a.jpg", "b.jpg"]}, "it names 2 files"),
        ({"text": "1", "image": "e.jpg"}, "'e.jpg' is not there"),
        ({"text": "1", "image": "../images/../x.jpg"}, "not within the source"),
        ({"caption": "1", "image": "a.jpg"}, "no string in the field 'text'"),
        ({"text": "one", "image": "a.jpg"}, "takes integers"),
    ],
)
def test_a_record_that_cannot_be_used_stops_the_run(media, record, cause):
    with pytest.raises(UserError, match=f"texts.jsonl, line 2: .*{cause}"):
        run(media, [{"text": "1", "file_name": "a.jpg"}, record])
    assert not list(media.folder.glob("*pairs*"))
