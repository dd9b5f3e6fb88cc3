"""Finding sweeps and trials from what people type."""

from contextlib import suppress
from pathlib import Path

from orchestrator.common.errors import UserError
from orchestrator.journal.folder import MANIFEST_NAME, SWEEPS_DIR, SweepFolder
from orchestrator.journal.follower import RUN_ID_NAME


def local_sweeps() -> list[Path]:
    """The sweeps started from the working folder, latest first."""
    manifests = [path for path in SWEEPS_DIR.glob(f"*/{MANIFEST_NAME}") if path.is_file()]
    # An id starts with its time to the second; the file's own time settles ties.
    manifests.sort(key=lambda path: (_stamp(path.parent.name), path.stat().st_mtime_ns), reverse=True)
    return [path.parent for path in manifests]


def sweep_path(reference: str | None) -> Path | None:
    if reference in (None, "latest"):
        return next(iter(local_sweeps()), None)
    candidates = (Path(str(reference)), SWEEPS_DIR / str(reference))
    with suppress(OSError):  # no possible name of a folder
        return next((path for path in candidates if (path / MANIFEST_NAME).is_file()), None)
    return None


def find_sweep(reference: str | None = None) -> SweepFolder:
    """A sweep by its folder or id. By default the latest."""
    path = sweep_path(reference)
    if path:
        return SweepFolder(path)
    latest = local_sweeps()
    if not latest:
        asked = f"{reference} is not a sweep's folder, and there" if reference else "there"
        raise UserError(f"{asked} is no sweep under ./{SWEEPS_DIR}. Name a sweep's folder, or start one with `run`.")
    raise UserError(f"no sweep is named {reference}. The latest here is {latest[0].name}.")


def find_trial(reference: str) -> tuple[SweepFolder, str] | None:
    """The sweep and trial id behind SWEEP/TRIAL, or behind an MLflow run id that a local sweep knows."""
    sweep, _, trial_id = reference.rstrip("/").rpartition("/")
    path = sweep_path(sweep) or sweep_path(sweep.removesuffix("/trials")) if sweep else None
    if path:
        folder = SweepFolder(path)
        return folder, folder.trial(trial_id).id
    for path in local_sweeps() if not sweep else ():
        for marker in path.glob(f"trials/*/{RUN_ID_NAME}"):
            if marker.read_text().strip() == reference:
                return SweepFolder(path), marker.parent.name
    return None


def _stamp(name: str) -> str:
    return name[:15] if name[:8].isdigit() else ""
