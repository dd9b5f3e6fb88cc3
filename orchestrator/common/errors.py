"""Errors that end a command with exit status 2."""

from workloads.config.errors import SettingError


class UserError(Exception):
    """The user's mistake. The message names the key or file and the way out, and needs no traceback."""


USER_ERRORS = (UserError, SettingError)
