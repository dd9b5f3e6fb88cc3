"""`sweepbench plan`."""

from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.plan_options import ConfigDirs, Multirun, Overrides


def command(
    overrides: Overrides = None, config_dirs: ConfigDirs = None, multirun: Multirun = False, as_json: JsonFlag = False
) -> None:
    """List a sweep's trials, what each needs, and which are left out and why. Starts nothing."""
    from orchestrator.cli.documents import plan_document
    from orchestrator.cli.plan_view import print_plan
    from orchestrator.clusters.registry import describe_request, known_nodes
    from orchestrator.plan.fit import fit_plan, require_possible
    from orchestrator.plan.planner import make_plan

    plan = make_plan(overrides or [], config_dirs or [])
    fit_plan(plan, known_nodes)
    require_possible(plan)
    if as_json:
        print_json(plan_document(plan))
    else:
        print_plan(console(), plan, describe_request(plan))
