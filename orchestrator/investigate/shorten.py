"""Trials just long enough to show what the findings show."""

import math
from dataclasses import dataclass, field
from typing import Any

from orchestrator.analysis.compare.metrics import mean_step_seconds
from orchestrator.investigate.remedies import Subject
from orchestrator.record.summary import summarize

_FEWEST_STEPS, _ENOUGH_STEPS = 5, 30  # enough to outlast what a loader has fetched ahead
_WARMUP_BATCHES = 5


@dataclass
class Shortening:
    values: dict[str, Any]  # the same for the original and for each remedy
    trial_seconds: float | None  # warm-up and timed steps, at the recorded pace
    notes: list[str] = field(default_factory=list)


def shorten(subject: Subject, causes: set[str], timed_seconds: float) -> Shortening:
    """`timed_seconds` is what each trial's timed steps should take."""
    run, summary = subject.run, summarize(subject.run)
    values, notes = _without_side_effects(subject), []
    warmup_seconds = summary.warmup_seconds or 0.0
    if "slow_warmup" in causes:
        if subject.config["kernel_cache"] == "user":
            values["kernel_cache"] = "cold"
            notes.append("Trials start from empty kernel caches, as a first run does. Your own may be warm by now.")
    elif subject.workload == "scaffold" and (subject.config["workload"]["warmup_batches"] or 64) > _WARMUP_BATCHES:
        values["workload.warmup_batches"] = _WARMUP_BATCHES
        warmup_seconds = sum(run.warmups[0].step_seconds[:_WARMUP_BATCHES]) if run.warmups else 0.0
    if "slowdown_over_time" in causes or (run.failure and (run.failure.epoch or 1) > 1):
        notes.append("Trials run as far as the original did, since what was found takes time to show.")
        epochs = max(len(run.epochs), (run.failure and run.failure.epoch) or 1)
        return Shortening(values | {"epochs": epochs}, warmup_seconds + epochs * (summary.epoch_seconds or 0), notes)
    length, seconds = _length(subject, timed_seconds)
    return Shortening(values | length, None if seconds is None else warmup_seconds + seconds, notes)


def _without_side_effects(subject: Subject) -> dict[str, Any]:
    """A short trial must not continue from the user's checkpoints, or write over them."""
    wanted: dict[str, Any] = {"profile": False} if subject.config["profile"] else {}
    if subject.workload == "scaffold":
        safe = {"checkpoint_interval": -1, "train_from_scratch": True, "datagen_from_scratch": False}
        wanted |= {f"workload.{key}": value for key, value in safe.items() if subject.config["workload"][key] != value}
    return wanted


def _length(subject: Subject, timed_seconds: float) -> tuple[dict[str, Any], float | None]:
    run, step_seconds = subject.run, mean_step_seconds(subject.run)
    per_epoch = max((len(epoch.step_seconds) for epoch in run.epochs), default=0)
    cap = _step_cap_key(subject, per_epoch)
    if not step_seconds or not per_epoch:
        built_in = cap == "workload.max_steps" and not subject.config["workload"]["max_steps"]
        return {"epochs": 1} | ({cap: _FEWEST_STEPS} if cap and built_in else {}), summarize(run).epoch_seconds
    affordable = math.ceil(timed_seconds / step_seconds)
    steps = max(affordable, min(_ENOUGH_STEPS, 3 * affordable), _FEWEST_STEPS)
    if cap and steps < per_epoch:
        return {"epochs": 1, cap: steps}, steps * step_seconds
    epochs = min(math.ceil(steps / per_epoch), len(run.epochs))
    return {"epochs": epochs}, epochs * (summarize(run).epoch_seconds or per_epoch * step_seconds)


def _step_cap_key(subject: Subject, per_epoch: int) -> str | None:
    """A param counts as the steps of an epoch only if the record bears that out."""
    if "max_steps" in subject.config["workload"]:
        return "workload.max_steps"
    knob = subject.knob(("max_steps", "steps", "steps_per_epoch"), int)
    return knob[0] if knob and per_epoch and 0 <= knob[1] - per_epoch <= subject.config["warmup_steps"] else None
