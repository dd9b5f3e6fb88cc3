"""Whether two sides learnt the same. A faster wrong result is no win."""

import math
from collections.abc import Sequence
from statistics import fmean

from orchestrator.common.text import number
from orchestrator.record.run import Run

_TOLERANCE = 0.05
_FLOOR_OF_FIRST_LOSS = 0.25  # a loss near 0 would otherwise make any difference large


def loss_disagreement(baseline: Sequence[Run], candidate: Sequence[Run]) -> str | None:
    """The widest gap beyond the tolerance and the scatter of the repeats, in words."""
    curves = [[_curve(run) for run in side] for side in (baseline, candidate)]
    gaps, floor = [], None
    for position in range(min(len(curve) for side in curves for curve in side)):
        before, after = ([curve[position] for curve in side] for side in curves)
        finite = [all(map(math.isfinite, side)) for side in (before, after)]
        if finite[0] != finite[1]:
            return f"the {'candidate' if finite[0] else 'baseline'}'s loss is not finite in its epoch {position + 1}"
        if not all(finite):
            break
        floor = _FLOOR_OF_FIRST_LOSS * abs(fmean(before)) if floor is None else floor
        allowed = _TOLERANCE * max(abs(fmean(before)), floor) + max(before) - min(before) + max(after) - min(after)
        gaps.append((abs(fmean(after) - fmean(before)) - allowed, position, fmean(before), fmean(after)))
    excess, position, before_mean, after_mean = max(gaps, default=(0.0, 0, 0.0, 0.0))
    if excess <= 0:
        return None
    return f"the loss is {number(after_mean)} against the baseline's {number(before_mean)} in epoch {position + 1}"


def _curve(run: Run) -> list[float]:
    return [epoch.metrics["loss"] for epoch in run.epochs if epoch.complete and "loss" in epoch.metrics]
