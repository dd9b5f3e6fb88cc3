"""Drift and the outcome of a reproduction, for people."""

import shlex

from rich.console import Console

from orchestrator.analysis.compare.ratio import TOLERANCE
from orchestrator.common.text import counted, number, params_text, printable
from orchestrator.record.run import Run
from orchestrator.reproduce.drift import Drift
from orchestrator.reproduce.outcome import LossOutcome, Outcome, TimingOutcome

_TIMING_WORDS = {
    "same": "came back",
    "faster": "is faster now",
    "slower": "is slower now",
    "inconclusive": "is not settled by these repeats",
}


def print_drift(console: Console, title: str, drift: list[Drift]) -> None:
    console.print(f"{title}:" + ("" if drift else " none found"), style="bold")
    for each in drift:
        _say(console, f"  {each.kind} {each.name}: {_value(each.recorded)} -> {_value(each.now)}{_hint(each)}")


def print_unchecked(console: Console, original: Run, names: list[str]) -> None:
    if not original.ranks:
        console.print("The recorded trial never started, so it has no conditions to compare with.")
    elif names:
        _say(console, f"Known only by running, and compared afterwards: {', '.join(names)}")


def print_outcomes(console: Console, original: Run, outcomes: list[Outcome], drift: list[Drift]) -> None:
    console.print(f"\nAgainst {original.reference}", style="bold")
    if not outcomes:
        console.print("  No trial has ended, so nothing can be compared yet.")
        return
    for outcome in outcomes:
        if outcome.changed or len(outcomes) > 1:
            settings = f"with {params_text(outcome.changed)}" if outcome.changed else "as recorded"
            _say(console, f"{' '.join(outcome.trials)}, {settings}")
        if original.status != "succeeded" or not outcome.same_ending:
            _say(console, f"  Ending  {_ending_text(original, outcome)}")
        _say(console, f"  Loss    {_loss_text(outcome.loss)}")
        _say(console, f"  Timing  {_timing_text(outcome.timing)}")
    for when in ("before", "after"):
        print_drift(console, f"Drift found {when} running", [each for each in drift if each.found == when])


def _ending_text(original: Run, outcome: Outcome) -> str:
    recorded = f"{original.status} ({original.failure.kind})" if original.failure else original.status
    return f"the same as the original's: {recorded}" if outcome.same_ending else f"not the original's, which {recorded}"


def _loss_text(loss: LossOutcome) -> str:
    epochs = counted(loss.epochs, "epoch")
    return {
        "identical": f"came back: identical in {epochs}",
        "close": f"is close, not identical: at most {number(loss.largest_difference)} apart in {epochs}",
        "different": f"did not come back: {loss.detail}",
        "unknown": "cannot be compared: no epoch has one in both runs",
    }[loss.verdict]


def _timing_text(timing: TimingOutcome | None) -> str:
    if timing is None:
        return "cannot be compared: one of the runs timed nothing"
    ratio = f"{timing.speedup:.2f}x the recorded speed, by {timing.metric}"
    if timing.low is not None:
        return f"{_TIMING_WORDS[timing.verdict]}: {ratio} (95%: {timing.low:.2f} to {timing.high:.2f})"
    near = f"{'within' if timing.within_tolerance else 'not within'} {TOLERANCE:.0%}"
    if timing.recorded_repeats > 1:
        return f"{ratio}, {near}. One trial proves little: add repeats=3."
    return f"{ratio}, {near}. That proves little: the record is of one trial, so its scatter is unknown."


def _value(text: str | None) -> str:
    return "absent" if text is None else text if text.isprintable() else ascii(text)


def _hint(drift: Drift) -> str:
    if drift.kind != "environment" or drift.recorded is None or not f"{drift.name}{drift.recorded}".isprintable():
        return ""
    if any(character in drift.recorded for character in "'\\$*"):
        return ""
    return "  (as recorded: " + shlex.quote(f"+env.vars.{drift.name}='{drift.recorded}'") + ")"


def _say(console: Console, line: str) -> None:
    console.print(printable(line).replace("\n", " "), soft_wrap=True)
