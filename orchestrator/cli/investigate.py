"""`sweepbench investigate`."""

import time
from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.plan_options import ConfigDirs
from orchestrator.cli.reproduce_source import RecordArgument, YesFlag, find_original, obtain_consent
from orchestrator.cli.store_options import UriOption
from orchestrator.common.errors import UserError


def command(
    reference: RecordArgument,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OVERRIDE]...", help="KEY=VALUE for every trial, such as cluster=slurm."),
    ] = None,
    budget: Annotated[
        str, typer.Option(metavar="TIME", help="The most it may take: seconds, or 10m or 1h30m. Queue waits are extra.")
    ] = "10m",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the experiments. Runs nothing.")] = False,
    yes: YesFlag = False,
    uri: UriOption = None,
    config_dirs: ConfigDirs = None,
    as_json: JsonFlag = False,
) -> None:
    """Try remedies for a run's findings against the original, and say which helped."""
    started_at = time.monotonic()
    from orchestrator.cli.investigate_stage import StageRunner, waits_in_queue
    from orchestrator.cli.investigate_view import investigation_document, print_investigation
    from orchestrator.investigate.budget import Budget, parse_budget
    from orchestrator.investigate.design import design_experiments
    from orchestrator.investigate.investigation import investigate, require_enough, screening_plan, unrun_report
    from orchestrator.schedule.control import INTERRUPTED_STATUS

    allowed = Budget(parse_budget(budget), started_at=started_at)
    original = find_original(reference, uri)
    run = original.run
    if run.status not in ("succeeded", "failed") and not run.epochs:
        raise UserError(f"{run.reference} is {run.status} and has measured nothing. Name a trial that has run.")
    design = design_experiments(original, original.findings(), overrides or [], config_dirs or [], allowed.seconds)
    allowed.queued = bool(design.arms) and waits_in_queue(design.arms[0].trial)
    report = unrun_report(design)
    if design.arms and not dry_run:
        require_enough(design, allowed)
        asked_at = time.monotonic()
        obtain_consent(original, screening_plan(design)[0], None, yes)
        allowed.started_at += time.monotonic() - asked_at
        report = investigate(design, run, allowed, StageRunner(original, allowed))
    if as_json:
        print_json(investigation_document(run, design, report, allowed))
    else:
        print_investigation(console(), run, design, report, allowed, [reference, *(overrides or [])])
    raise typer.Exit(INTERRUPTED_STATUS if report.interrupted else int(report.failed))
