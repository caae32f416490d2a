"""What a build publishes, against transformers, megatron-core and naive loops."""

import json
import math

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import Ragged
from data_pipeline.selection.frames import try_rules
from data_pipeline.selection.hashing import in_random_order
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import why_stale
from data_pipeline.stages.text import index
from data_pipeline.tokenization.encoder import Encoder
from data_pipeline.tokenization.fast import Fast
from data_pipeline_tests import tiny


def ids_of(folder, texts):
    return AutoTokenizer.from_pretrained(folder, split_special_tokens=True)(texts, add_special_tokens=False)[
        "input_ids"
    ]


def naive_loss(model, ids, window, overlap):
    total, done = 0.0, 0
    while done < len(ids):
        context = ids[done - overlap : done] if done else []
        new = ids[done : done + window - 1 - len(context)]
        with torch.no_grad():
            logits = model(torch.tensor([[0, *context, *new]])).logits[0, len(context) : -1]
        total += torch.nn.functional.cross_entropy(logits, torch.tensor(new), reduction="sum").item()
        done += len(new)
    return total


def assert_dataset_holds(project, texts, tokenizer, bos=()):
    table, sequences = project.table(), project.sequences()
    kept = table[table.drop_reason.isna()]
    assert sorted(kept.position) == list(range(len(sequences)))
    wanted = ids_of(tokenizer, [texts[number] for number in kept.index])
    assert [sequences[int(position)] for position in kept.position] == [[*bos, *ids, 0] for ids in wanted]
    assert kept.tokens.sum() == sum(map(len, sequences)) == project.current()["tokens"]


def test_every_record_is_accounted_for(project):
    texts = [*tiny.texts(40), f"spelled {tiny.EOD} out", "", " \n"]
    project.write("a.jsonl", [{"text": text, "id": f"a{n}"} for n, text in enumerate(texts)])
    path = project.write("sub/b.jsonl", [texts[3], {"text": None}, {"title": "none"}])
    path.write_bytes(b"\n" + path.read_bytes() + b'{"text": "cut\n')
    project.build("sources.web.max_unreadable=0.1")

    current, table = project.current(), project.table()
    assert current["dropped"] == {"unreadable": 1, "no_text_field": 1, "empty": 3, "duplicate": 1, "quantile_high": 8}
    assert (current["read"], current["kept"]) == (47, 33)
    assert table[["file", "row", "line", "drop_reason"]].tail(4).values.tolist() == [
        ["sub/b.jsonl", 0, 2, "duplicate"],
        ["sub/b.jsonl", 1, 3, "empty"],
        ["sub/b.jsonl", 2, 4, "no_text_field"],
        ["sub/b.jsonl", 3, 5, "unreadable"],
    ]
    assert (table.id[3], table.duplicate_of[43]) == ("a3", 3)
    assert table.position.dropna().tolist() != sorted(table.position.dropna())
    assert_dataset_holds(project, texts, project.model)


@pytest.mark.parametrize(("window", "overlap"), [(64, 0), (32, 10), (4096, 0)])
def test_perplexity_is_a_naive_loops(project, tmp_path, window, overlap):
    texts, other = tiny.texts(12), tiny.save_tokenizer(tmp_path / "other", tiny.byte_level(400))
    project.write("a.jsonl", texts)
    project.build(f"scoring.window={window}", f"scoring.overlap={overlap}", f"tokenizer.name={other}")

    model, table, ids = (
        AutoModelForCausalLM.from_pretrained(project.model),
        project.table(),
        ids_of(project.model, texts),
    )
    losses = np.array([naive_loss(model, document, min(window, 128), overlap) for document in ids])
    assert table.scored_tokens.tolist() == list(map(len, ids))
    np.testing.assert_allclose(table.perplexity, np.exp(losses / table.scored_tokens), rtol=1e-4)
    np.testing.assert_allclose(table.bits_per_byte, losses / math.log(2) / [len(t.encode()) for t in texts], rtol=1e-4)
    assert project.current()["precision"] == "fp32"
    assert_dataset_holds(project, texts, other)


def test_bos_is_counted_and_needs_no_new_tokens(unscored, tmp_path):
    texts, tokenizer = tiny.texts(10), tiny.save_tokenizer(tmp_path / "with_bos", bos_token="<s>")
    unscored.write("a.jsonl", texts)
    unscored.build(f"tokenizer.name={tokenizer}")
    assert "tokenizing" not in unscored.build(f"tokenizer.name={tokenizer}", "tokenizer.bos=true")
    assert_dataset_holds(unscored, texts, tokenizer, bos=[1])
    with pytest.raises(UserError, match="has no BOS"):
        unscored.build("tokenizer.bos=true")


def test_kept_copies_share_one_score(project):
    project.write("a.jsonl", tiny.texts(3) * 4)
    work = project.build("sampling.drop_duplicates=false", "sampling.quantiles=[0,1]")
    table = project.table()
    assert table.perplexity.tolist() == table.perplexity[:3].tolist() * 4
    assert (project.current()["kept"], work["scoring"]) == (12, table.scored_tokens[:3].sum())


def test_the_order_follows_the_seed_and_not_the_files(unscored):
    texts = tiny.texts(30)
    unscored.write("a.jsonl", texts)
    unscored.build()
    whole = unscored.sequences()
    unscored.write("a.jsonl", texts[20:])
    unscored.write("b.jsonl", texts[:20])
    unscored.build()
    assert unscored.sequences() == whole
    unscored.build("sampling.seed=1")
    assert unscored.sequences() != whole and sorted(unscored.sequences()) == sorted(whole)


def test_rules_tried_in_pandas_give_what_a_run_gives(project):
    project.write("a.jsonl", [*tiny.texts(80), "", *tiny.texts(80)[:2]])
    project.build("sampling.length.min=20")
    rules = {"length": {"min": 30}, "quantiles": [0.1, 0.9], "gaussian": {"width": 2}, "token_budget": 5000, "seed": 4}
    tried = try_rules(project.table(), **rules)
    with pytest.raises(ValueError, match="no score yet"):
        try_rules(project.table())
    project.build(f"sampling={json.dumps(rules)}")
    assert tried.equals(project.table().drop_reason) and tried.nunique() == 7


def test_keeping_nothing_fails_and_names_the_rules(project):
    project.write("a.jsonl", ["a", *tiny.texts(9)])
    with pytest.raises(UserError, match=r"none of the 10 records: 1 too_short .*; 9 perplexity_high \(above sampling"):
        project.build("sampling.length.min=3", "sampling.perplexity.max=2")
    assert not (project.out / "web/current.json").exists()


def test_one_broken_line_in_a_thousand_is_set_aside_and_two_fail(unscored):
    path = unscored.write("a.jsonl", tiny.texts(999, longest=5))
    path.write_bytes(path.read_bytes() + b'{"text": "\xff"}\n')
    unscored.build()
    assert (unscored.current()["kept"], unscored.current()["dropped"]) == (999, {"unreadable": 1})
    assert "max_unreadable" in why_stale(unscored.look("sources.web.max_unreadable=0"))[0]
    path.write_bytes(b"broken\n" + path.read_bytes())
    with pytest.raises(
        UserError, match=r"(?s)2 of 1,001 records .*max_unreadable.*a.jsonl, line 1: .*a.jsonl, line 1001"
    ):
        unscored.build()


def test_a_file_without_the_text_field_lists_its_fields(unscored):
    unscored.write("a.jsonl", tiny.texts(3))
    unscored.write("b.jsonl", ["odd one", *[{"content": "x", "stars": 1}] * 2])
    with pytest.raises(
        UserError, match=r"b.jsonl .* 2 of 3 records lack .* Fields found: content, stars. Set sources.web.text_field"
    ):
        unscored.build()


def test_a_wrong_fast_engine_is_caught_and_replaced(unscored, monkeypatch, caplog):
    honest = Fast._encode_unchecked

    def wrong_on_real_text(self, texts):
        ids = honest(self, texts)
        return Ragged(ids.values + 1, ids.offsets) if len(texts) == 9 else ids

    monkeypatch.setattr(Fast, "_encode_unchecked", wrong_on_real_text)
    unscored.write("a.jsonl", texts := tiny.texts(9, longest=20))
    unscored.build()
    assert "gigatoken and the tokenizer's own library differ" in caplog.text
    assert_dataset_holds(unscored, texts, unscored.model)


def test_a_dataset_that_reads_back_wrong_is_not_published(unscored, monkeypatch):
    def with_ids_reversed(*given):
        return (run.set_column(2, "ids", run["ids"][::-1]) for run in in_random_order(*given))

    monkeypatch.setattr(index, "in_random_order", with_ids_reversed)
    unscored.write("a.jsonl", tiny.texts(9))
    with pytest.raises(UserError, match="did not read back"):
        unscored.build()
    assert not (unscored.out / "web/datasets").exists()


def test_an_id_beyond_the_vocabulary_is_not_published(unscored, monkeypatch):
    encode = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *given: Ragged((ids := encode(*given)).values + 9000, ids.offsets))
    unscored.write("a.jsonl", tiny.texts(9))
    with pytest.raises(UserError, match="not in the vocabulary"):
        unscored.build()


def test_a_diverging_model_gives_its_own_drop_reason(project, tmp_path):
    texts = [*tiny.texts(10), "a \x01 b"]
    model = AutoModelForCausalLM.from_pretrained(project.model)
    model.get_input_embeddings().weight.data[ids_of(project.model, ["\x01"])[0][0]] = math.nan
    model.save_pretrained(tiny.save_tokenizer(tmp_path / "diverging"))
    project.write("a.jsonl", texts)
    project.build(f"scoring.model={tmp_path / 'diverging'}")
    assert project.current()["dropped"] == {"non_finite_score": 1, "quantile_high": 2}
    assert project.table().drop_reason[10] == "non_finite_score"


def test_the_report_shows_documents_across_the_range_of_perplexity(project):
    texts = tiny.texts(41, longest=30)
    project.write("a.jsonl", ["", *texts[:5], *texts])
    project.build()
    ranked = project.table().dropna(subset="perplexity").sort_values("perplexity")
    selection = json.loads((project.out / project.current()["prefix"]).with_name("selection.json").read_text())
    assert len(selection["landmarks"]) == 8
    for landmark in selection["landmarks"]:
        below = ranked[ranked.perplexity <= ranked.perplexity.quantile(landmark["quantile"], interpolation="lower")]
        assert landmark["example"]["place"] == f"a.jsonl, line {below.line.iloc[-1]}"
        assert landmark["tokens"] == pytest.approx(below.tokens.sum() / ranked.tokens.sum())
    assert f"{landmark['tokens']:.1%}" in write_report(project.settings()).read().decode()
