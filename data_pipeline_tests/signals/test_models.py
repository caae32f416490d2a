"""Signals from models, through whole builds: their values, what each is asked to read, and what is refused."""

import html
import json
import math
import random
import re
import shutil
from fnmatch import fnmatch
from types import SimpleNamespace

import fasttext
import numpy as np
import pytest
from transformers import AutoModelForCausalLM

from data_pipeline.errors import UserError
from data_pipeline.orchestration.project import JOB, build_definitions
from data_pipeline.readers import records
from data_pipeline.selection.frames import try_rules
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import plan, why_stale
from data_pipeline.stages.text import by_text
from data_pipeline.stages.text.ledger import Ledger
from data_pipeline.store import tables
from data_pipeline_tests import tiny
from data_pipeline_tests.scoring.classifiers import naive_logits
from data_pipeline_tests.stages.test_results import ids_of, naive_loss
from data_pipeline_tests.test_docs import blocks

TEXTS = tiny.texts(40, longest=50)
PAGE = "docs/signals.md"


def of_each_kind(models):
    return {
        "hq": {"fasttext": str(models / "hq.bin"), "label": "__label__hq"},
        "edu": {"classifier": str(models / "grader"), "window": 32, "precision": "fp32"},
        "big": {"model": str(models / "other"), "window": 24, "precision": "fp32"},
        "gap": {"formula": "bits_per_byte - big.bits_per_byte"},
    }


def unnumbered(count, seed=0):
    """A model would learn the number with which each text starts."""
    return [text.partition(" ")[2] for text in tiny.texts(count, seed, longest=30)]


def with_animals(count, seed):
    """Half of each text is in words that no other has."""
    chance, animals = random.Random(seed), ["zebra", "okapi", "tapir", "lemur"]
    return [f"{text} {' '.join(chance.choices(animals, k=len(text.split())))}" for text in unnumbered(count, seed)]


def with_wiki(project, web=150):
    project.write("a.jsonl", [*unnumbered(web), *with_animals(10, 2)])
    project.write("a.jsonl", with_animals(120, 1), source="wiki")
    project.configure(sources={name: {"path": f"raw/{name}"} for name in ("web", "wiki")})


def dear(work):
    return {activity: done for activity, done in work.items() if activity.startswith(("scoring", "classifying"))}


def selection_of(project):
    return json.loads((project.out / project.current()["prefix"]).with_name("selection.json").read_text())


def test_each_value_is_that_of_the_models_own_library(project, models, monkeypatch):
    monkeypatch.setattr(records, "BATCH_RECORDS", 7)
    project.write("a.jsonl", texts := [*TEXTS[:15], "Two\nlines.\n"])
    topic = {"classifier": str(models / "topics"), "label": "science", "precision": "fp32"}
    project.configure(signals=of_each_kind(models) | {"science": topic})
    project.build()
    table, words = project.table(), fasttext.load_model(str(models / "hq.bin"))
    predicted = [dict(zip(*words.predict(" ".join(text.split()), k=-1), strict=True)) for text in texts]
    np.testing.assert_allclose(table.hq, [each["__label__hq"] for each in predicted], atol=1e-5)
    np.testing.assert_allclose(table.edu, naive_logits(models / "grader", texts, 32)[:, 0], atol=1e-4)
    np.testing.assert_allclose(table.science, naive_logits(models / "topics", texts, 512).softmax(1)[:, 1], atol=1e-4)
    other, ids = AutoModelForCausalLM.from_pretrained(models / "other"), ids_of(models / "other", texts)
    losses = np.array([naive_loss(other, document, 24, 0) for document in ids])
    np.testing.assert_allclose(table["big.perplexity"], np.exp(losses / list(map(len, ids))), rtol=1e-4)
    np.testing.assert_allclose(table.gap, (table.loss - losses) / math.log(2) / table.bytes, atol=1e-4)


def test_each_round_reads_what_the_cheaper_ones_leave_and_nothing_twice(project, models):
    project.write("a.jsonl", [*TEXTS, TEXTS[0], "", "Short."])
    rules = {"length": {"min": 6}, "quantiles": [0, 1]}
    columns = {"hq": {"quantiles": [0.5, 1]}, "edu": {"quantiles": [0.5, 1]}, "gap": {"quantiles": [0, 0.5]}}
    project.configure(signals=of_each_kind(models), sampling=rules | {"columns": columns})
    work, table = project.build(), project.table()
    assert (work["classifying for hq"], work["classifying for edu"]) == (40, 20)
    assert table.edu.notna().equals(table.hq >= table.hq.median())
    assert table.gap.notna().equals(table.edu >= table.edu.median()) and table.gap.notna().equals(table.loss.notna())
    assert table.drop_reason.isna().equals(table.gap <= table.gap.median()) and project.current()["kept"] == 5

    by_cut = [(rule["cut"]["column"], rule["documents"]) for rule in selection_of(project)["rules"] if rule["cut"]]
    assert by_cut == [("tokens", 1), ("hq", 20), ("edu", 10), ("gap", 5)]
    first = table[table.position == 0].iloc[0]
    assert re.search(rf"edu +{first.edu:.4g}", project.command("inspect", "web", "--document", "0"))

    stricter = rules | {"columns": columns | {"edu": {"quantiles": [0.7, 1]}}}
    tried = try_rules(table, **stricter)
    assert not dear(project.build(f"sampling={json.dumps(stricter)}")) and tried.equals(project.table().drop_reason)
    with pytest.raises(ValueError, match="admit 20 documents that have no score"):
        try_rules(table, **rules, columns={"edu": columns["edu"]})
    with pytest.raises(ValueError, match="lost its `attrs`"):
        try_rules(table.join(table.edu.rename("again")), **stricter)
    assert table.last_round.value_counts().to_dict() == {1: 3, 2: 20, 3: 10, 4: 10}

    planned = plan(project.look("sampling.columns.hq=null"))["classifier_scores"]
    assert [str(forecast).split(",")[0] for forecast in planned] == ["edu: score 20 documents"]
    work = project.build("sampling.columns.hq=null")
    assert work["classifying for edu"] == 20 and "classifying for hq" not in work

    project.clean("sampling.columns.hq=null")
    project.write("b.jsonl", TEXTS)
    (project.folder / "raw/web/a.jsonl").unlink()
    renamed = {f"{name}2": signal for name, signal in of_each_kind(models).items() if name in ("hq", "edu")}
    renamed["hq2"] = {"fasttext": str(shutil.copy(models / "hq.bin", project.folder / "moved.bin")), "label": "hq"}
    project.configure(signals=renamed, sampling=None, scoring=None)
    assert not dear(project.build("sources.web.max_missing=1"))


def test_scoring_and_a_signal_share_the_scores_of_one_model(project):
    project.write("a.jsonl", TEXTS[:9])
    project.build()
    assert not dear(project.build(f"signals.same={json.dumps(project.given['scoring'])}"))
    assert project.table()["same.perplexity"].equals(project.table().perplexity)


def test_scoring_for_one_source(project, models):
    sources = {name: {"path": "raw/web"} for name in ("web", "code", "plain", "narrow")}
    sources["code"]["scoring"], sources["plain"]["scoring"] = {"model": str(models / "other")}, None
    sources["narrow"]["scoring"] = {"window": 16}
    project.write("a.jsonl", TEXTS[:10])
    project.configure(
        sources=sources, signals={"big": {"model": str(models / "other"), "window": 64, "precision": "fp32"}}
    )
    assert "Scoring is off for plain." in project.command("run")
    web, code, plain, narrow = map(project.table, sources)
    assert code.perplexity.equals(web["big.perplexity"]) and plain.perplexity.isna().all()
    assert [project.current(name)["kept"] for name in sources] == [8, 8, 10, 8]
    assert narrow.scored_tokens.equals(web.scored_tokens) and not narrow.perplexity.equals(web.perplexity)
    stale = [name for name in sources if why_stale(project.look("scoring.window=32", source=name))]
    assert stale == ["web", "code"]
    settings = project.settings("scoring.revision=v2")
    assert [settings.scoring_for(name).revision for name in ("narrow", "code")] == ["v2", None]
    assert project.settings("scoring=null").scoring_for("code").window == 1024
    assert (
        project.settings("scoring.window=2048", "sources.web.scoring.overlap=1024").scoring_for("web").overlap == 1024
    )
    with pytest.raises(UserError, match="an overlap of 100 leaves no new tokens in a window of 64"):
        project.settings("sources.web.scoring.overlap=100")


@pytest.mark.parametrize("drop_duplicates", [True, False])
def test_an_interrupted_run_ends_in_the_same_bytes(unscored, models, monkeypatch, drop_duplicates):
    monkeypatch.setattr(by_text, "SECONDS_BETWEEN_SAVES", 0)
    monkeypatch.setattr(by_text, "GROUPS_AT_ONCE", 2)
    monkeypatch.setattr(tables, "GROUP_ROWS", 50)
    unscored.write("a.jsonl", (texts := tiny.texts(170, longest=20)) + texts[:30])
    unscored.configure(signals={"edu": of_each_kind(models)["edu"]}, sampling={"drop_duplicates": drop_duplicates})
    assert unscored.build()["classifying for edu"] == 170
    whole, add, saved = unscored.published(), Ledger.add, []
    assert drop_duplicates or unscored.table().edu[170:].tolist() == unscored.table().edu[:30].tolist()
    shutil.rmtree(unscored.out)

    def add_once(ledger, entries):
        if saved:
            raise KeyboardInterrupt
        saved.append(add(ledger, entries) or len(entries))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Ledger, "add", add_once)
        unscored.build()
    assert 0 < unscored.build()["classifying for edu"] == 170 - saved[0] and unscored.published() == whole


def test_damaged_values_and_weights_are_made_again(unscored, models):
    with_wiki(unscored)
    unscored.configure(signals={"hq": of_each_kind(models)["hq"], "like": {"resembles": "wiki"}})
    unscored.build()
    before = unscored.table()
    for file in (*unscored.out.glob("_work/scores/*/*"), *unscored.out.glob("_work/results/*.parquet")):
        file.write_bytes(file.read_bytes()[:-20])
    unscored.build("sampling.seed=1")
    assert unscored.table()[["hq", "like"]].equals(before[["hq", "like"]])


def test_resembles_finds_the_documents_that_are_like_the_other_source(unscored):
    with_wiki(unscored)
    signals = {"like": {"resembles": "wiki"}, "doubled": {"formula": "2 * like"}}
    unscored.configure(signals=signals, sampling={"columns": {"doubled": {"quantiles": [0.9, 1]}}})
    unscored.command("run")
    first = unscored.table()
    assert first.drop_reason[150:].isna().all() and unscored.current()["kept"] == 16
    assert "like" not in unscored.table("wiki") and unscored.current("wiki")["kept"] == 120
    report = (unscored.out / "report.html").read_text()
    assert "like, held-out AUC: 0.9" in report and "zebra" in report.split("most like wiki: ")[1].split("</li>")[0]

    unscored.clean()
    assert not dear(
        unscored.build("sampling.seed=3", "sources.wiki.sampling.length.max=20", "signals.like.documents=900")
    )
    assert unscored.build("signals.like.documents=100")["classifying for like"] == 160
    shutil.rmtree(unscored.out)
    unscored.build()
    assert unscored.table().equals(first)
    added = unscored.write("b.jsonl", tiny.texts(1, seed=4, longest=30))
    assert plan(unscored.look())["classifier_scores"][-1].count >= 160  # One more document makes another model.
    added.unlink()
    unscored.write("b.jsonl", with_animals(5, 3), source="wiki")
    assert why_stale(unscored.look())[0].startswith("wiki: ") and unscored.build()["classifying for like"] == 160


def test_a_fasttext_file_on_the_hub(unscored, models, tmp_path, monkeypatch):
    snapshot, offered = tmp_path / ("c" * 40), ["README.md", "quality.bin"]
    snapshot.mkdir()

    def snapshot_download(name, revision, allow_patterns, ignore_patterns=None, dry_run=False):
        wanted = [file for file in offered if any(fnmatch(file, pattern) for pattern in allow_patterns)]
        for file in [] if dry_run else wanted:
            shutil.copy(models / "hq.bin", snapshot / file)
        return [SimpleNamespace(filename=file) for file in wanted] if dry_run else str(snapshot)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    unscored.write("a.jsonl", TEXTS[:5])
    unscored.configure(signals={"hq": of_each_kind(models)["hq"], "far": {"fasttext": "lab/filter", "label": "hq"}})
    unscored.build()
    assert unscored.table().far.equals(unscored.table().hq)
    assert unscored.current()["settings"]["signals"]["far"]["fasttext"] == f"lab/filter@{snapshot.name}"
    offered.append("small.ftz")
    with pytest.raises(UserError, match=r"lab/filter has several files \(quality.bin, small.ftz\)"):
        unscored.build("signals.far.label=cc")
    with pytest.raises(UserError, match="lab/filter has no file large"):
        unscored.build("signals.far.file=large.bin")
    unscored.build("signals.far.label=cc", "signals.far.file=quality.bin")
    np.testing.assert_allclose(unscored.table().far, 1 - unscored.table().hq, atol=1e-4)
    assert not (snapshot / "small.ftz").exists()


def test_resembles_needs_enough_documents(unscored):
    with_wiki(unscored, web=0)
    with pytest.raises(UserError, match=r"signals\.like: 'web' has 10 documents to learn from, and at least"):
        unscored.build("signals.like.resembles=wiki")


def test_the_report_and_dagster_show_how_the_signals_agree(project, models):
    project.write(
        "a.jsonl", [{"text": f"<b>{text}", "lang": "<i>en" if n % 4 else "de"} for n, text in enumerate(TEXTS)]
    )
    rule = {"quantiles": [0.25, 1], "by": "lang", "weight": "tokens"}
    project.configure(signals=of_each_kind(models), sampling={"columns": {"edu": rule}})
    planned = project.command("plan").split("To score in all:")[1]
    assert [line.split()[0] for line in planned.strip().splitlines()[:4]] == ["hq", "edu", "big", "tiny"]
    result = build_definitions(project.config).resolve_job_def(JOB).execute_in_process(partition_key="web")
    (classified,), (scored,) = map(result.asset_materializations_for_node, ("classifier_scores", "perplexity_scores"))
    assert classified.metadata["documents in this run for edu"].value == 40 and "big: window" in scored.metadata
    table, selection = project.table(), selection_of(project)
    assert len(selection["pairs"]) == 10 and (project.out / "web/plots/signals.png").exists()
    for pair in selection["pairs"]:
        ranks = table[pair["columns"]].dropna().rank()
        assert (pair["documents"], pair["correlation"]) == (
            len(ranks),
            pytest.approx(ranks.corr().iloc[0, 1], abs=1e-6),
        )
        apart = ranks.iloc[:, 0] - np.sign(pair["correlation"] or 1) * ranks.iloc[:, 1]
        rows = [int(pair[side][0]["place"].split()[-1]) - 1 for side in ("above", "below")]
        assert apart[rows].tolist() == [apart.max(), apart.min()]
    (ends,) = (ends for ends in selection["ends"] if ends["column"] == "edu")
    assert ends["highest"][0]["place"] == f"a.jsonl, line {table.edu.idxmax() + 1}"
    report = write_report(project.settings()).read().decode()
    assert "How the signals agree" in report and html.escape("<i>en") in report
    assert "<b>" not in report and "<i>" not in report
    assert try_rules(table, columns={"edu": rule}).equals(table.drop_reason)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("signals.x={model: MODELS/grader}", r"signals.x.model: The model .*grader \(bert\) is not a causal language"),
        ("signals.x={model: MODELS/other, adaptive: true}", "signals.x: unknown setting 'adaptive'"),
        ("signals.x={classifier: MODELS/other}", "signals.x: .*other"),
        ("signals.x={classifier: MODELS/topics}", "signals.x: .*sport, science"),
        ("signals.x={classifier: MODELS/topics, label: art}", "signals.x: .*art.*sport, science"),
        ("signals.x={classifier: MODELS/hq.bin}", "signals.x.classifier: .* is not a model"),
        ("signals.x={fasttext: models/gone.bin, label: hq}", "signals.x.fasttext: .*gone.bin does not exist"),
        ("signals.x={fasttext: MODELS/grader, label: hq}", "is a folder"),
        ("signals.x={fasttext: MODELS/grader/model.safetensors, label: hq}", "signals.x: .*fastText"),
        ("signals.x={fasttext: MODELS/hq.bin, label: good}", "signals.x: .*__label__hq"),
        ("signals.x={resembles: wbe}", "no source of text named 'wbe'; did you mean 'web'"),
        ("sources.web.signals.x={resembles: web}", "cannot be told from itself"),
        ("signals.x={clasifier: a}", "did you mean 'classifier'"),
        ("signals.x={model: a, formula: b}", "has both `model` and `formula`"),
        ("signals.tokens={fasttext: MODELS/hq.bin, label: hq}", "has a column 'tokens' already"),
        ("sampling.columns.big.max=3", "gives the columns big.perplexity and big.bits_per_byte"),
        ("sampling.by=edu", "names a model's column"),
        ("sources.web.signals.edu=null", "Write `edu: null` under sources.web.sampling.columns"),
        ("sources.web.scoring=null", "write `gap: null` under sources.web.signals"),
    ],
)
def test_a_mistake_fails_before_any_reading(project, models, override, message):
    project.write("a.jsonl", TEXTS[:3])
    project.configure(signals=of_each_kind(models), sampling={"columns": {"edu": {"min": 0}}})
    with pytest.raises(UserError, match=message):
        project.build(override.replace("MODELS", str(models)))
    assert not (project.out / "_work").exists()


def test_a_later_sources_mistake_is_told_before_the_first_is_read(unscored, models, tmp_path):
    bare = shutil.copytree(models / "grader", tmp_path / "bare", ignore=shutil.ignore_patterns("tok*", "vocab*"))
    unscored.write("a.jsonl", TEXTS[:3])
    late = {"path": "raw/web", "signals": {"edu": {"classifier": str(bare)}}}
    unscored.configure(sources={"web": {"path": "raw/web"}, "late": late})
    assert "late: signals.edu: " in unscored.command("plan", status=1)
    printed = unscored.command("run", status=1)
    assert printed.index("late will fail: signals.edu: ") < printed.index("web: reading") and "no tokenizer" in printed


def test_the_manuals_examples_run(project, models):
    with_wiki(project)
    stand_ins = {
        "HuggingFaceFW/fineweb-edu-classifier": models / "grader",
        "models/hq.bin": models / "hq.bin",
        "HuggingFaceTB/SmolLM2-360M": models / "other",
        "HuggingFaceTB/SmolLM2-135M": project.model,
        "Qwen/Qwen2.5-0.5B": models / "other",
        "openai-community/gpt2": project.model,
    }
    project.write("a.jsonl", TEXTS, source="chinese")
    examples = blocks(PAGE, "yaml")
    assert len(examples) == 4
    for example in examples:
        for name, stand_in in stand_ins.items():
            example = example.replace(name, str(stand_in))
        project.config.write_text(example)
        project.build()
        assert 0 < project.current()["kept"] < 160


def test_ray_gives_the_same_bytes(project, models, ray_cluster):
    with_wiki(project, web=400)
    columns = {"like": {"quantiles": [0.1, 1]}, "edu": {"quantiles": [0.8, 1]}}
    project.configure(signals=of_each_kind(models) | {"like": {"resembles": "wiki"}}, sampling={"columns": columns})
    project.command("run", "--source", "web", "execution.engine=ray", env=ray_cluster.env)
    on_ray = project.published()
    shutil.rmtree(project.out)
    project.build()
    assert project.published() == on_ray
