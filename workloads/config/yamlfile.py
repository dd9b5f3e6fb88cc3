"""YAML files as people write them, read into plain values within stated limits.

Values are built from PyYAML's events, not by its loader, which keeps the last of two equal keys without a word, has
no limits, and follows YAML 1.1 in reading `1e-4` as text, `010` as 8 and the time `1:30:00` as 5400.
"""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from workloads.config.errors import SettingError
from workloads.config.textfile import read_text

MAX_BYTES = 256 * 2**10
MAX_DEPTH = 24
MAX_VALUES = 50_000  # with every alias expanded
MAX_CHARACTERS = 4 * 2**20  # likewise

_INDENT = re.compile(r"^[ \t\xa0]+", re.MULTILINE)
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,99})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)")
_WORDS = {"": None, "~": None, "null": None, "true": True, "yes": True, "false": False, "no": False}
_WORDS |= {"on": True, "off": False}
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null", "seq", "map")}
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str"}

IsText = Callable[[str], bool]


def read_yaml(path: Path | str) -> dict[str, Any]:
    """The mapping that the file holds. An empty file gives an empty one."""
    return deepcopy(_parsed_once(read_text(path, MAX_BYTES), str(path)))


@lru_cache(maxsize=8)
def _parsed_once(text: str, source: str) -> dict[str, Any]:
    """A plan reads the same file for each of its points."""
    return parse_yaml(text, source)


def parse_yaml(text: str, source: str, is_text: IsText | None = None) -> dict[str, Any]:
    """Values whose dotted key `is_text` accepts keep their spelling, so that a version 6.10 does not become 6.1."""
    import yaml

    class TabsAsSpaces(yaml.BaseLoader):
        # The scanner decides by peek() and copies by prefix(), so a tab or no-break space in a value survives.
        def peek(self, index: int = 0) -> str:
            character = super().peek(index)
            return " " if character in "\t\xa0" else character

    mixed = {" ", "\t"} <= set("".join(_INDENT.findall(text)))
    advice = "Indent with tabs or with spaces, not both." if mixed else "Check the indentation, brackets and quotes."
    text = _INDENT.sub(lambda indent: indent[0].replace("\xa0", " ").expandtabs(4), text)
    try:
        return _Builder(TabsAsSpaces(text).get_event, source, is_text).document()
    except yaml.MarkedYAMLError as error:
        raise SettingError(f"{_syntax_message(error, source)} {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SettingError(f"{source}, line {line}: remove the control character U+{error.character:04X}.") from None
    except (ValueError, OverflowError):
        raise SettingError(f"{source}: a backslash escape is out of range. Put the value in single quotes.") from None


def _syntax_message(error: Any, source: str) -> str:
    context = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
    return f"{source}, line {error.problem_mark.line + 1}: not valid YAML: {error.problem}{context}."


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if len(text) < 100 and _FLOAT.fullmatch(text) else text


class _Builder:
    def __init__(self, next_event: Callable[[], Any], source: str, is_text: IsText | None) -> None:
        self._next_event = next_event
        self._source = source
        self._is_text = is_text
        self._anchors: dict[str, Any] = {}
        self._values = self._characters = 0

    def document(self) -> dict[str, Any]:
        found = None
        while (event := self._next_event()) is not None:
            if type(event).__name__ != "DocumentStartEvent":
                continue
            first = self._next_event()
            value = self._value(first, "", 0)
            if value is None:
                continue
            if found is not None:
                raise self._error(event, "a second document starts here. Keep one per file")
            if not isinstance(value, dict):
                raise self._error(first, "expected lines of `key: value`, with a space after the colon")
            found = value
        return found or {}

    def _error(self, event: Any, problem: str) -> SettingError:
        return SettingError(f"{self._source}, line {event.start_mark.line + 1}: {problem}.")

    def _count(self, event: Any, depth: int, text: Any = None) -> None:
        self._values += 1
        self._characters += len(text) if isinstance(text, str) else 0
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values or {MAX_CHARACTERS:,} characters"
            raise self._error(event, f"past the limit of {limit}, with aliases expanded. Shorten the file")

    def _value(self, event: Any, key: str, depth: int) -> Any:
        kind = type(event).__name__
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise self._error(event, f"*{event.anchor} names no finished anchor. Quote text that starts with *")
            return self._copy(self._anchors[event.anchor], event, depth)
        if event.tag and event.tag not in _STANDARD_TAGS | _TEXT_TAGS:
            raise self._error(event, f"the tag {event.tag} is not supported. Write a plain value")
        self._count(event, depth, getattr(event, "value", None))
        value: Any
        if kind == "ScalarEvent":
            value = self._typed(event, key)
        elif kind == "SequenceStartEvent":
            value = [self._value(item, key, depth + 1) for item in self._until("SequenceEndEvent")]
        else:
            value = self._mapping(key, depth)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _until(self, end: str) -> Iterator[Any]:
        while type(event := self._next_event()).__name__ != end:
            yield event

    def _typed(self, event: Any, key: str) -> Any:
        if event.tag in _TEXT_TAGS or (event.style and not event.tag):
            return event.value
        value = _scalar(event.value)
        respelt = isinstance(value, int | float) and str(value).lower() != event.value
        if respelt and self._is_text and self._is_text(key):
            return event.value
        return value

    def _mapping(self, parent: str, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for event in self._until("MappingEndEvent"):
            if type(event).__name__ != "ScalarEvent":
                raise self._error(event, "a key must be plain text")
            name = event.value
            self._count(event, depth, name)
            if name in lines:
                raise self._error(event, f"duplicate key {name}, first set on line {lines[name]}. Keep one of them")
            lines[name] = event.start_mark.line + 1
            key = parent if name == "<<" else f"{parent}.{name}".removeprefix(".")
            own[name] = self._value(self._next_event(), key, depth + 1)
            if name == "<<":
                own[name] = self._merged(own[name], event)
        return {**own.pop("<<", {}), **own}

    def _merged(self, value: Any, event: Any) -> dict[str, Any]:
        parts = value if isinstance(value, list) else [value]
        if not all(isinstance(part, dict) for part in parts):
            raise self._error(event, "<< takes a mapping, or a list of mappings")
        return {name: item for part in reversed(parts) for name, item in part.items()}

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        self._count(event, depth, value)
        if isinstance(value, dict):
            return {self._copy(name, event, depth): self._copy(item, event, depth + 1) for name, item in value.items()}
        return [self._copy(item, event, depth + 1) for item in value] if isinstance(value, list) else value
