"""From a checked plan to a sweep's folder."""

from pathlib import Path

from orchestrator.common.errors import UserError
from orchestrator.common.provenance import files_digest, own_commit
from orchestrator.common.text import size
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.schema import TrialConfig
from orchestrator.plan.trial import Plan

MAX_TRAVELLING_BYTES = 64 * 2**20

Files = dict[str, bytes]


def create_sweep(
    plan: Plan, configs: dict[str, TrialConfig], tracking_uri: str, out: Path | None, recorded_files: Files | None
) -> SweepFolder:
    """The user's files are copied now, so that an edit during the sweep changes none of its trials.

    `recorded_files` take their place when a recorded trial is run again.
    """
    bundles: dict[int, tuple[str, Files]] = {}
    by_paths: dict[str, tuple[str, Files]] = {}
    for config in configs.values():
        if id(config) not in bundles:
            paths = {} if recorded_files is not None else config.workload.files()
            if repr(paths) not in by_paths:
                contents = recorded_files or read_files(paths)
                by_paths[repr(paths)] = files_digest(contents), contents
            bundles[id(config)] = by_paths[repr(paths)]
    files = {trial_id: bundles[id(config)] for trial_id, config in configs.items() if bundles[id(config)][1]}
    experiment = next(iter(configs.values())).tracking.experiment
    return SweepFolder.create(
        plan, tracking_uri=tracking_uri, experiment=experiment, out=out, commit=own_commit(), files=files
    )


def read_files(paths: dict[str, Path]) -> Files:
    try:
        if (total := sum(path.stat().st_size for path in paths.values())) > MAX_TRAVELLING_BYTES:
            raise UserError(
                f"the workload's files hold {size(total)}, and at most {size(MAX_TRAVELLING_BYTES)} can travel to the "
                "nodes. Keep data on the nodes' own disks, and pass its path."
            )
        return {name: path.read_bytes() for name, path in paths.items()}
    except OSError as error:
        raise UserError(f"cannot read {error.filename}: {error.strerror}") from error
