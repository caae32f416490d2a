"""Unicode's many spaces. Apart from `characters`, which loads numba: every command imports this."""

_OTHER_SPACES = "\xa0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


def with_plain_spaces(text: str) -> str:
    """No-break, thin, ideographic and all other spaces become U+0020. Tabs and line breaks stay."""
    for space in () if text.isascii() else _OTHER_SPACES:
        if space in text:
            text = text.replace(space, " ")
    return text
