"""A trial's stored configuration: as typed settings, and as the start of a new plan."""

import dataclasses
from pathlib import Path
from typing import Any

from orchestrator.common.errors import UserError
from orchestrator.plan.keys import leaves, workload_class
from orchestrator.plan.schema import TrialConfig, require_experiment_name
from orchestrator.plan.trees import lookup
from orchestrator.plan.trial import Plan
from workloads.config.parse import parse, suggestion
from workloads.config.settings import Shards

_VENDORS = ("cpu", "cuda", "rocm")


def typed_config(config: dict[str, Any]) -> TrialConfig:
    """The workload's part is an instance of its own settings class. No file is read."""
    settings = parse(workload_class(lookup(config, "workload.name")), config["workload"], "workload.")
    typed = parse(TrialConfig, {**config, "workload": settings})
    shard_counts(typed.shards)
    _check_environment(typed)
    require_experiment_name(typed.tracking.experiment, "tracking.experiment")
    return typed


def plain_config(value: Any) -> Any:
    """The inverse of `typed_config`: only values that JSON can spell."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [plain_config(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {field.name: plain_config(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return {name: plain_config(item) for name, item in value.items()}


def shard_counts(shards: int | list[int]) -> Shards:
    """Pieces along depth, height and width. A bare count cuts the depth."""
    if isinstance(shards, int):
        return (shards, 1, 1)
    if len(shards) != 3:
        raise UserError(
            f"shards must be a count or three counts such as [1,2,2], not a list of {len(shards)}. "
            "To sweep counts, leave out the brackets: shards=1,2."
        )
    return (shards[0], shards[1], shards[2])


def path_keys(workload_name: str) -> list[str]:
    """The dotted keys that are locations, not conditions."""
    keys = (*leaves(TrialConfig), *leaves(workload_class(workload_name), "workload."))
    return [key for key, _, field in keys if field.metadata.get("path")]


def replan(config: dict[str, Any], choices: dict[str, str], overrides: list[str], config_dirs: list[Path]) -> Plan:
    """Plan from a recorded trial, which takes the place of the defaults. Its `repeats` too stay unless overridden.

    Choosing an option of a group replaces that section, but `env.vars` stay. No file of the first plan is needed.
    """
    from orchestrator.plan.planner import make_plan  # loads Hydra, which `typed_config` must not wait for

    return make_plan(overrides, config_dirs, recorded=config, recorded_choices=choices)


def _check_environment(config: TrialConfig) -> None:
    for vendor in config.env.vendors:
        if vendor not in _VENDORS:
            raise UserError(f"env.vendors: there is no vendor {vendor}. {suggestion(vendor, _VENDORS)}")
    sections = {"target.env": config.target.env, "env.preset": config.env.preset, "env.vars": config.env.vars}
    for key, variables in sections.items():
        for name, value in variables.items():
            if not name or "=" in name or "\0" in name + value:
                raise UserError(f"{key}: {name!r} cannot be an environment variable. Write NAME: value.")
