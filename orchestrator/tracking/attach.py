"""Comparisons and reports, stored with a sweep's parent run."""

from collections.abc import Iterable
from pathlib import Path

from orchestrator.journal.folder import SweepFolder
from orchestrator.tracking.client import explained, open_client
from orchestrator.tracking.store import sweep_uri, sync_sweep


def attach_to_parent(folder: SweepFolder, files: Iterable[Path], uri: str | None = None) -> str:
    """Sync, store the files under their own names, and return the parent's id. Raises UserError if the store fails."""
    uri = sweep_uri(folder, uri)
    parent_id = sync_sweep(folder, uri).parent_run_id
    with explained(uri):
        client = open_client(uri)
        for path in files:
            client.log_artifact(parent_id, str(path))
    return parent_id
