"""Columns from the user's own functions, through whole builds."""

import html
import json
import os
import shutil
import textwrap

import pandas as pd
import pytest

from data_pipeline.config.load import load_settings
from data_pipeline.errors import UserError
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.readers import records
from data_pipeline.selection.frames import try_rules
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import why_stale
from data_pipeline_tests import tiny
from data_pipeline_tests.test_docs import blocks

TEXTS = tiny.texts(8, longest=30)


def code(project, text, name="rules.py"):
    (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
    (project.folder / name).write_text(textwrap.dedent(text))


def with_function(project, body, **signal):
    code(project, f"def f(record):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n")
    project.configure(signals={"mine": {"function": "rules.py:f", **signal}})


def column(project, name="mine", source="web"):
    return [None if pd.isna(value) else value for value in project.table(source)[name]]


def test_the_manuals_example(unscored):
    code(unscored, blocks("docs/functions.md", "python")[0])
    unscored.config.write_text(blocks("docs/functions.md", "yaml")[0])
    (unscored.folder / "lists").mkdir()
    (unscored.folder / "lists/blocked.txt").write_bytes(b"\xef\xbb\xbfspam.example\r\n\r\n ads.example \r\n")
    urls = ["https://fine.example/a", "https://ads.example/b", "https://spam.example", "https://fine.example/b", None]
    texts = [*TEXTS[:3], "see http://a http://b", TEXTS[4]]
    unscored.write("a.jsonl", [{"text": text, "url": url} for text, url in zip(texts, urls, strict=True)])
    unscored.command("run", f"tokenizer.name={unscored.model}", "scoring=null")
    assert column(unscored, "drop_reason") == [None, "column_excluded", "column_excluded", "column_high", None]
    assert column(unscored, "site") == ["fine.example", "ads.example", "spam.example", "fine.example", None]
    assert column(unscored, "characters") == list(map(len, texts))
    assert {path.name.split("_", 2)[-1] for path in unscored.out.glob("web/plots/column_*")} == {
        "links.png",
        "site.png",
        "characters.png",
    }


def test_each_kind_of_value_by_record_and_in_batches(unscored, monkeypatch):
    monkeypatch.setattr(records, "BATCH_RECORDS", 2)
    code(
        unscored,
        """
        import numpy as np, pyarrow.compute as pc
        def number(record): return {0: None, 1: None, 2: 3, 3: np.int64(4), 4: 0.5, 5: float("nan")}[record["n"]]
        def flag(record): return np.bool_(record["n"] % 2) if record["n"] else None
        def word(record): return f"{record['id']} {record['deep']['k']} {record['text'][:3]}"
        def doubled(table): return pc.multiply(table["n"], 2)
        def halved(table): return table.to_pandas()["n"] / 2
        """,
    )
    signals = {name: {"function": f"rules.py:{name}"} for name in ("number", "flag", "word", "doubled", "halved")}
    signals["doubled"]["batched"] = signals["halved"]["batched"] = True
    rows = [{"body": text, "n": n, "id": f"i{n}", "deep": {"k": n}} for n, text in enumerate(TEXTS[:6])]
    unscored.write("a.jsonl", [*rows[:3], {"body": " "}, *rows[3:]])
    unscored.configure(signals=signals, sources={"web": {"path": "raw/web", "text_field": "body"}})
    unscored.build()
    assert column(unscored, "number") == [None, None, 3, None, 4, 0.5, None]
    assert column(unscored, "flag") == [None, True, False, None, True, False, True]
    assert column(unscored, "word")[2:5] == ["i2 2 0.2", None, "i3 3 0.3"]
    assert column(unscored, "doubled") == [0, 2, 4, None, 6, 8, 10]
    assert column(unscored, "halved") == [0, 0.5, 1, None, 1.5, 2, 2.5]

    table = unscored.table()
    for rules, kept in [
        ({"flag": {"in": [True]}}, [1, 4, 6]),
        ({"flag": {"not_in": [True]}}, [0, 2, 5]),
        ({"number": {"in": [3, 0.5]}, "word": {"not_in": ["i2 2 0.2"]}}, [5]),
        ({"doubled": {"quantiles": [0.5, 1], "not_in": [8]}}, [4, 6]),
    ]:
        assert set(unscored.build(f"sampling.columns={json.dumps(rules)}")) == {"indexing"}
        assert unscored.table().query("drop_reason.isna()").index.tolist() == kept
        assert try_rules(table, columns=rules).equals(unscored.table().drop_reason)
    with pytest.raises(UserError, match="'word' of 'web' holds strings"):
        unscored.build("sampling.columns.word.min=1")
    with pytest.raises(UserError, match="'number' holds numbers, so it cannot be 'three'"):
        unscored.build("sampling.columns.number.in=[three]")


def test_an_edit_computes_that_column_again_and_nothing_else(project):
    code(project, "from lib import shared\nimport json\ndef f(record): return shared.size(record)")
    code(project, "from .deep import FACTOR\ndef size(record): return FACTOR * len(record['text'])", "lib/shared.py")
    code(project, "FACTOR = 1", "lib/deep.py")
    code(project, "def g(record): return 1", "other.py")
    code(project, "", "unused.py")
    signals = {"mine": {"function": "rules.py:f"}, "other": {"function": "other.py:g"}}
    project.configure(signals=signals, sampling={"columns": {"mine": {"min": 1}}})
    project.write("a.jsonl", TEXTS)
    project.build()
    before = {path: path.stat().st_mtime_ns for path in project.out.glob("_work/signals/*/*")}

    code(project, "# An edit.", "unused.py")
    os.utime(project.folder / "rules.py", (1, 1))
    assert why_stale(project.look()) == []
    code(project, "FACTOR = 2", "lib/deep.py")
    assert why_stale(project.look()) == ["signals.mine.code changed"]
    assert set(project.build()) == {"measuring", "indexing"}
    assert column(project) == [2 * len(text) for text in TEXTS]
    after = {path: path.stat().st_mtime_ns for path in project.out.glob("_work/signals/*/*")}
    assert before.items() < after.items() and len(after) == 3
    project.write("b.jsonl", ["new"])
    assert project.build()["measuring"] == len("new")


def test_files_of_data(unscored):
    unscored.write("a.jsonl", TEXTS[:2])
    code(unscored, "1", "n.txt")
    with_function(unscored, "return int(open('n.txt').read())", files="n.txt")
    unscored.build()
    code(unscored, "2", "n.txt")
    unscored.build()
    assert column(unscored) == [2, 2]


@pytest.mark.parametrize(
    ("body", "declared"),
    [
        ("import sys; sys.path.insert(0, '../lib'); import hidden; return hidden.N", "../lib"),
        ("import runpy; return runpy.run_path('../lib/hidden.py')['N']", "../lib/hidden.py"),
    ],
)
def test_code_that_no_import_names_must_be_listed(unscored, body, declared):
    unscored.write("a.jsonl", TEXTS[:2])
    code(unscored, "N = 3", "../lib/hidden.py")
    with_function(unscored, body)
    with pytest.raises(UserError, match=r"imports .*hidden\.py by way of sys\.path"):
        unscored.build()
    with_function(unscored, body, files=declared)
    unscored.build()
    assert column(unscored) == [3, 3]
    code(unscored, "N = 4", "../lib/hidden.py")
    assert why_stale(unscored.look())


def test_packages_odd_names_and_child_processes(unscored):
    unscored.write("a.jsonl", TEXTS[:3])
    code(unscored, "K = 10", "pack/__init__.py")
    code(unscored, "", "pack/inner/__init__.py")
    code(
        unscored,
        "from .. import K\nfrom ..en.w import W as E\nfrom pack.de.w import W\nf = lambda r: K + E - W",
        "pack/inner/a.v2.py",
    )
    code(unscored, "W = 1", "pack/en/w.py")
    code(unscored, "W = 3", "pack/de/w.py")
    code(
        unscored,
        """
        import multiprocessing, signal
        def pooled(table):
            with multiprocessing.Pool(1) as pool:
                return pool.map(size, table["text"].to_pylist())
        def size(text): return len(text)
        def shuffled(table): return table.to_pandas()["text"].str.len().sort_values()
        def gaps(record): return "a" if record["text"] < "0.1" else float("nan")
        """,
        "signal.py",
    )
    signals = {
        name: {"function": f"signal.py:{name}", "batched": name != "gaps"} for name in ("pooled", "shuffled", "gaps")
    }
    unscored.configure(signals=signals | {"mine": {"function": "pack/inner/a.v2.py:f"}})
    unscored.build()
    assert column(unscored, "pooled") == column(unscored, "shuffled") == list(map(len, TEXTS[:3]))
    assert (column(unscored), column(unscored, "gaps")) == ([8] * 3, ["a", None, None])
    unscored.configure(signals={"renamed": unscored.given["signals"]["mine"]})
    assert set(unscored.build()) == {"indexing"}
    code(unscored, "W = 3", "pack/en/w.py")
    code(unscored, "W = 1", "pack/de/w.py")
    assert why_stale(unscored.look()) == ["signals.renamed.code changed"]


def test_a_signal_without_any_value_fails_its_rule(unscored):
    unscored.write("a.jsonl", TEXTS[:2])
    with_function(unscored, "return record.get('URL')")
    unscored.build()
    with pytest.raises(UserError, match="'mine' of 'web' holds no value"):
        unscored.build("sampling.columns.mine.not_in=[a]")


@pytest.mark.parametrize(
    ("body", "batched", "message"),
    [
        ("return 1 / (record['n'] - 2)", False, r'b.jsonl, line 2: \nTraceback.*\n  File ".*rules.py", line 2, in f\n'),
        ("raise SystemExit(3)", False, "on a.jsonl, line 1: .*SystemExit: 3"),
        ("return record['absent']", True, "on a.jsonl, line 1: .*KeyError"),
        ("return [1]", False, "a.jsonl, line 1: it returned a list"),
        ("return [1]", True, "b.jsonl, line 1 to b.jsonl, line 2: it returned 1 values, not an array of 2"),
        ("return record['n'] == 2 and 'two'", False, "b.jsonl, line 2: it returned 'two', which mixes"),
        ("return record['n'] or 'none'", False, "returned strings for a.jsonl and numbers for b.jsonl"),
        ("import os; os._exit(1)", False, "a worker process died while it ran"),
    ],
)
def test_a_failing_function_is_named_with_its_record(unscored, body, batched, message):
    unscored.write("a.jsonl", [{"text": TEXTS[0], "n": 0}])
    unscored.write("b.jsonl", [{"text": TEXTS[n], "n": n} for n in (1, 2)])
    with_function(unscored, body, batched=batched)
    with pytest.raises(UserError, match=f"(?s){message}") as caught:
        unscored.build()
    assert "signals.mine" in str(caught.value) and "rules.py:f" in str(caught.value)
    assert "user_code" not in str(caught.value)


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ({"a": {"function": "absent.py:f"}}, r"signals\.a: cannot read .*absent\.py"),
        ({"a": {"function": "rules.py:g"}}, "has no function 'g'; it has: f"),
        ({"a": {"function": "broken.py:f"}}, r"broken\.py, line 2"),
        ({"a": {"function": "shadow.py:f"}}, "both Python's module and .*tokenize"),
        ({"a": {"function": "rules.f"}}, "such as rules.py:link_share"),
        ({"a": {"function": "rules.py:f", "files": "absent"}}, r"signals\.a\.files: cannot read"),
        ({"tokens": {"function": "rules.py:f"}}, "has a column 'tokens' already"),
        ({"a.b": {"function": "rules.py:f"}}, "cannot name a signal"),
    ],
)
def test_a_mistake_is_found_before_anything_is_read(unscored, signals, message):
    unscored.write("a.jsonl", TEXTS)
    code(unscored, "def f(record): return 1")
    code(unscored, "\ndef f(:", "broken.py")
    code(unscored, "from tokenize import f", "shadow.py")
    code(unscored, "", "tokenize.py")
    unscored.configure(signals=signals)
    with pytest.raises(UserError, match=message):
        unscored.build()
    assert not (unscored.out / "_work").exists()


def test_only_the_settings_file_names_code(unscored):
    unscored.write("a.jsonl", TEXTS)
    with_function(unscored, "return 1")
    code(unscored, "open('ran', 'w')\ndef f(record): return 2", "raw/dropped.py")
    for override in (
        "signals.mine.function=raw/dropped.py:f",
        "signals={new: {function: 'raw/dropped.py:f'}}",
        "sources.web={path: raw/web, signals: {mine: {function: 'rules.py:other'}}}",
    ):
        with pytest.raises(UserError, match="only that file may name code"):
            unscored.settings(override)
    assert unscored.settings("signals.mine=null").signals_for("web") == {}

    other = unscored.folder / "other.yaml"
    other.write_text(unscored.config.read_text().replace("rules.py", "raw/dropped.py"))
    assert load_settings(other).signals_for("web")
    job = build_definitions(unscored.config).resolve_job_def(JOB)
    for config in ({"config_file": str(other)}, {"overrides": ["signals.mine.function=raw/dropped.py:f"]}):
        config = {"resources": {"pipeline": {"config": {"config_file": str(unscored.config)} | config}}}
        result = job.execute_in_process(config, partition_key="web", raise_on_error=False)
        assert "only that file may name code" in str(result.get_step_failure_events()[0].step_failure_data)
    assert not (unscored.folder / "ran").exists()


def test_a_functions_strings_stay_text_in_the_report(unscored):
    unscored.write("a.jsonl", TEXTS)
    with_function(unscored, r"return '<script>$\\frac{$' + record['text'][:3]")
    unscored.build()
    page = write_report(unscored.settings()).read().decode()
    assert "<script" not in page and "mine <script>$\\frac{$0." in html.unescape(page)


def test_ray_runs_the_code_as_it_is_now(unscored, ray_cluster):
    unscored.write("a.jsonl", TEXTS)
    code(unscored, "import helper\ndef f(record): return helper.N * len(record['text'])")
    unscored.configure(signals={"mine": {"function": "rules.py:f"}})
    for factor in (1, 2):
        code(unscored, f"N = {factor}", "helper.py")
        unscored.command("run", "execution.engine=ray", env=ray_cluster.env)
    on_ray = unscored.published()
    shutil.rmtree(unscored.out)
    unscored.build()
    assert unscored.published() == on_ray and column(unscored) == [2 * len(text) for text in TEXTS]
