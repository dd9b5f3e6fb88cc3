"""Errors that end a command with a short message instead of a traceback."""

from workloads.config.errors import SettingError


class UserError(Exception):
    """The user's mistake. The message names the key or file and the way out, and needs no traceback."""


class DiskFull(Exception):
    """Nobody's mistake, so the exit status is that of a failed trial."""


USER_ERRORS = (UserError, SettingError)
