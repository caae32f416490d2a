"""The errors that users see as one message, without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the file or setting, the cause and, if known, the fix."""


class DamagedFile(UserError):
    """A stored file is missing, or is not what was written."""


def how_to_install(extra: str) -> str:
    """By path, because the project is not on PyPI."""
    return f'in a clone of data-pipeline, run: pip install ".[{extra}]"'
