import html
import json
import warnings

import pytest

from data_pipeline.errors import UserError
from data_pipeline.stages.build import look_at
from data_pipeline.stages.chain import publish_blend
from data_pipeline.stages.publication import Waiting
from data_pipeline.stages.report import write_report
from data_pipeline.stages.status import why_stale
from data_pipeline.store.fingerprint import fingerprint
from data_pipeline_tests import tiny
from data_pipeline_tests.project import megatron_sequences

NAMES = ("web", "code", "wiki")


@pytest.fixture
def built(unscored):
    unscored.configure(sources={name: {"path": f"raw/{name}"} for name in NAMES})
    for number, name in enumerate(NAMES):
        unscored.write("a.jsonl", tiny.texts(5 + 5 * number, seed=number), source=name)
        unscored.build(source=name)
    return unscored


def is_published(settings):
    return not why_stale(look_at(settings, "blend"))


def check_blend(settings):
    (step,) = look_at(settings, "blend").steps
    return step.verify(step.published())


def as_megatron_reads_it(output):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from megatron.core.datasets.utils import get_blend_from_list
    return get_blend_from_list((output / "blend/data_args.txt").read_text().split())


def test_weights_are_shares_of_tokens(built):
    web, code, wiki = (built.current(name)["tokens"] for name in NAMES)
    for weights, shares in [
        ({}, [tokens / (web + code + wiki) for tokens in (web, code, wiki)]),
        ({"code": 0.2}, [0.8 * web / (web + wiki), 0.2, 0.8 * wiki / (web + wiki)]),
        ({"web": 2, "code": 1, "wiki": 1}, [0.5, 0.25, 0.25]),
    ]:
        blend = publish_blend(built.settings(*(f"sources.{name}.weight={weight}" for name, weight in weights.items())))
        prefixes, found = as_megatron_reads_it(built.out)
        assert found == pytest.approx(shares)
        assert [megatron_sequences(prefix) for prefix in prefixes] == [built.sequences(name) for name in NAMES]
        assert blend.sources[0].epochs == pytest.approx(shares[0] * (web + code + wiki) / web)


def test_no_blend_while_a_source_is_stale(built):
    built.write("b.jsonl", tiny.texts(3, seed=9), source="code")
    with pytest.raises(Waiting) as waiting:
        publish_blend(built.settings())
    assert waiting.value.sources == {"code": "1 new file (b.jsonl)"}
    assert not (built.out / "blend").exists()
    assert "There is no blend" in write_report(built.settings()).read().decode()


def test_a_moved_output_gets_new_paths(built):
    publish_blend(built.settings())
    moved = built.out.rename(built.folder / "moved")
    assert not is_published(built.settings("output=moved"))
    publish_blend(built.settings("output=moved"))
    assert all(prefix.startswith(str(moved)) for prefix in as_megatron_reads_it(moved)[0])
    moved.rename(built.folder / "a b")
    with pytest.raises(UserError, match="white space"):
        publish_blend(built.settings("output=a b"))


def test_the_report_is_one_file_and_shows_text_as_text(project):
    hostile = '<script>alert(1)</script><img src="http://example.invalid/x"> {{ 7*7 }}'
    project.write("<b>.jsonl", [f"{hostile} {text}" for text in tiny.texts(20, longest=20)])
    (project.folder / "raw/web/<i>.xlsx").touch()
    project.build()
    publish_blend(project.settings())
    page = write_report(project.settings()).read().decode()
    assert not any(markup in page for markup in ("<script", "<b>", "<i>", 'src="http'))
    assert hostile in html.unescape(page) and "<i>.xlsx" in html.unescape(page)
    assert page.count('src="data:image/png;base64,') == 4 and "Dropped, nearest to the cut" in page
    assert [path.read_bytes()[1:4] for path in (project.out / "web/plots").iterdir()] == [b"PNG"] * 3


def test_a_budget_and_caps(built):
    held = {name: built.current(name)["tokens"] for name in NAMES}
    weights = [f"sources.{name}.weight={weight}" for name, weight in zip(NAMES, (6, 3, 1), strict=True)]
    plain = publish_blend(built.settings(*weights, "blend.token_budget=2M"))
    assert [source.drawn for source in plain.sources] == [1_200_000, 600_000, 200_000]
    assert plain.sources[0].epochs == pytest.approx(1_200_000 / held["web"])

    settings = built.settings(*weights, "blend.token_budget=2M", "sources.web.max_epochs=4")
    assert not is_published(settings)
    publish_blend(settings)
    left = 2e6 - 4 * held["web"]
    drawn = [4 * held["web"], 0.75 * left, 0.25 * left]
    stored = json.loads((built.out / "blend/current.json").read_text())
    assert [source["drawn"] for source in stored["sources"]] == pytest.approx(drawn, abs=1)
    assert as_megatron_reads_it(built.out)[1] == pytest.approx([tokens / 2e6 for tokens in drawn])

    with pytest.raises(UserError, match=f"asks for 2,000,000 tokens, and max_epochs allows {2 * plain.tokens:,}"):
        publish_blend(built.settings("blend.token_budget=2M", "blend.max_epochs=2"))
    assert is_published(settings)
    halved = publish_blend(built.settings(*weights, "blend.max_epochs=0.5"))
    assert [source.epochs for source in halved.sources] == pytest.approx([0.5] * 3)


def test_a_held_out_source_is_never_trained_on(built):
    settings = built.settings("sources.code.use_for=valid", "sources.web.weight=0.25")
    for name in NAMES:
        built.build("sources.code.use_for=valid", source=name)
    blend = publish_blend(settings)
    web, code, wiki = (str(built.out / built.current(name)["prefix"]) for name in NAMES)
    assert as_megatron_reads_it(built.out) == ([web, wiki], [0.25, 0.75])
    per_split = built.out / "blend/per_split_data_args.json"
    assert json.loads(per_split.read_text()) == {
        "train": ["0.25", web, "0.75", wiki],
        "valid": ["1.0", code],
        "test": None,
    }
    assert blend.sources[1].drawn == 0 and check_blend(settings) == []
    per_split.unlink()
    assert not is_published(settings) and "per_split_data_args.json was altered" in check_blend(settings)[0]


def test_a_blend_without_the_newer_fields_keeps_its_name(built):
    blend, manifest = publish_blend(built.settings()), built.out / "blend/current.json"
    keys = "source", "prefix", "documents", "tokens", "share", "epochs"
    sources = [{key: getattr(source, key) for key in keys} for source in blend.sources]
    older = {"format_version": 1, "fingerprint": fingerprint(1, sources), "tokens": blend.tokens, "sources": sources}
    manifest.write_text(json.dumps(older | {"checksum": fingerprint(older)}))
    (per_split := built.out / "blend/per_split_data_args.json").unlink()
    assert blend.fingerprint == older["fingerprint"]
    assert publish_blend(built.settings()) == blend and per_split.exists()
