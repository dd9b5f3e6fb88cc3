"""`sweepbench run`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag
from orchestrator.cli.plan_options import ConfigDirs, Multirun, Overrides

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder. Default: a new one under ./sweeps.")]


def command(
    overrides: Overrides = None,
    out: Out = None,
    config_dirs: ConfigDirs = None,
    multirun: Multirun = False,
    as_json: JsonFlag = False,
) -> None:
    """Plan and run a sweep."""
    from orchestrator.cli.sweeping import begin_sweep, carry_out, finish
    from orchestrator.plan.planner import make_plan

    work, uri = begin_sweep(make_plan(overrides or [], config_dirs or []), out)
    with work.folder.claim():
        carry_out(work, uri)
    raise typer.Exit(finish(work, as_json))
