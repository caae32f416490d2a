"""Finding a column by name in any kind of table."""

from collections.abc import Sequence

from data_pipeline.errors import UserError


def find_column(columns: Sequence[str], wanted: str) -> int | None:
    """The column of exactly that name, else the one that differs only in letter case or surrounding space."""
    matches = [index for index, name in enumerate(columns) if name == wanted] or [
        index for index, name in enumerate(columns) if name.strip().casefold() == wanted.casefold()
    ]
    if len(matches) > 1:
        raise UserError(f"{len(matches)} columns are called '{wanted}'; rename all but one")
    return matches[0] if matches else None


def missing_column(wanted: str, columns: Sequence[str], other_fix: str = "") -> UserError:
    shown = ", ".join(repr(name[:40]) for name in columns[:30]) + (", ..." if len(columns) > 30 else "")
    return UserError(f"it has no column '{wanted}'; its columns are {shown}. Set `text_field`{other_fix}")
