"""sweepbench compare"""

import math
import sys
from enum import Enum
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.store_options import UriOption
from orchestrator.common.errors import UserError
from orchestrator.common.text import printable

if TYPE_CHECKING:
    from orchestrator.analysis.compare.comparison import Comparison


class Format(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"


def command(
    by: Annotated[str, typer.Option(metavar="KEY", help="The key whose values are compared, or sweep.")],
    sweeps: Annotated[
        list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Sweeps or single runs. Default: the latest sweep.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="VALUE", help="Default: cuda, fp32, the smallest count, or the first.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: samples_per_second, else mean_step_seconds.")
    ] = None,
    tolerance: Annotated[float, typer.Option(metavar="PERCENT", help="Differences that count as the same.")] = 5.0,
    ignore: Annotated[list[str] | None, typer.Option(metavar="KEY", help="A key in which partners may differ.")] = None,
    fail_if_slower: Annotated[
        float | None, typer.Option(metavar="PERCENT", help="Exit with 1 if a candidate is slower by more than this.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Read this MLflow experiment's runs.")] = None,
    uri: UriOption = None,
    attach: Annotated[bool, typer.Option(help="Store the comparison with the sweeps' parent runs in MLflow.")] = True,
    output: Annotated[Format, typer.Option("--format", help="markdown suits a bug report.")] = Format.table,
    as_json: JsonFlag = False,
) -> None:
    """Compare matched points by one key: speed-ups with 95% intervals, and where the gap comes from."""
    from orchestrator.analysis.compare.comparison import compare
    from orchestrator.analysis.diagnosis import sweep_findings
    from orchestrator.cli import compare_export, compare_view
    from orchestrator.cli.compare_attach import attach_comparison
    from orchestrator.cli.references import gather_runs

    for name, percent in (("--tolerance", tolerance), ("--fail-if-slower", fail_if_slower or 0)):
        if not (math.isfinite(percent) and percent >= 0):
            raise UserError(f"{name} is {percent}. Give a percentage of 0 or more, such as 5.")
    references: list[str | None] = [*(sweeps or ())] if sweeps or experiment else [None]
    runs = gather_runs(references, experiment, uri)
    comparison = compare(runs, by, baseline, metric, tolerance / 100, ignore or ())
    findings = sweep_findings(runs)
    if as_json or output is Format.json:
        print_json(compare_export.document(comparison, findings))
    elif output is Format.csv:
        print(compare_export.csv_text(comparison), end="")
    elif output is Format.markdown:
        print(compare_export.markdown(comparison, findings), end="")
    else:
        compare_view.print_comparison(console(), comparison, findings)
    sys.stdout.flush()
    missed = fail_if_slower is not None and _gate(comparison, fail_if_slower)
    if attach and comparison.rows:
        attach_comparison(references, comparison, findings, uri)
    if missed:
        raise typer.Exit(1)


def _gate(comparison: "Comparison", percent: float) -> bool:
    from orchestrator.analysis.compare.gate import gate_doubts, gate_misses

    misses = gate_misses(comparison, percent)
    lines = [f"gate of {percent:g}% missed: {miss}" for miss in misses] or [
        f"gate of {percent:g}% passed, but {doubt}. Add repeats." for doubt in gate_doubts(comparison, percent)
    ]
    for line in lines:
        print(printable(line), file=sys.stderr)
    return bool(misses)
