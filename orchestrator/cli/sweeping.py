"""What the commands that run trials share: start a sweep, see it through, and say how it went."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from orchestrator.analysis.diagnosis import diagnose, diagnose_all, sweep_findings
from orchestrator.cli.documents import sweep_document
from orchestrator.cli.output import console, print_json
from orchestrator.cli.progress import ProgressDisplay
from orchestrator.cli.results_view import print_next_steps, print_results
from orchestrator.clusters.registry import cluster_kind, known_nodes, pending_jobs
from orchestrator.common.errors import UserError
from orchestrator.common.text import counted
from orchestrator.driver.create import Files, create_sweep
from orchestrator.driver.work import Work, planned_configs
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.fit import fit_plan, require_possible
from orchestrator.plan.schema import TrackingSettings
from orchestrator.plan.trial import Plan
from orchestrator.record.run import Run
from orchestrator.schedule.control import INTERRUPTED_STATUS, Control
from orchestrator.tracking.live import LiveTracking
from orchestrator.tracking.uri import resolve_uri
from orchestrator.warnings.catalogue import load_catalogue

_PATIENCE_WHEN_STOPPED_SECONDS = 5.0


def begin_sweep(plan: Plan, out: Path | None = None, recorded_files: Files | None = None) -> tuple[Work, str]:
    """Check all that can be checked, and only then make the folder. Also gives the tracking URI with its secrets."""
    fit_plan(plan, known_nodes)
    require_possible(plan)
    load_catalogue()
    configs = planned_configs(plan)
    first = next(iter(configs.values()))
    cluster_kind(first.cluster.kind).check(configs, out)
    uri = resolve_uri(first.tracking.uri)
    return Work(create_sweep(plan, configs, uri, out, recorded_files), configs, Control()), uri


def carry_out(work: Work, uri: str | None = None, *, track_live: bool = True, track_until: float | None = None) -> None:
    """Run the trials, with progress on standard error and MLflow following. The caller has claimed the folder.

    Without `track_live`, MLflow is filled after the trials. It is not waited for beyond `track_until`, a reading of
    `time.monotonic`.
    """
    folder, control = work.folder, work.control
    display = ProgressDisplay(folder, list(work.configs))
    control.notify = display.say
    display.say(f"Sweep {folder.id}: {counted(len(work.configs), 'trial')} to run")
    if work.detach:
        with control.stopped_by_signals():
            cluster_kind(work.cluster.kind).run(work)
        return
    patience = folder.trials[0].config.get("tracking", {}).get("wait_seconds", TrackingSettings().wait_seconds)
    with ExitStack() as stack, display.shown():
        live = stack.enter_context(LiveTracking(folder, uri)) if track_live else None
        if work.configs:
            with control.stopped_by_signals():
                cluster_kind(work.cluster.kind).run(work)
        if control.stopping.is_set():
            display.say(f"The sweep was cut short: {control.reason}.")
            patience = min(patience, _PATIENCE_WHEN_STOPPED_SECONDS)

        def note_progress(done: int, total: int) -> None:
            display.activity = f"sending to MLflow: {done}/{total} trials"

        display.activity = "sending to MLflow"
        tracking = live or stack.enter_context(LiveTracking(folder, uri))
        if problem := tracking.finish(patience, note_progress, track_until):
            display.say(problem, "yellow")


def report_sweep(
    folder: SweepFolder, as_json: bool, *, still_running: bool = False, more_fields: dict[str, Any] | None = None
) -> list[Run]:
    runs = list(folder.runs())
    across_runs = sweep_findings(runs)
    if as_json:
        print_json(sweep_document(folder, diagnose_all(runs)) | {"findings": across_runs} | (more_fields or {}))
    else:
        print_results(console(), folder, [(run, diagnose(run)) for run in runs], across_runs)
        print_next_steps(console(), folder, runs, still_running)
    return runs


def require_any_possible(folder: SweepFolder) -> None:
    """A remote cluster's limits show only once it has been probed."""
    reasons = []
    for run in folder.runs():
        if run.status != "skipped":
            return
        reasons.append(str(run.reason))
    raise UserError("no point of this sweep is possible.\n  " + "\n  ".join(list(dict.fromkeys(reasons))[:3]))


def exit_status(runs: list[Run], control: Control, *, still_running: bool = False) -> int:
    if control.signalled:
        return INTERRUPTED_STATUS
    well = ("succeeded", "skipped", *(["planned", "running", "interrupted"] if still_running else []))
    return 0 if all(run.status in well for run in runs) else 1


def finish(work: Work, as_json: bool) -> int:
    """Print the results, and give the exit status."""
    require_any_possible(work.folder)
    pending = bool(pending_jobs(work.folder))
    return exit_status(report_sweep(work.folder, as_json, still_running=pending), work.control, still_running=pending)
