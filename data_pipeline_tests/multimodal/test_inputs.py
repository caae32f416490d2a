"""Each form of input becomes the right samples, which Megatron-Energon loads."""

import io
import json
import tarfile
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from data_pipeline.errors import UserError
from data_pipeline_tests.multimodal.drawing import captioned, jpeg, lines, picture, saved, tar, tone, turns

DESCRIBE = "<image>\nDescribe this image."


def pixels(content):
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB")).transpose(2, 0, 1) / 255


def test_an_image_folder_is_paired_by_name_and_loads_in_energon(media):
    files = captioned(5) | captioned(2, first=5, folder="more/")
    files |= {"0.jpg": saved(picture(), "PNG"), "1.jpg": saved(picture(seed=1), "WEBP")}
    media.put(files).build()
    by_caption = {f"picture {name.removeprefix('more/')[0]}": files[name] for name in files if name.endswith("jpg")}
    for sample in media.samples():
        assert sample[sample["json"]["images"][0]] == by_caption[sample["txt"].decode()]
    loaded = media.through_energon()
    assert sorted(sample.caption for sample in loaded) == sorted(by_caption)
    for sample in loaded:
        assert type(sample).__name__ == "CaptioningSample"
        assert np.allclose(sample.image, pixels(by_caption[sample.caption]))
    current = media.current()
    assert (current["read"], current["kept"], current["dropped"], current["splits"]) == (7, 7, {}, {"train": 7})


def test_the_indexes_are_those_that_energon_prepares(media, tmp_path):
    from megatron.energon import BaseWebdatasetFactory
    from megatron.energon.epathlib import EPath

    media.put(captioned(4)).build()
    (shard,) = media.energon.glob("*.tar")
    (tmp_path / shard.name).write_bytes(shard.read_bytes())
    BaseWebdatasetFactory.prepare_dataset(EPath(tmp_path), [shard.name], split_parts_ratio=[("train", 1)], workers=1)
    assert (tmp_path / f"{shard.name}.idx").read_bytes() == shard.with_suffix(".tar.idx").read_bytes()
    theirs, ours = (json.loads((folder / ".nv-meta/.info.json").read_text()) for folder in (tmp_path, media.energon))
    assert ours["shard_counts"] == theirs["shard_counts"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.csv", 'file_name,text\né a.jpg,"one, two"\nsub/b.jpg,007\n'),
        ("metadata.csv", "\ufeffFile_Name; Text\r\n./é a.jpg; one, two\r\n\r\nsub\\b.jpg; 007\r\n"),
        ("metadata.tsv", "caption\tfile_name\none, two\té a.jpg\n007\tsub/b.jpg"),
        (
            "metadata.jsonl",
            '\ufeff{"file_name": "é a.jpg", "text": "one, two"}\r\n\r\n{"image": "sub/b.jpg", "text": "007"}',
        ),
        ("data.json", '[\n{"image": ["é a.jpg"], "caption": " one, two\\n"},\n{"image": "sub/b.jpg", "text": "007"}]'),
        ("metadata.parquet", pd.DataFrame({"file_name": ["é a.jpg", "sub/b.jpg"], "text": ["one, two", "007"]})),
    ],
)
def test_annotations_as_people_save_them(media, name, content):
    content = content.to_parquet() if isinstance(content, pd.DataFrame) else content
    media.put({name: content, unicodedata.normalize("NFD", "é a.jpg"): jpeg(0), "sub/b.jpg": jpeg(1)}).build()
    assert media.said() == [[DESCRIBE, "one, two"], [DESCRIBE, "007"]]
    assert [sample["jpg"] for sample in media.samples()] == [jpeg(0), jpeg(1)]


def test_format_reads_a_file_of_any_name(media):
    media.set(path="raw/media/captions", format="jsonl")
    media.put({"a.jpg": jpeg(), "captions": lines([{"image": "a.jpg", "text": "x"}])}).build()
    assert media.said() == [[DESCRIBE, "x"]]


def test_questions_take_the_answer_of_most_weight(media):
    records = [
        {"image": "a.jpg", "question": "Colour?", "answer": "red", "licence": "cc0"},
        {"image": "a.jpg", "question": "Count?", "answers": [{"answer": "3"}, {"answer": "2"}, {"answer": "2"}]},
        {"image": "a.jpg", "question": "Cats?", "answer": 0},
        {"image": "a.jpg", "question": "Who?", "answers": ["x", "y"], "answer_weights": [1, 3]},
    ]
    media.put({"a.jpg": jpeg(), "vqa.jsonl": lines(records)}).build()
    assert [answer for _, answer in media.said()] == ["red", "2", "0", "y"]
    assert media.samples()[0]["json"]["extra"] == {"licence": "cc0"}
    last = media.through_energon()[-1]
    assert (type(last).__name__, last.context, last.answers) == ("VQASample", "Who?", ["x", "y"])
    assert last.answer_weights == [0.25, 0.75]


def test_a_choice_is_named_by_index_letter_or_text_and_never_guessed(media):
    pets, digits = ["cat", "dog", "eel"], ["1", "2", "3"]
    cases = [(pets, 1), (pets, "B"), (pets, "dog"), (pets, "1"), (digits, "2"), (pets, 0), (pets, 4), (digits, 2)]
    records = [{"image": "a.jpg", "question": "Which?", "choices": given, "answer": answer} for given, answer in cases]
    records += [records[0] | {"choices": ["B", "A"], "answer": "A"}, records[-1] | {"correct_choice_idx": 2}]
    media.put({"a.jpg": jpeg(), "quiz.jsonl": lines(records)}).build()
    assert media.reasons() == ["kept"] * 6 + ["invalid"] * 3 + ["kept"]
    assert "".join(answer for _, answer in media.said()) == "BBBBBAC"
    assert media.said()[0][0].startswith("<image>\nWhich?\nA. cat\nB. dog\nC. eel\n")
    first = media.through_energon()[0]
    assert (type(first).__name__, first.choices, first.correct_choice_idx) == ("MultiChoiceVQASample", pets, 1)


def test_choices_that_count_from_one_stop_the_run(media):
    records = [{"image": "a.jpg", "question": "Which?", "choices": [*"xyz"], "answer": n} for n in (1, 2, 3)]
    with pytest.raises(UserError, match="line 3: the answer 3 seems to count its choices from 1"):
        media.put({"a.jpg": jpeg(), "quiz.jsonl": lines(records)}).build()


def test_choices_in_lettered_columns(media):
    media.put({"a.jpg": jpeg(), "quiz.csv": "file_name,question,A,B,C,D,answer\na.jpg,Which?,cat,0,eel,,C\n"}).build()
    ((asked, answer),) = media.said()
    assert (asked.splitlines()[1:-1], answer) == (["Which?", "A. cat", "B. 0", "C. eel"], "C")


@pytest.mark.parametrize("held", [list, np.array, json.dumps])
def test_lists_as_pandas_writes_them_to_csv(media, held):
    answers = ["it's 'red' {or}  " + "so " * 30 + "on", 'a "b", c', 'a "b", c', "é"]
    rows = [{"answers": held(answers), "question": "Colour?"}, {"conversations": held(turns("Why?", "it's so"))}]
    media.put({"a.jpg": jpeg(), "metadata.csv": pd.DataFrame(rows).assign(file_name="a.jpg").to_csv()}).build()
    assert media.said() == [["<image>\nColour?", 'a "b", c'], ["<image>\nWhy?", "it's so"]]
    assert media.samples()[0]["json"]["answers"] == [*dict.fromkeys(answers)]


def test_the_parts_of_a_turn_name_or_number_their_files(media):
    def chat(*pieces):
        content = [{"type": "image", **piece} for piece in pieces]
        return {"messages": [{"role": "user", "content": content}, {"role": "assistant", "content": "ok"}]}

    both = {"images": ["a.jpg", "b.jpg"]}
    records = [
        both | chat({"index": 1}, {"index": 0}),
        both | chat({"image": "b.jpg"}, {"image": "a.jpg"}),
        chat({"path": "b.jpg"}, {"url": "a.jpg"}),
        {"file_name": "b.jpg", "image": "b.jpg", "text": "once"},
        both | {"conversations": turns("<image-1>", "<image-2>")},
        {"picture": "a.jpg", "conversations": turns("What is it?", "a cat")},
    ]
    media.put({"a.jpg": (a := jpeg(0)), "b.jpg": (b := jpeg(1)), "chat.jsonl": lines(records)}).build()
    assert [[sample[part] for part in sample["json"]["images"]] for sample in media.samples()] == [[b, a]] * 3 + [[b]]
    assert media.reasons()[-2:] == ["invalid", "no_media"]


def test_ocr_with_fields_and_a_prompt_of_ones_own(media):
    media.set(task="ocr", text_field="words", media_field="scan", prompt="Read it.")
    media.put({"a.png": saved(picture(), "PNG"), "pages.csv": "scan,words\na.png,an <image> tag\n"}).build()
    assert media.said() == [["<image>\nRead it.", "an <image> tag"]]
    (sample,) = media.through_energon()
    assert (type(sample).__name__, sample.text) == ("OCRSample", "an <image> tag")


def test_conversations_with_several_images_audio_or_nothing(media):
    both = ["a.jpg", "b.jpg"]
    parts = [{"type": "text", "text": "See"}, {"type": "image"}]
    records = [
        {"image": both, "conversations": turns("<image> or <image>?", "first", "Why?", "so")},
        {"image": both, "conversations": turns("<image-2> before <image-1>", "yes")},
        {"images": both, "conversations": turns("And <image>?", "no")},
        {"image": "b.jpg", "conversations": turns("<image>", "one", "<image>", "two")},
        {"image": "a.jpg", "messages": [{"role": "user", "content": parts}, {"role": "assistant", "content": "ok"}]},
        {"conversations": [{"from": "system", "value": "Be brief."}, *turns("Hi", "Hello")]},
        {"image": "a.jpg", "audio": "c.wav", "conversations": turns("<audio> fits?", "it does")},
    ]
    media.set(path="raw/media/llava.json", media_path=str(media.raw / "files"))
    media.put({"llava.json": json.dumps(records, indent=2), "files/a.jpg": jpeg(0), "files/b.jpg": jpeg(1)})
    media.put({"files/c.wav": tone()}).build()
    a, b = jpeg(0), jpeg(1)
    shown = [[sample[part] for part in sample["json"].get("images", [])] for sample in media.samples()]
    assert shown == [[a, b], [b, a], [a, b], [b, b], [a], [], [a]]
    assert [said[0] for said in media.said()] == [
        *("<image> or <image>?", "<image> before <image>", "<image>\nAnd <image>?", "<image>", "See\n<image>"),
        *("Be brief.", "<image>\n<audio> fits?"),
    ]
    loaded = media.through_energon()
    assert [len(sample.images) for sample in loaded] == [2, 2, 2, 2, 1, 0, 1]
    assert np.allclose(loaded[1].images[0], pixels(b))
    assert loaded[0].texts == records[0]["conversations"]
    assert len(loaded[-1].audio) == 1


def test_an_audio_folder(media):
    files = {"a.wav": tone(1, 44_100, 2), "b.flac": tone(0.5, 8_000, kind="FLAC"), "c.ogg": tone(2, kind="OGG")}
    media.put(files | {"metadata.csv": "file_name,transcription\n" + "".join(f"{name},la\n" for name in files)}).build()
    assert media.table().seconds.tolist() == [1, 0.5, 2]
    assert [sample[sample["json"]["audios"][0]] for sample in media.samples()] == list(files.values())
    assert media.said()[0] == ["<audio>\nTranscribe this audio.", "la"]
    assert len(media.through_energon()) == 3


@pytest.mark.parametrize(("name", "mode"), [("0.tar", "w"), ("0.tar.gz", "w:gz"), ("0.tgz", "w:gz")])
def test_a_tar_is_grouped_by_name_not_by_order(media, name, mode):
    chat = json.dumps({"conversations": turns("<image><image>", "two"), "image": ["old/x.jpg", "old/y.jpg"]})
    members = [
        *[("./d/b.txt", "\ufeffbee\r\n"), ("./d/a.JPG", jpeg(0)), ("./d/._a.jpg", "junk"), ("./d/b.jpg", jpeg(1))],
        *[("./d/a.json", '{"caption": "ay"}'), ("c.10.jpg", jpeg(3)), ("c.2.jpg", jpeg(2)), ("c.json", chat)],
        *[("d/b.jpg", jpeg(4)), ("d/b.txt", "again"), ("e.jpg", jpeg()), ("f.txt", "alone"), ("g.json", chat)],
    ]
    media.put({name: tar(members, mode), "0.tar": tar(members[:4:3]) if name != "0.tar" else tar(members)})
    media.put({"0_stats.json": '{"count": 7}'}).set(exclude=[] if name == "0.tar" else ["0.tar"])
    media.build()
    assert media.reasons() == ["kept"] * 4 + ["no_text", "no_media", "missing_media"]
    assert [(sample["jpg"], said[1]) for sample, said in zip(media.samples(), media.said(), strict=True)] == [
        *[(jpeg(1), "bee"), (jpeg(0), "ay"), (jpeg(2), "two"), (jpeg(4), "again")]
    ]


@pytest.mark.parametrize(("settings", "caption"), [({}, "cleaned"), ({"text_field": "text"}, "raw")])
def test_the_caption_in_a_tar_is_its_txt_part_unless_a_field_is_named(media, settings, caption):
    media.set(**settings)
    media.put({"0.tar": tar([("a.jpg", jpeg()), ("a.txt", "cleaned"), ("a.json", '{"text": "raw"}')])}).build()
    assert media.said() == [[DESCRIBE, caption]]


def test_keys_in_a_tar_may_have_dots_of_their_own(media):
    keys = ["22.05", "22.06", "v1.0/Track 2.0 (x)", "ok"]
    members = [
        (f"{key}.{part}", value) for n, key in enumerate(keys) for part, value in [("jpg", jpeg(n)), ("txt", key)]
    ]
    media.put({"0.tar": tar([*members, ("22.07.jpg", jpeg())])}).build()
    assert media.reasons() == ["kept"] * 4 + ["no_text"]
    assert [(one["txt"].decode(), one["jpg"]) for one in media.samples()] == [(k, jpeg(n)) for n, k in enumerate(keys)]


def test_the_error_for_a_caption_in_another_part_leads_out(media):
    with pytest.raises(UserError, match=r"`text_field` may name one of its parts, \['en\.txt'\]"):
        media.put({"0.tar": tar([("a.jpg", jpeg()), ("a.en.txt", "a cat")])}).build()
    media.set(text_field="en.txt")
    media.build()
    assert media.said() == [[DESCRIBE, "a cat"]]


def test_a_png_with_a_large_text_chunk_loads_in_energon(media):
    (notes := PngInfo()).add_text("comment", "x" * 2_000_000, zip=True)
    media.put(captioned(1) | {"0.jpg": saved(picture(), "PNG", pnginfo=notes)}).build()
    (sample,) = media.through_energon()
    assert np.allclose(sample.image, pixels(saved(picture(), "PNG")))


def test_a_delta_table_of_annotations_with_lists_of_names_beside_an_old_output(media):
    from deltalake import DeltaTable, write_deltalake

    media.put({"0.jpg": jpeg(0), "1.jpg": jpeg(1), "old/_output.json": "{}", "old/0.tar": tar([("a.txt", "old")])})
    folder = media.settings().multimodal_sources["media"].path
    write_deltalake(folder, pa.table({"file_name": [["0.jpg", "1.jpg"], ["1.jpg"]], "text": ["both", "gone"]}))
    DeltaTable(folder).delete("text = 'gone'")
    media.build()
    assert media.reasons() == ["kept"] and len(media.samples()[0]["json"]["images"]) == 2


@pytest.mark.parametrize("end", [0, 700, 1536 + 512, 5000])
def test_a_tar_that_is_cut_short_fails(media, end):
    whole = tar(
        [(f"{number}.{part}", content) for number in range(4) for part, content in [("txt", "a"), ("jpg", jpeg())]]
    )
    with tarfile.open(fileobj=io.BytesIO(whole)) as archive:
        between_members = archive.getmembers()[4].offset
    for size in (end, between_members):
        with pytest.raises(UserError, match=r"a\.tar: cut short"):
            media.put({"a.tar": whole[:size]}).build()
    assert not (media.out / "media/current.json").exists()


def test_a_split_keeps_each_picture_on_one_side(media):
    records = [{"image": f"{number % 40}.jpg", "text": f"caption {number}"} for number in range(120)]
    media.put(captioned(40) | {"metadata.jsonl": lines(records)}).set(split="2,1,1")
    media.build()
    table = media.table()
    assert table.groupby("media").split.nunique().max() == 1
    assert table.split.value_counts().to_dict() == media.current()["splits"]
    assert 40 < media.current()["splits"]["train"] < 85
    assert [sample.__key__.rpartition("/")[2] for sample in media.through_energon("val")] == [
        *table[table.split == "val"].key
    ]


def test_one_metadata_file_above_the_folders_of_the_splits(media):
    names = ["train/test.jpg", "val/a.jpg", "test/a.jpg", "a.jpg"]
    media.put(dict.fromkeys(names, jpeg()) | {"metadata.jsonl": lines({"file_name": n, "text": "x"} for n in names)})
    with pytest.raises(UserError, match="named as held out, and would be trained on: test/, val/"):
        media.build()
    media.set(split="folders")
    media.build()
    assert media.table().split.tolist() == ["train", "val", "test", "train"]


def test_folders_split_only_when_asked(media, caplog):
    media.put(captioned(3, folder="train/") | captioned(2, 3, "validation/") | captioned(1, 5, "test/"))
    with pytest.raises(UserError, match="named as held out"):
        media.build()
    media.set(split=1)
    media.build()
    assert media.current()["splits"] == {"train": 6}
    media.set(split="folders")
    media.build()
    assert media.current()["splits"] == {"train": 3, "val": 2, "test": 1}
    assert "no sample fell" not in caplog.text
    media.set(split="9999,1")
    media.build()
    assert "no sample fell into the split 'val'" in caplog.text
