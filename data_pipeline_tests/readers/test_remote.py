import gzip
import http.client
import io
import lzma
import os
import sys
import zipfile

import boto3
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3fs

from data_pipeline.errors import UserError
from data_pipeline.readers.listing import is_unchanged, list_source
from data_pipeline_tests.readers.reading import json_lines, source_of, tar_of, texts, write
from data_pipeline_tests.readers.servers import Reply, serve

DOCUMENTS = [f"document {number}" for number in range(200)]
LINES = json_lines(DOCUMENTS)


def put(bucket, files):
    """Through another client than the readers', so that none of their caches learns of it."""
    client = boto3.Session().client("s3")
    for key, content in files.items():
        client.put_object(Bucket=bucket.removeprefix("s3://"), Key=key, Body=content)


def parquet():
    out = io.BytesIO()
    pq.write_table(pa.table({"text": DOCUMENTS}), out, row_group_size=100)
    return out.getvalue()


def names(url, **options):
    return [file.name for file in list_source(source_of(url), **options).files]


def point_at(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 2)
    s3fs.S3FileSystem.clear_instance_cache()


def test_files_folders_and_globs_on_s3(s3_bucket, small_limits):
    data = {"a.jsonl": LINES, "b c/d+e.jsonl.gz": gzip.compress(LINES), "f.parquet": parquet()}
    others = {"": b"", "b c/": b"", "_SUCCESS": b"", ".cache/x.json": b"{}", "README.txt": b"hi", "out/x.json": b"{}"}
    put(s3_bucket, {f"raw [1]/{key}": value for key, value in (data | others).items()} | {"raw [1]2/g.jsonl": LINES})
    root = f"{s3_bucket}/raw [1]"
    listing = list_source(source_of(root), output=f"{root}/out")
    assert [file.name for file in listing.files] == list(data) and list(listing.skipped) == ["README.txt"]
    assert texts(f"{root}/", exclude="out") == DOCUMENTS * 3
    assert names(f"{root}/**/*.gz") == ["b c/d+e.jsonl.gz"] and names(f"{root}/f.parquet") == ["f.parquet"]
    assert names(f"{s3_bucket}/*2") == ["raw [1]2/g.jsonl"]


def test_more_than_one_page_of_keys(s3_bucket):
    from moto.core.models import DEFAULT_ACCOUNT_ID
    from moto.s3.models import s3_backends

    keys = [f"{number:04}.jsonl" for number in range(1100)]
    for key in keys:  # Straight into the server's store: only the listing needs to go over HTTP.
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(s3_bucket.removeprefix("s3://"), key, b"{}")
    assert names(s3_bucket) == keys


def test_new_bytes_and_new_keys_are_noticed(s3_bucket):
    put(s3_bucket, {"raw/a.jsonl": json_lines("a")})
    source = source_of(f"{s3_bucket}/raw")
    (file,) = list_source(source).files
    assert is_unchanged(source, file) and texts(source) == ["a"]
    put(s3_bucket, {"raw/a.jsonl": json_lines("b"), "raw/c.jsonl": json_lines("c")})
    assert not is_unchanged(source, file) and list_source(source).files[0].stamp != file.stamp
    assert texts(source) == ["b", "c"]


def test_missing_forbidden_and_unreachable(s3_bucket, monkeypatch):
    for url in (f"{s3_bucket}/nope", f"{s3_bucket}-nope/raw"):
        with pytest.raises(UserError, match="does not exist"):
            names(url)
    denied = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
    with serve(lambda _: Reply(denied, 403)) as endpoint:
        point_at(endpoint, monkeypatch)
        with pytest.raises(UserError, match=r"cannot reach s3://.*AWS_ACCESS_KEY_ID") as refusal:
            names(f"{s3_bucket}/raw")
    assert "dummy" not in str(refusal.value)
    with pytest.raises(UserError, match=r"cannot reach s3://.*connect"):
        names(f"{s3_bucket}/raw")


def relayed(request, upstream):
    connection = http.client.HTTPConnection(upstream.removeprefix("http://"))
    connection.request(request.command, request.path, headers=dict(request.headers))
    answer = connection.getresponse()
    reply = Reply(answer.read(), answer.status, dict(answer.getheaders()))
    connection.close()
    return reply


def test_a_key_that_is_valid_for_the_sources_folder_alone(s3_bucket, monkeypatch):
    put(s3_bucket, {"teams/ours/a.parquet": parquet()})
    upstream = os.environ["AWS_ENDPOINT_URL"]
    with serve(lambda request: relayed(request, upstream) if "ours" in request.path else Reply(status=403)) as endpoint:
        point_at(endpoint, monkeypatch)
        assert texts(f"{s3_bucket}/teams/ours") == DOCUMENTS


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_an_interrupted_transfer_is_repeated_or_fails(s3_bucket, monkeypatch, name):
    put(s3_bucket, {name: LINES if name == "a.jsonl" else parquet()})
    upstream, cuts = os.environ["AWS_ENDPOINT_URL"], [1]

    def relay(request):
        reply = relayed(request, upstream)
        if request.command == "GET" and "?" not in request.path and cuts[0]:
            cuts[0] -= 1
            reply.cut_after = len(reply.body) // 2
        return reply

    with serve(relay) as endpoint:
        point_at(endpoint, monkeypatch)
        assert texts(f"{s3_bucket}/{name}") == DOCUMENTS and cuts == [0]
        cuts[0] = 100
        with pytest.raises(UserError, match=f"{name}: the transfer failed"):
            texts(f"{s3_bucket}/{name}")


def test_a_missing_backend_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "s3", raising=False)
    with pytest.raises(UserError, match=r'pip install "\.\[s3\]"'):
        names("s3://bucket/raw")
    with pytest.raises(UserError, match="not known"):
        names("nonesuch://bucket/raw")


def test_a_web_server_without_ranges(small_limits):
    reply = Reply(LINES, headers={"ETag": '"1"'})
    with serve(lambda _: reply) as address:
        source = source_of(f"{address}/a.jsonl")
        (file,) = list_source(source).files
        assert texts(source) == DOCUMENTS and list_source(source).files == [file]
        reply.headers = {}
        with pytest.raises(UserError, match="neither an ETag nor a modification time"):
            list_source(source)
        reply.headers = {"ETag": '"1"'}
        reply.cut_after = len(json_lines(DOCUMENTS[:10]))
        with pytest.raises(UserError, match=r"a\.jsonl: the transfer failed"):
            texts(source)
        with pytest.raises(UserError, match="must name one file"):
            names(f"{address}/raw/")


def test_a_signed_redirect_stays_out_of_the_message():
    def answer(request):
        return Reply(status=403) if "?" in request.path else Reply(status=302, headers={"Location": "/b?sig=secret"})

    with serve(answer) as address, pytest.raises(UserError, match="403") as refusal:
        names(f"{address}/a.jsonl")
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "compress"),
    [("a.tar", bytes), ("a.tar.gz", gzip.compress), ("a.tgz", gzip.compress), ("0.xz", lzma.compress)],
)
@pytest.mark.parametrize("prefix", ["", "./"])
def test_the_files_in_a_tar(tmp_path, small_limits, name, compress, prefix):
    def archive(last):
        return compress(tar_of({f"{prefix}in/a.jsonl": LINES, f"{prefix}in/b.jsonl": json_lines(last)}))

    source = source_of(f"tar://::{write(tmp_path / name, archive('b'))}")
    files = list_source(source).files
    assert [file.name for file in files] == ["in/a.jsonl", "in/b.jsonl"]
    assert texts(source) == texts(f"tar://{prefix}in::{tmp_path / name}") == [*DOCUMENTS, "b"]
    assert is_unchanged(source, files[1])
    write(tmp_path / "new", archive("c")).replace(tmp_path / name)  # The member keeps its size and time.
    assert not is_unchanged(source, files[1]) and list_source(source).files[1] != files[1]


def test_a_tar_that_is_cut_between_two_members_fails(tmp_path):
    path = write(tmp_path / "a.tar", tar_of({"a.jsonl": json_lines("a"), "b.jsonl": json_lines("b")})[:1024])
    with pytest.raises(UserError, match="cut short"):
        names(f"tar://::{path}")


def test_other_file_systems(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("inner/a.jsonl", LINES)
    assert texts(f"zip://inner::{tmp_path}/a.zip") == texts(f"zip://**/*.jsonl::{tmp_path}/a.zip") == DOCUMENTS
    fsspec.filesystem("memory").pipe(f"{tmp_path}/a.jsonl", LINES)
    assert texts(f"memory://{tmp_path}") == texts(f"memory://{tmp_path}") == DOCUMENTS
    source = source_of(f"memory://{tmp_path}")
    assert is_unchanged(source, list_source(source).files[0])
