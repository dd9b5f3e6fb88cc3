"""Errors about a workload's settings. Their type tells the caller what to do."""


class SettingError(Exception):
    """The user's mistake. The message names the key or file and the way out, and needs no traceback."""


class Unsupported(Exception):
    """This point cannot run on this layout or hardware. It is skipped with the message as its reason."""
