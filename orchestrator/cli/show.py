"""`sweepbench show`."""

import time
from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, console
from orchestrator.cli.store_options import SweepArgument

_ASK_SECONDS = 1
_ASK_BATCH_SYSTEM_SECONDS = 10


def command(
    sweep: SweepArgument = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Show progress until the sweep ends.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the state and results of a sweep, running or ended."""
    from orchestrator.cli.progress import ProgressDisplay
    from orchestrator.cli.sweeping import report_sweep
    from orchestrator.clusters.registry import job_problems, pending_jobs
    from orchestrator.common.text import printable
    from orchestrator.driver.work import unfinished
    from orchestrator.journal.find import find_sweep

    folder = find_sweep(sweep)
    if follow:
        display = ProgressDisplay(folder, unfinished(folder))
        with display.shown():
            while (driven := folder.claimed_roles()) or (jobs := pending_jobs(folder)):
                display.activity = "waiting" if driven else ", ".join(jobs)
                time.sleep(_ASK_SECONDS if driven else _ASK_BATCH_SYSTEM_SECONDS)
    jobs = pending_jobs(folder)
    for line in jobs + job_problems(folder):
        console(stderr=as_json).print(printable(line), soft_wrap=True)
    report_sweep(folder, as_json, still_running=bool(jobs or folder.claimed_roles()))
