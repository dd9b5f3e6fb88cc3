"""The table of a sweep's results, and what stands below it."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Callable

from rich.console import Console
from rich.table import Table

from orchestrator.analysis.commands import investigate, is_log
from orchestrator.cli.findings_view import print_finding, print_findings
from orchestrator.common.text import counted, duration, number, printable, size, value_text
from orchestrator.investigate.remedies import has_remedies
from orchestrator.journal.find import sweep_path
from orchestrator.journal.folder import SweepFolder
from orchestrator.record.run import Finding, Run
from orchestrator.record.summary import summarize

Diagnosed = list[tuple[Run, list[Finding]]]

_MOST_EXPLAINED = 5
_MOST_NOTES = 12
_MOST_ROWS = 1000
_GAP = 2
_FIRST_TO_GO = ("epochs", "memory", "warm-up", "warnings", "loss", "epoch")  # from a table too wide for the terminal
_STATUS_STYLES = {"failed": "red", "skipped": "dim", "interrupted": "yellow", "running": "cyan"}


def print_results(console: Console, folder: SweepFolder, diagnosed: Diagnosed, across_runs: list[Finding]) -> None:
    runs = [run for run, _ in diagnosed]
    statuses = Counter(run.status for run in runs)
    console.print(f"Sweep {folder.id}: " + ", ".join(f"{count} {status}" for status, count in statuses.items()))
    console.print(_table(runs[:_MOST_ROWS], console.width))
    if len(runs) > _MOST_ROWS:
        console.print(f"... and {len(runs) - _MOST_ROWS:,} more, in: sweepbench show {folder.id} --json")
    _print_grouped(console, runs, lambda run: [f"{run.status}: {run.reason}"] if run.reason else [], _MOST_ROWS)
    _print_grouped(console, runs, lambda run: run.notes if run.attempts else [], _MOST_NOTES)
    _print_grouped(console, runs, lambda run: [_warnings_line(run)] if run.warnings else [], _MOST_NOTES)
    _print_findings(console, folder, diagnosed, across_runs)


def print_next_steps(console: Console, folder: SweepFolder, runs: list[Run], still_running: bool) -> None:
    console.print(printable(f"\nFolder: {folder.path}\nMLflow: {folder.manifest.tracking_uri}"), soft_wrap=True)
    steps = []
    if still_running:
        steps.append(f"sweepbench show {folder.id} --follow")
    elif any(run.status in ("planned", "interrupted") for run in runs):
        steps.append(f"sweepbench resume {folder.id}")
    if failed := [run for run in runs if run.status == "failed"]:
        steps.append(f"sweepbench reproduce {failed[0].reference}")
    succeeded = [run for run in runs if run.status == "succeeded"]
    varied = [key for key in _swept_keys(runs) if len({value_text(run.params.get(key)) for run in succeeded}) > 1]
    if varied:
        latest = sweep_path(None)
        which = "" if latest and latest.resolve() == folder.path else f" {shlex.quote(str(folder.path))}"
        steps.append(f"sweepbench compare{which} --by {shlex.quote('target' if 'target' in varied else varied[-1])}")
    steps += ["sweepbench ui"] if succeeded else []
    if steps:
        console.print(printable("Next:   " + "\n        ".join(steps)), soft_wrap=True)


def _swept_keys(runs: list[Run]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.params))


def _table(runs: list[Run], width: int) -> Table:
    labels = {"trial": [run.id for run in runs]}
    for key in _swept_keys(runs):
        labels[key] = [printable(value_text(run.params[key])) if key in run.params else "" for run in runs]
    labels |= {"repeat": [str(run.repeat) for run in runs]} if any(run.repeat for run in runs) else {}
    labels["status"] = [str(run.status) for run in runs]
    rows = [_figures(run) for run in runs]
    figures = {
        name: [row[name] for row in rows] for name in (rows[0] if rows else ()) if any(row[name] for row in rows)
    }
    for name in _FIRST_TO_GO:
        if _width_of(labels) + _width_of(figures) - _GAP > width:
            figures.pop(name, None)
    table = Table(box=None, pad_edge=False, padding=(0, _GAP // 2))
    for name in labels:
        table.add_column(_heading(name), overflow="fold", no_wrap=name in ("trial", "status"))
    for name in figures:
        table.add_column(name, justify="right", no_wrap=True)
    for run, *cells in zip(runs, *labels.values(), *figures.values(), strict=True):
        table.add_row(*cells, style=_STATUS_STYLES.get(str(run.status)))
    return table


def _heading(key: str) -> str:
    return printable(key.removeprefix("workload."))


def _width_of(columns: dict[str, list[str]]) -> int:
    return sum(max(map(len, [_heading(name), *cells])) + _GAP for name, cells in columns.items())


def _figures(run: Run) -> dict[str, str]:
    summary = summarize(run)
    losses = [epoch.metrics["loss"] for epoch in run.epochs if "loss" in epoch.metrics]

    def known(spell: Callable[[float], str], value: float | None) -> str:
        return "" if value is None else spell(value)

    return {
        "epochs": str(len(run.epochs)) if run.epochs else "",
        "epoch": known(duration, summary.epoch_seconds),
        "step": known(duration, summary.step_seconds),
        "samples/s": known(number, summary.samples_per_second),
        "warm-up": known(duration, summary.warmup_seconds),
        "memory": known(size, summary.peak_memory_bytes),
        "loss": " > ".join(map(number, losses[:1] + losses[1:][-1:])),
        "warnings": str(sum(warning.count for warning in run.warnings)) if run.attempts else "",
    }


def _warnings_line(run: Run) -> str:
    named = [warning.id for warning in run.warnings if warning.severity != "unknown"]
    unknown = len(run.warnings) - len(named)
    return "warnings: " + ", ".join(named + ([f"{counted(unknown, 'kind')} not in the catalogue"] if unknown else []))


def _print_grouped(console: Console, runs: list[Run], lines_of: Callable[[Run], list[str]], most: int) -> None:
    """Each line once, after the trials that it holds for."""
    trials: dict[str, list[str]] = defaultdict(list)
    for run in runs:
        for line in lines_of(run):
            trials[line].append(run.id)
    if trials:
        console.print()
    for line, ids in list(trials.items())[:most]:
        console.print(printable(f"{_trial_names(ids, len(runs))} {line}"), soft_wrap=True)
    if len(trials) > most:
        console.print(f"... and {len(trials) - most} more, in: sweepbench show --json")


def _trial_names(ids: list[str], total: int) -> str:
    if len(ids) == total > 1:
        return "[all]"
    return f"[{' '.join(ids)}]" if len(ids) <= 4 else f"[{' '.join(ids[:3])} and {len(ids) - 3} more]"


def _print_findings(console: Console, folder: SweepFolder, diagnosed: Diagnosed, across_runs: list[Finding]) -> None:
    """One trial speaks for all that have the same causes."""
    by_causes: dict[tuple[str, ...], Diagnosed] = defaultdict(list)
    for run, findings in diagnosed:
        if findings:
            by_causes[tuple(finding.cause for finding in findings)].append((run, findings))
    for alike in list(by_causes.values())[:_MOST_EXPLAINED]:
        run, findings = alike[0]
        others = f", and likewise {_trial_names([other.id for other, _ in alike[1:]], 0)}" if alike[1:] else ""
        console.print(f"\nFindings for {run.id}{others}", style="bold")
        print_findings(console, run, findings)
    if curable := next((run for run, findings in diagnosed if has_remedies(findings) and not is_log(run)), None):
        console.print(printable(f"\nTo try remedies: {investigate(curable)}"), soft_wrap=True)
    if across_runs:
        console.print("\nFindings across trials", style="bold")
    for finding in across_runs[:_MOST_EXPLAINED]:
        print_finding(console, finding)
    if max(len(by_causes), len(across_runs)) > _MOST_EXPLAINED:
        console.print(f"\nMore findings: sweepbench diagnose {folder.id}")
