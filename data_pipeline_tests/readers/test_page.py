"""The example of docs/inputs.md reads what it says."""

import json

import datasets
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from data_pipeline.config.load import load_settings
from data_pipeline_tests.readers.reading import json_lines, texts, write
from data_pipeline_tests.test_docs import blocks


def test_the_example_runs(tmp_path, s3_bucket):
    """With a bucket on loopback, and a folder in place of the hub."""
    (example,) = blocks("docs/inputs.md", "yaml")
    write(tmp_path / "raw/web/a.jsonl", json_lines(["page"]))
    for name in "train-0", "test-0":
        pq.write_table(pa.table({"content": [name]}), write(tmp_path / f"raw/code/python/{name}.parquet", ""))
    fsspec.url_to_fs(s3_bucket)[0].pipe(f"{s3_bucket}/news/a.jsonl", json.dumps({"article": {"body": "news"}}).encode())
    write(tmp_path / "raw/books/a.txt", "caf\u00e9\n\nend\n".encode("cp1252"))
    stories = datasets.Dataset.from_dict({"text": ["story"]})
    datasets.DatasetDict(train=stories).save_to_disk(tmp_path / "roneneldan/TinyStories")
    config = write(tmp_path / "pipeline.yaml", example.replace("s3://corpora", s3_bucket))
    sources = load_settings(config, ["tokenizer.name=any"]).sources
    assert {name: texts(source) for name, source in sources.items()} == {
        "web": ["page"],
        "code": ["train-0"],
        "news": ["news"],
        "books": ["caf\u00e9", "end"],
        "stories": ["story"],
    }
