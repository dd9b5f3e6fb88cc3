"""`key=value` arguments as sweepbench's command line spells them, read without Hydra."""

import re
from collections import deque
from typing import Any

from workloads.config.errors import SettingError

_TOKEN = re.compile(r"""\s*('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[\[\]{},]|(?:\\.|[^\[\]{},])+)""", re.DOTALL)
_KEY = re.compile(r"[A-Za-z_][\w-]*(\.[\w-]+)*")
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,99})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_WORDS = {"null": None, "true": True, "false": False}
_CLOSERS = {"[": "]", "{": "}"}


def read_overrides(arguments: list[str]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.lstrip("+").partition("=")
        if not equals or not _KEY.fullmatch(key):
            raise SettingError(f"{argument} is not key=value. --help lists the keys.")
        put(tree, key, _read_value(argument, text))
    return tree


def put(tree: dict[str, Any], dotted_key: str, value: Any) -> None:
    """Mappings merge; anything else replaces."""
    *parents, name = dotted_key.split(".")
    for parent in parents:
        if not isinstance(tree.get(parent), dict):
            tree[parent] = {}
        tree = tree[parent]
    if isinstance(value, dict) and isinstance(tree.get(name), dict):
        for key, item in value.items():
            put(tree[name], key, item)
    else:
        tree[name] = value


def _read_value(argument: str, text: str) -> Any:
    tokens = deque(_TOKEN.findall(text.strip()))
    try:
        value = _value(tokens) if tokens else ""
    except (IndexError, ValueError, RecursionError):
        raise SettingError(f"{argument} cannot be read. Check its brackets and quotes.") from None
    if (tokens and tokens[0] == ",") or text.startswith(("range(", "choice(")):
        raise SettingError(f"{argument} is a sweep, and this runs one point. Give one value, or use `sweepbench run`.")
    if tokens:
        raise SettingError(f"{argument} cannot be read. Put a value with brackets or braces in quotes.")
    return value


def _value(tokens: deque[str]) -> Any:
    token = tokens.popleft()
    if token not in _CLOSERS:
        return _scalar(token.strip())
    items: list[Any] = []
    while tokens[0] != _CLOSERS[token]:
        if items and tokens.popleft() != ",":
            raise ValueError
        items.append(_value(tokens) if token == "[" else _entry(tokens))
    tokens.popleft()
    return items if token == "[" else dict(items)


def _entry(tokens: deque[str]) -> tuple[str, Any]:
    key, rest = tokens.popleft().split(":", 1)
    if rest.strip():
        tokens.appendleft(rest)
    return key.strip(), _value(tokens)


def _scalar(token: str) -> Any:
    if token[0] in "'\"":
        if len(token) < 2 or token[-1] != token[0]:
            raise ValueError
        return token[1:-1].replace(f"\\{token[0]}", token[0])
    if token in "]},":
        raise ValueError
    if token.lower() in _WORDS:
        return _WORDS[token.lower()]
    if _INTEGER.fullmatch(token):
        return int(token)
    return float(token) if _FLOAT.fullmatch(token) else re.sub(r"\\([\\()\[\]{}:=, ])", r"\1", token)
