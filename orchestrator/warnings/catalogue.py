"""The known messages: ours, and those of a site's own files."""

import os
import re
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from orchestrator.common.errors import UserError
from workloads.config.errors import SettingError
from workloads.config.yamlfile import read_yaml

Severity = Literal["harmless", "slows", "fatal"]
FILES_VARIABLE = "SWEEPBENCH_WARNINGS"
FORMAT_VERSION = 1
GAP = re.compile(r"…|(?<!\.)\.\.\.(?!\.)")  # in a fragment, any text on the same line
_LISTS = ("fragments", "endings", "unless", "overrides")


@dataclass(frozen=True)
class Entry:
    id: str
    severity: Severity
    meaning: str
    remedy: str
    vendor: str | None = None
    source: str | None = None
    fragments: tuple[str, ...] = ()  # any one, anywhere in a line
    endings: tuple[str, ...] = ()  # any one, at the end of a line
    unless: tuple[str, ...] = ()  # fragments that mark a line as a look-alike
    follow_on: bool = False  # usually the result of an earlier failure
    overrides: tuple[str, ...] = ()  # experiments to try, one each, the most promising first


@dataclass(frozen=True)
class Catalogue:
    entries: tuple[Entry, ...]
    notices: tuple[str, ...] = ()  # fragments of routine lines, which are not kept as unknown warnings

    def get(self, warning_id: str) -> Entry | None:
        return next((entry for entry in self.entries if entry.id == warning_id), None)


def load_catalogue(extra_files: Iterable[str | Path] = ()) -> Catalogue:
    """Ours, then the files in $SWEEPBENCH_WARNINGS, then `extra_files`. A later entry replaces one with its id."""
    listed = filter(None, os.environ.get(FILES_VARIABLE, "").split(os.pathsep))
    parts = [_built_in(), *(_site_file(Path(name).expanduser()) for name in (*listed, *extra_files))]
    entries = {entry.id: entry for part in parts for entry in part.entries}
    return Catalogue(tuple(entries.values()), tuple(notice for part in parts for notice in part.notices))


@lru_cache(maxsize=1)
def _built_in() -> Catalogue:
    path = Path(__file__).with_name("catalogue.yaml")
    return _catalogue(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)), path)


def _site_file(path: Path) -> Catalogue:
    if not path.is_file():
        raise UserError(f"There is no warnings file {path}. Correct the name, also in ${FILES_VARIABLE} if it is set.")
    try:
        return _catalogue(read_yaml(path), path)
    except SettingError as error:
        raise UserError(str(error)) from error


def _catalogue(document: Any, path: Path) -> Catalogue:
    if not isinstance(document, dict) or not isinstance(document.get("warnings", []), list):
        raise UserError(f"{path}: expected a list of entries under the key 'warnings'.")
    _refuse_unknown_keys(document, ["version", "warnings", "notices"], str(path))
    if document.get("version", FORMAT_VERSION) != FORMAT_VERSION:
        raise UserError(f"{path}: version is {document['version']!r}, and this sweepbench reads {FORMAT_VERSION}.")
    entries: dict[str, Entry] = {}
    for number, item in enumerate(document.get("warnings", []), 1):
        entry = _entry(item, f"{path}, warning {number}")
        if entries.setdefault(entry.id, entry) is not entry:
            raise UserError(f"{path}, warning {number}: the id {entry.id} is used twice. Rename one.")
    return Catalogue(tuple(entries.values()), _texts(document.get("notices", []), f"{path}: notices"))


def _entry(item: Any, where: str) -> Entry:
    if not isinstance(item, dict):
        raise UserError(f"{where}: expected the keys id, severity, fragments, meaning and remedy.")
    _refuse_unknown_keys(item, [field.name for field in fields(Entry)], where)
    values = {key: _value(key, value, f"{where}: {key}") for key, value in item.items() if value is not None}
    if missing := [field.name for field in fields(Entry) if field.default is MISSING and field.name not in values]:
        raise UserError(f"{where}: add {', '.join(missing)}.")
    entry = Entry(**values)
    if not re.fullmatch(r"(?!unknown-)[A-Za-z0-9][\w.-]{0,63}", entry.id, re.ASCII):
        raise UserError(f"{where}: the id must be up to 64 letters, digits and '._-', and not start with 'unknown-'.")
    if entry.severity not in get_args(Severity):
        raise UserError(f"{where}: severity is {entry.severity!r}. Choose from {', '.join(get_args(Severity))}.")
    if not entry.fragments and not entry.endings:
        raise UserError(f"{where}: add fragments, the text to look for.")
    return entry


def _value(key: str, value: Any, where: str) -> Any:
    if key in _LISTS:
        return _texts(value, where)
    if key == "follow_on":
        if value not in (True, False):
            raise UserError(f"{where} must be true or false.")
        return bool(value)
    if not isinstance(value, str):
        raise UserError(f"{where} must be text. Put it in quotes.")
    return value.strip()


def _texts(value: Any, where: str) -> tuple[str, ...]:
    texts = value if isinstance(value, list) else [value]
    for text in texts:
        if not isinstance(text, str) or not GAP.sub("", text).strip() or len(text.strip().splitlines()) > 1:
            raise UserError(f"{where}: each must be one line of text. Put it in quotes if it holds ': '.")
    return tuple(text.strip("\r\n") for text in texts)


def _refuse_unknown_keys(mapping: dict[Any, Any], known: list[str], where: str) -> None:
    for key in mapping:
        if key not in known:
            raise UserError(f"{where}: unknown key {key!r}. The keys are {', '.join(known)}.")
