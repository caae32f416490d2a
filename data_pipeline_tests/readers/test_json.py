import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline.readers.listing import list_source
from data_pipeline.readers.reader import FilePart, read, split
from data_pipeline_tests.readers.reading import batches, json_lines, rows, source_of, texts, write

DOCUMENTS = [f"document {number} é \u2028 \x85 \r\n" for number in range(1000)]
CLEAN = json_lines(DOCUMENTS)

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=4,
)
objects = st.fixed_dictionaries(
    {"text": st.text(max_size=30) | st.text(max_size=3).map(lambda text: text * 100)},
    optional={"id": st.text(max_size=3) | st.integers(), "extra": values},
)
quick = settings(max_examples=60)


def expected(record, line):
    rest = {key: value for key, value in record.items() if key not in ("id", "text")}
    name = str(record["id"]) if "id" in record else None
    return {"line": line, "id": name, "text": record["text"], "meta": rest, "problem": None}


@quick
@given(st.lists(objects | st.none(), max_size=40), st.sampled_from(["\n", "\r\n"]), *[st.booleans()] * 3)
def test_lines_match_a_plain_loop_wherever_the_cuts_fall(tmp_path, small_limits, items, end, escaped, mark, last):
    content = end.join("" if item is None else json.dumps(item, ensure_ascii=escaped) for item in items) + end * last
    path = write(tmp_path / "a.jsonl", "\ufeff" * mark + content)
    lines = content.split(end)
    assert rows(path) == [expected(json.loads(line), number) for number, line in enumerate(lines, 1) if line]
    assert sum(batch.lines for batch in batches(path)) == len(lines) - (not lines[-1])


@quick
@given(st.lists(objects, max_size=20), st.sampled_from([None, 0, 2]), st.booleans())
def test_arrays_match_the_standard_library(tmp_path, small_limits, items, indent, escaped):
    path = write(tmp_path / "a.json", json.dumps(items, indent=indent, ensure_ascii=escaped))
    assert rows(path) == [expected(item, None) for item in json.loads(path.read_bytes())]


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (b'{"text": "caf\xe9"}', "invalid bytes"),
        (b'{"text": "a", "note": "caf\xe9"}', "invalid bytes"),
        (b'{"text": "\xed\xa0\x80"}', "invalid bytes"),
        (b'{"text": "cut', "broken JSON"),
        (b'{"text": "a"}{"text": "b"}', "broken JSON"),
        (b"\x1b[31m" + b"x" * 9000, "broken JSON"),
        (b"\0" * 50, "broken JSON"),
        (b'{"text": "a"},', "`format: json`"),
        (b"[" * 100_000, "nested too deeply"),
        (b'["text"]', "an array instead of an object"),
        (b'{"text": 7}', "a number, not a string"),
        (b'{"text": ["a", {}]}', "holds an object, not a string"),
    ],
    ids=range(12),
)
def test_one_bad_line_costs_only_itself(tmp_path, bad, why):
    lines = CLEAN.split(b"\n")
    lines[73] = bad
    found = rows(write(tmp_path / "a.jsonl", b"\n".join(lines)))
    assert [row["text"] for row in found] == [*DOCUMENTS[:73], None, *DOCUMENTS[74:]]
    ((line, problem),) = [(row["line"], row["problem"]) for row in found if row["problem"]]
    assert line == 74 and why in problem and problem.isprintable() and len(problem) < 450


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize(
    "save",
    [
        lambda clean: codecs.BOM_UTF8 + clean,
        lambda clean: clean.replace(b"\n", b"\r\n"),
        lambda clean: clean.replace(b"\n", b"\r"),
        lambda clean: b"\n" + clean.replace(b"\n", b"\n \t\n"),
        lambda clean: clean.rstrip(),
        lambda clean: clean.replace(b"\n", b"\n" + codecs.BOM_UTF8),
    ],
    ids=["mark", "crlf", "cr", "blank lines", "no last newline", "joined with marks"],
)
def test_ways_of_saving_give_the_clean_result(tmp_path, name, save):
    assert texts(write(tmp_path / name, save(CLEAN))) == DOCUMENTS


def test_metadata_may_change_type_or_be_nan(tmp_path):
    metas = [1, "one", [1], {"a": None}, 10**30, float("nan"), float("inf")]
    found = rows(write(tmp_path / "a.jsonl", "\n".join(json.dumps({"text": "t", "m": meta}) for meta in metas)))
    assert [(row["text"], row["meta"]["m"]) for row in found] == [("t", meta) for meta in [*metas[:5], None, None]]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_lone_surrogates_are_replaced_and_counted(tmp_path, name):
    pieces = [r'{"text": "a\ud83d b\udc00"}', r'{"text": "\ud83d\ude00", "n": NaN}', r'{"text": "c", "m": "\ud800"}']
    path = write(tmp_path / name, "\n".join(pieces) if name == "a.jsonl" else f"[{','.join(pieces)}]")
    assert texts(path) == ["a\ufffd b\ufffd", "\U0001f600", "c"]
    assert sum(batch.repaired for batch in batches(path)) == 2


def test_empty_null_and_missing_texts_are_told_apart(tmp_path):
    found = rows(write(tmp_path / "a.jsonl", '{"text": ""}\n{"text": null, "id": 7}\n{"body": "b"}\n{}\n'))
    assert [(row["text"], row["problem"]) for row in found] == [("", None), ("", None), (None, None), (None, None)]
    assert found[1]["id"] == "7" and found[2]["meta"] == {"body": "b"}


def test_nested_fields(tmp_path):
    items = [{"a": {"b": "one", "n": 1, "c": 2}}, {"a.b": "two", "a": {"b": "kept"}}, {"a": {"b": None}}, {"a": "x"}]
    found = rows(write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, items))), text_field="a.b", id_field="a.n")
    assert [(row["text"], row["id"], row["meta"]) for row in found] == [
        ("one", "1", {"a": {"c": 2}}),
        ("two", None, {"a": {"b": "kept"}}),
        ("", None, {}),
        (None, None, {"a": "x"}),
    ]


def test_a_line_longer_than_a_batch_is_read_whole_and_alone(tmp_path):
    long = "x" * (records.BATCH_BYTES + 5_000_000)
    found = batches(write(tmp_path / "a.jsonl", json_lines(["a", long, "b"])))
    assert [batch.table["text"].to_pylist() for batch in found] == [["a"], [long], ["b"]]


def test_offsets_past_4_gb(tmp_path):
    path, offset = tmp_path / "sparse.jsonl", 5 << 30
    with path.open("wb") as file:
        file.seek(offset - 1)
        file.write(b"\n" + json_lines(["far"]))
    source = source_of(path)
    last = split(source, list_source(source).files[0])[-1]
    assert last.start == offset and [b.table["text"].to_pylist() for b in read(source, last)] == [["far"]]


def test_the_limit_is_exact_and_lines_are_counted_past_it(tmp_path, small_limits):
    fits = "x" * (records.MAX_DOCUMENT_BYTES - len('{"text": ""}'))
    assert texts(write(tmp_path / "a.jsonl", CLEAN + json_lines([fits, "z"])))[-2:] == [fits, "z"]
    for more in 1, 2, 3, 200, 20_000:
        found = rows(write(tmp_path / "a.jsonl", CLEAN + json_lines([fits + "x" * more, "z"])))
        assert [(row["line"], row["text"]) for row in found[1000:]] == [(1001, None), (1002, "z")]


@quick
@given(st.lists(st.tuples(values, st.sampled_from([1, 3000])), max_size=4), st.text('a"\\]}[{\n', max_size=4))
def test_an_oversized_element_ends_where_the_standard_library_ends_it(tmp_path, small_limits, extras, text):
    items = [{"extra": [extra] * count, "text": text * count} for extra, count in extras] + [{"text": "last"}]
    expected = [item["text"] if len(json.dumps(item)) <= records.MAX_DOCUMENT_BYTES else None for item in items]
    assert texts(write(tmp_path / "a.json", json.dumps(items))) == expected


def test_a_list_of_strings_is_one_text(tmp_path):
    assert texts(write(tmp_path / "a.jsonl", json_lines([["a", "é"], [], ["b", None, "c"]]))) == ["a\né", "", "b\n\nc"]


def test_appending_leaves_earlier_batches_alone(tmp_path, small_limits):
    before = batches(write(tmp_path / "a.jsonl", json_lines(DOCUMENTS[:20])))
    after = batches(write(tmp_path / "a.jsonl", CLEAN))
    assert len(before) > 2 and after[: len(before) - 1] == before[:-1]
    assert max(len(batch.table) for batch in after) <= records.BATCH_RECORDS


def test_only_json_lines_is_split_whatever_the_ending(tmp_path, small_limits):
    write(tmp_path / "array.json", json.dumps([{"text": text} for text in DOCUMENTS], indent=1))
    write(tmp_path / "lines.json", CLEAN)
    source = source_of(tmp_path)
    array, lines = list_source(source).files
    assert split(source, array) == [FilePart(array)] and len(split(source, lines)) > 10
    assert texts(source) == DOCUMENTS * 2


def test_indented_objects_one_after_another(tmp_path):
    path = write(tmp_path / "a.json", "\n".join(json.dumps({"text": text}, indent=2) for text in "abc"))
    assert texts(path) == ["a", "b", "c"]


def test_a_bad_element_of_an_array_costs_only_itself(tmp_path):
    path = write(tmp_path / "a.json", b'[{"text": "a"}, {"text": "\xff"}, 12, [{"text": "x"}], {"text": "b"}]')
    assert [(row["text"], bool(row["problem"])) for row in rows(path)] == [("a", 0), *[(None, 1)] * 3, ("b", 0)]


def test_an_array_cut_anywhere_fails(tmp_path, small_limits):
    whole = json.dumps([{"text": "é" * 9, "n": 1.5e10, "b": True}] * 3, indent=1)
    for length in range(1, len(whole)):
        with pytest.raises(UserError, match=r"a\.json: .*cut short"):
            texts(write(tmp_path / "a.json", whole[:length]))


@pytest.mark.parametrize(
    ("element", "message"),
    [('{"text" "b"}', "broken JSON in line 52"), (f'{{"text": ["{"x" * 5000}"', "never closed")],
)
def test_a_fault_in_an_array_names_its_line(tmp_path, small_limits, element, message):
    others = '{"text": "a"},\n' * 50
    with pytest.raises(UserError, match=message):
        texts(write(tmp_path / "a.json", f"[\n{others}{element},\n{others}]"))
