"""What a run was asked to do, and what it found when it ran."""

from functools import cache
from typing import Any

from orchestrator.analysis.commands import is_log
from orchestrator.common.mappings import flatten
from orchestrator.plan.config import path_keys
from orchestrator.record.run import Run
from workloads.config.registry import WORKLOADS

GROUPS = ("workload", "target", "env", "cluster", "tracking", "experiment")
HARDWARE = ("vendor", "device_model", "driver", "runtime", "collectives", "cores_per_rank")
_SECTIONS_OF_NO_BEARING = ("cluster.", "tracking.", "limits.", "target.slurm.")
_KEYS_OF_NO_BEARING = ("cluster", "tracking", "experiment", "repeats", "env.description", "workload.ignored_keys")
_DRIVER_PACKAGES = ("ray", "mlflow", "hydra-core", "omegaconf")  # they do not run in a timed step
_FACTS = ("dataset_fingerprint", "global_batch_size", "batch_size", "model")


def settings(run: Run) -> dict[str, Any]:
    """Dotted keys. A group's value is the option chosen."""
    flat = flatten(run.config)
    named = {group: flat.pop(f"{group}.name") for group in GROUPS if f"{group}.name" in flat}
    if flat.get("workload.data") not in (None, "synthetic", "generated") and "workload.data" not in run.params:
        flat["workload.data"] = "folder"  # a path; the dataset's fingerprint tells what is in it
    return run.params | flat | named | run.choices


def bears_on_result(key: str, run: Run) -> bool:
    """False for paths, and for where and how often a trial runs."""
    if key in _KEYS_OF_NO_BEARING or key.startswith(_SECTIONS_OF_NO_BEARING):
        return False
    return is_log(run) or key not in _paths(run.config.get("workload", {}).get("name"))


@cache
def _paths(workload: str | None) -> frozenset[str]:
    return frozenset(path_keys(workload) if workload in WORKLOADS else ())


def circumstances(run: Run) -> dict[str, Any]:
    """Runs that differ in one of these are never pooled."""
    environment = run.environment
    found = {
        "vendor": environment.vendor,
        "device_model": environment.device_model,
        "driver": environment.driver,
        "runtime": environment.runtime,
        "collectives": environment.collectives,
        "cores_per_rank": environment.cores_per_rank if environment.vendor == "cpu" else None,
        **{name: version for name, version in environment.packages.items() if name not in _DRIVER_PACKAGES},
        "code_digest": environment.code_digest,
        "function": _entry_name(run),
        "gpu_count": gpu_count(run),
        "ranks": len(run.ranks) or None,
        "format": run.format,
        **{name: run.facts.get(name) for name in _FACTS},
    }
    return {name: value for name, value in found.items() if value is not None}


def _entry_name(run: Run) -> str | None:
    entry = run.config.get("workload", {}).get("entry")
    return entry.rpartition("/")[2] if isinstance(entry, str) else None


def gpu_count(run: Run) -> int | None:
    """In all. A log's comes from its labels."""
    if run.environment.gpus or not is_log(run):
        return run.environment.gpus or None
    gpus, nodes = run.config.get("gpus"), run.config.get("nodes", 1)
    return gpus * nodes or None if isinstance(gpus, int) and isinstance(nodes, int) else None
