"""`sweepbench nodes`."""

from collections import Counter
from typing import TYPE_CHECKING

from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.plan_options import ConfigDirs, Overrides
from orchestrator.common.text import params_text, printable, size

if TYPE_CHECKING:
    from orchestrator.schedule.survey import NodeSurvey


def command(overrides: Overrides = None, config_dirs: ConfigDirs = None, as_json: JsonFlag = False) -> None:
    """List a cluster's nodes, and what would spoil a measurement on them. Takes cluster= and target=."""
    from orchestrator.cli.documents import SCHEMA
    from orchestrator.clusters.registry import cluster_kind
    from orchestrator.driver.work import planned_configs
    from orchestrator.plan.planner import make_plan
    from orchestrator.schedule.control import Control

    configs = list(planned_configs(make_plan(overrides or [], config_dirs or [])).values())
    targets = list({repr(config.target): config.target for config in configs}.values())
    messages = console(stderr=True)
    with messages.status("Asking each node's driver and torch"):
        cluster = configs[0].cluster
        surveys = cluster_kind(cluster.kind).survey(cluster, targets, Control(messages.print))
    if as_json:
        print_json({"schema": SCHEMA, "nodes": surveys})
    else:
        _print_surveys(surveys)


def _print_surveys(surveys: list["NodeSurvey"]) -> None:
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for name in ("node", "target", "vendor", "devices", "driver", "torch", "cores", "free memory", "labels"):
        table.add_column(name, overflow="fold")
    for node in surveys:
        models = Counter(f"{device.model} ({size(device.memory_bytes)})" for device in node.devices)
        devices = ", ".join(f"{count} x {model}" for model, count in models.items())
        memory = f"{size(node.free_memory_bytes)} of {size(node.memory_bytes)}"
        cells = (node.name, node.target, node.vendor, devices, node.driver, node.torch, node.cores, memory)
        table.add_row(*(printable(str(cell or "-")) for cell in (*cells, params_text(node.labels))))
    out = console()
    out.print(table)
    problems = list(dict.fromkeys(f"{node.name}: {problem}" for node in surveys for problem in node.problems))
    fine = "Found nothing that would spoil a measurement." if surveys else "No node has the target's labels."
    if surveys and not any(node.vendor for node in surveys):
        fine = "The nodes themselves were not asked, so what would spoil a measurement is unknown."
    out.print(printable("\n" + ("\n".join(problems) or fine)), soft_wrap=True)
