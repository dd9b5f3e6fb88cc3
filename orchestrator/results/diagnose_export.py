"""What a diagnosis returns. The fields are those of `sweepbench diagnose --json`."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.analysis.device_share import DeviceShare, device_share
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.analysis.diagnosis.doubts import doubts_of
from orchestrator.analysis.warning_verdicts import explain_warnings
from orchestrator.common.secrets import redact
from orchestrator.record.run import Failure, Finding, Run, Status, step_unit
from orchestrator.record.summary import summarize
from orchestrator.record.trace import TRACE_TABLES, Trace, trace_of
from orchestrator.results.documents import SCHEMA, epochs_document, json_value, warning_document
from orchestrator.warnings.catalogue import Catalogue


@dataclass(frozen=True)
class RunDiagnosis:
    """Why one run, or one log, was slow or failed."""

    id: str
    sweep: str | None
    params: dict[str, Any]
    format: str
    status: Status | None
    steps: int
    step_seconds: float | None
    step_unit: str | None
    samples_per_second: float | None
    tokens_per_second: float | None
    tokens_per: str | None  # "device" where the log says that its tokens are each device's
    warmup_seconds: float | None
    epochs: list[dict[str, Any]] = field(repr=False)
    unfinished_epoch: dict[str, Any] | None
    warnings: list[dict[str, Any]] = field(repr=False)
    findings: list[Finding]
    doubts: list[str]  # what is amiss in a run without findings, and too little for one
    failure: Failure | None
    notes: list[str]
    tables: dict[str, list[dict[str, Any]]] = field(repr=False)
    trace: Trace | None = field(repr=False)
    device_share: DeviceShare | None = field(repr=False)
    # These two are not in the JSON.
    run: Run = field(repr=False)
    catalogue: Catalogue = field(repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        """Return what `sweepbench diagnose --json` prints."""
        public = {name: value for name, value in vars(self).items() if name not in ("run", "catalogue")}
        return json_value({"schema": SCHEMA, **public})


@dataclass
class TrialFinding(Finding):
    trial: str = field(kw_only=True)  # the id of the trial that it concerns


@dataclass(frozen=True)
class SweepDiagnosis:
    """The diagnosis of each trial, and all their findings in one list."""

    sweep: str | None
    trials: list[RunDiagnosis] = field(repr=False)
    findings: list[TrialFinding]

    def to_dict(self) -> dict[str, Any]:
        """Return what `sweepbench diagnose --json` prints."""
        trials = [trial.to_dict() for trial in self.trials]
        return {"schema": SCHEMA, "sweep": self.sweep, "trials": trials, "findings": json_value(self.findings)}


def describe_run(run: Run, findings: list[Finding], catalogue: Catalogue) -> RunDiagnosis:
    summary = summarize(run)
    tokens, device_tokens = summary.tokens_per_second, run.metrics.get("device_tokens_per_second")
    explained = explain_warnings(run, findings, catalogue)
    knows_unit = summary.step_seconds and run.facts.get("step_unit") != "unknown"
    return RunDiagnosis(
        id=run.id,
        sweep=run.sweep,
        params=redact(run.params),
        format=run.format,
        status=run.status,
        steps=summary.steps,
        step_seconds=summary.step_seconds,
        step_unit=step_unit(run) if knows_unit else None,
        samples_per_second=summary.samples_per_second,
        tokens_per_second=tokens or device_tokens,
        tokens_per="device" if device_tokens and not tokens else None,
        warmup_seconds=summary.warmup_seconds,
        epochs=epochs_document(run),
        unfinished_epoch=_unfinished_epoch(run),
        warnings=[
            warning_document(each.warning) | {"verdict": each.verdict, "meaning": each.meaning, "remedy": each.remedy}
            for each in explained
        ],
        findings=findings,
        doubts=[] if findings else doubts_of(Case(run, catalogue), {each.verdict for each in explained}),
        failure=run.failure,
        notes=run.notes,
        tables={name: rows for name, rows in run.tables.items() if name not in TRACE_TABLES},
        trace=trace_of(run),
        device_share=device_share(run),
        run=run,
        catalogue=catalogue,
    )


def describe_sweep(trials: list[RunDiagnosis]) -> SweepDiagnosis:
    findings = [TrialFinding(**vars(finding), trial=trial.id) for trial in trials for finding in trial.findings]
    return SweepDiagnosis(trials[0].sweep if trials else None, trials, findings)


def _unfinished_epoch(run: Run) -> dict[str, Any] | None:
    last = run.epochs[-1] if run.epochs else None
    if not last or last.complete:
        return None
    return {
        "epoch": last.epoch,
        "step": last.last_step,
        "total_steps": last.total_steps,
        "remaining_seconds": last.remaining_seconds,
    }
