"""Running trials on the Ray cluster that this process is connected to. Importing this loads Ray."""

import errno
from contextlib import closing, suppress
from functools import partial

from orchestrator.common.errors import DiskFull
from orchestrator.driver.recording import recording
from orchestrator.driver.work import Work
from orchestrator.schedule.control import Stopped
from orchestrator.schedule.inventory import Inventory
from orchestrator.schedule.job import Job
from orchestrator.schedule.orders import SweepContext
from orchestrator.schedule.scheduler import Scheduler
from orchestrator.warnings.catalogue import load_catalogue

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def drive(work: Work, *, time_limited: bool = False) -> None:
    """With `time_limited`, workloads that can checkpoint do so after each epoch."""
    folder = work.folder
    context = SweepContext(folder.path, folder.manifest.working_dir, load_catalogue(), time_limited)
    jobs = [
        Job(trial_id, config, partial(recording, folder, trial_id, can_continue=config.workload.takes_checkpoints))
        for trial_id, config in work.configs.items()
    ]
    try:
        with (
            suppress(Stopped),
            closing(Inventory(context.working_dir, work.control)) as inventory,
            closing(Scheduler(inventory, context, work.control)) as scheduler,
        ):
            scheduler.run(jobs)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise DiskFull(
            f"the disk that holds {folder.path} is full ({error.strerror}). What was recorded is intact. "
            f"Free some space, then: sweepbench resume {folder.id}"
        ) from error
