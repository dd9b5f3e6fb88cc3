"""sweepbench diagnose"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.output import JsonFlag, console, print_json
from orchestrator.cli.store_options import UriOption
from orchestrator.common.errors import UserError


def command(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="FILE|RUN_ID|SWEEP",
            help="A log, - for standard input, a run or a sweep. Default: the latest sweep.",
        ),
    ] = None,
    log_format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="The log's format. Default: detect it.")
    ] = None,
    warnings: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A site's own additions to the warning catalogue.")
    ] = None,
    uri: UriOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Say why a run was slow or failed: causes, evidence and the next experiment."""
    from orchestrator.analysis.diagnosis import diagnose_all
    from orchestrator.cli import diagnose_view as view
    from orchestrator.cli.references import resolve_runs
    from orchestrator.logs.read import read_log
    from orchestrator.warnings.catalogue import load_catalogue

    catalogue = load_catalogue(warnings or ())
    if source == "-":
        runs, whole_sweep = [read_log(sys.stdin.buffer, log_format=log_format, catalogue=catalogue)], False
    elif source and _is_file(source):
        runs, whole_sweep = [read_log(Path(source), source, log_format, catalogue=catalogue)], False
    elif log_format:
        raise UserError(f"--format is for a log, and {source or 'the latest sweep'} is none. Name a file, or -.")
    else:
        runs = resolve_runs(source, uri)
        whole_sweep = len(runs) != 1 or _is_sweep(source)
    diagnosed = diagnose_all(runs, catalogue)
    if as_json:
        print_json(
            view.sweep_document(diagnosed, catalogue) if whole_sweep else view.run_document(*diagnosed[0], catalogue)
        )
    elif whole_sweep:
        view.print_sweep(console(), diagnosed, catalogue)
    else:
        view.print_run(console(), *diagnosed[0], catalogue)


def _is_sweep(source: str | None) -> bool:
    from orchestrator.journal.find import sweep_path

    return not source or sweep_path(source) is not None


def _is_file(source: str) -> bool:
    """Pipes count. So does a name that is nothing else, since a mistyped log is the likeliest mistake."""
    from orchestrator.cli.references import is_run_id
    from orchestrator.journal.find import find_trial

    path = Path(source)
    if path.exists() and not path.is_dir():
        return True
    if source == "latest" or _is_sweep(source) or is_run_id(source) or find_trial(source):
        return False
    if not path.exists():
        raise UserError(f"{source} is not a file, a sweep or a run. Check the path, or pipe a log into `diagnose -`.")
    return True
