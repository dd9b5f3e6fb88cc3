"""Where a step's time goes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.compare.gap import step_parts
from orchestrator.report.trials import Trial, typical_trials

PARTS = ("compute", "communication", "data_wait")


@dataclass(frozen=True)
class Breakdown:
    trial: Trial
    step_seconds: float
    shares: dict[str, float]  # of the parts that are known


def breakdowns(trials: Sequence[Trial]) -> list[Breakdown]:
    """One for each point, the smallest share of compute first."""
    found = []
    for trial in typical_trials([trial for trial in trials if step_parts(trial.run)]):
        parts = step_parts(trial.run)
        if 0 < (total := sum(parts.values())) < math.inf:
            found.append(Breakdown(trial, total, {name: parts[name] / total for name in PARTS if name in parts}))
    return sorted(found, key=lambda each: each.shares.get("compute", 0))
