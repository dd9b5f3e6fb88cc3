"""One number for each trial."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from statistics import fmean

from orchestrator.analysis.commands import step_unit
from orchestrator.common.errors import UserError
from orchestrator.record.energy import samples_per_joule
from orchestrator.record.run import Epoch, Run
from orchestrator.record.summary import epoch_metrics, summarize, training_seconds

DEFAULTS = ("samples_per_second", "mean_step_seconds", "epoch_seconds")
_LOWER_ENDINGS = ("seconds", "_bytes", "_joules", "_ms", "_us", "time", "latency", "warnings", "perplexity")
_LOWER_WORDS = ("loss", "error")


def run_metrics(run: Run) -> dict[str, float]:
    """Times and rates are means over the epochs. Other metrics, such as the loss, are the last epoch's."""
    by_name: dict[str, list[float]] = {}
    for epoch in run.epochs:
        for name, value in epoch_metrics(epoch).items():
            if value is not None:
                by_name.setdefault(name, []).append(value)
    figures = {name: fmean(values) if _is_cost_or_rate(name) else values[-1] for name, values in by_name.items()}
    derived = {"mean_step_seconds": mean_step_seconds(run), "samples_per_joule": samples_per_joule(run)}
    whole = asdict(summarize(run)) | derived | run.metrics
    figures |= {name: value for name, value in whole.items() if value is not None}
    if step_unit(run) == "sample":  # under names of their own, so that they never meet the time of a batch
        figures = {name.replace("step_seconds", "sample_seconds"): value for name, value in figures.items()}
    return {name: value for name, value in figures.items() if math.isfinite(value) and value > 0}


def mean_step_seconds(run: Run) -> float | None:
    """Unlike the median, the mean holds the stalls."""
    timed = [(seconds, len(epoch.step_seconds) or 1) for epoch in run.epochs if (seconds := _mean_step(epoch))]
    return sum(seconds * steps for seconds, steps in timed) / sum(steps for _, steps in timed) if timed else None


def _mean_step(epoch: Epoch) -> float | None:
    if epoch.mean_step_seconds or not epoch.step_seconds:
        return epoch.mean_step_seconds
    if epoch.step_numbers and epoch.step_numbers[0] <= 1 and len(epoch.step_seconds) > 1:
        return fmean(epoch.step_seconds[1:])  # a log's first step holds its warm-up
    return training_seconds(epoch) / len(epoch.step_seconds)


def samples_per_step(run: Run) -> float | None:
    """Over all ranks."""
    stated = run.facts.get("global_batch_size")
    if isinstance(stated, int) and stated > 0:
        return stated
    counted = [epoch for epoch in run.epochs if epoch.samples and epoch.step_seconds]
    steps = sum(len(epoch.step_seconds) for epoch in counted)
    return sum(epoch.samples or 0 for epoch in counted) / steps if counted else None


def choose_metric(metric: str | None, figures: Sequence[dict[str, float]]) -> str:
    """By default the first of DEFAULTS that most runs have."""
    known = sorted({name for each in figures for name in each})
    if metric and known and metric not in known:
        raise UserError(f"no run has a metric {metric} above 0. They have: {', '.join(known)}.")
    return metric or max(DEFAULTS, key=lambda name: sum(name in each for each in figures))


def higher_is_better(metric: str) -> bool:
    return not (metric.endswith(_LOWER_ENDINGS) or any(word in metric for word in _LOWER_WORDS))


def _is_cost_or_rate(name: str) -> bool:
    return name.endswith(("_seconds", "_second"))
