"""Next experiments, as commands that a shell reads back unchanged."""

import shlex
from collections.abc import Iterable
from typing import Any

from orchestrator.common.mappings import flatten
from orchestrator.common.text import value_text
from orchestrator.record.run import Run


def is_log(run: Run) -> bool:
    """Read from another tool's log, so there is no trial to run again."""
    return run.format != "sweepbench" and not run.ranks


def setting_of(run: Run, key: str) -> Any:
    return flatten(run.config).get(key)


def workload_of(run: Run) -> str | None:
    return None if is_log(run) else setting_of(run, "workload.name")


def sweepbench(*arguments: str) -> str:
    return shlex.join(["sweepbench", *arguments])


def reproduce(run: Run, *overrides: str) -> str:
    return sweepbench("reproduce", run.reference, *overrides)


def investigate(run: Run) -> str:
    return sweepbench("investigate", run.reference)


def swept(key: str, values: Iterable[Any]) -> str:
    return f"{key}={','.join(dict.fromkeys(map(value_text, values)))}"


def beside_preset(run: Run, *presets: str) -> str:
    """Sweep environment presets beside the one that the run had."""
    return swept("env", [run.choices.get("env", "none"), *presets])


def step_unit(run: Run) -> str:
    """What one step handles. Some logs count samples."""
    return "sample" if run.facts.get("step_unit") == "sample" else "batch"
