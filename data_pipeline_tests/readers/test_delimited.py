import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from data_pipeline.errors import UserError
from data_pipeline.readers import records
from data_pipeline_tests.readers.reading import batches, rows, texts, write

HEADER = ["id", "text", "note"]
ROWS = [["007", "NA", "1.50"], ["008", 'a "quote", a comma; and\ta tab', ""], ["009", "two\nlines é", "null"]]


def saved(table, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(table)
    return out.getvalue()


CLEAN = saved([HEADER, *ROWS])
cell = st.text(st.sampled_from(list('ab7 ,;\t"\n\r\0é\u2028')), max_size=12)


@settings(max_examples=80)
@given(st.lists(st.tuples(cell, cell, cell), max_size=30), st.sampled_from(",;\t|"))
def test_rows_match_a_plain_loop(tmp_path, small_limits, table, delimiter):
    path = write(tmp_path / "a.csv", saved([HEADER, *table], delimiter=delimiter, quoting=csv.QUOTE_ALL))
    expected = []
    with path.open(newline="", encoding="utf-8") as file:
        reader = csv.reader(file, delimiter=delimiter)
        next(reader)
        line = 2
        for name, text, note in reader:
            if (name + text + note).strip():
                expected.append(
                    {"line": line, "id": name or None, "text": text, "meta": {"note": note}, "problem": None}
                )
            line = reader.line_num + 1
    assert rows(path, quoting=True) == expected
    assert sum(batch.lines for batch in batches(path, quoting=True)) == line - 1


SAVED = {
    "clean": CLEAN,
    "mark": "\ufeff" + CLEAN,
    "rows end in CRLF": saved([HEADER, *ROWS], lineterminator="\r\n"),
    "rows end in CR": saved([HEADER, *ROWS], lineterminator="\r", quoting=csv.QUOTE_ALL),
    "joined and quoted": "\ufeff".join(saved([HEADER, row], quoting=csv.QUOTE_ALL) for row in ROWS),
    "no last newline": CLEAN.rstrip(),
    "semicolons": saved([HEADER, *ROWS], delimiter=";"),
    "tabs": saved([HEADER, *ROWS], delimiter="\t"),
    "Excel's hint": "sep=;\n" + saved([HEADER, *ROWS], delimiter=";"),
    "other case": saved([["ID", " Text ", "note"], *ROWS]),
    "title": "Our corpus,,\nExported,2024-01-01\n\n" + CLEAN,
    "empty rows": saved([[], HEADER, ["", "", ""], ROWS[0], [], [" "], *ROWS[1:], ["", ""]]),
    "trailing delimiters": saved([[*row, "", ""] for row in (HEADER, *ROWS)]),
    "joined": saved([HEADER, ROWS[0]]) + "\ufeff" + saved([HEADER, *ROWS[1:]]),
    "padded": "\n".join(", ".join('"' + c.replace('"', '""') + '"' for c in row) for row in (HEADER, *ROWS)),
}


@pytest.mark.parametrize("way", SAVED)
def test_ways_of_saving_give_the_clean_result(tmp_path, way):
    found = rows(write(tmp_path / "a.CSV", SAVED[way]))
    assert [[row["id"], row["text"], row["meta"]["note"]] for row in found] == ROWS


def test_lines_count_the_title(tmp_path):
    assert [row["line"] for row in rows(write(tmp_path / "a.csv", SAVED["title"]))] == [5, 6, 7]


@pytest.mark.parametrize("documents", [["a\nb", "c\r\nd", "e\rf"], ["a\r\nb"], ["a\rb"]])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_ends_inside_cells_are_kept(tmp_path, documents, end):
    content = saved([["text"], *zip(documents)], lineterminator=end, quoting=csv.QUOTE_ALL)
    assert texts(write(tmp_path / "a.csv", content)) == documents


def test_line_ends_move_no_batch(tmp_path, small_limits):
    table = [["id", "text"], *([number, "x" * 60] for number in range(100, 200))]
    one, other = (batches(write(tmp_path / "a.csv", saved(table, lineterminator=end))) for end in ("\n", "\r\n"))
    assert len(one) > 20 and one == other


@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("title", ["", "Survey\n", '"Survey\nof May"\n', '"Survey\n'])
@pytest.mark.parametrize("names", [["spam?\n0/1", "text", "b"], ["text", "a\r\n\r\nb", "c\nd"], ["\na", "b", "text"]])
def test_line_breaks_in_the_header(tmp_path, delimiter, title, names):
    content = saved([names, ["1", "2", "3"], ["4", "5", "6"]], delimiter=delimiter)
    expected = list(csv.DictReader(io.StringIO(content, newline=""), delimiter=delimiter))
    if title == '"Survey\n':  # Python would take the header into the title's open quote.
        found = rows(write(tmp_path / "a.csv", title + content), header_line=2)
    else:
        found = rows(write(tmp_path / "a.csv", title + content))
    assert [{"text": row["text"]} | row["meta"] for row in found] == [
        {name.strip(): cell for name, cell in row.items()} for row in expected
    ]
    assert found[-1]["line"] == (title + content).count("\n")


@pytest.mark.parametrize(
    "content",
    [
        'id,text\n1,ok\n2,"never closed\n3,three\n4,four\n',
        'id,text\n1,ok\n2,"never closed\n3,three\n4,"four, quoted"\n5,five\n',
        'id,text\n1,ok\n2,"Stop," she said\n',
        'id\ttext\n1\tok\n2\t"opens\n3\tthree\n4\tcloses 5"\n',
        'title\ttext\nx\tok\nalpha\t"opens\nbeta\tcloses"\n',
    ],
)
def test_a_stray_quote_never_swallows_rows(tmp_path, content):
    with pytest.raises(UserError, match=r"a\.csv: .*line 3 .*`quoting: false`"):
        texts(write(tmp_path / "a.csv", content))


def test_quoting_settles_the_doubt_either_way(tmp_path):
    path = write(tmp_path / "a.tsv", 'id\ttext\n1\t"opens\n2\tcloses"\n')
    assert texts(path, quoting=False) == ['"opens', 'closes"']
    assert texts(path, quoting=True) == ["opens\n2\tcloses"]


@pytest.mark.parametrize(
    ("delimiter", "text"),
    [(",", "Dear Sir\nWell, yes"), (",", "Scores\n2,three\n3,four"), ("\t", "def f():\n\treturn 1")],
)
def test_ordinary_cells_with_line_breaks_raise_no_doubt(tmp_path, delimiter, text):
    assert texts(write(tmp_path / "a.csv", saved([["id", "text"], [1, text]], delimiter=delimiter))) == [text]


def test_a_bad_row_costs_only_itself(tmp_path):
    found = rows(write(tmp_path / "a.csv", b"id,text\n1,a\n2,b, unquoted\n3\n4,caf\xe9\n5,e\n"))
    assert [row["text"] for row in found] == ["a", None, None, None, "e"]
    assert "3 cells" in found[1]["problem"] and "`encoding`" in found[3]["problem"] and found[3]["line"] == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\nid;body\n1;a\n", "no column 'text'; its columns are 'id', 'body'. Set `text_field`"),
        ("id^text\n1^a\n", "`delimiter`"),
        ("text,text\na,b\n", "2 columns are called 'text'"),
        ("1,first\n2,text\n3,third\n", "`header_line: 2`"),
    ],
)
def test_a_doubtful_header_is_an_error(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        texts(write(tmp_path / "a.csv", content))


def test_the_settings_that_errors_name(tmp_path):
    path = write(tmp_path / "a.csv", "by^me\nid^body^n^n\n1^a^x^y\n")
    (row,) = rows(path, delimiter="^", text_field="body", header_line=2)
    assert (row["line"], row["text"], row["meta"]) == (3, "a", {"n": "x", "n.4": "y"})


def test_a_cell_past_the_csv_modules_own_limit(tmp_path):
    assert texts(write(tmp_path / "a.csv", "text\n" + "x" * 200_000)) == ["x" * 200_000]


long_cell = st.tuples(cell, st.sampled_from([1, 1, 900, 4099])).map(lambda pair: pair[0] * pair[1])


@settings(max_examples=60)
@given(st.lists(st.tuples(long_cell, long_cell), max_size=5), st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
def test_an_oversized_row_ends_where_the_csv_module_ends_it(tmp_path, small_limits, table, quoting):
    dialect = {"lineterminator": "\r\n", "quoting": quoting}
    table = [[f"{number}", *row] for number, row in enumerate(table)]
    path = write(tmp_path / "a.csv", saved([HEADER, *table, ["9", "last", ""]], **dialect))
    fits = [len(saved([row], **dialect).encode()) <= records.MAX_DOCUMENT_BYTES + 2 for row in table]
    assert texts(path) == [*(row[1] if fit else None for row, fit in zip(table, fits, strict=True)), "last"]


def test_lines_are_counted_past_an_oversized_row(tmp_path, small_limits):
    found = rows(write(tmp_path / "a.csv", saved([["text"], ["x\n" * 3000], ["y" * 9000], ["z"]])))
    assert [(row["line"], row["text"]) for row in found] == [(2, None), (3003, None), (3004, "z")]
    assert texts(write(tmp_path / "a.tsv", 'text\n"' + "y" * 9000 + "\nz"), quoting=False) == [None, "z"]


@pytest.mark.parametrize("rest", ["x\n" * 5000, "x\n" * 5000 + '"Stop," she said\n', "1\tx\n" * 5000 + '2\tx"\n'])
def test_a_stray_quote_is_not_taken_for_an_oversized_row(tmp_path, small_limits, rest):
    with pytest.raises(UserError, match=r"line 3 .*`quoting: false`"):
        texts(write(tmp_path / "a.tsv", f'id\ttext\n1\ta\n2\t"b\n{rest}'))
