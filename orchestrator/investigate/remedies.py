"""From findings to the changes that are worth a trial. A new remedy takes one function, named in `_BY_CAUSE`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from orchestrator.common.text import value_text
from orchestrator.plan.config import shard_counts
from orchestrator.plan.trees import Tree, lookup
from orchestrator.record.run import Finding, Run

Goal = Literal["speed", "warmup", "finish"]

_MOST_WORKERS = 16
_KERNELS = "other kernels round differently"
_WORKERS = ("workers", "num_workers", "n_workers", "loader_workers", "dataloader_workers", "dataloader_num_workers")
_PREFETCH = ("prefetch", "prefetch_factor")
_BATCH = ("batch_size", "local_batch_size", "batch")
_AUTOTUNE = ("autotune", "cudnn_benchmark")
_COMPILE = ("compile", "torch_compile")
_RECOMPUTE = ("activation_checkpointing", "gradient_checkpointing")


@dataclass(frozen=True)
class Change:
    values: dict[str, Any]
    numerics: str | None = None  # how it changes the results


@dataclass(frozen=True)
class Remedy:
    values: dict[str, Any]
    numerics: str | None
    cause: str
    goal: Goal

    @property
    def overrides(self) -> list[str]:
        return [spelt(key, value) for key, value in self.values.items()]


@dataclass(frozen=True)
class Subject:
    """The run under investigation, with the configuration that its trials start from."""

    run: Run
    config: Tree
    files: dict[str, bytes] = field(default_factory=dict)

    def knob(self, names: tuple[str, ...], kind: type) -> tuple[str, Any] | None:
        """The first of these that the workload has as a setting or among its params, with its value."""
        for key in (f"{section}.{name}" for name in names for section in ("workload", "workload.params")):
            if type(value := lookup(self.config, key)) is kind:
                return key, value
        return None

    @property
    def workload(self) -> str:
        return self.config["workload"]["name"]

    @property
    def on_gpu(self) -> bool:
        return self.run.environment.vendor in ("cuda", "rocm")


Proposer = Callable[[Subject], Iterator[Change]]


def spelt(key: str, value: Any) -> str:
    """As an override."""
    return f"{key}={value_text(value)}"


def propose(subject: Subject, findings: list[Finding]) -> list[Remedy]:
    """Those for the costliest finding come first."""
    remedies: dict[str, Remedy] = {}
    for finding in findings:
        goal, proposers = _BY_CAUSE.get(finding.cause, ("speed", ()))
        for change in (change for proposer in proposers for change in proposer(subject)):
            remedies.setdefault(repr(change.values), Remedy(change.values, change.numerics, finding.cause, goal))
    return list(remedies.values())


def has_remedies(findings: list[Finding]) -> bool:
    """For some workload."""
    return any(finding.cause in _BY_CAUSE for finding in findings)


def _workers(subject: Subject) -> Iterator[Change]:
    """More than there are cores can help, since a worker that waits for storage needs none."""
    if knob := subject.knob(_WORKERS, int):
        key, workers = knob
        cores = int(subject.run.environment.cores_per_rank or 0)
        more = {max(2, 2 * workers), max(4, 4 * workers), min(cores, _MOST_WORKERS)}
        counts = sorted(count for count in more if workers < count <= max(_MOST_WORKERS, 2 * workers))
        yield from (Change({key: count}) for count in [*counts, *([cores] if 0 < 2 * cores <= workers else [])])


def _fewer_workers(subject: Subject) -> Iterator[Change]:
    if (knob := subject.knob(_WORKERS, int)) and knob[1] > 1:
        yield Change({knob[0]: knob[1] // 2})


def _prefetch(subject: Subject) -> Iterator[Change]:
    workers, knob = subject.knob(_WORKERS, int), subject.knob(_PREFETCH, int)
    if knob and knob[1] > 0 and not (workers and workers[1] == 0):
        yield Change({knob[0]: 4 * knob[1]})


def _switch(names: tuple[str, ...], to: bool, numerics: str | None = None, *, gpu_only: bool = False) -> Proposer:
    def switched(subject: Subject) -> Iterator[Change]:
        if (knob := subject.knob(names, bool)) and knob[1] != to and (subject.on_gpu or not gpu_only):
            yield Change({knob[0]: to}, numerics)

    return switched


def _presets(vendors: tuple[str, ...], *names: str, numerics: str | None = None) -> Proposer:
    def chosen(subject: Subject) -> Iterator[Change]:
        if subject.run.environment.vendor in vendors:
            yield from (Change({"env": name}, numerics) for name in names if name != subject.config["env"]["name"])

    return chosen


def _warm_cache(subject: Subject) -> Iterator[Change]:
    if subject.config["kernel_cache"] != "warm":
        yield Change({"kernel_cache": "warm"})


def _layout(subject: Subject) -> Iterator[Change]:
    knob = subject.knob(("channels_last",), bool)
    if subject.workload == "ops" and not knob:
        knob = "workload.channels_last", subject.config["workload"]["from_model"] == "scaffold"
    if knob:
        key, is_on = knob
        yield Change({key: not is_on}, _KERNELS)
        if subject.run.environment.vendor == "rocm" and subject.config["env"]["name"] != "miopen_nhwc":
            yield Change({"env": "miopen_nhwc"} | ({} if is_on else {key: True}), _KERNELS)


def _precision(subject: Subject) -> Iterator[Change]:
    """Only where the setting reaches the computation."""
    reaches = {
        "command": "{precision}" in str(lookup(subject.config, "workload.argv")),
        "python": any(b".autocast(" in content for content in subject.files.values()),
        "collectives": False,
    }
    if reaches.get(subject.workload, True) and subject.config["precision"] in ("fp32", "tf32"):
        yield Change({"precision": "bf16"}, "bf16 keeps fewer digits")


def _other_precision(subject: Subject) -> Iterator[Change]:
    """A shape that lacks a tuned kernel in one half precision may have one in the other."""
    if other := {"bf16": "fp16", "fp16": "bf16"}.get(subject.config["precision"]):
        yield Change({"precision": other}, f"{other} has another range and other digits")


def _more_shards(subject: Subject) -> Iterator[Change]:
    shards = list(shard_counts(subject.config["shards"]))
    shards[shards.index(min(shards))] *= 2
    # On CPU the ranks follow the shards.
    if subject.workload == "scaffold" and not (subject.on_gpu and len(subject.run.ranks) % math.prod(shards)):
        yield Change({"shards": shards}, "sums run in another order, and fewer replicas make a smaller global batch")


def _fewer_shards(subject: Subject) -> Iterator[Change]:
    shards = list(shard_counts(subject.config["shards"]))
    if subject.workload == "scaffold" and subject.on_gpu and max(shards) % 2 == 0:
        shards[shards.index(max(shards))] //= 2
        yield Change({"shards": shards}, "more replicas make a larger global batch")


def _batch(factor: float) -> Proposer:
    def scaled(subject: Subject) -> Iterator[Change]:
        # Without a count of samples, a step of another size cannot be compared.
        comparable = factor < 1 or any(epoch.samples for epoch in subject.run.epochs)
        if comparable and (knob := subject.knob(_BATCH, int)) and knob[1] * factor >= 1:
            yield Change({knob[0]: int(knob[1] * factor)}, "another batch size trains differently")

    return scaled


_ROCM, _CUDA, _GPUS = ("rocm",), ("cuda",), ("cuda", "rocm")
_PIN_MEMORY = _switch(("pin_memory",), True, gpu_only=True)
_BY_CAUSE: dict[str, tuple[Goal, tuple[Proposer, ...]]] = {
    "data_bound": ("speed", (_workers, _prefetch, _PIN_MEMORY)),
    "step_jitter": ("speed", (_workers, _prefetch)),
    "device_idle": ("speed", (_PIN_MEMORY, _batch(2), _switch(_COMPILE, True, _KERNELS))),
    "communication_bound": ("speed", (_presets(_ROCM, "rccl_fine_grain"), _batch(2), _fewer_shards)),
    "slowdown_over_time": ("speed", (_presets(_ROCM, "hardware_queues"), _presets(_GPUS, "expandable_segments"))),
    "slow_kernel": (
        "speed",
        (
            _layout,
            _switch(_AUTOTUNE, True, _KERNELS, gpu_only=True),
            _presets(_ROCM, "miopen_normal_find", numerics=_KERNELS),
            _presets(_CUDA, "cudnn_heuristic_b", numerics=_KERNELS),
            _precision,
            _other_precision,
            _more_shards,
        ),
    ),
    "slow_warmup": (
        "warmup",
        (
            _warm_cache,
            _presets(_ROCM, "miopen_no_naive", "miopen_fast_find", "miopen_no_direct", numerics=_KERNELS),
            _switch(_AUTOTUNE, False, _KERNELS, gpu_only=True),
            _switch(_COMPILE, False, _KERNELS),
            _layout,
        ),
    ),
    "out_of_memory": (
        "finish",
        (
            _presets(_GPUS, "expandable_segments"),
            _switch(_RECOMPUTE, True),
            _fewer_workers,
            _more_shards,
            _precision,
            _batch(0.5),
        ),
    ),
}
