"""Sending one trial to its child run."""

import tempfile
from dataclasses import replace
from itertools import chain
from pathlib import Path

from orchestrator.journal.folder import SweepFolder
from orchestrator.record.run import Finding, Run
from orchestrator.tracking import artifacts, labels
from orchestrator.tracking.metrics import closing_points, epoch_points
from orchestrator.tracking.names import COMPLETE_TAG, DESCRIPTION_TAG, REVISION_TAG, SENT_TAG
from orchestrator.tracking.remote import PARENT, RemoteRun, RemoteSweep
from orchestrator.tracking.system_metrics import window_points, windows

ENDINGS = {"succeeded": "FINISHED", "failed": "FAILED", "interrupted": "KILLED"}
PARENT_TAG = "mlflow.parentRunId"


def child_for(folder: SweepFolder, remote: RemoteSweep, run: Run) -> RemoteRun | None:
    """The trial's run, made if need be. None for a trial that has not run."""
    if run.status == "skipped":
        remote.retire(run.id, "the trial was skipped")
    if run.status in ("planned", "skipped") or (run.status == "interrupted" and not (run.attempts or run.epochs)):
        return None
    # MLflow cannot take a metric back, so epochs that were set aside go with their run.
    revision = str(len(run.earlier))
    if run.id in remote.runs and remote.runs[run.id].tags.get(REVISION_TAG) != revision:
        remote.retire(run.id, f"replaced by attempt {run.attempts}")
    tags = {**labels.run_tags(run), REVISION_TAG: revision, PARENT_TAG: remote.runs[PARENT].id}
    return remote.runs.get(run.id) or remote.create(run.id, labels.run_name(run), _started_at(folder, run), tags)


def send_running(folder: SweepFolder, child: RemoteRun, run: Run) -> None:
    child.remove_tags([COMPLETE_TAG, DESCRIPTION_TAG, *filter(labels.is_verdict_tag, child.tags)])
    child.reopen()
    _log(folder, child, run, {})


def send_ended(folder: SweepFolder, child: RemoteRun, run: Run, state: str) -> None:
    """`state` is stored once everything else is. The run is ended also where its files cannot be stored."""
    findings = _findings(run)
    tags = labels.verdict_tags(run, findings) | {DESCRIPTION_TAG: labels.run_description(run, findings)}
    try:
        child.remove_tags([key for key in child.tags if labels.is_verdict_tag(key) and key not in tags])
        _upload(folder, child, replace(run, run_id=child.id), findings)
        tags |= artifacts.table_tag(artifacts.WARNINGS_TABLE, *artifacts.workload_tables(run)) | {COMPLETE_TAG: state}
    finally:
        _log(folder, child, run, tags)
        child.end(ENDINGS[str(run.status)], run.ended_at or _started_at(folder, run))


def _findings(run: Run) -> list[Finding] | None:
    """None where diagnosis fails, as with a site's faulty catalogue. That must not keep the measurements out."""
    try:
        from orchestrator.analysis.diagnosis import diagnose

        return diagnose(run)
    except Exception:
        return None


def _started_at(folder: SweepFolder, run: Run) -> float:
    return run.started_at or folder.manifest.created_at


def _log(folder: SweepFolder, child: RemoteRun, run: Run, last_tags: dict[str, str]) -> None:
    ended, started_at = run.status in ENDINGS, _started_at(folder, run)
    epochs, samples, step = map(int, child.tags.get(SENT_TAG, "0,0,0").split(","))
    system = []
    for window in windows(run.telemetry, samples, step, ended=ended):
        system += window_points(window, step)
        samples, step = samples + len(window), step + 1
    child.log(
        tags={**labels.run_tags(run), SENT_TAG: f"{len(run.epochs)},{samples},{step}", **last_tags},
        points=chain(epoch_points(run, epochs, started_at), system, closing_points(run, started_at) if ended else ()),
        params=None if SENT_TAG in child.tags else labels.run_params(run),
    )


def _upload(folder: SweepFolder, child: RemoteRun, run: Run, findings: list[Finding] | None) -> None:
    trial_dir, left_out = folder.trial_dir(run.id), []
    for path in artifacts.attempt_files(trial_dir):
        name = path.relative_to(trial_dir)
        if path.stat().st_size <= artifacts.MAX_FILE_BYTES and artifacts.is_plain_name(name):
            child.upload(path, str(name.parent))
        else:
            left_out.append(str(name))
    with tempfile.TemporaryDirectory(prefix="sweepbench-") as scratch:
        artifacts.write_records(folder, run, findings, Path(scratch))
        if left_out:
            artifacts.write_json(Path(scratch, "left_out.json"), left_out)
        child.upload(Path(scratch))
