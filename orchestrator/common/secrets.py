"""Keeping secrets out of what is stored: recognised by their name, or by their place in a URI or argument list."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from orchestrator.common.errors import UserError
from orchestrator.common.mappings import flatten

HIDDEN = "***"
_SHORTEST_SCRUBBED = 6  # a shorter value would match ordinary text

_SECRET_NAME = re.compile(
    r"(?i:(?:token|secret|password|passwd|passphrase|credentials?|cookie|authorization)(?![a-z])"
    r"|(?<![a-z])(?:auth|pass|sig|signature|pat)$|(?:api|access|private|account|license)[_-]?key|_pwd$)|_KEY$"
)
_URI_USER = re.compile(r"(?<=://)(?:([^\s/:@]{0,256}):([^\s/]{1,512})|([^\s/:@]{1,512}))@")
_ASSIGNMENT = re.compile(r"(?<![\w.-])([\w.-]{1,200})=([^\s&;=][^\s&;]*)")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def redact_text(text: str, found: set[str] | None = None) -> str:
    """Hide a URI's credentials and the value in any `secret_name=value`. What was hidden is added to `found`."""
    found = set() if found is None else found

    def hide_user(match: re.Match[str]) -> str:
        found.add(match[2] or match[3])
        return f"{match[1]}:{HIDDEN}@" if match[2] else f"{HIDDEN}@"

    def hide_value(match: re.Match[str]) -> str:
        if is_secret_name(match[1]):
            found.add(match[2].strip("'\""))
            return f"{match[1]}={HIDDEN}"
        return f"{match[1]}={redact_text(match[2], found)}" if len(match[2]) < 2000 else match[0]

    if "@" in text:
        text = _URI_USER.sub(hide_user, text)
    return _ASSIGNMENT.sub(hide_value, text) if "=" in text else text


def redact(value: Any, name: str = "", found: set[str] | None = None) -> Any:
    """A copy of a configuration, an environment or an argument list, without its secrets."""
    found = set() if found is None else found
    if isinstance(value, Mapping):
        return {key: redact(item, str(key), found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        flags = [item if isinstance(item, str) and re.fullmatch(r"--?[\w-]+", item) else name for item in value]
        return [redact(item, flag, found) for flag, item in zip([name, *flags], value, strict=False)]
    if not isinstance(value, str) or not value:
        return value
    if is_secret_name(name):
        found.add(value)
        return HIDDEN
    return redact_text(value, found)


class Scrubber:
    """Replaces the secrets found in some mappings wherever their text appears, such as in a rank's output."""

    def __init__(self, sources: Iterable[Any]) -> None:
        found: set[str] = set()
        for source in sources:
            redact(source, found=found)
        spellings = found | {json.dumps(secret)[1:-1] for secret in found}
        self._secrets = sorted((text for text in spellings if len(text) >= _SHORTEST_SCRUBBED), key=len, reverse=True)

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


def secret_variables(config: Mapping[str, Any]) -> dict[str, str]:
    """The environment in which `restore` can put a redacted configuration together again."""
    hidden = flatten(redact(config))
    return {
        _variable_for(key): value if isinstance(value, str) else json.dumps(value)
        for key, value in flatten(config).items()
        if _has_hidden(hidden[key])
    }


def restore(config: Mapping[str, Any], environ: Mapping[str, str], prefix: str = "") -> dict[str, Any]:
    """Fill a stored configuration's secrets from the environment. Trials do not need the tracking URI's."""
    restored = dict(config)
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key != "tracking":
            restored[name] = restore(value, environ, f"{key}.")
        elif _has_hidden(value):
            variable = _variable_for(key)
            if variable not in environ:
                raise UserError(f"{key} holds a secret, which was not stored. Export its value as {variable}.")
            restored[name] = environ[variable] if isinstance(value, str) else json.loads(environ[variable])
    return restored


def _has_hidden(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_hidden, value))
    return isinstance(value, str) and (value == HIDDEN or f"={HIDDEN}" in value or f"{HIDDEN}@" in value)


def _variable_for(key: str) -> str:
    if key.startswith(("env.", "target.env.")):
        return key.rpartition(".")[2]
    return "SWEEPBENCH_SECRET_" + re.sub(r"\W", "_", key).upper()
