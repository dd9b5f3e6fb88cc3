"""The metrics that runs are compared by: one number for each trial, and what it means."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Literal

from orchestrator.analysis.workload import workload_classes
from orchestrator.common.errors import UserError
from orchestrator.record.energy import samples_per_joule
from orchestrator.record.run import Epoch, Run, is_cut, step_unit
from orchestrator.record.summary import epoch_metrics, first_steps_abound, summarize
from orchestrator.record.trace import trace_of
from workloads.config.metrics import COMMON_METRICS, DURATION, SECONDS, Metric
from workloads.contract.epochs import counted_epochs, training_seconds

DEFAULTS = (
    *("tokens_per_second", "samples_per_second", "mean_step_seconds", "epoch_seconds"),
    *("trace_step_seconds", "trace_span_seconds"),
    *("trace_busy_step_seconds", "trace_busy_seconds"),  # a profiler's summary has no span
)
EVERY_CHECK = "rate"  # stands for all the rates by which nodes are checked
Better = Literal["higher", "lower"]

_STEP_PARTS = ("data_wait", "compute", "communication", "remainder")  # an epoch has the sum of each
_TIME = re.compile(r"(?:seconds|time|latency|duration)(?:_|$)|(?:^|_)(?:secs?|ms|us|ns|minutes|hours)(?:_|$)")
_RATE = re.compile(r"(?:_per_|/)(?:seconds?|secs?|s|ms|minute|hour)$|throughput")
_COST = re.compile(r"loss|error|(?:_bytes|_joules|warnings|perplexity)$|(?:epochs|steps)_to_|(?:bytes|joules)_per_")


def run_metrics(run: Run) -> dict[str, float]:
    """Return each positive metric of a run: the mean over the epochs or the last epoch's value, as it is declared."""
    by_name: dict[str, list[float]] = {}
    for epoch in counted_epochs(run.epochs):
        sums = {f"{part}_seconds" for part in (*_STEP_PARTS, *epoch.communication)} if is_cut(run, epoch) else set()
        for name, value in epoch_metrics(epoch).items():
            if value is not None and name not in sums:
                by_name.setdefault(name, []).append(value)
    figures = {
        name: fmean(values) if describe_metric(name, [run]).over_epochs == "mean" else values[-1]
        for name, values in by_name.items()
    }
    derived = {"mean_step_seconds": mean_step_seconds(run), "samples_per_joule": samples_per_joule(run)}
    if (trace := trace_of(run)) and trace.steps:
        derived["trace_step_seconds"] = None if trace.is_summary else trace.span_seconds / trace.steps
        derived["trace_busy_step_seconds"] = trace.busy_seconds / trace.steps
    whole = asdict(summarize(run)) | derived | run.metrics
    if run.stopped_by in ("seconds", "within"):  # then it says when the trial was ended, and not what its work took
        del whole["wall_seconds"]
    figures |= {name: value for name, value in whole.items() if value is not None}
    if step_unit(run) == "sample":  # under names of their own, so that they never meet the time of a batch
        figures = {name.replace("step_seconds", "sample_seconds"): value for name, value in figures.items()}
    return {name: value for name, value in figures.items() if math.isfinite(value) and value > 0}


def mean_step_seconds(run: Run) -> float | None:
    """Return the mean time of a step, which unlike the median includes the stalls."""
    epochs = counted_epochs(run.epochs)
    if first_steps_abound(run):
        epochs = [epoch for epoch in epochs if epoch.step_numbers not in ([0], [1])]
    timed = [(seconds, len(epoch.step_seconds) or 1) for epoch in epochs if (seconds := _mean_step(epoch))]
    return sum(seconds * steps for seconds, steps in timed) / sum(steps for _, steps in timed) if timed else None


def _mean_step(epoch: Epoch) -> float | None:
    if epoch.mean_step_seconds or not epoch.step_seconds:
        return epoch.mean_step_seconds
    if epoch.step_numbers and epoch.step_numbers[0] <= 1 and len(epoch.step_seconds) > 1:
        return fmean(epoch.step_seconds[1:])  # a log's first step holds its warm-up
    return training_seconds(epoch) / len(epoch.step_seconds)


def samples_per_step(run: Run) -> float | None:
    """Return the samples that all ranks together handle in a step."""
    stated = run.facts.get("global_batch_size")
    if isinstance(stated, int) and stated > 0:
        return stated
    return _per_step(run, "samples")


def tokens_per_step(run: Run) -> float | None:
    return _per_step(run, "tokens")


def step_sizes(one: Run, other: Run) -> tuple[str, float, float] | None:
    """Return the best measure of a step's work that two runs share, tokens or samples, and each one's count."""
    for unit, read in (("tokens", tokens_per_step), ("samples", samples_per_step)):
        if (ours := read(one)) and (theirs := read(other)):
            return unit, ours, theirs
    return None


def _per_step(run: Run, count: str) -> float | None:
    counted = [epoch for epoch in counted_epochs(run.epochs) if getattr(epoch, count) and epoch.step_seconds]
    steps = sum(len(epoch.step_seconds) for epoch in counted)
    return sum(getattr(epoch, count) for epoch in counted) / steps if counted else None


def choose_metric(metric: str | None, figures: Sequence[dict[str, float]]) -> str:
    """Return the metric that was asked for, or else the first of DEFAULTS that most runs have."""
    known = sorted({name for each in figures for name in each})
    if metric and known and metric not in known:
        raise UserError(f"no run has a metric {metric} above 0. They have: {', '.join(known)}.")
    bandwidths = [name for name in known if name.endswith("_bus_gigabytes_per_second")]  # all that nccl-tests gives
    return metric or max([*DEFAULTS, *bandwidths], key=lambda name: sum(name in each for each in figures))


def describe_metric(name: str, runs: Iterable[Run] = ()) -> Metric:
    """Return a metric's declaration, or a guess from its name where nothing declares it."""
    return declared_metric(name, runs) or _guess_metric(name)


def declared_metric(name: str, runs: Iterable[Run] = ()) -> Metric | None:
    """Look a metric up among the common ones, then among those that the runs' workloads declare, then their phases."""
    if name in COMMON_METRICS:
        return COMMON_METRICS[name]
    if name.startswith("trace_") and name.endswith("_seconds"):
        return DURATION
    phase = name.removesuffix("_seconds") if name.endswith("_seconds") else None
    for run in runs:
        for cls in workload_classes(run):
            if name in cls.metrics:
                return cls.metrics[name]
        if any(phase in epoch.phases or phase in epoch.communication for epoch in run.epochs):
            return DURATION
    return None


def higher_is_better(name: str, runs: Iterable[Run] = ()) -> bool:
    return describe_metric(name, runs).better == "higher"


def measures_speed(name: str, unit: str, is_higher_better: bool) -> bool:
    """Say whether a metric is a rate or a time. Only then is a ratio of it a speed-up."""
    if is_higher_better:
        return name == EVERY_CHECK or bool(_RATE.search(name.lower()))
    return unit == SECONDS


def _guess_metric(name: str) -> Metric:
    """Go by the spelling, which is all that is known of what a user's code or another tool's log reports."""
    spelling = name.lower()
    is_rate, is_time = bool(_RATE.search(spelling)), bool(_TIME.search(spelling))
    is_cost = not is_rate and (is_time or bool(_COST.search(spelling)))
    return Metric(
        unit=SECONDS if name.endswith("_seconds") and not is_rate else "",
        better="lower" if is_cost else "higher",
        over_epochs="mean" if is_rate or is_time else "last",
        scales_with_gpus=name.endswith(("_per_second", "epoch_seconds")),
    )
