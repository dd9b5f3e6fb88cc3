"""`sweepbench run`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, print_json
from orchestrator.cli.plan_options import ConfigDirs, Multirun, Overrides
from orchestrator.common.text import printable
from orchestrator.plan.trial import Plan

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder. Default: a new one under ./sweeps.")]


def command(
    overrides: Overrides = None,
    out: Out = None,
    config_dirs: ConfigDirs = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return once the batch jobs are submitted.")] = False,
    print_script: Annotated[
        bool, typer.Option("--print-script", help="Print each batch job's script or manifest. Submits nothing.")
    ] = False,
    multirun: Multirun = False,
    as_json: JsonFlag = False,
) -> None:
    """Plan and run a sweep."""
    from orchestrator.cli.sweeping import begin_sweep, carry_out, finish
    from orchestrator.clusters.registry import cluster_kind
    from orchestrator.plan.planner import make_plan

    plan = make_plan(overrides or [], config_dirs or [])
    if print_script:
        _print_scripts(plan, out, as_json)
        return
    if detach:
        cluster_kind(plan.trials[0].config["cluster"]["kind"]).require_detachable()
    work, uri = begin_sweep(plan, out)
    work.detach = detach
    with work.folder.claim():
        carry_out(work, uri)
    raise typer.Exit(finish(work, as_json))


def _print_scripts(plan: Plan, out: Path | None, as_json: bool) -> None:
    from orchestrator.cli.documents import SCHEMA
    from orchestrator.clusters.registry import cluster_kind, known_nodes
    from orchestrator.driver.work import planned_configs
    from orchestrator.plan.fit import fit_plan, require_possible

    fit_plan(plan, known_nodes)
    require_possible(plan)
    configs = planned_configs(plan)
    scripts = cluster_kind(next(iter(configs.values())).cluster.kind).scripts(configs, out)
    if as_json:
        print_json({"schema": SCHEMA, "scripts": scripts})
    else:
        print(printable("\n".join(scripts)), end="")
