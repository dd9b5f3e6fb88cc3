"""What a workload tells the planner about itself. Nothing here, or in a subclass's module, may import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

Precision = Literal["fp32", "tf32", "bf16", "fp16"]
Shards = tuple[int, int, int]

# What a user's pattern for a foreign program's output may capture.
TIMING_GROUPS = ("step_seconds", "step_milliseconds", "samples_per_second", "epoch_seconds")
PATTERN_GROUPS = (*TIMING_GROUPS, "epoch", "loss")


def setting(default: Any, help: str, *, minimum: float | None = None, path: bool = False) -> Any:
    """Declare a configuration key. A callable default is a factory; `path` marks a location, not a condition."""
    metadata = {"help": help, "minimum": minimum, "path": path}
    if callable(default):
        return field(default_factory=default, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Point:
    """What is known of a trial before it runs. None: not known until the cluster has been probed."""

    nodes: int
    ranks: int | None
    shards: Shards
    precision: Precision
    epochs: int
    on_gpu: bool | None = None
    memory_per_rank_bytes: int | None = None


@dataclass
class Preview:
    """What `plan` shows of a point, and what its record keeps."""

    facts: dict[str, int | float | str] = field(default_factory=dict)  # names carry units: dataset_bytes
    notes: list[str] = field(default_factory=list)  # how to read its numbers
    warnings: list[str] = field(default_factory=list)  # why it may fail


@dataclass
class Imported:
    """Configuration that a workload reads from a file of its own kind. It ranks below the user's overrides."""

    values: dict[str, Any] = field(default_factory=dict)  # dotted key, such as "epochs" or "workload.seed"
    sweeps: dict[str, list[Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Program:
    """A foreign program that takes the place of a rank. Its timings are read from what it prints."""

    argv: list[str]
    once_per_node: bool = False
    log_format: str | None = None  # None: detect it
    pattern: str | None = None


@dataclass
class WorkloadSettings:
    """The `workload.*` keys. `entry_point` names the `function(bench, settings)` that each rank calls."""

    entry_point: ClassVar[str]
    takes_shards: ClassVar[bool] = False
    takes_checkpoints: ClassVar[bool] = False
    file_keys: ClassVar[tuple[str, ...]] = ()  # the settings that decide `files`

    name: str = setting("", "Which workload these settings belong to.")

    @classmethod
    def imported(cls, given: Mapping[str, Any]) -> Imported:
        """Read the files that the raw `workload.*` values in `given` name."""
        return Imported()

    @classmethod
    def translated(cls, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Split raw `workload.*` values into those that stay, and top-level keys that others are aliases of."""
        return dict(given), {}

    def check(self) -> None:
        """Raise SettingError where the settings are wrong whatever the layout."""

    def check_without_files(self) -> None:
        """`check` for a trial whose files come from a record, and need not be on this disk."""
        self.check()

    def preview(self, point: Point) -> Preview:
        """Describe a point without building anything. Raise Unsupported where it cannot run."""
        return Preview()

    def files(self) -> dict[str, Path]:
        """Files that travel to the nodes, by their relative name under `bench.files_dir`."""
        return {}

    def program(self, point: Point, files_dir: Path) -> Program | None:
        """The foreign program to start in place of `entry_point`, if any."""
        return None
