"""`sweepbench reproduce`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.plan_options import ConfigDirs, Multirun, Overrides
from orchestrator.cli.reproduce_source import RecordArgument, YesFlag, find_original
from orchestrator.cli.run import Out
from orchestrator.cli.store_options import UriOption
from orchestrator.common.errors import UserError
from orchestrator.common.text import counted, printable, size

if TYPE_CHECKING:
    from orchestrator.reproduce.original import Original


def command(
    reference: RecordArgument,
    overrides: Overrides = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse to run on drift, and exit 1 on drift that shows only afterwards.")
    ] = False,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a bundle that others can reproduce from. Runs nothing.")
    ] = None,
    yes: YesFlag = False,
    uri: UriOption = None,
    out: Out = None,
    config_dirs: ConfigDirs = None,
    multirun: Multirun = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a recorded trial again, list what differs, and say whether loss and timing came back."""
    if export and overrides:
        raise UserError("a bundle holds a trial as it ran, so --export takes no overrides. Run them, then export that.")
    original = find_original(reference, uri)
    if export:
        _export(original, export, as_json)
        return
    from orchestrator.cli.reproduce_run import reproduce
    from orchestrator.reproduce.planning import plan_again

    plan = plan_again(original, overrides or [], config_dirs or [])
    raise typer.Exit(reproduce(original, plan, out, strict=strict, yes=yes, as_json=as_json))


def _export(original: "Original", path: Path, as_json: bool) -> None:
    from orchestrator.cli.documents import SCHEMA
    from orchestrator.reproduce.bundle import write_bundle
    from orchestrator.reproduce.sharing import shareable

    run, files, notes = shareable(original)
    size_bytes = write_bundle(path, run, files)
    if as_json:
        bundle = {"bundle": str(path.absolute()), "bytes": size_bytes, "files": list(files), "notes": notes}
        print_json({"schema": SCHEMA, "original": run.reference, **bundle})
        return
    lines = [f"Wrote {run.reference} to {path} ({size(size_bytes)}).", *notes]
    if files:
        lines.append(f"It holds {counted(len(files), 'file')} of yours, to be read by all who get it:")
        lines += [f"  {name}" for name in files]
    console().print(printable("\n".join(lines)), soft_wrap=True)
