"""sweepbench import"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.output import JsonFlag, console, print_error, print_json, print_status
from orchestrator.cli.store_options import UriOption
from orchestrator.common.errors import UserError
from orchestrator.common.text import counted, duration, number, params_text, printable

if TYPE_CHECKING:
    from orchestrator.journal.folder import SweepFolder
    from orchestrator.record.run import Run


def command(
    files: Annotated[list[Path], typer.Argument(help="Logs of other tools, one run each.")],
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="For every file, or KEY=A,B with a value for each file in order."),
    ] = None,
    target: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Short for --label target=NAME.")] = None,
    precision: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Short for --label precision=NAME.")
    ] = None,
    log_format: Annotated[
        str | None, typer.Option("--format", metavar="NAME", help="The logs' format. Default: detect it.")
    ] = None,
    experiment: Annotated[str, typer.Option(metavar="NAME", help="MLflow experiment.")] = "sweepbench",
    uri: UriOption = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Folder of the new sweep.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Record other tools' logs as a sweep and as MLflow runs, to compare with each other and with ours."""
    from orchestrator.plan.schema import require_experiment_name
    from orchestrator.tracking.imported import labels_by_file, store_logs
    from orchestrator.tracking.store import resolve_uri, sync_sweep

    require_experiment_name(experiment, "--experiment")
    shorthands = [f"target={name}" for name in target or ()] + [f"precision={name}" for name in precision or ()]
    labels, store = labels_by_file([*shorthands, *(label or ())], len(files)), resolve_uri(uri)
    if len({path.resolve() for path in files}) < len(files):
        raise UserError("a file is named twice, and would count as two repeats. Name each once.")
    logs = [(path, _read(path, log_format), each) for path, each in zip(files, labels, strict=True)]
    folder = store_logs(logs, uri=store, experiment=experiment, out=out)
    print_status(f"Sending {counted(len(logs), 'log')} to MLflow")
    try:
        sync_sweep(folder, store)
    except UserError as error:
        print_error(error)
        raise typer.Exit(1) from None
    finally:
        _show(folder, as_json)


def _read(path: Path, log_format: str | None) -> "Run":
    from orchestrator.logs.read import read_log

    run = read_log(path, log_format=log_format)
    if not (run.epochs or run.metrics or run.warmups or run.warnings or run.failure):
        raise UserError(f"{path} holds no timings or warnings that sweepbench can read. Nothing was imported.")
    return run


def _show(folder: "SweepFolder", as_json: bool) -> None:
    from orchestrator.analysis.diagnosis import diagnose_all, sweep_findings
    from orchestrator.cli.documents import sweep_document
    from orchestrator.cli.findings_view import print_finding
    from orchestrator.record.summary import summarize

    runs = list(folder.runs())
    across_runs = sweep_findings(runs)
    if as_json:
        print_json(sweep_document(folder, diagnose_all(runs)) | {"findings": across_runs})
        return
    for run in runs:
        summary = summarize(run)
        speed = f"step {duration(summary.step_seconds)}, samples/s {number(summary.samples_per_second)}"
        parts = (run.id, run.format, params_text(run.params), speed, run.run_id)
        print(printable("  ".join(part for part in parts if part)))
    for finding in across_runs:
        print_finding(console(), finding)
    keys = folder.trials[0].params
    differing = next((key for key in keys if any(trial.params[key] != keys[key] for trial in folder.trials)), None)
    rest = f"--by {differing}" if differing else f"OTHER_SWEEP --by {next(iter(keys), 'KEY')}"
    print(f"\nStored as sweep {folder.id}. Next: sweepbench compare {folder.id} {rest}")
