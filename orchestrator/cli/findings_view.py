"""Findings and warnings, for people."""

import textwrap

from rich.console import Console
from rich.text import Text

from orchestrator.analysis.warning_verdicts import VERDICT_TEXT, ExplainedWarning, explain_warnings
from orchestrator.common.text import counted, duration, printable
from orchestrator.record.run import Finding, Run
from orchestrator.warnings.catalogue import Catalogue

_WIDTH = 110
_LABEL_WIDTH = 12
_UNKNOWN_SHOWN = 5
_EXAMPLE_CHARACTERS = 200


def print_findings(console: Console, run: Run, findings: list[Finding], catalogue: Catalogue | None = None) -> None:
    """The findings, then the run's warnings with their verdicts. Nothing for a run that has neither."""
    for finding in findings:
        print_finding(console, finding)
    explained = explain_warnings(run, findings, catalogue)
    unknown = [each for each in explained if each.verdict == "unknown"]
    if explained:
        console.print("\nWarnings", style="bold")
    for each in explained[: len(explained) - len(unknown)] + unknown[:_UNKNOWN_SHOWN]:
        _print_warning(console, each)
    if hidden := unknown[_UNKNOWN_SHOWN:]:
        console.print(f"  and {counted(len(hidden), 'other')} that the catalogue lacks; --json lists them")


def print_finding(console: Console, finding: Finding) -> None:
    cost = f", costs up to {duration(finding.cost_seconds)}" if finding.cost_seconds else ""
    console.print()
    console.print(Text.assemble((printable(finding.title), "bold"), f" ({finding.cause}{cost})"))
    for label, text in (("Measured", finding.evidence), ("Inferred", finding.inferred), ("Not known", finding.unknown)):
        _print_labelled(console, label, text)
    # Never wrapped, so that it can be pasted.
    console.print(Text.assemble("  Next".ljust(_LABEL_WIDTH + 1), (printable(finding.next), "cyan")), soft_wrap=True)
    _print_labelled(console, "", finding.advice)
    if finding.script:
        console.print("  This shows it without sweepbench:\n")
        console.print(printable(finding.script), soft_wrap=True)


def _print_labelled(console: Console, label: str, text: str) -> None:
    width = max(20, min(console.width, _WIDTH) - _LABEL_WIDTH - 1)
    lines = textwrap.wrap(printable(text), width, break_long_words=False, break_on_hyphens=False)
    for index, line in enumerate(lines):
        console.print(f"  {'' if index else label:<{_LABEL_WIDTH - 1}}{line}", soft_wrap=True)


def _print_warning(console: Console, explained: ExplainedWarning) -> None:
    seen = explained.warning
    ranks = f" on {counted(len(seen.by_rank), 'rank')}" if len(seen.by_rank) > 1 else ""
    times = "once" if seen.count == 1 else f"{seen.count:,} times"
    verdict = VERDICT_TEXT[explained.verdict]
    console.print(Text.assemble("  ", (printable(seen.id), "bold"), f", {times}{ranks}: {verdict}"))
    _print_labelled(console, "", explained.meaning or _first_line(seen.example))
    if explained.remedy and explained.verdict in ("fatal", "survived", "agrees", "cannot_tell"):
        _print_labelled(console, "  Remedy", explained.remedy)


def _first_line(example: str) -> str:
    """A long one loses its middle, since a path comes first and the message last."""
    line, half = example.partition("\n")[0], _EXAMPLE_CHARACTERS // 2
    return line if len(line) <= _EXAMPLE_CHARACTERS else f"{line[:half]}…{line[-half:]}"
