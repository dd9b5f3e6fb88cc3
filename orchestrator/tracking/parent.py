"""Sending a sweep to its parent run."""

import shlex
import tempfile
from pathlib import Path

from orchestrator.journal.folder import Manifest
from orchestrator.record.codec import encode
from orchestrator.tracking.artifacts import table_tag, write_table
from orchestrator.tracking.labels import Outcome, sweep_description
from orchestrator.tracking.names import COMPLETE_TAG, DESCRIPTION_TAG, digest, valid_pairs, valid_value
from orchestrator.tracking.remote import PARENT, RemoteRun, RemoteSweep

_TRIALS_TABLE = "trials.json"
_COLUMNS = ("trial", "params", "status", "reason", "run_id")


def parent_for(manifest: Manifest, remote: RemoteSweep) -> RemoteRun:
    name = f"{valid_value(manifest.name, 100)} ({manifest.id})"
    return remote.runs.get(PARENT) or remote.create(PARENT, name, manifest.created_at, {})


def send_parent(manifest: Manifest, parent: RemoteRun, outcomes: list[Outcome], *, live: bool) -> None:
    statuses = {outcome.status for outcome in outcomes}
    if live or "running" in statuses:
        parent.reopen()
        _log(manifest, parent, outcomes, {"status": "running"})
        return
    state = digest(repr([(outcome.status, outcome.run_id) for outcome in outcomes]))
    if parent.holds(state):
        return
    if statuses & {"planned", "interrupted"}:
        tags, ending = {"status": "interrupted"}, "KILLED"
    else:
        tags, ending = (
            ({"status": "failed"}, "FAILED") if "failed" in statuses else ({"status": "succeeded"}, "FINISHED")
        )
    try:
        with tempfile.TemporaryDirectory(prefix="sweepbench-") as scratch:
            write_table(Path(scratch, _TRIALS_TABLE), _COLUMNS, encode(outcomes))
            parent.upload(Path(scratch))
        tags |= table_tag(_TRIALS_TABLE) | {COMPLETE_TAG: state}
    finally:
        _log(manifest, parent, outcomes, tags)
        parent.end(ending, max(manifest.created_at, *(outcome.ended_at or 0 for outcome in outcomes), 0))


def _log(manifest: Manifest, parent: RemoteRun, outcomes: list[Outcome], tags: dict[str, str]) -> None:
    params = {"name": manifest.name, "overrides": shlex.join(manifest.overrides), "trials": len(manifest.trials)}
    is_new = "status" not in parent.tags
    parent.log({DESCRIPTION_TAG: sweep_description(outcomes), **tags}, params=valid_pairs(params) if is_new else None)
