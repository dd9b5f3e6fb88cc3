"""What `diagnose` prints."""

from typing import Any

from rich.console import Console

from orchestrator.cli.views.device_share import share_lines
from orchestrator.cli.views.findings import Explained, print_findings
from orchestrator.cli.views.output import say
from orchestrator.cli.views.trace import print_trace
from orchestrator.common.secrets import redact
from orchestrator.common.text import counted, duration, number, params_text
from orchestrator.record.run import ALARM, Run, numbers_epochs, step_unit
from orchestrator.record.summary import summarize
from orchestrator.results.diagnose_export import RunDiagnosis, SweepDiagnosis

_NO_FINDING = (
    "No finding: nothing that was read points to a cause. A cost that is the same in every step shows only\n"
    "beside another run, with `sweepbench compare`."
)
_NO_FORMAT = (
    "No timings of training were read. If the log has some, say where with a regular "
    "expression, such as --pattern 'took (?P<step_seconds>[0-9.]+)'. docs/logs.md lists the groups."
)


def print_diagnosis(console: Console, diagnosis: RunDiagnosis | SweepDiagnosis) -> None:
    if isinstance(diagnosis, SweepDiagnosis):
        _print_sweep(console, diagnosis.trials)
    else:
        _print_run(console, diagnosis)


def _print_run(console: Console, diagnosis: RunDiagnosis, earlier: Explained | None = None) -> None:
    run, findings = diagnosis.run, diagnosis.findings
    kind = run.status if run.format == "sweepbench" else f"{run.format} format"
    say(console, f"{_name(run)} ({kind})", "bold")
    for line in (*filter(None, [_timings(run, diagnosis.unfinished_epoch)]), *share_lines(run)):
        say(console, line, wrap=True)
    if trace := diagnosis.trace:
        print_trace(console, run, trace)
    for note in dict.fromkeys([*run.notes, *(trace.notes if trace else ())]):
        say(console, note, wrap=True)
    if not findings and (trace or _has_timings(run)):
        verdict = " ".join(["No cause can be named.", *diagnosis.doubts]) if diagnosis.doubts else _NO_FINDING
        say(console, verdict, wrap=True)
    print_findings(console, run, findings, diagnosis.catalogue, earlier)


def _print_sweep(console: Console, trials: list[RunDiagnosis]) -> None:
    """Print each trial that has findings or warnings, but only one of the repeats that have the same."""
    stories: dict[str, list[RunDiagnosis]] = {}
    for trial in trials:
        run, findings = trial.run, trial.findings
        if findings or run.warnings:
            story = ([finding.cause for finding in findings], sorted(seen.id for seen in run.warnings))
            stories.setdefault(repr((run.params if findings else None, story)), []).append(trial)
    earlier: Explained = {}
    for first, *others in stories.values():
        _print_run(console, first, earlier)
        if others:
            say(console, f"\nThe same in {', '.join(other.id for other in others)}.")
        say(console)
    ran = [trial.findings for trial in trials if trial.status not in ("planned", "skipped")]
    waiting = f" {len(trials) - len(ran)} did not run." if len(ran) < len(trials) else ""
    say(console, f"Findings in {sum(map(bool, ran))} of {counted(len(ran), 'trial')}.{waiting}")


def _name(run: Run) -> str:
    return f"{run.reference} {params_text(redact(run.params))}".strip()


def _has_timings(run: Run) -> bool:
    summary = summarize(run)
    return bool(summary.step_seconds or summary.samples_per_second or summary.epoch_seconds)


def _timings(run: Run, unfinished: dict[str, Any] | None) -> str:
    summary = summarize(run)
    step = "time per sample" if step_unit(run) == "sample" else "step"
    epoch = "epoch"
    if run.facts.get("step_unit") == "unknown":  # a progress bar that does not say what it counts
        step, epoch = "iteration of the bar", "epoch" if numbers_epochs(run) else "whole bar"
    tokens, device_tokens = summary.tokens_per_second, run.metrics.get("device_tokens_per_second")
    known = {
        counted(summary.steps, "timed step" if run.format == "sweepbench" else "timed line"): summary.steps,
        f"median {step} {duration(summary.step_seconds)}": summary.step_seconds,
        f"{number(summary.samples_per_second)} samples/s": summary.samples_per_second,
        f"{number(tokens)} tokens/s": tokens,
        f"{number(device_tokens)} tokens/s on each device": device_tokens,
        f"median {epoch} {duration(summary.epoch_seconds)}": summary.epoch_seconds,
        f"warm-up {duration(summary.warmup_seconds)}": summary.warmup_seconds,
        f"start-up {duration(summary.startup_seconds)}": summary.startup_seconds,
        f"wall time {duration(summary.wall_seconds)}": summary.wall_seconds,
    }
    text = ", ".join(words for words, value in known.items() if value)
    sentences = [f"{text[0].upper()}{text[1:]}."] if text else []
    if unfinished and unfinished["step"] is not None:
        total = f" of {unfinished['total_steps']:,}" if unfinished["total_steps"] else ""
        left = f", with {duration(unfinished['remaining_seconds'])} to go" if unfinished["remaining_seconds"] else ""
        has_ended = run.failure or run.status in ("interrupted", "succeeded") or run.facts.get(ALARM)
        calm = "" if has_ended else " That alone is no hang."
        place = f" in epoch {unfinished['epoch']}" if numbers_epochs(run) else ""
        sentences.append(f"It ends{place} at step {unfinished['step']:,}{total}{left}.{calm}")
    if not sentences and run.format == "unknown" and not run.failure:
        sentences.append(_NO_FORMAT)
    elif not sentences and not run.tables and not run.failure:
        sentences.append("No timings.")
    if run.status == "interrupted" and run.format != "sweepbench":
        by_sigint = "It was stopped with Ctrl-C, or by another SIGINT."
        sentences.append(by_sigint if run.reason == "KeyboardInterrupt" else f"{run.reason}.")
    return " ".join(sentences)
