"""Makes a sample of a record: a caption, a transcript, a question with its answer, or a conversation."""

from collections import Counter
from itertools import takewhile
from string import ascii_uppercase
from typing import Any

from msgspec.structs import replace

from data_pipeline.config.multimodal import MediaSource
from data_pipeline.multimodal.conversations import parse_turns, place_tags
from data_pipeline.multimodal.fields import as_list, as_text, excerpt, has, take
from data_pipeline.multimodal.listing import AUDIO_ENDINGS, IMAGE_ENDINGS, ending_of
from data_pipeline.multimodal.samples import AUDIO, IMAGE, Dropped, Media, MediaRecord, Origin, Sample, Turn

TEXT_FIELDS = ("text", "caption", "transcription", "sentence")
PROMPTS = {
    "caption": "Describe this image.",
    "ocr": "Transcribe the text in this image.",
    "speech": "Transcribe this audio.",
    "choice": "Answer with the letter of the correct choice.",
}


def make_sample(
    source: MediaSource, file: str, record: MediaRecord, media: list[Media]
) -> tuple[Sample, dict[str, bytes]]:
    """The sample and its other parts. Raises `Dropped`."""
    parts = [f"{number}.{one.ending}" if number else one.ending for number, one in enumerate(media)]
    images = [(part, one.size) for part, one in zip(parts, media, strict=True) if one.size]
    audios = [(part, one.samples) for part, one in zip(parts, media, strict=True) if not one.size]
    fields = dict(record.fields)
    sample = _of_fields(source, fields, bool(images))
    if not media and (sample.task != "conversation" or any(map(_names_a_file, fields.values()))):
        raise Dropped("no_media", f"its fields are {_names(record.fields)}")
    turns, image_order = place_tags(sample.conversations, IMAGE, len(images))
    turns, audio_order = place_tags(turns, AUDIO, len(audios))
    if empty := [number for number, turn in enumerate(turns, 1) if not turn.value and turn.speaker != "system"]:
        raise Dropped("empty", f"turn {empty[0]} is empty")
    sample = replace(
        sample,
        conversations=[turn for turn in turns if turn.value],
        images=[images[index][0] for index in image_order],
        image_sizes=[images[index][1] for index in image_order],
        audios=[audios[index][0] for index in audio_order],
        audio_samples=[audios[index][1] for index in audio_order],
        origin=Origin(file, record.row, record.id, [one.name for one in record.media]),
        extra=fields,
    )
    caption = {"txt": sample.text.encode()} if sample.text else {}
    return sample, caption | {part: one.content for part, one in zip(parts, media, strict=True)}


def _of_fields(source: MediaSource, fields: dict[str, Any], has_image: bool) -> Sample:
    if not source.text_field:
        if turns := take(fields, "conversations", "messages"):
            return Sample("conversation", parse_turns(as_list(turns)))
        if (question := take(fields, "question")) is not None:
            choices = as_list(take(fields, "choices", "options")) or _lettered(fields)
            question = as_text(question, "the question")
            return _choice(question, choices, fields) if choices else _answered(question, fields)
    names = [source.text_field] if source.text_field else TEXT_FIELDS
    if (value := take(fields, *names)) is None and not has(fields, *names):
        raise Dropped("no_text", f"its fields are {_names(fields)}")
    if not (text := as_text("" if value is None else value, "the caption")):
        raise Dropped("empty", "its text is empty")
    prompt = PROMPTS[source.task if has_image else "speech"] if source.prompt is None else source.prompt.strip()
    return Sample(source.task, [Turn("human", prompt), Turn("gpt", text)], text=text)


def _answered(question: str, fields: dict[str, Any]) -> Sample:
    """The assistant gives the answer of most weight, which by default is how often it is listed."""
    listed = as_list(take(fields, "answers"))
    if not listed and (stated := take(fields, "answer")) is not None:
        listed = stated if isinstance(stated, list) else [stated]  # Text such as a box, "[1, 2, 3, 4]", is one answer.
    answers = [as_text(one.get("answer") if isinstance(one, dict) else one, "an answer") for one in listed]
    weights = as_list(take(fields, "answer_weights")) or [1] * len(answers)
    if len(weights) != len(answers) or not all(isinstance(weight, int | float) and weight >= 0 for weight in weights):
        raise Dropped("invalid", f"answer_weights is not a number for each answer: {excerpt(weights)}")
    totals: Counter[str] = Counter()
    for answer, weight in zip(answers, weights, strict=True):
        totals[answer] += weight if answer else 0
    if not (totals := +totals):
        raise Dropped("empty", f"its question has no answer; its other fields are {_names(fields)}")
    turns = [Turn("human", question), Turn("gpt", totals.most_common(1)[0][0])]
    shares = [weight / totals.total() for weight in totals.values()]
    return Sample("vqa", turns, question=question, answers=list(totals), answer_weights=shares)


def _lettered(fields: dict[str, Any]) -> list[Any]:
    """Choices in the fields A, B, C..., as MMBench has them."""
    if not (has(fields, "A") and has(fields, "B")):
        return []
    return list(takewhile(lambda choice: choice is not None, (take(fields, letter) for letter in ascii_uppercase)))


def _choice(question: str, raw_choices: list[Any], fields: dict[str, Any]) -> Sample:
    choices = [as_text(choice, "a choice") for choice in raw_choices]
    if not 2 <= len(choices) <= len(ascii_uppercase):
        raise Dropped("invalid", f"its choices are not a list of 2 to 26: {excerpt(raw_choices)}")
    index = _correct_choice(choices, fields)
    lines = [question, *(f"{ascii_uppercase[at]}. {choice}" for at, choice in enumerate(choices)), PROMPTS["choice"]]
    turns = [Turn("human", "\n".join(lines)), Turn("gpt", ascii_uppercase[index])]
    return Sample("choice", turns, question=question, choices=choices, correct_choice_idx=index)


def _correct_choice(choices: list[str], fields: dict[str, Any]) -> int:
    """`answer` is a choice's text, its letter, or its index from 0. It must not fit two choices."""
    index = take(fields, "correct_choice_idx")
    if (stated := take(fields, "answer") if index is None else index) is None:
        raise Dropped("empty", f"its question has no answer; its other fields are {_names(fields)}")
    answer = as_text(stated, "the answer")
    meant = set()
    if index is None:
        meant = {at for at, choice in enumerate(choices) if answer in (choice, ascii_uppercase[at])}
    if not (meant and isinstance(stated, str)):
        meant |= {at for at in range(len(choices)) if answer in (str(at), f"{at}.0")}
    if not meant and answer in (str(len(choices)), f"{len(choices)}.0"):
        # The file's other answers would each be one off, so this counts towards the limit that stops the run.
        raise Dropped(
            "unreadable", f"the answer {answer} seems to count its choices from 1; count from 0, or use letters"
        )
    if len(meant) != 1:
        count = "several" if meant else "none"
        raise Dropped("invalid", f"the answer {excerpt(stated)} fits {count} of its choices; give correct_choice_idx")
    return meant.pop()


def _names_a_file(value: Any) -> bool:
    """If so, a conversation without media is about a file, and must not be learned without it."""
    return any(isinstance(one, str) and ending_of(one) in (*IMAGE_ENDINGS, *AUDIO_ENDINGS) for one in as_list(value))


def _names(fields: dict[str, Any]) -> str:
    return ", ".join(map(excerpt, list(fields)[:12])) or "none"
