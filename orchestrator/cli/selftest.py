"""`sweepbench selftest`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from orchestrator.cli.out_file import check_writable, write_text
from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.plan_options import ConfigDirs, Overrides
from orchestrator.common.text import printable

_STYLES = {"fail": "bold red", "unknown": "yellow", "skipped": "dim"}


def command(
    overrides: Overrides = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The report. Default: selftest.txt in the sweep's folder.")
    ] = None,
    config_dirs: ConfigDirs = None,
    as_json: JsonFlag = False,
) -> None:
    """Check sharding, each precision, timers, telemetry and collectives on your own nodes."""
    from orchestrator.cli.documents import SCHEMA
    from orchestrator.cli.sweeping import begin_sweep, carry_out, require_any_possible
    from orchestrator.schedule.control import INTERRUPTED_STATUS
    from orchestrator.selftest.planning import selftest_plan
    from orchestrator.selftest.summary import report_text, summary_of

    if out:
        check_writable(out)
    work, uri = begin_sweep(selftest_plan(overrides or [], config_dirs or []))
    folder = work.folder
    with folder.claim():
        carry_out(work, uri)
    require_any_possible(folder)
    summary = summary_of(list(folder.runs()), overrides or [])
    out = out or folder.path / "selftest.txt"
    if as_json:
        print_json({"schema": SCHEMA, "sweep": folder.id, "dir": str(folder.path), "report": str(out), **summary})
    else:
        _print_tables(summary, out)
    write_text(out, report_text(summary))
    raise typer.Exit(INTERRUPTED_STATUS if work.control.signalled else 0 if summary["passed"] else 1)


def _print_tables(summary: dict[str, Any], out: Path) -> None:
    from orchestrator.selftest.summary import HEADER, cells, trial_heading, verdict_line

    terminal = console()
    for trial in summary["trials"]:
        table = Table(box=None, pad_edge=False)
        for name in HEADER:
            table.add_column(name, overflow="fold", no_wrap=name not in ("case", "detail"))
        for row in trial["checks"]:
            table.add_row(*map(printable, cells(row)), style=_STYLES.get(row["status"]))
        terminal.print(printable(trial_heading(trial)), style="bold")
        terminal.print(table, "")
    terminal.print(verdict_line(summary), style="bold")
    terminal.print(printable(f"The report, to attach to a bug: {out}"), soft_wrap=True)
