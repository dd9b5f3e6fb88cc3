"""Runs compared by one key."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean as geometric_mean_of
from typing import Any

from orchestrator.analysis.compare.caveats import batches_differ, differences
from orchestrator.analysis.compare.conditions import gpu_count
from orchestrator.analysis.compare.gap import Gap, explain_gap
from orchestrator.analysis.compare.losses import loss_disagreement
from orchestrator.analysis.compare.metrics import choose_metric, higher_is_better, run_metrics
from orchestrator.analysis.compare.pairing import Pairing, Side, choose_baseline, disagreements, partners, varying_keys
from orchestrator.analysis.compare.ratio import TOLERANCE, Ratio, geometric_mean, ratio_of, scaled
from orchestrator.analysis.compare.scaling import Scaling, scaling_of
from orchestrator.common.errors import UserError
from orchestrator.common.text import value_text
from orchestrator.record.run import Run

# Sides that differ in one of these are not meant to learn the same.
_OTHER_TASK = ("seed", "workload", "workload.model", "workload.data", "workload.problem_scale", "dataset_fingerprint")


@dataclass(frozen=True)
class Measured:
    """One side of a row."""

    value: float  # the geometric mean of `values`
    values: list[float]  # the metric of each trial
    runs: list[str]  # their references
    circumstances: dict[str, Any]  # device, versions, dataset


@dataclass(frozen=True)
class Row:
    params: dict[str, Any]  # what tells this point from the others
    candidate: Any
    ratio: Ratio
    baseline_side: Measured
    candidate_side: Measured
    per_gpu: Ratio | None  # where the counts differ
    scaling: Scaling | None
    differences: dict[str, tuple[Any, Any]]  # beside the key: the baseline's value, and the candidate's
    loss_disagreement: str | None
    gap: Gap


@dataclass(frozen=True)
class Unpaired:
    params: dict[str, Any]
    value: Any
    runs: list[str]
    reason: str
    failed: bool = False


@dataclass(frozen=True)
class Overall:
    candidate: Any
    points: int
    ratio: Ratio


@dataclass(frozen=True)
class Comparison:
    by: str
    baseline: Any
    metric: str
    higher_is_better: bool
    tolerance: float
    rows: list[Row] = field(default_factory=list)
    overall: list[Overall] = field(default_factory=list)  # the geometric mean of each candidate's rows
    unpaired: list[Unpaired] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare(
    runs: Sequence[Run],
    by: str,
    baseline: Any = None,
    metric: str | None = None,
    tolerance: float = TOLERANCE,
    ignore: Collection[str] = (),
) -> Comparison:
    """Partners may differ in the keys of `ignore`. Raises UserError for a key, baseline or metric that no run has."""
    runs = list({run.reference: run for run in runs}.values())
    if not runs:
        raise UserError("there are no runs to compare.")
    pairing = Pairing(runs, by, ignore)
    values = pairing.values(runs)
    if len(values) < 2:
        raise UserError(f"these runs all have the same {pairing.by}. {pairing.choices_text()}")
    figures = {run.reference: run_metrics(run) for run in runs if run.status in (None, "succeeded")}
    metric = choose_metric(metric, list(figures.values()))
    empty = Comparison(pairing.by, choose_baseline(values, baseline, by), metric, higher_is_better(metric), tolerance)
    return _Builder(
        empty, pairing, runs, {name: each[metric] for name, each in figures.items() if metric in each}
    ).build()


class _Builder:
    def __init__(self, empty: Comparison, pairing: Pairing, runs: list[Run], figures: dict[str, float]) -> None:
        self._empty, self._pairing, self._figures = empty, pairing, figures
        self._sides = pairing.sides([run for run in runs if run.reference in figures])
        self._unmeasured = [run for run in runs if run.reference not in figures]
        self._shown = pairing.naming_keys(self._sides)

    def build(self) -> Comparison:
        baselines = [side for side in self._sides if self._is_baseline(side)]
        candidates = [side for side in self._sides if not self._is_baseline(side)]
        pairs = [(partner, side) for side in candidates for partner in partners(side, baselines)]
        paired = {id(side) for pair in pairs for side in pair}
        rows = [self._row(*pair) for pair in pairs]
        lonely = [
            self._lonely(side, candidates if self._is_baseline(side) else baselines)
            for side in self._sides
            if id(side) not in paired
        ]
        unpaired = lonely + [self._without_result(run) for run in self._unmeasured]
        return replace(self._empty, rows=rows, overall=self._overall(rows), unpaired=unpaired, notes=self._notes())

    def _is_baseline(self, side: Side) -> bool:
        return value_text(side.value) == value_text(self._empty.baseline)

    def _params(self, point: dict[str, Any]) -> dict[str, Any]:
        return {key: point[key] for key in self._shown if key in point}

    def _unlike(self, side: Side) -> dict[str, Any]:
        """What sets a side apart from other runs of the same point and value."""
        siblings = [other for other in self._sides if other.value == side.value and other.point == side.point]
        own = side.followers | side.circumstances
        return {key: own.get(key) for key in varying_keys([each.followers | each.circumstances for each in siblings])}

    def _measured(self, side: Side) -> Measured:
        references = [run.reference for run in side.runs]
        values = [self._figures[reference] for reference in references]
        return Measured(geometric_mean_of(values), values, references, side.circumstances)

    def _row(self, baseline: Side, candidate: Side) -> Row:
        asked, before, after = self._empty, self._measured(baseline), self._measured(candidate)
        ratio = ratio_of(
            before.values, after.values, higher_is_better=asked.higher_is_better, tolerance=asked.tolerance
        )
        gpus = gpu_count(baseline.runs[0]), gpu_count(candidate.runs[0])
        per_gpu = None
        if gpus[0] and gpus[1] and gpus[0] != gpus[1] and asked.metric.endswith(("_per_second", "epoch_seconds")):
            per_gpu = scaled(ratio, gpus[0] / gpus[1], asked.tolerance)
        others = differences(self._pairing, baseline, candidate)
        same_task = not batches_differ(baseline, candidate) and not {asked.by, *others} & set(_OTHER_TASK)
        unlike = {f"baseline.{key}": value for key, value in self._unlike(baseline).items()} | self._unlike(candidate)
        return Row(
            params=self._params(baseline.point | candidate.point) | unlike,
            candidate=candidate.value,
            ratio=ratio,
            baseline_side=before,
            candidate_side=after,
            per_gpu=per_gpu,
            scaling=scaling_of(asked.by, baseline.runs, candidate.runs),
            differences=others,
            loss_disagreement=loss_disagreement(baseline.runs, candidate.runs) if same_task else None,
            gap=explain_gap(baseline.runs, candidate.runs),
        )

    def _overall(self, rows: list[Row]) -> list[Overall]:
        overall = []
        for text, candidate in {value_text(row.candidate): row.candidate for row in rows}.items():
            own = [row for row in rows if value_text(row.candidate) == text]
            uses = Counter(side.runs[0] for row in own for side in (row.baseline_side, row.candidate_side))
            if max(uses.values()) == 1:  # otherwise the mean would pool what was kept apart
                mean = geometric_mean([row.ratio for row in own], self._empty.tolerance)
                overall.append(Overall(candidate, len(own), mean))
        return overall

    def _lonely(self, side: Side, others: list[Side]) -> Unpaired:
        nearest = min(others, key=lambda other: len(disagreements(side, other)), default=None)
        if nearest is None:
            reason = "no partner: the other side has no result"
        elif keys := disagreements(side, nearest):
            reason = f"no partner: the nearest differs in {', '.join(keys[:4])}{' and more' if keys[4:] else ''}"
        else:
            reason = "no partner: another run of this point is more like the other side"
        params = self._params(side.point) | self._unlike(side)
        return Unpaired(params, side.value, [run.reference for run in side.runs], reason)

    def _without_result(self, run: Run) -> Unpaired:
        if run.status in (None, "succeeded"):
            reason = f"it has no {self._empty.metric}"
        else:
            reason = f"{run.status}: {run.reason.splitlines()[0]}" if run.reason else str(run.status)
        params = self._params(self._pairing.point(run))
        return Unpaired(params, self._pairing.value(run), [run.reference], reason, failed=run.status == "failed")

    def _notes(self) -> list[str]:
        return list(
            dict.fromkeys(
                f"Runs with {self._empty.by}={value_text(side.value)} differ in {', '.join(keys)}, and are not pooled."
                for side in self._sides
                if (keys := self._unlike(side))
            )
        )
