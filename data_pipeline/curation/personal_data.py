"""Replaces e-mail addresses and public IP addresses with ones that are reserved for examples."""

import re
from collections.abc import Callable

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_pipeline.config.curation import PersonalData
from data_pipeline.curation.emails import AT, LETTERS, emails
from data_pipeline.curation.ip_addresses import ip_addresses

EMAIL, IPV4, IPV6 = "email@example.com", "192.0.2.1", "2001:db8::1"
COUNT = "addresses_replaced"

# Arrow rules out most texts with this, at many times the speed of the full search.
_SUSPECT = rf"{AT}[{LETTERS}0-9-]+\.|\d\.\d+\.\d+\.\d|[23][[:xdigit:]]{{3}}:[[:xdigit:]]+:"
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


def without_addresses(text: str, kinds: PersonalData) -> tuple[str, int]:
    """The text, and how many addresses were replaced in it."""
    count = 0
    for wanted, find in ((kinds.emails, emails), (kinds.ip_addresses, ip_addresses)):
        pieces, done = [], 0
        for start, stop in find(text) if wanted else ():
            pieces += [text[done:start], EMAIL if find is emails else IPV6 if ":" in text[start:stop] else IPV4]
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
