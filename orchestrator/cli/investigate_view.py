"""An investigation's report, for people and as JSON."""

from dataclasses import asdict
from typing import Any

from rich.console import Console
from rich.table import Table

from orchestrator.analysis.commands import sweepbench
from orchestrator.cli.documents import SCHEMA
from orchestrator.cli.findings_view import print_finding
from orchestrator.common.secrets import redact
from orchestrator.common.text import duration, number, printable
from orchestrator.investigate.budget import Budget
from orchestrator.investigate.design import CONFIRMING_REPEATS, SCREENING_REPEATS, Design
from orchestrator.investigate.investigation import Experiment, Report, full_seconds
from orchestrator.investigate.judge import Result
from orchestrator.investigate.remedies import Remedy, spelt
from orchestrator.record.run import Run

_JUDGED_BY = {"speed": "speed of the steps", "warmup": "warm-up time", "finish": "whether it finishes"}
_VERDICT_WORDS = {
    "faster": "helped",
    "slower": "made it worse",
    "same": "no effect",
    "inconclusive": "inconclusive",
    "finishes": "helped: it finishes",
    "failed": "failed",
    "not_measured": "not measured",
}


def investigation_document(run: Run, design: Design, report: Report, budget: Budget) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "original": {"reference": run.reference, "run_id": run.run_id, "status": run.status},
        "healthy": not design.findings,
        "findings": design.findings,
        "budget_seconds": budget.seconds,
        "elapsed_seconds": budget.elapsed_seconds,
        "shortened": _shortened(design),
        "experiments": [_experiment_document(each) for each in report.experiments],
        "left_out": [{"overrides": remedy.overrides, "reason": reason} for remedy, reason in design.left_out],
        "sweeps": [{"stage": name, "sweep": each.id, "dir": str(each.path)} for name, each in report.sweeps.items()],
        "notes": report.notes,
        "adopt": _adopted(report),
    }


def _experiment_document(experiment: Experiment) -> dict[str, Any]:
    remedy = experiment.remedy
    return {
        "overrides": remedy.overrides,
        "cause": remedy.cause,
        "goal": remedy.goal,
        "changes_numerics": remedy.numerics is not None,
        "numerics": remedy.numerics,
        "screening": experiment.screening and asdict(experiment.screening),
        "confirmation": experiment.confirmation and asdict(experiment.confirmation),
    }


def print_investigation(
    console: Console, run: Run, design: Design, report: Report, budget: Budget, arguments: list[str]
) -> None:
    """`arguments` are the reference and the overrides, as the user gave them."""
    if not design.findings:
        _say(console, f"{run.reference} looks healthy: diagnosis finds nothing, so there is no remedy to try.")
        return
    if not design.arms:
        _print_nothing_to_try(console, run, design)
        return
    _say(console, f"Findings for {run.reference}", "bold")
    for finding in design.findings:
        _say(console, f"  {finding.cause}: {finding.evidence}")
    _say(console, f"\nAll trials, the original's too, run with: {' '.join(_shortened(design))}")
    if report.sweeps:
        _print_results(console, report)
    else:
        _print_experiments(console, design, report, budget)
    _print_remarks(console, design, report)
    if report.sweeps:
        sweeps = ", ".join(folder.id for folder in report.sweeps.values())
        _say(console, f"\nTook {duration(budget.elapsed_seconds)}; the budget was {duration(budget.seconds)}.")
        _say(console, f"Sweeps: {sweeps}\n")
        _print_adoption(console, report, redact(arguments))


def _print_nothing_to_try(console: Console, run: Run, design: Design) -> None:
    _say(console, f"No setting of {run.reference} is a known remedy for its findings. Each names a next step.")
    if run.config["workload"]["name"] in ("python", "command"):
        _say(console, "Your own code can offer settings in workload.params, such as workers or batch_size.")
    for remedy, reason in design.left_out:
        _say(console, f"Left out: {_name(remedy)}: {reason}")
    for finding in design.findings:
        print_finding(console, finding)


def _print_experiments(console: Console, design: Design, report: Report, budget: Budget) -> None:
    rows = [[_name(each.remedy), each.remedy.cause, _JUDGED_BY[each.remedy.goal]] for each in report.experiments]
    _print_table(console, "Experiments", ["remedy", "for", "judged by"], rows)
    _say(
        console,
        f"\nEach would run {SCREENING_REPEATS} times, interleaved with the original, and the best at least "
        f"{CONFIRMING_REPEATS} times more, as far as the budget of {duration(budget.seconds)} goes.",
    )
    if seconds := full_seconds(design):
        _say(console, f"At the recorded pace, all of it takes about {duration(seconds)}.")
    if budget.queued:
        _say(console, "It would submit two batch jobs, one after the other.")


def _print_results(console: Console, report: Report) -> None:
    columns = ["remedy", "metric", "original", "remedy's", "speed-up", "95% interval", "trials", "verdict"]
    stages = {
        "Screening": [(each.remedy, each.screening) for each in report.experiments],
        "Confirmation, on fresh repeats": [(each.remedy, each.confirmation) for each in report.experiments],
    }
    for title, results in stages.items():
        if rows := [[_name(remedy), *_figures(result)] for remedy, result in results if result]:
            _print_table(console, title, columns, rows)


def _figures(result: Result) -> list[str]:
    measured = result.speedup is not None
    return [
        result.metric or "",
        number(result.original) if measured else "",
        number(result.remedied) if measured else "",
        f"{result.speedup:.2f}x" if measured else "",
        f"{result.low:.2f} to {result.high:.2f}" if result.low is not None else "",
        f"{result.original_repeats} + {result.repeats}" if result.original_repeats else "",
        _VERDICT_WORDS[result.verdict] + (", but unfit" if result.spoilt and result.verdict == "faster" else ""),
    ]


def _print_remarks(console: Console, design: Design, report: Report) -> None:
    lines = []
    for each in report.experiments:
        result, name = each.confirmation or each.screening, " ".join(each.remedy.overrides)
        lines += [f"* {name} changes the numerics: {each.remedy.numerics}."] if each.remedy.numerics else []
        lines += [f"{name}: {remark}" for remark in _remarks(result)] if result else []
    lines += [f"Left out: {_name(remedy)}: {reason}" for remedy, reason in design.left_out]
    if lines or report.notes:
        _say(console, "\n" + "\n".join(lines + report.notes))


def _remarks(result: Result) -> list[str]:
    unsettled = result.repeats_needed and f"about {result.repeats_needed} repeats on each side would settle it"
    return [remark for remark in (result.reason, result.caution, unsettled) if remark]


def _print_adoption(console: Console, report: Report, arguments: list[str]) -> None:
    if not report.adopted:
        _say(console, "Adopt: nothing. No remedy was confirmed to help.", "bold")
        return
    _say(console, f"At full length: {sweepbench('reproduce', *arguments, *_adopted(report))}")
    if any(remedy.numerics for remedy in report.adopted):
        _say(console, "This changes the numerics. Check the loss at full length before you rely on it.")
    _say(console, f"Adopt: {' '.join(_adopted(report))}", "bold")


def _print_table(console: Console, title: str, columns: list[str], rows: list[list[str]]) -> None:
    table = Table(box=None, pad_edge=False, padding=(0, 1))
    for name in columns:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*row)
    _say(console, f"\n{title}", "bold")
    console.print(table)


def _shortened(design: Design) -> list[str]:
    return [spelt(key, value) for key, value in design.shortening.values.items()]


def _adopted(report: Report) -> list[str]:
    return [override for remedy in report.adopted for override in remedy.overrides]


def _name(remedy: Remedy) -> str:
    return " ".join(remedy.overrides) + (" *" if remedy.numerics else "")


def _say(console: Console, text: str, style: str = "") -> None:
    console.print(printable(text), style=style, soft_wrap=True)
