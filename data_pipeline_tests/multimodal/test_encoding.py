"""Ids, labels, tiles and features, against `transformers`' own processors."""

import io
import pickle
import random

import numpy as np
import pytest
import soundfile
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.errors import UserError
from data_pipeline.multimodal.batches import normalized
from data_pipeline.multimodal.encoder import IGNORED, SampleEncoder, load_encoder
from data_pipeline.multimodal.lengths import Fit
from data_pipeline.multimodal.media import check_media
from data_pipeline.multimodal.samples import MediaRecord, Sample, Turn
from data_pipeline.multimodal.tasks import make_sample
from data_pipeline.tokenization.encoder import HARD_CASES, WORTH_CUTTING
from data_pipeline_tests.multimodal.drawing import jpeg, picture, saved, tone, turns

SOURCE = MediaSource(kind="multimodal", path="any")


def sample_of(said, *contents):
    media = [check_media(SOURCE, "file", content) for content in contents]
    return make_sample(SOURCE, "any", MediaRecord(0, fields={"conversations": turns(*said)}), media)


def spelled(encoder, ids):
    return encoder.tokenizer.decode([int(id) for id in ids if id != IGNORED], skip_special_tokens=False)


def messages(*contents):
    def part(piece):
        return {"type": "text", "text": piece} if isinstance(piece, str) else {"type": "image", "image": piece}

    roles = ("user", "assistant")
    return [{"role": roles[at % 2], "content": list(map(part, pieces))} for at, pieces in enumerate(contents)]


@pytest.fixture(scope="module")
def encoder(idefics):
    return load_encoder(idefics, max_tiles=4)


def test_idefics_gets_what_its_own_processor_gives(encoder, idefics):
    wide, square = picture(64, 32), picture(64, 64, seed=1)
    said = ["<image>\nWhat is this?", "a cat", "And <image> ?", "a dog"]
    ours = encoder.encode(*sample_of(said, saved(wide, "PNG"), saved(square, "PNG")))
    conversation = messages([wide, "What is this?"], ["a cat"], ["And", square, "?"], ["a dog"])
    theirs = hf.AutoProcessor.from_pretrained(idefics).apply_chat_template(
        conversation, tokenize=True, return_dict=True
    )
    assert ours.input_ids.tolist() == theirs["input_ids"][0]
    tiles = normalized(ours.tiles, encoder.spec.vision).numpy()
    assert np.allclose(tiles, theirs["pixel_values"][0], atol=1.01 / 127.5)
    assert spelled(encoder, ours.labels).replace(" a", "a") == "a cat<end_of_utterance>a dog<end_of_utterance>"


@pytest.mark.hub
def test_smolvlm_gets_what_its_own_processor_gives():
    name, image = "HuggingFaceTB/SmolVLM-256M-Instruct", picture(1536, 1024)
    encoder = load_encoder(name)
    ours = encoder.encode(*sample_of(["Is it a cat?", "It is a cat."], saved(image, "BMP")))
    processor = hf.AutoProcessor.from_pretrained(name, size={"longest_edge": 1536})
    conversation = messages([image, "Is it a cat?"], ["It is a cat."])
    theirs = processor.apply_chat_template(conversation, tokenize=True, return_dict=True)
    assert ours.input_ids.tolist() == theirs["input_ids"][0]
    assert np.abs(normalized(ours.tiles, encoder.spec.vision).numpy() - theirs["pixel_values"][0]).mean() < 0.01
    assert spelled(encoder, ours.labels) == " It is a cat.<end_of_utterance>"


def test_llava_gains_the_end_of_turn_that_its_template_lacks(llava):
    encoder, image = load_encoder(llava), picture(64, 64)
    ours = encoder.encode(*sample_of(["What is this?", "red"], saved(image, "PNG")))
    conversation = messages([image, "What is this?"], ["red"])
    theirs = hf.AutoProcessor.from_pretrained(llava).apply_chat_template(conversation, tokenize=True, return_dict=True)
    assert [id for id in ours.input_ids if id != 2] == theirs["input_ids"][0]
    assert spelled(encoder, ours.labels) == " red</s>"


def test_a_tokenizer_alone_takes_the_tile_settings(chatml):
    encoder = load_encoder(chatml, tile_size=16, tokens_per_tile=3, max_tiles=2)
    encoded = encoder.encode(*sample_of(["Look", "red"], jpeg(0, 64, 32)))
    expected = f"<|im_start|>user\n{'<image>' * 9}\nLook<|im_end|>\n<|im_start|>assistant\nred<|im_end|>\n"
    assert spelled(encoder, encoded.input_ids) == expected
    assert spelled(encoder, encoded.labels) == "red<|im_end|>"
    assert encoded.tiles[0].shape == (3, 16, 16, 3)
    assert spelled(encoder, pickle.loads(pickle.dumps(encoder)).encode(*sample_of(["a", "b"])).labels) == "b<|im_end|>"


WORDS = ["red", " ", "\n", "Assistant: ", "<end_of_utterance>", "<s>", "<row_1_col_1>", "é猫😀", "\ue0000\ue001", "{{"]
TEXT = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map("".join).map(str.strip).filter(bool)


@given(st.lists(st.tuples(TEXT, TEXT | st.just("an <image> or <audio>")), min_size=1, max_size=3))
def test_labels_are_the_answers_and_their_ends_whatever_is_said(encoder, exchanges):
    said = [Turn(who, text) for pair in exchanges for who, text in zip(("human", "gpt"), pair, strict=True)]
    layout = encoder.lay_out(Sample("conversation", said))
    whole = "".join(f"User: {q}<end_of_utterance>\nAssistant: {a}<end_of_utterance>\n" for q, a in exchanges)
    assert spelled(encoder, layout.input_ids) == f"<s>{whole}"
    learned = np.flatnonzero(layout.labels != IGNORED)
    assert (layout.labels[learned] == layout.input_ids[learned]).all()
    runs = np.split(learned, np.flatnonzero(np.diff(learned) > 1) + 1)
    answers = [spelled(encoder, layout.labels[run]).removeprefix(" ") for run in runs]
    assert answers == [f"{answer}<end_of_utterance>" for _, answer in exchanges]
    assert all(spelled(encoder, layout.input_ids[: run[0]]).rstrip().endswith("\nAssistant:") for run in runs)
    special = [id for id in layout.input_ids if id in encoder.tokenizer.get_added_tokens_decoder()]
    assert special == [0] + [2] * len(said)


@pytest.mark.parametrize("family", ["idefics", "llava", "chatml", pytest.param("hub", marks=pytest.mark.hub)])
def test_lengths_measured_in_bulk_are_those_of_encoding_each(family, request):
    name = "HuggingFaceTB/SmolVLM-256M-Instruct" if family == "hub" else request.getfixturevalue(family)
    encoder, chance = load_encoder(name, sequence_length=2048), random.Random(0)
    words = [*WORDS, *HARD_CASES, *["a", "cat", "and", "dog."] * 60]

    def drawn():
        images, audios = chance.choices([(64, 48), (900, 300)], k=chance.randrange(3)), [5000] * chance.randrange(2)
        asked, answer = (" ".join(chance.choices(words, k=chance.randrange(80))) + "?" for _ in range(2))
        said = [Turn("human", "<image>" * len(images) + asked + "<audio>" * len(audios)), Turn("gpt", answer)]
        return Sample("conversation", said, image_sizes=images, audio_samples=audios)

    samples = [drawn() for _ in range(300)]
    assert sum(len(turn.value) for sample in samples for turn in sample.conversations) > WORTH_CUTTING
    expected = [(len(layout.input_ids), layout.fit) for layout in map(encoder.lay_out, samples)]
    assert [(length.tokens, length.fit) for length in encoder.measure(samples)] == expected


def test_a_long_sample_loses_tiles_then_text_and_never_half_an_image(encoder):
    sample, parts = sample_of(["What is this?", "a cat and a dog " * 5], jpeg(0, 64, 64))
    whole, seen = encoder.measure([sample])[0], {}
    for room in range(whole.tokens, 0, -3):
        short = SampleEncoder(replace(encoder.spec, sequence_length=room))
        [length], encoded = short.measure([sample]), short.encode(sample, parts)
        seen[length.fit] = length.tiles
        assert (encoded.input_ids == short.image_token_id).sum() == 4 * len(encoded.tiles[0]) == 4 * length.tiles
        assert length.fit == Fit.TOO_LONG or (len(encoded.labels) <= room and encoded.labels.max() >= 0)
    assert seen == {Fit.WHOLE: 5, Fit.FEWER_TILES: 1, Fit.CUT: 1, Fit.TOO_LONG: 1}
    assert list(seen) == sorted(seen)


@pytest.mark.parametrize("samples", [1, 160, 321, 16_000, 16_001, 480_000, 480_001, 700_000])
def test_audio_placeholders_match_whispers_encoder(encoder, samples):
    content = tone(samples / 16_000)
    encoded = encoder.encode(*sample_of(["Say", "la"], content))
    wave = soundfile.read(io.BytesIO(content), dtype="float32")[0]
    windows = [wave[start : start + 480_000] for start in range(0, samples, 480_000)]
    theirs = hf.WhisperFeatureExtractor()(windows, sampling_rate=16_000, return_attention_mask=True)
    assert np.array_equal(encoded.features, theirs.input_features)
    # What its two convolutions make of the frames that hold sound.
    convolutions = torch.nn.Sequential(torch.nn.Conv1d(1, 1, 3, padding=1), torch.nn.Conv1d(1, 1, 3, 2, padding=1))
    heard = [convolutions(torch.zeros(1, int(frames))).shape[1] for frames in np.sum(theirs.attention_mask, 1)]
    assert encoded.audio_lengths == heard
    assert (encoded.input_ids == encoder.audio_token_id).sum() == sum(heard)


@pytest.mark.hub
def test_audio_placeholders_match_the_real_whisper(encoder):
    whisper = hf.WhisperModel.from_pretrained("openai/whisper-tiny", use_safetensors=True).encoder
    encoded = encoder.encode(*sample_of(["Say", "la"], tone(31, 44_100, 2)))
    with torch.no_grad():
        states = whisper(torch.from_numpy(encoded.features[0][None])).last_hidden_state
        rest = whisper.conv2(whisper.conv1(torch.from_numpy(encoded.features[1][:, :100])))
    assert encoded.audio_lengths == [states.shape[1], rest.shape[1]] == [1500, 50]


def test_what_cannot_be_encoded_is_refused(encoder, idefics, tiny_model, tmp_path):
    for name, settings, message in [
        (tiny_model, {}, "needs a chat template"),
        (tmp_path, {}, "Cannot load a processor"),
        (idefics, {"tile_size": 448}, "`tile_size` of 32"),
        (idefics, {"thumbnail": False}, "expects a thumbnail"),
    ]:
        with pytest.raises(UserError, match=message):
            load_encoder(name, **settings)
    forgetful = SampleEncoder(replace(encoder.spec, template="{{ messages[-1].content[0].text }}"))
    with pytest.raises(UserError, match="loses, repeats or reorders"):
        forgetful.measure([sample_of(["a", "b"])[0]])
