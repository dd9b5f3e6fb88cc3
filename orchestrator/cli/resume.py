"""`sweepbench resume`."""

from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag
from orchestrator.cli.store_options import SweepArgument


def command(
    sweep: SweepArgument = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Also run the failed trials again.")] = False,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where the sweep's existing Ray cluster is now.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="LIMIT", help="Time limit of the new batch jobs, such as 1:30:00.")
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the batch jobs are submitted.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run what a sweep has left unfinished, and bring MLflow up to date."""
    from orchestrator.cli.sweeping import carry_out, finish
    from orchestrator.clusters.registry import cluster_kind, pending_jobs
    from orchestrator.common.errors import UserError
    from orchestrator.driver.work import Work, stored_configs, unfinished
    from orchestrator.journal.find import find_sweep
    from orchestrator.schedule.control import Control

    folder = find_sweep(sweep)
    with folder.claim():
        if jobs := pending_jobs(folder) or [role for role in folder.claimed_roles() if role != "driver"]:
            raise UserError(f"sweep {folder.id} is still under way: {', '.join(jobs)}. See: sweepbench show --follow")
        work = Work(folder, stored_configs(folder, unfinished(folder, retry_failed=retry_failed)), Control())
        for config in work.configs.values():
            config.cluster.address = address or config.cluster.address
            if time:
                config.cluster.time, config.target.slurm.time = time, None
        if work.configs:
            kind, work.detach = cluster_kind(work.cluster.kind), detach
            if detach:
                kind.require_detachable()
            kind.check(work.configs, folder.path)
        carry_out(work)
    raise typer.Exit(finish(work, as_json))
