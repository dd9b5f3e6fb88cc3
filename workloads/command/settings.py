"""The settings of `workload=command`."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from workloads.command import arguments
from workloads.config.errors import SettingError
from workloads.config.parse import suggestion
from workloads.config.settings import PATTERN_GROUPS, TIMING_GROUPS, Point, Preview, Program, setting
from workloads.python.extra_files import SettingsWithFiles, extra_files

_ANY_POINT = Point(nodes=1, ranks=1, shards=(1, 1, 1), precision="fp32", epochs=1)


@dataclass
class CommandSettings(SettingsWithFiles):
    takes_shards: ClassVar[bool] = True
    file_keys: ClassVar[tuple[str, ...]] = ("extra_files",)

    argv: list[str] | str = setting(list, "The program and its arguments, with placeholders such as {precision}.")
    params: dict[str, Any] = setting(dict, "Values for {NAME} in argv, as +workload.params.NAME=value.")
    per: Literal["node", "rank"] = setting("node", "Start the program once per node, or once per rank.")
    log_format: str | None = setting(None, "Which log reader takes the timings from its output. Default: detected.")
    pattern: str | None = setting(None, f"Or a regular expression with groups among {', '.join(PATTERN_GROUPS)}.")

    def check(self) -> None:
        self.check_without_files()
        self.files()

    def check_without_files(self) -> None:
        words = arguments.split(self.argv)
        if not words or not words[0]:
            raise SettingError("workload=command needs a program, such as workload.argv=[python,train.py].")
        arguments.check(words, list(self._values(_ANY_POINT, Path())))
        if self.pattern is not None and self.log_format is not None:
            raise SettingError("workload.pattern and workload.log_format both say how to read timings. Keep one.")
        if self.pattern is not None:
            _check_pattern(self.pattern)

    def preview(self, point: Point) -> Preview:
        words = arguments.split(self.argv)
        used = {name.removeprefix("params.") for word in words for name in arguments.placeholders(word)}
        preview = Preview(notes=["Timings are the program's own, read from what it prints."])
        for name, value in self.params.items():
            # Hydra's ${workload.params.NAME} has been replaced by now, so only the value can show.
            if name not in used and value is not None and not _shows(value, words):
                preview.warnings.append(f"workload.params.{name} does not reach the program. Add {{{name}}} to argv.")
        if point.precision != "fp32" and "precision" not in used and not _shows(point.precision, words):
            preview.warnings.append(f"precision={point.precision} does not reach the program. Add {{precision}}.")
        return preview

    def files(self) -> dict[str, Path]:
        return extra_files(self.extra_files, Path.cwd())

    def program(self, point: Point, files_dir: Path) -> Program:
        values = self._values(point, files_dir)
        words = [item for word in arguments.split(self.argv) for item in arguments.filled(word, values)]
        argv = [_on_node(word, files_dir) for word in words] if self.extra_files else words
        return Program(argv, self.per == "node", self.log_format, self.pattern)

    def _values(self, point: Point, files_dir: Path) -> dict[str, Any]:
        depth, height, width = point.shards
        return {
            "precision": point.precision,
            "epochs": point.epochs,
            "nodes": point.nodes,
            "ranks": point.ranks,
            "ranks_per_node": None if point.ranks is None else point.ranks // point.nodes,
            "shards": math.prod(point.shards),
            "depth_shards": depth,
            "height_shards": height,
            "width_shards": width,
            "files_dir": str(files_dir),
            **self.params,
            **{f"params.{name}": value for name, value in self.params.items()},
        }


def _shows(value: Any, words: list[str]) -> bool:
    return any(arguments.text(value).lower() in word.lower() for word in words)


def _on_node(word: str, files_dir: Path) -> str:
    """An argument that names a file which has travelled becomes the copy's path."""
    try:
        return str(files_dir / word) if (files_dir / word).is_file() else word
    except OSError:  # too long for a file's name
        return word


def _check_pattern(pattern: str) -> None:
    try:
        groups = re.compile(pattern).groupindex
    except (re.error, OverflowError, RecursionError) as error:
        raise SettingError(f"workload.pattern is not a regular expression: {error}.") from None
    for name in groups:
        if name not in PATTERN_GROUPS:
            raise SettingError(f"workload.pattern has the unknown group {name}. {suggestion(name, PATTERN_GROUPS)}")
    if not groups.keys() & set(TIMING_GROUPS):
        raise SettingError(
            f"workload.pattern captures no timing. Name a group {', '.join(TIMING_GROUPS[:-1])} or "
            f"{TIMING_GROUPS[-1]}, as in (?P<step_seconds>[0-9.]+)."
        )
