"""`sweepbench report`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.out_file import check_writable, write_text
from orchestrator.cli.store_options import UriOption
from orchestrator.common.errors import UserError
from orchestrator.common.text import counted, printable, size

ARTIFACT_NAME = "report.html"


def command(
    sweeps: Annotated[
        list[str] | None, typer.Argument(metavar="[SWEEP]...", help="Sweeps or single runs. Default: the latest sweep.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path(ARTIFACT_NAME),
    by: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A key to compare by. Default: the swept ones.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(metavar="VALUE", help="With one --by, as for compare.")] = None,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="As for compare.")] = None,
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Read this MLflow experiment's runs.")] = None,
    uri: UriOption = None,
    attach: Annotated[bool, typer.Option(help="Store the page with the sweeps' parent runs in MLflow.")] = True,
) -> None:
    """Write one HTML page that works offline: findings, ratios, timelines, failures and the environment."""
    from orchestrator.cli.attaching import attach_texts
    from orchestrator.cli.references import gather_runs

    if baseline is not None and len(by or ()) != 1:
        raise UserError("--baseline is a value of one key. Give exactly one --by with it.")
    check_writable(out)
    references: list[str | None] = [*(sweeps or ())] if sweeps or experiment else [None]
    runs = gather_runs(references, experiment, uri)

    from orchestrator.report.page import render_report

    page = render_report(runs, by or (), baseline, metric)
    write_text(out, page)
    print(printable(f"Wrote {out}: {counted(len(runs), 'trial')}, {size(len(page))}."), flush=True)
    if attach:
        attach_texts("report", references, {ARTIFACT_NAME: page}, uri)
