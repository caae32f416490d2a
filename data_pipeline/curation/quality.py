"""The signals behind the Gopher rules (Rae et al. 2021) and C4's (Raffel et al. 2020).

Each function gives a row of floats for a text. The columns are named as the limits of its preset are.
"""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from data_pipeline.curation.spaces import with_plain_spaces
from data_pipeline.curation.tokens import repeated_characters, tokens_of

_STOP_WORDS = tokens_of("the be to of and that have with").hashes[:, None]
_PARAGRAPH_BREAK = re.compile(r"\n\n+")
_CITATION = re.compile(r"\[(?:\d*|edit|citation needed)]")
_POLICIES = ("terms of use", "privacy policy", "cookie policy", "uses cookies", "use of cookies", "use cookies")
# Not the full stop of an ellipsis, an initial or a title.
_SENTENCE_BREAK = re.compile(r"""[.!?](?<!\.\.)(?<!\b[A-Za-z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\bMrs\.)["'”’)]*\s""")
_LONGEST_WORD = 1000


def gopher_quality(texts: Sequence[str]) -> pa.Table:
    names = ["words", "mean_word_length", "hashes_per_word", "ellipses_per_word", "bullet_lines", "ellipsis_lines"]
    return _table(_quality, texts, [*names, "alphabetic_words", "stop_words"])


def gopher_repetition(texts: Sequence[str]) -> pa.Table:
    pieces = ["duplicate_paragraphs", "duplicate_paragraph_chars", "duplicate_lines", "duplicate_line_chars"]
    grams = [f"{'top' if n <= 4 else 'duplicate'}_{n}gram_chars" for n in range(2, 11)]
    return _table(_repetition, texts, pieces + grams)


def c4(texts: Sequence[str]) -> pa.Table:
    return _table(_c4, texts, ["lorem_ipsum_lines", "curly_bracket_lines", "sentences", "prose_chars"])


def _table(measure: Callable[[str], Sequence[float]], texts: Sequence[str], names: list[str]) -> pa.Table:
    """A blank text gets zeros."""
    columns = np.zeros((len(names), len(texts)))
    for row, text in enumerate(texts):
        if text and not text.isspace():
            columns[:, row] = measure(text)
    return pa.table(list(columns), names)


def _quality(text: str) -> Sequence[float]:
    tokens, lines = tokens_of(text), [line.strip() for line in text.splitlines()]
    count = tokens.words + tokens.marks
    return (
        tokens.words,
        tokens.word_characters / max(tokens.words, 1),
        text.count("#") / count,
        (text.count("...") + text.count("…")) / count,
        sum(line.startswith(("•", "-")) for line in lines) / len(lines),
        sum(line.endswith(("...", "…")) for line in lines) / len(lines),
        tokens.alphabetic / count,
        int((tokens.hashes == _STOP_WORDS).any(axis=1).sum()),
    )


def _repetition(text: str) -> Sequence[float]:
    text = with_plain_spaces(text).replace("\r\n", "\n")
    tokens = tokens_of(text)
    return (
        *_duplicates(_PARAGRAPH_BREAK.split(text.strip()), len(text)),
        *_duplicates([line for line in text.split("\n") if line], len(text)),
        *(repeated_characters(tokens.hashes, tokens.lengths) / len(text)).tolist(),
    )


def _duplicates(pieces: list[str], characters: int) -> tuple[float, float]:
    """The share of the pieces that occurred before, and of the text's characters that are in those."""
    distinct = set(pieces)
    return (len(pieces) - len(distinct)) / len(pieces), (sum(map(len, pieces)) - sum(map(len, distinct))) / characters


def _c4(text: str) -> Sequence[float]:
    """C4 judges a page by its lines of prose, which are the lines that it would keep."""
    lorem_ipsum = curly = sentences = prose = 0
    for whole in with_plain_spaces(text).splitlines():
        line = _CITATION.sub("", whole).strip() if "[" in whole else whole.strip()
        if not line.endswith((".", "?", "!", '"', "'")) or line.endswith("...") or len(whole.split(None, 2)) < 3:
            continue
        if len(line) > _LONGEST_WORD and max(map(len, line.split())) > _LONGEST_WORD:
            continue
        lower = line.lower()
        lorem_ipsum += "lorem ipsum" in lower
        if "javascript" in lower:
            continue
        curly += "{" in line
        if not any(policy in lower for policy in _POLICIES):
            sentences += 1 + len(_SENTENCE_BREAK.findall(line))
            prose += len(whole) + 1
    return lorem_ipsum, curly, sentences, min(prose / len(text), 1)
