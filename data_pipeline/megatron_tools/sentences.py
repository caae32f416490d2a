"""Sentence splitting with NLTK's Punkt, as Megatron does it."""

import re
from collections.abc import Callable
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa

from data_pipeline.errors import UserError
from data_pipeline.formats.ragged import offsets_of
from data_pipeline.readers.pieces import Pieces
from data_pipeline.readers.records import strings

# Megatron splits each stretch of this many characters alone.
STRETCH = 1_000_000
# A possible end of a sentence takes the white space after it along. Starting only at a word keeps the search linear.
_END_WITH_SPACE = r"(?<!\S)\S*%(SentEndChars)s\s*(?=(?P<after_tok>%(NonWord)s|(?P<next_tok>\S+)))"
_PLAIN_END = re.compile(r"([A-Za-z]{2,})\.[ \n]+[A-Za-z]")


class Punkt(msgspec.Struct, frozen=True):
    """A language's model as plain data, so that workers need no copy of NLTK's."""

    abbreviations: list[str]
    collocations: list[tuple[str, str]]
    starters: list[str]
    orthography: dict[str, int]
    keep_newlines: bool


def load_punkt(language: str, keep_newlines: bool) -> Punkt:
    from nltk.tokenize.punkt import PunktTokenizer

    try:
        model = PunktTokenizer(language)._params
    except (LookupError, ValueError):
        raise UserError(
            f"--split-sentences needs NLTK's punkt_tab model for --lang '{language}', and it is not installed. Run "
            "`python -m nltk.downloader punkt_tab`, or set NLTK_DATA to a folder that holds tokenizers/punkt_tab. "
            "The older punkt pickles are not read."
        ) from None
    lists = sorted(model.abbrev_types), sorted(model.collocations), sorted(model.sent_starters)
    return Punkt(*lists, dict(model.ortho_context), keep_newlines)


def splitter_of(punkt: Punkt) -> Callable[[str], list[str]]:
    from nltk.tokenize.punkt import PunktLanguageVars, PunktParameters, PunktSentenceTokenizer

    class KeepingNewlines(PunktLanguageVars):
        _period_context_fmt = _END_WITH_SPACE

    doubtful = {*punkt.abbreviations, *(first for first, _ in punkt.collocations)}

    class Splitter(PunktSentenceTokenizer):
        def text_contains_sentbreak(self, text: str) -> bool:
            """Punkt always breaks after a plain word, but takes a long way to find that out."""
            plain = _PLAIN_END.match(text)
            return bool(plain and plain[1].lower() not in doubtful) or super().text_contains_sentbreak(text)

    model = PunktParameters()
    model.abbrev_types, model.sent_starters = set(punkt.abbreviations), set(punkt.starters)
    model.collocations = set(punkt.collocations)
    model.ortho_context.update(punkt.orthography)
    rules = KeepingNewlines() if punkt.keep_newlines else PunktLanguageVars()
    split = Splitter(model, lang_vars=rules).tokenize
    return lambda text: [sentence for at in range(0, len(text), STRETCH) for sentence in split(text[at : at + STRETCH])]


def split_sentences(pieces: Pieces, split: Callable[[str], list[str]]) -> Pieces:
    sentences = list(map(split, pieces.texts.to_pylist()))
    counts = np.diff(offsets_of(np.array(list(map(len, sentences))))[offsets_of(pieces.counts)])
    texts = strings([sentence.encode() for sentence in chain.from_iterable(sentences)], pa.large_string())
    return Pieces(texts, counts, pieces.lines, pieces.covered)
