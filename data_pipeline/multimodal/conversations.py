"""Turns in LLaVA's form, with exactly one tag for each use of an image or a recording."""

import re
from typing import Any, Literal

from data_pipeline.multimodal.fields import as_text, excerpt
from data_pipeline.multimodal.samples import Dropped, Turn

_SPEAKERS: dict[str, Literal["system", "human", "gpt"]] = {
    "system": "system",
    "human": "human",
    "user": "human",
    "gpt": "gpt",
    "assistant": "gpt",
}


def parse_turns(raw_turns: list[Any]) -> list[Turn]:
    """Reads each turn from `from` and `value`, or from `role` and `content`."""
    turns = [_turn(number, turn) for number, turn in enumerate(raw_turns, 1)]
    speakers = [turn.speaker for turn in turns[turns[0].speaker == "system" :]] if turns else []
    if not speakers or speakers != ["human", "gpt"] * (len(speakers) // 2):
        order = ", ".join(turn.speaker for turn in turns[:8])
        raise Dropped("invalid", f"its turns do not alternate from the user's to the assistant's: {order}")
    return turns


def place_tags(turns: list[Turn], tag: str, count: int) -> tuple[list[Turn], list[int]]:
    """The turns with plain tags only, and which of the `count` files each tag stands for.

    `<image-2>` names its file; plain tags take the files in order. Files without a tag open the first user turn.
    """
    pattern = re.compile(rf"{tag[:-1]}(?:-(\d{{1,6}}))?>")
    tagged = [number for turn in turns if turn.speaker != "gpt" for number in pattern.findall(turn.value)]
    if tagged and all(tagged):
        order = [int(number) - 1 for number in tagged]
    elif any(tagged):
        raise Dropped("invalid", f"it mixes {tag} with numbered tags")
    else:
        order = [0] * len(tagged) if count == 1 else list(range(max(count - len(tagged), 0), max(count, len(tagged))))
    if not all(0 <= index < count for index in order):
        raise Dropped("invalid", f"its {len(tagged)} {tag} tags do not fit its {count} {tag[1:-1]} files")
    untagged = [index for index in range(count) if index not in order]
    placed = [turn if turn.speaker == "gpt" else Turn(turn.speaker, pattern.sub(tag, turn.value)) for turn in turns]
    first = int(turns[0].speaker == "system")
    placed[first] = Turn("human", (f"{tag}\n" * len(untagged) + placed[first].value).strip())
    return placed, untagged + order


def _turn(number: int, turn: Any) -> Turn:
    fields = turn if isinstance(turn, dict) else {}
    speaker = _SPEAKERS.get(str(fields.get("from") or fields.get("role")).strip().lower())
    if not speaker:
        raise Dropped("invalid", f"turn {number} is not from the system, the user or the assistant: {excerpt(turn)}")
    content = fields.get("value", fields.get("content"))
    pieces = [_piece(number, piece) for piece in content] if isinstance(content, list) else None
    value = "\n".join(pieces) if pieces is not None else as_text("" if content is None else content, f"turn {number}")
    if speaker != "human" and re.search(r"<(image|audio)(-\d+)?>", value):
        raise Dropped("invalid", f"turn {number} has a media tag, but is not the user's")
    return Turn(speaker, value)


def _piece(number: int, piece: Any) -> str:
    kind = str(piece.get("type")) if isinstance(piece, dict) else None
    if kind == "text":
        return as_text(piece.get("text"), f"turn {number}")
    if kind not in ("image", "audio"):
        raise Dropped("invalid", f"turn {number} holds something other than text, image or audio: {excerpt(piece)}")
    return f"<{kind}-{index + 1}>" if isinstance(index := piece.get("index"), int) else f"<{kind}>"
