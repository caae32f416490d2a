"""Replaces e-mail addresses and public IP addresses with ones that are reserved for examples."""

import ipaddress
import re
from collections.abc import Callable, Iterator

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.curation import PersonalData

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"
COUNT = "addresses_replaced"

# Latin, Greek, Cyrillic and accents. Not every letter: Chinese puts no space between an address and its neighbours.
_LETTERS = "A-Za-zÀ-ÖØ-öø-ɏ\u0300-\u036fΆ-ԯḀ-ỿ"
_AT = "(?:@|\uff20|%40|&#0?64;|&#x40;)"
_DOMAIN = re.compile(rf"{_AT}(?:[{_LETTERS}0-9-]{{1,63}}\.){{1,8}}(xn--[a-z0-9-]+|[{_LETTERS}]{{2,24}})")
_MAILBOX = re.compile(rf"[{_LETTERS}0-9_][{_LETTERS}0-9_.%+-]*\Z")
_LONGEST_MAILBOX = 64
_FILE_ENDINGS = ("png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css")  # As in logo@2x.png.
_GROUP = "[0-9a-f]{1,4}"
_IP_ADDRESS = re.compile(
    r"(?=\d)(?<!\d)(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"
    rf"|(?=\d)(?<![a-z0-9])[23][0-9a-f]{{3}}(?::{_GROUP}){{1,7}}(?:::(?:{_GROUP}(?::{_GROUP}){{0,5}})?)?(?![a-z0-9])",
    re.ASCII | re.IGNORECASE,
)
_VERSION = re.compile(r"""(?:version[ =:"']{0,3}|\bv)\Z""", re.IGNORECASE)
_NUMBERED = "ver|release|kernel|firmware|section|chapter|clause|paragraph|article|table|figure"
_NUMBERING = re.compile(rf"(?:(?:\b(?:{_NUMBERED})s?|§)[ .=]{{0,2}}|[a-z])\Z", re.ASCII | re.IGNORECASE)
_THREE_PARTS = re.compile(r"(?<![\d.])\d\d?\.\d\d?\.\d\d?(?!\d|\.[\w*])", re.ASCII)
_LONGEST_LABEL = 12
# Arrow rules out most texts with this, at many times the speed of the patterns above.
_SUSPECT = rf"{_AT}[{_LETTERS}0-9-]+\.|\d\.\d+\.\d+\.\d|[23][[:xdigit:]]{{3}}:[[:xdigit:]]+:"
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def without_addresses(text: str, kinds: PersonalData) -> tuple[str, int]:
    """The text, and how many addresses were replaced in it."""
    count = 0
    for wanted, find in ((kinds.emails, _emails), (kinds.ip_addresses, _ip_addresses)):
        pieces, done = [], 0
        for start, stop, replacement in find(text) if wanted else ():
            pieces += [text[done:start], replacement]
            count, done = count + 1, stop
        text = "".join([*pieces, text[done:]])
    return text, count


def anonymous_records(records: pa.Table, kinds: PersonalData) -> pa.Table:
    """Records as the readers give them, with a further column that counts the replacements in each."""

    def in_text(text: str) -> tuple[str, int]:
        return without_addresses(text, kinds)

    def in_json(meta: str) -> tuple[str, int]:
        """String by string, since the `n` of an escaped line break would pass for part of an address."""
        replaced = [in_text(msgspec.json.decode(string)) for string in _JSON_STRING.findall(meta)]
        strings = (msgspec.json.encode(string).decode() for string, _ in replaced)
        return _JSON_STRING.sub(lambda _: next(strings), meta), sum(count for _, count in replaced)

    counts = np.zeros(len(records), np.int64)
    columns = dict(zip(records.column_names, records.columns, strict=True))
    for name, replace in (("id", in_text), ("text", in_text), ("meta", in_json)):
        columns[name] = _replaced(columns[name].combine_chunks(), replace, counts)
    # The excerpt of an unreadable record may stop in the middle of an address, so all of it goes.
    columns["problem"] = pc.replace_substring_regex(columns["problem"], r"""(?s): ['"].*""", "")
    return pa.table(columns | {COUNT: counts})


def _replaced(column: pa.Array, replace: Callable[[str], tuple[str, int]], counts: np.ndarray) -> pa.Array:
    suspects = pc.match_substring_regex(column, _SUSPECT).fill_null(False)
    results = [replace(value) for value in column.filter(suspects).to_pylist()]
    counts[suspects.to_numpy(zero_copy_only=False)] += np.array([count for _, count in results], np.int64)
    return pc.replace_with_mask(column, suspects, pa.array([value for value, _ in results], column.type))


def _emails(text: str) -> Iterator[tuple[int, int, str]]:
    done = 0
    for domain in _DOMAIN.finditer(text):
        mailbox = _MAILBOX.search(text, max(done, domain.start() - _LONGEST_MAILBOX), domain.start())
        if mailbox and domain[1].lower() not in _FILE_ENDINGS:
            yield mailbox.start(), (done := domain.end()), EMAIL


def _ip_addresses(text: str) -> Iterator[tuple[int, int, str]]:
    matches = list(_IP_ADDRESS.finditer(text))
    headings = set(_THREE_PARTS.findall(text) if matches else ())
    for match in matches:
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            continue
        if address.is_global and not address.is_multicast and (address.version == 6 or not _is_number(match, headings)):
            yield match.start(), match.end(), IPV4 if address.version == 4 else IPV6


def _is_number(match: re.Match[str], headings: set[str]) -> bool:
    """Whether four parts plainly number a version or a section. `headings` are the text's numbers of three parts."""
    text, (start, stop), parts = match.string, match.span(), match[0].split(".")
    before, after = (max(0, start - _LONGEST_LABEL), start), text[stop : stop + 1]
    if _VERSION.search(text, *before):
        return True
    # Weaker hints count only where every part is below 100, as in under 3% of the public addresses.
    return max(map(len, parts)) <= 2 and bool(
        _NUMBERING.search(text, *before)
        or (after.isascii() and after.isalpha())
        or parts[2:] == ["0", "0"]
        or ".".join(parts[:3]) in headings
    )
