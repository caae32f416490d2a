import functools
import json
from pathlib import Path

import pytest
from huggingface_hub import snapshot_download
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer, ByT5Tokenizer

from data_pipeline.errors import UserError
from data_pipeline.store.output import claim
from data_pipeline.store.pretrained import TOKENIZER_FILES, resolve
from data_pipeline.tokenization.encoder import HARD_CASES, Encoder
from data_pipeline.tokenization.spec import describe_tokenizer
from data_pipeline_tests import tiny
from data_pipeline_tests.tokenization import files


@functools.cache
def encoder_of(folder, **options):
    return Encoder(describe_tokenizer(Path(folder), **options))


def encode(folder, texts, **options):
    return files.encode(encoder_of(folder, **options), texts)


@functools.cache
def reference_of(folder):
    library = Tokenizer.from_file(f"{folder}/tokenizer.json")
    library.encode_special_tokens = True
    return library


def expected(folder, texts):
    return [encoded.ids for encoded in reference_of(folder).encode_batch(texts, add_special_tokens=False)]


@settings(max_examples=150)
@given(st.lists(st.text(max_size=60) | st.text(" \n'sa1<|>", max_size=30), min_size=1, max_size=5))
def test_gigatoken_gives_the_reference_ids(tiny_model, texts):
    assert encoder_of(tiny_model).engine == "gigatoken"
    assert encode(tiny_model, texts) == expected(tiny_model, texts)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "engine", "bos", "eod"),
    [
        ("openai-community/gpt2", "gigatoken", None, 50256),
        ("EleutherAI/pythia-70m", "gigatoken", None, 0),
        ("HuggingFaceTB/SmolLM2-135M", "gigatoken", None, 0),
        ("google-bert/bert-base-uncased", "tokenizers", 101, 102),
        ("google-t5/t5-small", "tokenizers", None, 1),
    ],
)
def test_published_tokenizers(tmp_path, name, engine, bos, eod):
    with claim(str(tmp_path), "web") as root:
        folder = resolve(root, name, None, TOKENIZER_FILES, "tokenizer.name").fetch(TOKENIZER_FILES)
    spec, texts = describe_tokenizer(folder), [*HARD_CASES, *tiny.texts(50, longest=2000)]
    assert (encoder_of(folder).engine, spec.template_bos, spec.eod) == (engine, bos, eod)
    assert encode(folder, texts) == expected(folder, texts)
    assert eod not in encode(folder, ["a </s> b <|endoftext|> c [SEP] d</s>"])[0]


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M"])
def test_characters_that_are_new_to_unicode(name):
    folder = snapshot_download(name, allow_patterns=TOKENIZER_FILES, ignore_patterns=["*/*"])
    points = [*range(0x80, 0x2000, 3), *range(0xA700, 0xA800), *range(0x10900, 0x12000, 3), 0x40000]
    texts = [f"{'padding ' * 5}the letter {chr(point)}'s shape: e\u0301{chr(point)}9" for point in points]
    assert encode(folder, texts) == expected(folder, texts)


def save_as_class(folder, tokenizer, name, **settings):
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name, **settings}))
    return folder


def with_digits_apart():
    tokenizer = tiny.byte_level()
    digits = pre_tokenizers.Digits(individual_digits=True)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([digits, tokenizer.pre_tokenizer])
    return tokenizer


@pytest.mark.parametrize("name", ["GPT2Tokenizer", "GPTNeoXTokenizer", "Qwen2Tokenizer"])
def test_the_ids_are_those_of_the_file_whatever_its_class(tmp_path, name):
    tokenizer = with_digits_apart()
    tokenizer.normalizer = normalizers.Lowercase()
    folder = save_as_class(tmp_path, tokenizer, name, eos_token=tiny.EOD)
    texts = [*HARD_CASES, *tiny.texts(20)]
    assert encode(folder, texts) == [tokenizer.encode(text).ids for text in texts]
    assert encode(folder, texts) != AutoTokenizer.from_pretrained(folder)(texts, add_special_tokens=False)["input_ids"]
    assert describe_tokenizer(folder).eod == 0


@pytest.mark.parametrize(("added", "engine"), [("<word>", "gigatoken"), ("<1>", "tokenizers")])
def test_digits_are_split_off_on_the_fast_path(tmp_path, added, engine):
    """The vocabulary has merges across digits, so that any missing cut shows."""
    library = Tokenizer(models.BPE())
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False)
    library.train_from_iterator(
        ["a  12 \u00b2\u00b2 \u0663\u0663 \uff11\uff11 \U0001d7d8\U0001d7d8 \n\n1"] * 9, trainer
    )
    library.pre_tokenizer = with_digits_apart().pre_tokenizer
    library.add_tokens([added])
    library.save(str(tmp_path / "a.json"))
    assert encoder_of(tmp_path / "a.json").engine == engine

    @settings(max_examples=100)
    @given(st.lists(st.lists(st.sampled_from([*"a 12\n\u00b2\u0663\uff11\U0001d7d8\u4e2d", added])).map("".join)))
    def check(texts):
        assert encode(tmp_path / "a.json", texts) == [library.encode(text).ids for text in texts]

    check()


@pytest.mark.hub
@settings(max_examples=150)
@given(st.lists(st.text(" \n\t's.a019\u0663\u00bd\u00b2\u2167\u00a0", max_size=30), min_size=1, max_size=5))
def test_gigatoken_splits_off_digits_as_the_file_does(texts):
    folder = smollm()
    assert encoder_of(folder).engine == "gigatoken"
    assert encode(folder, texts) == expected(folder, texts)


@functools.cache
def smollm():
    return snapshot_download("HuggingFaceTB/SmolLM2-135M", allow_patterns=TOKENIZER_FILES, ignore_patterns=["*/*"])


def test_the_settings_beside_the_file_add_tokens_and_name_the_special_ones(tmp_path):
    added = {600: {"content": "<end>", "special": True}, 601: {"content": "<word>", "special": False}}
    settings = {"added_tokens_decoder": added, "eos_token": "<end>", "bos_token": "<s>"}
    folder = save_as_class(tmp_path, with_digits_apart(), "GPT2Tokenizer", **settings)
    spec = describe_tokenizer(folder)
    assert (spec.vocab_size, spec.bos, spec.template_bos, spec.eod) == (602, 1, None, 600)
    [a], [spelled] = expected(folder, ["a"]), expected(folder, ["<end>"])
    assert encode(folder, ["a<word><end>"]) == [[*a, 601, *spelled]]
    assert encode(folder, ["<end>a"], parse_special_tokens=True) == [[600, *a]]


def test_the_class_gives_the_special_tokens_that_no_file_names(tmp_path):
    tokenizer = files.word_pieces()
    spec = describe_tokenizer(save_as_class(tmp_path, tokenizer, "BertTokenizer"))
    assert (spec.template_bos, spec.eod) == (tokenizer.token_to_id("[CLS]"), tokenizer.token_to_id("[SEP]"))


def without_bytes(tmp_path, lacking, **sections):
    definition = json.loads(tiny.byte_level().to_str()) | sections
    model = definition["model"]
    model["merges"] = [pair for pair in model["merges"] if set(lacking).isdisjoint("".join(pair))]
    kept = [word for word in model["vocab"] if set(lacking).isdisjoint(word)]
    model["vocab"] = {word: number for number, word in enumerate(kept)}
    library = Tokenizer.from_str(json.dumps(definition))
    library.save(str(tmp_path / "a.json"))
    return library, encoder_of(tmp_path / "a.json")


def test_a_lacking_byte_that_a_normalizer_makes(tmp_path):
    library, own = without_bytes(tmp_path, "\xeb", normalizer={"type": "NFC"})
    texts = ["the"] * 300 + ["a \u1102\u1161 b"]  # These two become U+B098, whose first byte is 0xEB.
    assert files.encode(own, texts) == [library.encode(text).ids for text in texts]


@pytest.mark.parametrize(
    ("lacking", "engine"),
    [("\u0104\u0121\u00f1\u00f2", "gigatoken"), ("~", "tokenizers")],
    ids=["04 7f f1 f2", "a visible one"],
)
def test_a_vocabulary_that_lacks_some_bytes(tmp_path, lacking, engine):
    """The library drops such a byte, and merges what stood around it."""
    library, own = without_bytes(tmp_path, lacking)
    assert own.engine == engine

    @settings(max_examples=60)
    @given(st.lists(st.text(" the~1\x04\x05\x7f\xe9\u4e2d\U00040000\U0001f600", max_size=20), max_size=5))
    def check(texts):
        assert files.encode(own, texts) == [library.encode(text).ids for text in texts]

    check()


def test_a_spelled_special_token_is_text_unless_asked(tiny_model):
    texts = [f"a{tiny.EOD}b{tiny.EOD}{tiny.EOD}", tiny.EOD, ""]
    plain = encode(tiny_model, texts)[0]
    assert 0 not in plain and reference_of(tiny_model).decode(plain) == texts[0]
    [a], [b] = expected(tiny_model, ["a", "b"])
    assert encode(tiny_model, texts, parse_special_tokens=True) == [[a, 0, b], [], []]


def test_truncation_padding_and_dropout_are_off(tmp_path, tiny_model):
    tokenizer = tiny.byte_level()
    tokenizer.enable_truncation(16)
    tokenizer.enable_padding(length=16)
    tokenizer.model.dropout = 0.5
    tokenizer.save(str(tmp_path / "alone.json"))
    texts = ["short", *tiny.texts(5, longest=300)]
    assert encode(tmp_path / "alone.json", texts) == expected(tiny_model, texts)
    assert describe_tokenizer(tmp_path / "alone.json").eod == 0


def test_the_template_gives_the_bos_and_nothing_else(tmp_path, tiny_model):
    tokenizer = tiny.byte_level()
    tokenizer.post_processor = processors.TemplateProcessing(
        f"<s> $A {tiny.EOD}", special_tokens=[("<s>", 1), (tiny.EOD, 0)]
    )
    folder = tiny.save_tokenizer(tmp_path, tokenizer, bos_token="<s>")
    assert describe_tokenizer(folder).template_bos == 1
    assert describe_tokenizer(folder).encoding == describe_tokenizer(tiny_model).encoding
    assert encode(folder, ["some text"]) == expected(tiny_model, ["some text"])


def test_added_tokens_widen_the_dtype(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(65_400)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_tokens([f"added{n}!" for n in range(200)])
    folder = tiny.save_tokenizer(tmp_path, tokenizer)
    assert describe_tokenizer(folder).dtype == "int32"
    assert encode(folder, [f"w5 added199! {tiny.EOD}"]) == [[5, 65_599, 0]]


def test_a_tokenizer_that_is_only_a_python_class(tmp_path):
    ByT5Tokenizer().save_pretrained(tmp_path)
    assert encode(tmp_path, ["hé</s>"]) == [[byte + 3 for byte in "hé</s>".encode()]]


def test_a_folder_without_a_vocabulary_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(UserError, match="Cannot load a tokenizer"):
        describe_tokenizer(tmp_path)
