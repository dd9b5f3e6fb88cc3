"""The runs of a report: their names, which are repeats of each other, and which are drawn."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.compare.conditions import circumstances, settings
from orchestrator.analysis.compare.metrics import mean_step_seconds
from orchestrator.analysis.diagnosis import diagnose_all
from orchestrator.common.secrets import redact
from orchestrator.common.text import params_text
from orchestrator.record.run import Finding, Run
from orchestrator.record.summary import Summary, summarize

_NAMED = 6


@dataclass(frozen=True, eq=False)
class Trial:
    run: Run
    name: str  # unique within the report
    point: str  # its swept values
    findings: list[Finding]
    summary: Summary
    mean_step_seconds: float | None

    @property
    def label(self) -> str:
        return f"{self.name} {self.point}".strip()


def describe_trials(runs: Sequence[Run]) -> list[Trial]:
    one_sweep = len({run.sweep for run in runs}) == 1
    return [
        Trial(
            run,
            run.id if one_sweep else run.reference,
            params_text(redact(run.params)),
            findings,
            summarize(run),
            mean_step_seconds(run),
        )
        for run, findings in diagnose_all(runs)
    ]


def typical_trials(trials: Sequence[Trial]) -> list[Trial]:
    """Of each point's repeats, the one with the median step. Those that ended well speak for the others."""
    points: dict[str, list[Trial]] = defaultdict(list)
    for trial in trials:
        run = trial.run
        points[json.dumps([run.sweep, settings(run), circumstances(run)], sort_keys=True, default=str)].append(trial)
    chosen = []
    for repeats in points.values():
        finished = [trial for trial in repeats if trial.run.status == "succeeded"] or repeats
        chosen.append(sorted(finished, key=lambda trial: trial.mean_step_seconds or 0)[(len(finished) - 1) // 2])
    return chosen


def worst_by_cause(trials: Sequence[Trial]) -> dict[str, tuple[Trial, Finding]]:
    """The trial that each cause cost most. Faults, which have no cost, come first."""
    found = [(trial, finding) for trial in trials for finding in trial.findings]
    worst: dict[str, tuple[Trial, Finding]] = {}
    for trial, finding in sorted(found, key=lambda pair: -(pair[1].cost_seconds or float("inf"))):
        worst.setdefault(finding.cause, (trial, finding))
    return worst


def featured(trials: Sequence[Trial], most: int, causes: Sequence[str] | None = None) -> list[Trial]:
    """All, if they fit. Else the worst case of each cause, then typical trials spread from slowest to fastest."""
    if len(trials) <= most:
        return list(trials)
    worst = [trial for cause, (trial, _) in worst_by_cause(trials).items() if causes is None or cause in causes]
    chosen = list(dict.fromkeys(worst))[: most - 1]
    others = [trial for trial in typical_trials(trials) if trial not in chosen]
    others.sort(key=lambda trial: -(trial.mean_step_seconds or 0))
    room = min(most - len(chosen), len(others))
    chosen += [others[index * (len(others) - 1) // max(1, room - 1)] for index in range(room)]
    return [trial for trial in trials if trial in chosen]


def names_text(trials: Sequence[Trial]) -> str:
    names = ", ".join(trial.name for trial in trials[:_NAMED])
    return f"{names} and {len(trials) - _NAMED:,} more" if trials[_NAMED:] else names
