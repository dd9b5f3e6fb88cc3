"""Where the difference between two sides comes from."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from orchestrator.analysis.compare.metrics import mean_step_seconds, samples_per_step
from orchestrator.record.run import Run

_OPERATIONS_KEPT = 10
_LIBRARY = re.compile(r"^aten::_?|(cudnn|miopen|mkldnn|native)_|^(nccl|rccl|gloo):")


@dataclass(frozen=True)
class Part:
    name: str
    baseline_seconds: float
    candidate_seconds: float

    @property
    def difference_seconds(self) -> float:
        return self.candidate_seconds - self.baseline_seconds


@dataclass(frozen=True)
class Gap:
    """Parts and operations are per step. Where batches differ, the candidate's are scaled to the baseline's batch."""

    warmup: Part | None
    parts: list[Part]  # data_wait, compute and communication, as far as they are known
    operations: list[Part]  # the largest differences first
    baseline_warnings: list[str]  # seen on that side only
    candidate_warnings: list[str]


def explain_gap(baseline: Sequence[Run], candidate: Sequence[Run]) -> Gap:
    batches = samples_per_step(baseline[0]), samples_per_step(candidate[0])
    scale = batches[0] / batches[1] if batches[0] and batches[1] else 1.0
    sides = (baseline, candidate)
    warmups = _matched([[{"warmup": run.warmups[0].seconds} for run in side if run.warmups] for side in sides], 1.0)
    operations = _matched([[_operations(run) for run in side] for side in sides], scale)
    before, after = ({seen.id for run in side for seen in run.warnings} for side in sides)
    return Gap(
        warmup=next(iter(warmups), None),
        parts=_matched([[step_parts(run) for run in side] for side in sides], scale),
        operations=sorted(operations, key=lambda part: -abs(part.difference_seconds))[:_OPERATIONS_KEPT],
        baseline_warnings=sorted(before - after),
        candidate_warnings=sorted(after - before),
    )


def _matched(sides: list[list[dict[str, float]]], scale: float) -> list[Part]:
    before, after = (
        {name: [run[name] for run in side if name in run] for name in (side[0] if side else ())} for side in sides
    )
    return [Part(name, median(before[name]), median(after[name]) * scale) for name in before if name in after]


def step_parts(run: Run) -> dict[str, float]:
    measured = [epoch for epoch in run.epochs if epoch.step_seconds and epoch.compute_seconds is not None]
    if measured:
        steps = sum(len(epoch.step_seconds) for epoch in measured)
        return {
            name: sum(seconds) / steps
            for name in ("data_wait", "compute", "communication")
            if None not in (seconds := [getattr(epoch, f"{name}_seconds") for epoch in measured])
        }
    waits = [epoch.mean_wait_seconds for epoch in run.epochs if epoch.mean_wait_seconds is not None]
    step = mean_step_seconds(run)
    return {"data_wait": fmean(waits), "compute": max(0, step - fmean(waits))} if waits and step else {}


def _operations(run: Run) -> dict[str, float]:
    """Named without the vendor's library, so that cudnn_convolution meets miopen_convolution."""
    seconds: dict[str, float] = defaultdict(float)
    for row in run.tables.get("ops") or run.tables.get("profile") or run.tables.get("collectives") or ():
        spent = row["steady_seconds"] * (row.get("calls") or 1) if row.get("steady_seconds") else row.get("seconds")
        shape = row.get("shape") or (f"{row['bytes']} B" if row.get("bytes") else None)
        if spent:
            words = (_LIBRARY.sub("", str(row["operator"])), row.get("direction"), shape)
            seconds[" ".join(str(word) for word in words if word)] += spent
    return seconds
