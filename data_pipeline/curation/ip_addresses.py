"""Finds public IP addresses, and tells them from versions and other numbers of the same form."""

import ipaddress
import re
from collections.abc import Iterator

from data_pipeline.curation.spaces import with_plain_spaces

_GROUP = "[0-9a-f]{1,4}"
_IP_ADDRESS = re.compile(
    r"(?=\d)(?<!\d)(?<!\d\.)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)"
    rf"|(?=\d)(?<![a-z0-9])[23][0-9a-f]{{3}}(?::{_GROUP}){{1,7}}(?:::(?:{_GROUP}(?::{_GROUP}){{0,5}})?)?(?![a-z0-9])",
    re.ASCII | re.IGNORECASE,
)
_PREFIX_LENGTH = re.compile(r"/(\d\d?)(?![\w/])")
_SMALLEST_NETWORK = {4: 24, 6: 32}
"""The longest prefix, by IP version, of a network that is too large to be one household's."""
_CONTEXT = 40

_ADDRESS_WORD = re.compile(r"(?:(?<![a-z])(?:ips?|ipv4|dns|src|dst|ping|inet)|addr(?:ess)?|host)[\W_]{0,6}\Z", re.I)
_VERSION = re.compile(r"""(?:(?<!con)version(?:s|_?[a-z]{3,6})?[ _=:"'(>\]]{0,8}|\bv)\Z""", re.IGNORECASE)
_OBJECT_IDENTIFIER = re.compile(r"(?:\boid|object_?identifier)\W{0,4}\Z", re.IGNORECASE)
_REQUIREMENT = re.compile(
    r"""(?: [\w\]]\ ?\(?[=<>~!]==?\ ?                       # pip
    | ~>\ ? | ["'](?:[~^]|>=\ ?) | \bgem\ \S+,\ ["']        # Bundler and npm
    | \b(?:com|org|net|io)\.[\w.-]+:[a-z][\w.-]*:           # Maven
    | (?:Chrom(?:e|ium)|CriOS|Edg\w*|OPR|Firefox|Safari|Browser|Thunderbird|Vivaldi)/ | \brv:
    )\Z""",
    re.VERBOSE,
)
_NUMBERED = "ver|release|kernel|firmware|build|section|chapter|clause|paragraph|article|table|figure"
_NUMBERING = re.compile(rf"(?:(?:\b(?:{_NUMBERED})s?|§)[ .=]{{0,2}}|(?<!\\)[a-z]|[a-z][-_])\Z", re.ASCII | re.I)
_SUFFIX = re.compile(r"[A-Za-z]|\.(?:jar|tar|tgz|zip|gem|exe|dll|nupkg|RELEASE|Final)\b|-(?:SNAPSHOT|alpha|beta|rc)")
_SVG_PATH = re.compile(r'"[Mm] ?-?[\d.]+[-, .][-\d., \nMLHVCSQTAZ]*', re.IGNORECASE)
_LONGEST_PATH = 10_000
_THREE_PARTS = re.compile(r"(?<![\d.])\d\d?\.\d\d?\.\d\d?(?!\d|\.[\w*])", re.ASCII)


def ip_addresses(text: str) -> Iterator[tuple[int, int]]:
    """The start and stop of each."""
    matches = [match for match in _IP_ADDRESS.finditer(text) if _is_public_host(match) and not _is_drawn(match)]
    if not matches:
        return
    befores = [with_plain_spaces(text[max(0, match.start() - _CONTEXT) : match.start()]) for match in matches]
    versions = {match for match, before in zip(matches, befores, strict=True) if _is_version(before)}
    series = {match[0].rsplit(".", 2)[0] for match in versions}
    headings = set(_THREE_PARTS.findall(text))
    for match, before in zip(matches, befores, strict=True):
        seems_a_number = match[0].rsplit(".", 2)[0] in series or _is_small_number(match, before, headings)
        if ":" in match[0] or (match not in versions and (not seems_a_number or _ADDRESS_WORD.search(before))):
            yield match.span()


def _is_public_host(match: re.Match[str]) -> bool:
    """A large network, such as 93.184.216.0/24 or 120.0.0.0, is no host, and no host can stand in for it."""
    try:
        address = ipaddress.ip_address(match[0])
    except ValueError:
        return False
    prefix = _PREFIX_LENGTH.match(match.string, match.end())
    length = int(prefix[1]) if prefix else 8
    is_network = length <= _SMALLEST_NETWORK[address.version] and (
        ipaddress.ip_network((address, length), strict=False).network_address == address
    )
    return address.is_global and not address.is_multicast and not is_network


def _is_drawn(match: re.Match[str]) -> bool:
    """Whether it is in the path of an SVG image, where `1.5.25.75` is short for 1.5, 0.25 and 0.75."""
    quote = match.string.rfind('"', max(0, match.start() - _LONGEST_PATH), match.start())
    return quote >= 0 and bool(_SVG_PATH.fullmatch(match.string, quote, match.start()))


def _is_version(before: str) -> bool:
    """Whether the words or the syntax before four parts say that they are a version, or another number of that form."""
    if _VERSION.search(before) or _OBJECT_IDENTIFIER.search(before):
        return True
    return bool(_REQUIREMENT.search(before)) and not _ADDRESS_WORD.search(before)


def _is_small_number(match: re.Match[str], before: str, headings: set[str]) -> bool:
    """Weaker hints count only where every part is below 100, as in under 3% of the public addresses.

    `headings` are the text's numbers of three parts.
    """
    parts = match[0].split(".")
    return max(map(len, parts)) <= 2 and bool(
        _NUMBERING.search(before)
        or _SUFFIX.match(match.string, match.end())
        or parts[2:] == ["0", "0"]
        or ".".join(parts[:3]) in headings
    )
