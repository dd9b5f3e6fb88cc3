"""What a log shows to be amiss with too few lines, or too faintly, for a rule to name a cause."""

import numpy as np

from orchestrator.analysis.diagnosis.case import Case
from orchestrator.analysis.diagnosis.data_bound import data_waits
from orchestrator.analysis.diagnosis.slowdown_over_time import only_work_differs
from orchestrator.common.text import duration, number
from orchestrator.record.run import ALARM

_UNEVEN_RATIO, _UNEVEN_SHARE, _LONG_STALL_SECONDS = 2.0, 0.1, 30.0
_WAITING_SHARE = 0.3
_DRIFT_RATIO, _FEWEST_FOR_DRIFT = 1.25, 6


def doubts_of(case: Case, verdicts: set[str]) -> list[str]:
    """List what keeps a run without a finding from passing for a healthy one. `verdicts` are those of its warnings."""
    doubts = _doubts_of_log(case) if case.is_log else []
    if case.run.facts.get(ALARM):
        doubts.append("Something may be amiss, as the notes say.")
    elif "survived" in verdicts and not case.run.status:
        doubts.append("A message among the warnings may have ended the run.")
    if "cannot_tell" in verdicts:
        doubts.append("A warning may bear on the speed, which these timings cannot tell.")
    return doubts


def _doubts_of_log(case: Case) -> list[str]:
    of_pace = ""
    if not only_work_differs(case):
        steps = [seconds for each in case.epochs for seconds in each.seconds.tolist()]
        of_pace = _unevenness(case, steps) or _drift(case, steps)
    return [doubt for doubt in (of_pace, _waiting(case), _validation_loss(case)) if doubt]


def _unevenness(case: Case, steps: list[float]) -> str:
    """Describe a log's steps, epochs or rates if they lie far apart."""
    first = case.run.epochs[0].step_seconds[:1] if case.run.epochs else []
    # The rules leave the first step out. It tells if it is the quickest, or very long and not known to be a warm-up.
    is_long = not case.run.warmups and max(first, default=0) >= _LONG_STALL_SECONDS
    telling = [seconds for seconds in first if is_long or seconds < min(steps, default=0)]
    for name, times in (("Steps", steps + telling), ("Epochs", [*case.epoch_seconds.values()])):
        if _are_uneven(times):
            return f"{name} are uneven: they take from {duration(min(times))} to {duration(max(times))}."
    rates = [rate for epoch in case.run.epochs for rate in epoch.step_rates][1:]
    if _are_uneven([1 / rate for rate in rates]):
        return f"The rate is uneven: it lies between {number(min(rates))} and {number(max(rates))} samples/s."
    return ""


def _are_uneven(times: list[float]) -> bool:
    if not times:
        return False
    quick = float(np.quantile(times, 0.1, method="lower"))
    lost = [seconds - quick for seconds in times if seconds >= _UNEVEN_RATIO * quick]
    return sum(lost) >= _UNEVEN_SHARE * sum(times) or max(lost, default=0) >= _LONG_STALL_SECONDS


def _drift(case: Case, steps: list[float]) -> str:
    for name, times in (("Steps", steps), ("Epochs", [*case.epoch_seconds.values()])):
        if len(times) >= _FEWEST_FOR_DRIFT:
            ends = max(2, len(times) // 8)
            early, late = float(np.median(times[:ends])), float(np.median(times[-ends:]))
            if late >= _DRIFT_RATIO * early and min(times[-ends:]) > early:
                return f"{name} take {duration(early)} at first, and {duration(late)} at the end."
    return ""


def _waiting(case: Case) -> str:
    _, waited, total = data_waits(case)
    if waited <= _WAITING_SHARE * total:
        return ""
    return f"The steps shown wait for data {min(1, waited / total):.0%} of the time, but too few of them do to be sure."


def _validation_loss(case: Case) -> str:
    is_finite = all(np.isfinite(epoch.metrics.get("val_loss", 0)) for epoch in case.run.epochs)
    return "" if is_finite else "A validation loss is not finite."
