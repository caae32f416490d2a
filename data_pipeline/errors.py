"""The errors that users see as one message, without a traceback."""


class UserError(Exception):
    """Something the user can put right. The message names the file or setting, the cause and, if known, the fix."""


class DamagedFile(UserError):
    """A stored file is missing, or is not what was written."""
