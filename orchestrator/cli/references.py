"""From what people type to recorded runs."""

import os
import re

from orchestrator.journal.find import find_sweep, find_trial, local_sweeps, sweep_path
from orchestrator.record.run import Run
from orchestrator.tracking.uri import URI_VARIABLE, resolve_uri, sweep_uri


def resolve_runs(reference: str | None, uri: str | None = None) -> list[Run]:
    """A sweep's folder or id (by default the latest), SWEEP/TRIAL, or the MLflow id of a trial or of a parent run.

    MLflow is asked only for an id that no local sweep knows.
    """
    if reference and not sweep_path(reference):
        if found := find_trial(reference):
            folder, trial_id = found
            return [folder.load_run(trial_id)]
        if is_run_id(reference):
            from orchestrator.tracking.read import load_runs

            return load_runs(store_to_read(uri), reference)
    return list(find_sweep(reference or None).runs())


def gather_runs(references: list[str | None], experiment: str | None, uri: str | None) -> list[Run]:
    """The runs behind each reference, and those of an MLflow experiment."""
    runs = [run for reference in references for run in resolve_runs(reference, uri)]
    if experiment:
        from orchestrator.tracking.read import load_experiment

        runs += load_experiment(store_to_read(uri), experiment)
    return runs


def is_run_id(reference: str) -> bool:
    return re.fullmatch(r"[0-9a-f]{32}", reference) is not None


def store_to_read(uri: str | None) -> str:
    """`uri`, else MLFLOW_TRACKING_URI, else the latest sweep's store, else SQLite in the working folder."""
    if uri or os.environ.get(URI_VARIABLE) or not local_sweeps():
        return resolve_uri(uri)
    return sweep_uri(find_sweep())
