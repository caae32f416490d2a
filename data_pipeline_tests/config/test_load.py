import pytest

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
