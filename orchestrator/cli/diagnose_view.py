"""What `diagnose` prints."""

from typing import Any

from rich.console import Console

from orchestrator.analysis.commands import step_unit
from orchestrator.analysis.warning_verdicts import explain_warnings
from orchestrator.cli.documents import SCHEMA, epochs_document, warning_document
from orchestrator.cli.findings_view import print_findings
from orchestrator.common.secrets import redact
from orchestrator.common.text import counted, duration, number, params_text, printable
from orchestrator.record.run import Finding, Run
from orchestrator.record.summary import summarize
from orchestrator.warnings.catalogue import Catalogue

Diagnosed = list[tuple[Run, list[Finding]]]


def run_document(run: Run, findings: list[Finding], catalogue: Catalogue) -> dict[str, Any]:
    summary = summarize(run)
    return {
        "schema": SCHEMA,
        "id": run.id,
        "sweep": run.sweep,
        "params": redact(run.params),
        "format": run.format,
        "status": run.status,
        "steps": summary.steps,
        "step_seconds": summary.step_seconds,
        "step_unit": step_unit(run) if summary.step_seconds else None,
        "samples_per_second": summary.samples_per_second,
        "warmup_seconds": summary.warmup_seconds,
        "epochs": epochs_document(run),
        "unfinished_epoch": _unfinished(run),
        "warnings": [
            warning_document(each.warning) | {"verdict": each.verdict, "meaning": each.meaning, "remedy": each.remedy}
            for each in explain_warnings(run, findings, catalogue)
        ],
        "findings": findings,
        "failure": run.failure,
        "notes": run.notes,
    }


def sweep_document(diagnosed: Diagnosed, catalogue: Catalogue) -> dict[str, Any]:
    return {
        "schema": SCHEMA,
        "sweep": diagnosed[0][0].sweep if diagnosed else None,
        "trials": [run_document(run, findings, catalogue) for run, findings in diagnosed],
        "findings": [{"trial": run.id, **vars(finding)} for run, findings in diagnosed for finding in findings],
    }


def print_run(console: Console, run: Run, findings: list[Finding], catalogue: Catalogue) -> None:
    kind = run.status if run.format == "sweepbench" else f"{run.format} format"
    console.print(printable(f"{_name(run)} ({kind})"), style="bold", soft_wrap=True)
    for line in (_timings(run), *run.notes):
        console.print(printable(line))
    if not findings and _has_timings(run):
        console.print("No finding: nothing here points to a cause. A cost that is the same in every step shows only")
        console.print("beside another run, with `sweepbench compare`.")
    print_findings(console, run, findings, catalogue)


def print_sweep(console: Console, diagnosed: Diagnosed, catalogue: Catalogue) -> None:
    """Repeats that tell the same story are printed once."""
    stories: dict[str, Diagnosed] = {}
    for run, findings in diagnosed:
        if findings or run.warnings:
            story = ([finding.cause for finding in findings], sorted(seen.id for seen in run.warnings))
            stories.setdefault(repr((run.params if findings else None, story)), []).append((run, findings))
    for (run, findings), *others in stories.values():
        print_run(console, run, findings, catalogue)
        if others:
            console.print(printable(f"\nThe same in {', '.join(other.id for other, _ in others)}."))
        console.print()
    ran = [findings for run, findings in diagnosed if run.status not in ("planned", "skipped")]
    waiting = f" {len(diagnosed) - len(ran)} did not run." if len(ran) < len(diagnosed) else ""
    console.print(f"Findings in {sum(map(bool, ran))} of {counted(len(ran), 'trial')}.{waiting}")


def _name(run: Run) -> str:
    return f"{run.reference} {params_text(redact(run.params))}".strip()


def _has_timings(run: Run) -> bool:
    summary = summarize(run)
    return bool(summary.step_seconds or summary.samples_per_second or summary.epoch_seconds)


def _unfinished(run: Run) -> dict[str, Any] | None:
    last = run.epochs[-1] if run.epochs else None
    if not last or last.complete:
        return None
    return {
        "epoch": last.epoch,
        "step": last.last_step,
        "total_steps": last.total_steps,
        "remaining_seconds": last.remaining_seconds,
    }


def _timings(run: Run) -> str:
    summary, unfinished = summarize(run), _unfinished(run)
    step = "time per sample" if step_unit(run) == "sample" else "step"
    known = {
        counted(summary.steps, "timed step" if run.format == "sweepbench" else "timed line"): summary.steps,
        f"median {step} {duration(summary.step_seconds)}": summary.step_seconds,
        f"{number(summary.samples_per_second)} samples/s": summary.samples_per_second,
        f"median epoch {duration(summary.epoch_seconds)}": summary.epoch_seconds,
        f"warm-up {duration(summary.warmup_seconds)}": summary.warmup_seconds,
    }
    text = ", ".join(words for words, value in known.items() if value)
    sentences = [f"{text[0].upper()}{text[1:]}."] if text else []
    if unfinished and unfinished["step"] is not None:
        total = f" of {unfinished['total_steps']:,}" if unfinished["total_steps"] else ""
        left = f", with {duration(unfinished['remaining_seconds'])} to go" if unfinished["remaining_seconds"] else ""
        calm = "" if run.failure or run.status == "interrupted" else " That alone is no hang."
        sentences.append(f"It ends in epoch {unfinished['epoch']} at step {unfinished['step']:,}{total}{left}.{calm}")
    if not sentences:
        unknown = run.format == "unknown"
        sentences.append("No timings: no line is in a format that sweepbench reads." if unknown else "No timings.")
    if run.status == "interrupted" and run.format != "sweepbench":
        sentences.append("It was stopped with Ctrl-C.")
    return " ".join(sentences)
