"""Parses the YAML of settings and overrides into plain values, before any of them is validated."""

from collections.abc import Collection, Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from data_pipeline.errors import UserError

Keys = tuple[str, ...]


class Blank:
    """The value of a key with nothing after it."""


class _AsWritten(SafeConstructor):
    """Leaves each value as text for its setting's own type to read, so that `revision: 1.10` keeps its last digit."""


for _tag in ("int", "float", "bool", "timestamp"):
    _AsWritten.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)
_AsWritten.add_constructor("tag:yaml.org,2002:null", lambda _, node: None if node.value else Blank)


def parse(text: bytes | str, origin: str) -> Any:
    # With this parser, a repeated key is an error instead of a lost source.
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsWritten
    try:
        return yaml.load(text)
    except MarkedYAMLError as error:
        # Only the problem's first words: the rest quotes values, which may be secret.
        problem = str(error.problem).split(" with value")[0]
        raise UserError(f"{origin}, line {error.problem_mark.line + 1}: {problem}") from None
    except YAMLError as error:
        raise UserError(f"{origin} is not UTF-8 text: {str(error).splitlines()[0]}") from None


def leaves(given: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """Each value that is not a mapping or a list, with the keys that lead to it."""
    if not isinstance(given, dict | list):
        yield keys, given
        return
    for key, value in given.items() if isinstance(given, dict) else enumerate(given):
        yield from leaves(value, (*keys, str(key)))


def without_blanks(given: Any, as_null: Collection[Keys] = (), keys: Keys = ()) -> Any:
    """Leaves out each key that has nothing after it, except those that are to be read `as_null`."""
    if isinstance(given, list):
        return [without_blanks(value, as_null, (*keys, str(at))) for at, value in enumerate(given)]
    if not isinstance(given, dict):
        return None if given is Blank else given
    return {
        key: without_blanks(value, as_null, (*keys, str(key)))
        for key, value in given.items()
        if value is not Blank or (*keys, str(key)) in as_null
    }
