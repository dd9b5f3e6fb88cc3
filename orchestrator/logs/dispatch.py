"""Finds the kind of each line, once per shape."""

from typing import NamedTuple

from orchestrator.logs.format import Fields, Handler, Line, LogFormat
from orchestrator.warnings.lines import lines_with

MAX_TIMED_LINE_BYTES = 4096  # of a longer line, timings are read from the start and the end
_CACHE_BYTES = 8 << 20
_SHAPE_OVERHEAD_BYTES = 100
_ACTION_BYTES = 1000


class Action(NamedTuple):
    owner: LogFormat
    handler: Handler
    fields: Fields


class Dispatcher:
    def __init__(self, formats: list[LogFormat]) -> None:
        self._kinds = [(owner, line) for owner in formats for line in owner.lines()]
        self._seen: set[bytes] = set()
        self._actions: dict[bytes, list[Action]] = {}
        self._size_bytes = 0

    def actions(self, shapes: list[bytes]) -> dict[bytes, list[Action]]:
        """What to do with lines of these shapes, among others. The first kind of line that fits takes a shape."""
        if self._size_bytes > _CACHE_BYTES:
            self._seen, self._actions, self._size_bytes = set(), {}, 0
        if new := list(set(shapes) - self._seen):
            self._seen.update(new)
            text = b"\n".join(new)
            self._size_bytes += len(text) + _SHAPE_OVERHEAD_BYTES * len(new)
            hinted: dict[bytes, list[int]] = {}
            for owner, line in self._kinds:
                if line.hint not in hinted:
                    hinted[line.hint] = list(lines_with(line.hint, text))
                for index in hinted[line.hint]:
                    self._examine(new[index], owner, line)
        return self._actions

    def _examine(self, shape: bytes, owner: LogFormat, line: Line) -> None:
        if shape not in self._actions and (found := [Action(owner, line.handler, get) for get in line.fields(shape)]):
            self._actions[shape] = found
            self._size_bytes += _ACTION_BYTES * len(found)


def shortened(line: bytes) -> bytes:
    half = MAX_TIMED_LINE_BYTES // 2
    return line if len(line) <= MAX_TIMED_LINE_BYTES else line[:half] + b" ~ " + line[-half:]
