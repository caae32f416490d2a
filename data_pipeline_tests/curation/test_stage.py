"""Curation within whole builds."""

import json
import os
import shutil

import pandas as pd
import pytest
from ruamel.yaml import YAML

from data_pipeline.errors import UserError
from data_pipeline.stages import chain
from data_pipeline.stages.build import open_build
from data_pipeline.stages.status import why_stale
from data_pipeline.store import tables
from data_pipeline_tests.curation.texts import CHINESE, ENGLISH, FRENCH, drawn, page
from data_pipeline_tests.test_docs import blocks

QUESTION = "Which of the nine lighthouses on the northern coast was the first to be given an electric lamp?"


def column(project, name, source="web"):
    return [None if pd.isna(value) else value for value in project.table(source)[name]]


def notes(project, *overrides):
    with open_build(project.settings(*overrides), "web") as build:
        return "\n".join(chain.curate(build).notes)


def fresh(project, source="web"):
    shutil.rmtree(project.out)
    project.build(source=source)
    return project.published(source)


def with_sources(project, *names, **own):
    project.configure(sources={name: {"path": f"raw/{name}", "curation": own.get(name, {})} for name in names})


def test_the_manuals_example(unscored):
    unscored.config.write_text(blocks("docs/curation.md", "yaml")[0])
    unscored.write("../../evals/quiz.jsonl", [{"question": QUESTION}, {"question": "Why?"}])
    first, second = (ENGLISH.replace(" ", f" {word} ") for word in ("big", "old"))
    unscored.write("a.jsonl", [first], source="wiki")
    texts = [ENGLISH, FRENCH, ENGLISH[:100], ENGLISH + " buy now" * 20, ENGLISH.replace(".\n", "\n")]
    unscored.write(
        "a.jsonl", [*texts, f"{second} {QUESTION.upper()}", f"{ENGLISH} Ask jo@firm.com.", first, "", ENGLISH]
    )
    settings = f"tokenizer.name={unscored.model}", "scoring=null"
    unscored.build(*settings)
    assert list(zip(column(unscored, "drop_reason"), column(unscored, "drop_detail"), strict=True)) == [
        (None, None),
        ("language", "fr"),
        ("gopher_quality", "words below 30"),
        ("gopher_repetition", "top_2gram_chars above 0.2"),
        ("c4", "sentences below 5"),
        ("contaminated", "evals/quiz.jsonl, line 1"),
        ("near_duplicate", "web: a.jsonl, row 0"),
        ("near_duplicate", "wiki: a.jsonl, row 0"),
        ("empty", None),
        ("duplicate", None),
    ]
    assert column(unscored, "words")[8:] == [None, len(ENGLISH.split())]
    assert column(unscored, "addresses_replaced")[5:7] == [0, 1]
    said = notes(unscored, *settings)
    assert "Contaminated by: evals/quiz.jsonl (1)" in said and "cannot match: evals/quiz.jsonl (1)" in said


def test_the_manuals_evaluation_sets(unscored):
    unscored.configure(**YAML(typ="safe").load(blocks("docs/curation.md", "yaml")[1]))
    assert [(each.label, each.path, each.text_field) for each in unscored.look().curation.decontaminate.paths] == [
        ("evals/lambada.jsonl", str(unscored.folder / "evals/lambada.jsonl"), "text"),
        ("quiz", str(unscored.folder / "evals/quiz.csv"), "question"),
        ("openai/gsm8k/main/test", None, "question"),
    ]


def test_what_curation_drops_is_not_scored(project):
    project.configure(curation={"language": {"keep": "en"}})
    project.write("a.jsonl", [ENGLISH, FRENCH, CHINESE])
    project.build()
    assert project.table()["perplexity"].notna().tolist() == [True, False, False]


def test_drops_and_removals_equal_a_fresh_build_and_measure_only_what_is_new(unscored, monkeypatch):
    monkeypatch.setattr(tables, "GROUP_ROWS", 3)
    unscored.configure(curation={"near_duplicates": {}, "gopher_repetition": {}})
    unscored.write("b.jsonl", [page(1), page(2), page(1, " again"), page(3)])
    unscored.build()
    assert column(unscored, "near_duplicate_of") == [None, None, 0, None]
    earlier = unscored.write("a.jsonl", [page(4), page(3, " first")])
    assert unscored.build()["measuring"] == len(page(4) + page(3, " first"))
    assert column(unscored, "near_duplicate_of") == [None, None, None, None, 2, 1]
    assert unscored.published() == fresh(unscored)
    earlier.unlink()
    assert "measuring" not in unscored.build()
    assert column(unscored, "near_duplicate_of") == [None, None, 0, None]


def test_a_changed_threshold_measures_nothing(unscored):
    unscored.configure(curation={"near_duplicates": {}, "gopher_quality": {"languages": None, "min_stop_words": 0}})
    unscored.write("a.jsonl", [page(1), " ".join(drawn(1)[:160] + drawn(2, 40)), page(3)[:400]])
    unscored.build()
    assert column(unscored, "drop_reason") == [None, None, None]
    changes = "curation.near_duplicates.threshold=0.5", "curation.gopher_quality.min_words=100"
    assert "curation.near_duplicates.threshold changed from 0.8 to 0.5" in why_stale(unscored.look(*changes))
    assert "measuring" not in unscored.build(*changes)
    assert column(unscored, "drop_reason") == [None, "near_duplicate", "gopher_quality"]


def test_no_document_gives_way_to_a_dropped_one_and_copies_share_their_originals_verdict(unscored):
    unscored.configure(curation={"near_duplicates": {}, "c4": {"min_sentences": None}})
    unscored.write("a.jsonl", [page(1, " {."), page(1), page(1, " again")] * 2)
    unscored.build("sampling.drop_duplicates=false")
    assert column(unscored, "drop_reason") == ["c4", None, "near_duplicate"] * 2
    assert column(unscored, "near_duplicate_of") == [None, None, 1] * 2


def test_priority_sources_in_any_order(unscored):
    unscored.configure(curation={"near_duplicates": {"priority": ["books", "wiki"]}})
    with_sources(unscored, "web", "wiki", "books", books=None, wiki={"c4": {"min_sentences": None}})
    unscored.write("a.jsonl", [page(1)], source="books")
    unscored.write("a.jsonl", [page(1, " wiki"), page(2), page(3, " {.")], source="wiki")
    unscored.write("a.jsonl", [page(3), page(2), page(1, " web"), page(4)])
    for source in ("books", "wiki", "web"):
        unscored.build(source=source)
    assert column(unscored, "near_duplicate_source", "wiki") == ["books", None, None]
    assert column(unscored, "near_duplicate_source") == [None, "wiki", "books", None]
    assert column(unscored, "near_duplicate_of") == [None, 1, 0, None]
    assert unscored.published() == fresh(unscored)
    assert "measuring" not in unscored.build(source="wiki")

    unscored.write("b.jsonl", [page(4, " book")], source="books")
    assert why_stale(unscored.look())
    unscored.build()
    assert column(unscored, "near_duplicate_source") == [None, "wiki", "books", "books"]
    assert not why_stale(unscored.look())


@pytest.fixture
def yielding(unscored):
    with_sources(unscored, "web", "wiki", web={"near_duplicates": {"priority": "wiki"}})
    unscored.write("a.jsonl", [page(1)], source="wiki")
    unscored.write("a.jsonl", [page(1), page(2)])
    return unscored


def test_a_busy_priority_source_is_not_waited_for(yielding):
    with open_build(yielding.settings(), "wiki"):
        yielding.build()
        assert column(yielding, "drop_reason") == ["near_duplicate", None]
        yielding.write("b.jsonl", [page(1, " again")])
        yielding.build()
    assert column(yielding, "near_duplicate_source") == ["wiki", None, "wiki"]
    assert not (yielding.out / "wiki").exists() and set(yielding.build(source="wiki")) == {"tokenizing", "indexing"}


@pytest.mark.parametrize("source", [0, 1])
def test_damaged_signals_are_made_again(yielding, source):
    yielding.build()
    file = sorted(yielding.out.glob("_work/signals/*/*.parquet"))[source]
    file.write_bytes(file.read_bytes()[:-20])
    yielding.build("sources.web.curation.near_duplicates.threshold=0.7")
    assert column(yielding, "drop_reason") == ["near_duplicate", None]


def test_a_priority_source_that_changes_during_the_run_is_noticed(yielding):
    with open_build(yielding.settings(), "web") as build:
        assert why_stale(build)
        yielding.write("b.jsonl", [page(2)], source="wiki")
        chain.index(build)
    assert why_stale(yielding.look()) == ["wiki: 1 new file (b.jsonl)"]


def test_touching_a_priority_source_publishes_nothing_new(project):
    with_sources(project, "web", "wiki", web={"near_duplicates": {"priority": "wiki"}})
    file = project.write("a.jsonl", [ENGLISH], source="wiki")
    project.write("a.jsonl", [ENGLISH, FRENCH])
    assert {"measuring", "scoring"} <= project.build().keys()
    os.utime(file, (1, 1))
    published = project.published()
    assert why_stale(project.look())
    assert (project.build(), project.published(), why_stale(project.look())) == ({}, published, [])


def test_a_priority_source_without_files_is_named(yielding):
    shutil.rmtree(yielding.folder / "raw/wiki")
    with pytest.raises(UserError, match=r"the source 'wiki': .* does not exist"):
        yielding.build()


def test_clean_keeps_the_signals_in_use(yielding):
    yielding.write("b.jsonl", [page(3)])
    yielding.build("curation.gopher_repetition=true")
    (yielding.folder / "raw/web/b.jsonl").unlink()
    for source in ("web", "wiki"):
        yielding.build(source=source)
    yielding.clean()
    assert len(list(yielding.out.glob("_work/signals/*/*"))) == 2
    assert yielding.build("sampling.seed=1").keys().isdisjoint({"measuring", "reading"})


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"web": {"near_duplicates": {"priority": "wikki"}}}, "names 'wikki'"),
        (
            {"web": {"near_duplicates": {"priority": "wiki"}}, "wiki": {"near_duplicates": {"priority": "web"}}},
            "circle",
        ),
        ({"web": {"language": {"keep": "english"}}}, "'english' is not one of the codes: af "),
        ({"web": {"c4": {"min_sentence": 3}}}, "did you mean 'min_sentences'"),
        ({"web": {"gopher_quality": {"min_words": 200, "max_words": 100}}}, "min_words .* above max_words"),
        ({"web": {"gopher_quality": {"max_words": 0}}}, r"min_words \(50\) is above max_words \(0\)"),
        ({"web": {"decontaminate": {"words": 8}}}, "decontaminate.paths: give at least one"),
        ({"web": {"decontaminate": {"paths": "nowhere"}}}, "evaluation set 'nowhere'.* does not exist"),
        ({"web": {"decontaminate": {"paths": ["/a/b/c.csv", "/d/b/c.csv"]}}}, "give one a `label`"),
        ({"web": {"decontaminate": {"paths": {"path": "raw/wiki", "fields": ["text", "txt"]}}}}, "no record .* 'txt'"),
        ({"web": {"decontaminate": {"paths": "raw/web"}}}, "no record with 13 words"),
    ],
)
def test_mistakes_are_refused(unscored, own, message):
    with_sources(unscored, "web", "wiki", **own)
    unscored.write("a.jsonl", ["short"])
    unscored.write("a.jsonl", [ENGLISH], source="wiki")
    with pytest.raises(UserError, match=message):
        unscored.build()


def test_evaluation_sets_in_several_formats(unscored):
    evals = unscored.folder / "evals"
    (evals / "more").mkdir(parents=True)
    items = [drawn(seed, 20) for seed in range(5)]
    a, b, c, d, prompt = (" ".join(words) for words in items)
    (evals / "more/a.jsonl").write_text("\ufeff\r\n" + json.dumps({"item": {"choices": [a]}}) + "\r\n")
    (evals / "more/b.txt").write_text(b)
    pd.DataFrame({"q": ["?", c[:50]], "a": ["!", c[50:]]}).to_parquet(evals / "c.parquet")
    (evals / "d.csv").write_text(f"prompt,q\n{prompt},{d}\n")
    paths = ["evals/more", {"path": "evals/c.parquet", "text_field": "q"}]
    paths.append({"path": "evals/d.csv", "fields": "q", "label": "quiz"})
    unscored.configure(curation={"decontaminate": {"paths": paths}})
    c_words = f"{c[:50]} {c[50:]}".split()
    quoted = [items[0][3:16], items[1][:13], c_words[2:15], items[3][-13:], items[4], items[0][:12]]
    unscored.write("a.jsonl", [f"Before, “{', '.join(words).upper()}” and after." for words in quoted])
    unscored.build()
    places = ["evals/more/a.jsonl, line 2", "evals/more/b.txt, line 1", "evals/c.parquet, row 1", "quiz, line 2"]
    assert column(unscored, "drop_detail") == [*places, None, None]
    assert column(unscored, "contaminated_by") == [*(place.split(",")[0] for place in places), None, None]

    (evals / "more/b.txt").write_text(b)
    assert not why_stale(unscored.look())
    (evals / "more/b.txt").write_text(prompt)
    unscored.build()
    assert unscored.table()["drop_reason"].notna().tolist() == [True, False, True, True, True, False]
    (evals / "more/a.jsonl").write_text("{broken\n")
    with pytest.raises(UserError, match=r"evals/more/a\.jsonl, line 1: broken JSON"):
        unscored.build()


def test_a_source_changes_the_words_and_keeps_the_evaluation_sets(unscored):
    unscored.write("../../quiz.jsonl", [QUESTION])
    unscored.write("a.jsonl", [ENGLISH, QUESTION[:50]])
    unscored.configure(curation={"decontaminate": {"paths": "quiz.jsonl"}})
    with_sources(unscored, "web", web={"decontaminate": {"words": 8}})
    unscored.build()
    assert column(unscored, "drop_reason") == [None, "contaminated"]


@pytest.mark.parametrize(
    ("record", "fields"),
    [
        ({"choices": [QUESTION], "answer": "A"}, ["choices", "answer"]),
        ({"title": "Lights", "items": [{"question": QUESTION}]}, ["items.question"]),
        ({"text": ["Quiz", QUESTION]}, []),
        ({"start": QUESTION[:36], "text": QUESTION[36:]}, []),
    ],
)
def test_any_shape_of_a_json_evaluation_record(unscored, record, fields):
    unscored.write("../../quiz.jsonl", [record])
    unscored.write("a.jsonl", [ENGLISH, QUESTION])
    unscored.configure(curation={"decontaminate": {"paths": {"path": "quiz.jsonl", "fields": fields}}})
    unscored.build()
    assert column(unscored, "drop_reason") == [None, "contaminated"]


def test_an_evaluation_file_without_the_fields_is_not_passed_over(unscored):
    unscored.write("../../evals/a.jsonl", [{"question": ENGLISH}])
    unscored.write("../../evals/b.jsonl", [{"prompt": QUESTION}])
    unscored.write("a.jsonl", [FRENCH, QUESTION])
    unscored.configure(curation={"decontaminate": {"paths": {"path": "evals", "fields": "question"}}})
    with pytest.raises(UserError, match=r"b\.jsonl has no text in question"):
        unscored.build()


def test_the_report_names_every_file_of_a_large_benchmark(unscored):
    for subject in range(60):
        unscored.write(f"../../evals/{subject}.jsonl", [page(subject)])
    unscored.write("a.jsonl", [ENGLISH, *map(page, range(60))])
    unscored.configure(curation={"decontaminate": {"paths": "evals"}})
    assert notes(unscored).count(".jsonl (1)") == 60


def test_replaced_addresses_hide_no_contamination(unscored):
    item = "Send the signed form to jo@firm.com before noon on the first Monday of March"
    unscored.write("../../quiz.jsonl", [item])
    unscored.write("a.jsonl", [ENGLISH, item])
    unscored.configure(curation={"decontaminate": {"paths": "quiz.jsonl"}})
    for personal in ("false", "true"):
        unscored.build(f"curation.personal_data={personal}")
        assert column(unscored, "drop_reason") == [None, "contaminated"]


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, None),
        ({"min_score": 0.5}, "language"),
        ({"keep": "en"}, "language"),
        ({"keep": "en", "min_score": 0}, None),
    ],
)
def test_the_least_language_score(unscored, settings, reason):
    unscored.write("a.jsonl", [ENGLISH, "\0"])
    unscored.configure(curation={"language": settings})
    unscored.build()
    assert column(unscored, "drop_reason") == [None, reason]


def test_no_output_holds_personal_data(unscored, caplog):
    from tokenizers import Tokenizer

    records = [{"text": "Ask secret@firm.com at 93.184.216.34.", "id": "secret@firm.com", "ip": "93.184.216.34"}]
    path = unscored.write("a.jsonl", [*records, {"author": "secret@firm.com"}, ENGLISH])
    path.write_text(path.read_text() + '{"text": "secret@firm\n')
    unscored.configure(sources={"web": {"path": "raw/web", "max_unreadable": 0.5}})
    unscored.build()
    caplog.clear()
    unscored.configure(curation={"personal_data": {}})
    unscored.build()
    unscored.clean()
    tokenizer = Tokenizer.from_file(str(unscored.model / "tokenizer.json"))
    assert {tokenizer.decode(ids) for ids in unscored.sequences()} == {"Ask email@example.com at 192.0.2.1.", ENGLISH}
    held = caplog.text + "".join(
        str(pd.read_parquet(file).to_dict("list") if file.suffix == ".parquet" else file.read_bytes())
        for folder in ("web", "_work")
        for file in (unscored.out / folder).rglob("*.*")
    )
    assert "email@example.com" in held and "secret" not in held and "93.184" not in held


def test_ray_gives_the_same_bytes(unscored, ray_cluster):
    unscored.write("../../quiz.jsonl", [QUESTION])
    unscored.write("a.jsonl", [ENGLISH, f"{QUESTION} {page(1)}"])
    unscored.write("b.jsonl", [FRENCH, f"{ENGLISH} Ask jo@firm.com."])
    steps = {"personal_data": {}, "language": {}, "near_duplicates": {}, "decontaminate": {"paths": "quiz.jsonl"}}
    unscored.configure(curation=steps)
    unscored.command("run", "execution.engine=ray", env=ray_cluster.env)
    assert unscored.current()["dropped"] == {"contaminated": 1, "near_duplicate": 1}
    assert unscored.published() == fresh(unscored)
