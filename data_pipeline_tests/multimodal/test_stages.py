"""Accounting, re-runs and upkeep of a multimodal source."""

import json
import shutil
import tarfile

import fsspec
import pytest
from PIL import Image

from data_pipeline.errors import UserError
from data_pipeline.multimodal import sharding
from data_pipeline.multimodal.dataset import MediaShards
from data_pipeline.stages.build import open_build
from data_pipeline.stages.multimodal import planning
from data_pipeline.stages.status import publications
from data_pipeline_tests.multimodal.drawing import captioned, jpeg, lines, saved, tar, tone, turns


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(planning, "PART_RECORDS", 3)


@pytest.fixture
def checked(monkeypatch):
    """The names of the media files that are decoded."""
    names, check = [], sharding.check_media
    monkeypatch.setattr(sharding, "check_media", lambda *given: names.append(given[1]) or check(*given))
    return names


def afresh(media):
    shutil.rmtree(media.out)
    media.build()
    return media.published()


def test_every_record_is_kept_or_dropped_with_its_cause(media):
    outside = media.folder / "private.jpg"
    outside.write_bytes(jpeg(9))
    media.put({"a.jpg": jpeg(), "cut.jpg": jpeg(1, 300, 200)[:900], "page.jpg": "<html>", "none.wav": b""})
    media.put({"wide.png": saved(Image.new("1", (4000, 300)), "PNG"), "long.wav": tone(3), "fat.jpg": jpeg() * 999})
    (media.raw / "link.jpg").symlink_to(outside)
    (media.raw / "inner.jpg").symlink_to(media.raw / "a.jpg")
    by_name = {
        "kept": ["a.jpg", "inner.jpg", "sub/../a.jpg", str(media.raw / "a.jpg")],
        "corrupt_media": ["cut.jpg", "page.jpg", "none.wav"],
        "oversized_media": ["wide.png", "long.wav", "fat.jpg"],
        "missing_media": ["gone.jpg"],
        "unsupported_media": ["film.mp4"],
        "outside_source": ["../../private.jpg", "..\\..\\private.jpg", str(outside), "link.jpg", "s3://b/a.jpg"],
    }
    cases = [(reason, {"file_name": name, "text": "x"}) for reason, names in by_name.items() for name in names]
    cases += [("no_media", {"text": "x"}), ("no_text", {"image": "a.jpg"}), ("invalid", {"image": 5, "text": "x"})]
    cases += [
        (reason, {"image": "a.jpg"} | fields)
        for reason, fields in [
            *[("empty", {"text": " "}), ("empty", {"text": None}), ("empty", {"conversations": turns("Hi", "")})],
            *[("invalid", {"text": ["x", "y"]}), ("invalid", {"conversations": turns("Hi", "<image>")})],
            *[("invalid", {"conversations": turns("Hi")}), ("invalid", {"conversations": turns("<image-2>", "x")})],
            *[("invalid", {"conversations": "Hi"}), ("invalid", {"conversations": turns("<audio>", "x")})],
        ]
    ]
    media.set(max_pixels="1M", max_seconds=2, max_bytes="200k", max_unreadable=0.1)
    media.put({"metadata.jsonl": lines(record for _, record in cases) + "\n{broken\n"}).build()
    expected = [reason for reason, _ in cases] + ["unreadable"]
    assert media.reasons() == expected
    table, current = media.table(), media.current()
    assert table.line.tolist() == [*range(1, len(cases) + 1), len(cases) + 2]
    assert (table.problem.isna() == table.drop_reason.isna()).all()
    assert current["dropped"] == {reason: expected.count(reason) for reason in expected if reason != "kept"}
    assert (current["read"], current["kept"], len(media.samples())) == (len(expected), 4, 4)
    assert all(jpeg(9) not in content for content in media.published().values())
    section = media.report_section()
    assert all(name in section for name in ("gone.jpg", "cut.jpg", "wide.png"))

    for setting in ("max_unreadable", "max_dropped"):
        media.set(**media.given["sources"]["media"] | {"max_unreadable": 0.1, setting: 0.01})
        assert setting in media.why_stale()[0]
        with pytest.raises(UserError, match=rf"(?s)sources\.media\.{setting} allows.*metadata\.jsonl, line"):
            media.build()
    media.set(follow_links=True, max_unreadable=0.1)
    media.build()
    assert jpeg(9) in [sample.get("jpg") for sample in media.samples()]


def test_a_link_in_a_tar_leads_nowhere(media):
    (media.folder / "private.jpg").write_bytes(jpeg(9))
    media.put({"a.tar": tar([("a.jpg", jpeg()), ("a.txt", "x"), ("b.txt", "y")])})
    with tarfile.open(media.raw / "a.tar", "a") as archive:
        link = tarfile.TarInfo("b.jpg")
        link.type, link.linkname = tarfile.SYMTYPE, str(media.folder / "private.jpg")
        archive.addfile(link)
    media.build()
    assert media.reasons() == ["kept", "outside_source"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": jpeg()}, "has no metadata.jsonl"),
        ({"a.jpg": jpeg(), "m.jsonl": '{"image": "a.jpg", "alt": "x"}'}, r"(?s)m\.jsonl.*'alt'.*media\.text_field"),
        ({"a.jpg": jpeg(), "m.jsonl": '{"photo": "a.jpg", "text": "x"}'}, r"(?s)'photo'.*media\.media_field"),
        ({"a.jpg": jpeg(), "m.csv": "photo,text\na.jpg,x"}, r"m\.csv: .*'photo'.*`media_field`"),
        ({"in/a.jpg": jpeg(), "m.jsonl": '{"image": "a.jpg", "text": "x"}'}, r"(?s)None of.*media\.media_path"),
        (captioned(1) | {"metadata.csv": "file_name,text\n0.jpg,x"}, "both metadata.csv and metadata.jsonl"),
        ({"m.json": '[{"image": "a.jpg", "text"'}, r"m\.json: broken JSON"),
        ({"m.json": json.dumps([{"img": "a.jpg", "conversations": turns("Hi", "x")}])}, r"media\.media_field"),
    ],
)
def test_a_source_that_is_misread_fails_with_the_fix(media, files, message):
    with pytest.raises(UserError, match=message):
        media.put(files).build()
    assert media.look().published() is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"split": "1,2,3,4"}, "98,1,1"),
        ({"split": "98,,2"}, "98,1,1.*`folders`"),
        ({"split": "0,1,1"}, "cannot be 0"),
        ({"encoding": "x"}, "unknown encoding"),
        ({"model": {"max_tile": 3}}, "max_tiles"),
    ],
)
def test_wrong_settings(media, setting, message):
    media.set(**setting)
    with pytest.raises(UserError, match=f"sources.media.*{message}"):
        media.settings()


@pytest.mark.parametrize("split", ["1, 0.00001", "1,0.00001,0", "1/.00001", [1, 0.00001]])
def test_a_split_is_spelled_as_for_text(media, split):
    media.set(split=split)
    assert media.look().source.split == (1, 0.00001, 0)


def test_only_new_work_is_done_and_the_result_is_that_of_a_fresh_build(media, small_parts, checked):
    media.put(captioned(7) | {"old.tar": tar([("t.jpg", jpeg()), ("t.txt", "x")])}).build()
    first, old = media.published(), media.energon
    assert (media.why_stale(), media.build()) == ([], {})

    def rebuilt(files, why):
        checked.clear()
        assert why in " ".join(media.put(files).why_stale())
        media.build()
        assert media.why_stale() == []
        return sorted(checked)

    assert rebuilt({"5.jpg": jpeg(5)}, "media files changed") == ["4.jpg", "5.jpg", "6.jpg"]
    assert media.published() == first
    assert rebuilt(captioned(2, 7, "drop/"), "1 new file (drop/metadata.jsonl)") == ["drop/7.jpg", "drop/8.jpg"]
    more = captioned(7)["metadata.jsonl"] + lines([{"image": "late.jpg", "text": "late"}])
    assert rebuilt({"metadata.jsonl": more}, "1 changed file") == ["0.jpg"]
    assert rebuilt({"late.jpg": jpeg(20)}, "1 more media file") == ["0.jpg", "late.jpg"]
    (media.raw / "old.tar").unlink()
    assert rebuilt({}, "1 removed file") == []
    media.set(model={"sequence_length": 512})
    assert rebuilt({}, "model.sequence_length changed from 4096 to 512") == []
    assert all((media.out / name).read_bytes() == first[name] for name in first if "datasets" in name)

    media.clean()
    assert not old.exists()
    assert (media.faults(), media.clean(), media.build()) == ([], [], {})
    kept = sorted(path.relative_to(media.out) for path in media.out.rglob("*.*"))
    assert media.published() == afresh(media) and media.clean() == []
    assert kept == sorted(path.relative_to(media.out) for path in media.out.rglob("*.*"))


def test_an_interrupted_run_resumes(media, small_parts, checked, monkeypatch):
    media.put(captioned(8))
    read = sharding.read_media
    with monkeypatch.context() as patch:
        patch.setattr(sharding, "read_media", lambda folder, name: read(folder, name.replace("3.jpg", "gone.jpg")))
        with pytest.raises(UserError, match="No such file"):
            media.build()
    checked.clear()
    media.build()
    assert sorted(checked) == [f"{number}.jpg" for number in range(5)]
    assert media.published() == afresh(media)


@pytest.mark.parametrize("pattern", ["shards/*.tar", "shards/*.idx", "fates/*", "records/*", "lengths/*/*"])
def test_damaged_work_is_done_again(media, pattern):
    media.put(captioned(3)).build()
    sound = media.published()
    for path in (media.out / "_work").glob(pattern):
        content = bytearray(path.read_bytes())
        content[len(content) // 8] ^= 1
        path.write_bytes(content)
    assert bool(media.faults()) == pattern.startswith("shards")
    with open_build(media.settings(), "media") as build:
        publications(build)[0].withdraw(build.published())
    assert media.why_stale()
    media.build()
    assert media.published() == sound


def test_an_older_version_is_checked_before_it_comes_back(media):
    media.put(captioned(3)).build()
    sound = media.published()
    media.set(model={"max_tiles": 2})
    media.build()
    (shard,) = media.energon.glob("*.tar")
    shard.write_bytes(shard.read_bytes().replace(b"picture", b"pitcher"))
    media.set()
    media.build()
    assert media.published() == sound


def test_a_large_tar_becomes_several_shards(media, monkeypatch):
    monkeypatch.setattr(sharding, "PART_BYTES", 4000)
    members = [(f"{n}.{part}", content) for n in range(7) for part, content in [("jpg", jpeg(n)), ("txt", str(n))]]
    media.put({"a.tar": tar(members)}).build()
    assert media.table().shard.nunique() > 2
    shards = MediaShards(media.energon)
    assert [shards[position][1].text for position in media.table().position] == list("0123456")


@pytest.mark.parametrize(("room", "advised"), [(512, True), (280, False)])
def test_the_report_advises_where_packs_have_gaps(media, room, advised):
    media.set(model={"sequence_length": room})
    media.put({"a.jpg": jpeg(width=48), "m.jsonl": lines([{"image": "a.jpg", "text": "a cat on a mat"}] * 101)}).build()
    assert ("Try a larger" in media.report_section()) == advised


def test_what_users_wrote_stays_text_in_the_report(media):
    records = [{"image": "a.jpg", "text": "<script>alert(1)</script>"}, {"image": "<i>.jpg", "text": "x"}]
    media.put({"a.jpg": jpeg(), "<u>.jsonl": lines(records), "<s>.jpg": jpeg()}).build()
    section = media.report_section()
    assert not any(tag in section for tag in ("<script>", "<i>", "<u>", "<s>"))
    assert all(f"&lt;{tag}&gt;" in section for tag in ("script", "i", "u", "s"))
    assert (section.count("data:image/png"), section.count("data:image/jpeg")) == (2, 1)


def test_input_and_output_in_object_storage(media, s3_bucket):
    media.put(captioned(3) | {"a.tar": tar([("t.jpg", jpeg()), ("t.txt", "x")])}).build()
    store = fsspec.filesystem("s3")
    store.put(f"{media.raw}/", f"{s3_bucket}/raw/", recursive=True)
    media.set(path=f"{s3_bucket}/raw")
    media.configure(output=f"{s3_bucket}/out")
    media.build()
    assert {name: store.cat_file(f"{s3_bucket}/out/{name}") for name in media.published()} == media.published()
    assert (media.why_stale(), media.faults()) == ([], [])
    assert MediaShards(f"{s3_bucket}/out/{media.current()['energon']}")[-1][2]["jpg"] == jpeg(0)
