import json

import pytest
from ruamel.yaml import YAML

from data_pipeline.config.load import chosen_sources, load_settings
from data_pipeline.errors import UserError

MINIMAL = "tokenizer: {name: org/tok}\nsources:\n  web: {path: raw/web}\n"


@pytest.fixture
def load(tmp_path):
    def load(text=MINIMAL, *overrides):
        (tmp_path / "pipeline.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(tmp_path / "pipeline.yaml", overrides)

    return load


def test_defaults_and_relative_paths(load, tmp_path):
    settings = load()
    assert (settings.output, settings.sources["web"].path) == (str(tmp_path / "out"), str(tmp_path / "raw/web"))
    assert (settings.tokenizer.name, settings.scoring.model) == ("org/tok", "HuggingFaceTB/SmolLM2-135M")
    assert (settings.sampling.quantiles, settings.sampling.perplexity.min) == ((0, 0.8), 1.1)
    (tmp_path / "org/tok").mkdir(parents=True)
    assert load().tokenizer.name == str(tmp_path / "org/tok")


def test_the_variable_names_the_file(load, tmp_path, monkeypatch):
    expected = load()
    monkeypatch.setenv("DATA_PIPELINE_CONFIG", str(tmp_path / "pipeline.yaml"))
    assert load_settings() == expected


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbf" + MINIMAL.encode(), MINIMAL.replace("\n", "\r\n"), MINIMAL.encode("utf-16")]
)
def test_a_file_saved_on_windows_reads_the_same(load, saved):
    assert load(saved) == load()


def test_a_source_overrides_key_by_key(load):
    text = (
        MINIMAL + "  code: {path: c, sampling: {length: {max: 90}}}\nsampling: {length: {min: 5, max: 10}, seed: 3}\n"
    )
    code, web = (load(text).sampling_for(name) for name in ("code", "web"))
    assert (code.length.min, code.length.max, code.seed, web.length.max) == (5, 90, 3, 10)


def test_values_keep_their_spelling(load):
    text = "tokenizer: {name: t, revision: 1.10}\nexecution:\nsources:\n  a: {path: 2024-13-01, text_field: 01}\n"
    settings = load(text)
    assert (settings.tokenizer.revision, settings.sources["a"].text_field) == ("1.10", "01")
    assert settings.sources["a"].path.endswith("/2024-13-01") and settings.execution == load().execution
    with pytest.raises(UserError, match=r"sources\.b has nothing after it"):
        load(text + "  b:\n")


def test_overrides(load):
    text = "tokenizer: {name: t}\nsources:\n  no: &shared {path: a}\n  2024: *shared\n  v1.5: *shared\n"
    settings = load(
        text, "sources.2024.limit=3", "sources.v1.5.limit=4", "scoring=null", "sampling.quantiles=[0.1, 0.5]"
    )
    assert {name: source.limit for name, source in settings.sources.items()} == {"no": None, "2024": 3, "v1.5": 4}
    assert (settings.scoring, settings.sampling.quantiles) == (None, (0.1, 0.5))


@pytest.mark.parametrize(
    ("given", "count"), [("10B", 10**10), ("1.5m", 1_500_000), ("1_000_000", 10**6), ("2e3", 2000)]
)
def test_token_budgets(load, given, count):
    assert load(MINIMAL, f"sampling.token_budget={given}").sampling.token_budget == count


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampling.sede=1", "sampling: unknown setting 'sede'; did you mean 'seed'"),
        ("sources.web.textfield=x", "sources.web: unknown setting 'textfield'; did you mean 'text_field'"),
        ("sampling.quantiles=[0.9,0.1]", "low below high"),
        ("sampling.perplexity.max=1.05", "with the overrides of 'web', perplexity: min"),
        ("sampling.quantiles=[0,80]", "less than or equal to 1"),
        ("sampling.token_budget=10GB", "such as 10B"),
        ("scoring.overlap=1023", "leaves no new tokens"),
        ("tokenizer=gpt2", r"as in \{name: ...\}"),
        ("sources.blend.path=x", "cannot name a source"),
        ("sources.WEB.path=x", "letter case"),
        ("sources.a/b.path=x", "cannot name a source"),
        ("sources.code={path: x, weight: 1}", "no share for web"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_wrong_settings_are_named(load, override, message):
    with pytest.raises(UserError, match=message):
        load(MINIMAL, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "  web: {path: other}\n", 'line 4: found duplicate key "web"'),
        ("a: [1\n", "line 2"),
        ("", "expected"),
    ],
)
def test_broken_files_are_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


@pytest.mark.parametrize(
    "override",
    [
        "output=s3://key:hunter2@bucket/x",
        "output=s3://key:hunter2/x+y@bucket/x",
        "sources.web.path=https://h/a?sig=hunter2",
        "sources.web.path=az://c/a?sig=hunter2",
    ],
)
def test_a_secret_in_a_url_is_refused_and_not_repeated(load, override):
    with pytest.raises(UserError, match="credentials") as caught:
        load(MINIMAL, override)
    assert "hunter2" not in str(caught.value)


def test_an_unknown_source_suggests_the_nearest(load):
    with pytest.raises(UserError, match="did you mean 'web'"):
        chosen_sources(load(), ["wbe"])


FULL = """
tokenizer: {name: t, bos: true}
scoring: {window: 64}
sampling: {length: {min: 3}, perplexity: {min: 2}, quantiles: [0, 0.5], token_budget: 9, columns: {a: {min: 1}}}
signals: {a: {function: "rules.py:f"}}
curation: {personal_data: {emails: true}, c4: {min_sentences: 2}}
exports: {npy: true}
blend: {max_epochs: 2}
execution: {workers: 1}
sources:
  web: {path: w, limit: 5, sampling: {token_budget: 5, length: {min: 1}}, curation: {c4: true}, exports: {npy: true}}
  code: {path: c, signals: {a: {function: "rules.py:g"}}}
"""


def in_effect(settings):
    sections = settings.sampling_for, settings.curation_for, settings.exports_for, settings.signals_for
    return settings.model_dump(exclude={"sources"}), [[of(name) for of in sections] for name in settings.sources]


def test_a_key_with_nothing_after_it_is_refused_or_is_null(load):
    def emptied(given):
        for key, value in given.items():
            yield given | {key: None}
            yield from (given | {key: inner} for inner in (emptied(value) if isinstance(value, dict) else ()))

    refused = 0
    for count, given in enumerate(emptied(YAML(typ="safe").load(FULL))):  # noqa: B007
        with_null = json.dumps(given)
        try:
            blank = load(with_null.replace("null", ""))
        except UserError:
            refused += 1
        else:
            assert in_effect(blank) == in_effect(load(with_null)), with_null
    assert 10 < refused < count - 10


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("curation:\n  personal_data:\n", "Write `personal_data: true` to turn it on"),
        ("scoring:\n", "Delete the line for the default, or write `scoring: null`"),
        ("sampling:\n  seed:\n", "sampling.seed has nothing after it.*Give it a value"),
    ],
)
def test_such_a_refusal_says_what_to_write(load, text, advice):
    with pytest.raises(UserError, match=advice):
        load(MINIMAL + text)


def test_only_naming_personal_data_turns_it_off(load):
    text = (
        MINIMAL
        + "  own: {path: o, curation: {personal_data: {emails: false}}}\ncuration: {personal_data: true, c4: true}"
    )
    for override in (
        "sources.web.curation=null",
        "curation=null",
        "curation={language: true}",
        "sources.web.use_for=test",
    ):
        curation = load(text, override).curation_for("web")
        assert curation.personal_data and not curation.c4
    for override in ("sources.own.curation=null", "sources.own={path: other}"):
        assert not load(text, override).curation_for("own").personal_data.emails
    for override in ("curation.personal_data=false", "sources.web.curation={personal_data: null}"):
        assert not load(text, override).curation_for("web").personal_data


def test_null_leaves_out_a_source_and_lifts_a_sources_rules(load):
    settings = load(FULL, "sources.code=null", "sources.web.sampling=null", "sampling.seed=7")
    rules = settings.sampling_for("web")
    assert (settings.source_names, rules.seed, rules.drop_duplicates) == (["web"], 7, True)
    assert (rules.quantiles, rules.perplexity.min, rules.length.min, rules.bounded) == ((0, 1), None, None, {})
