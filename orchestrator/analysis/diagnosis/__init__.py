"""Why a run was slow, or why it ended."""

from collections.abc import Callable, Sequence

from orchestrator.analysis.diagnosis import (
    communication_bound,
    cpu_fallback,
    crash,
    cut_short,
    data_bound,
    device_idle,
    diverged,
    hang,
    no_precision_gain,
    out_of_memory,
    slow_kernel,
    slow_link,
    slow_warmup,
    slowdown_over_time,
    step_jitter,
    straggler,
    throttling,
    wrong_result,
)
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.analysis.diagnosis.suspects import borne_out
from orchestrator.record.run import Finding, Run
from orchestrator.warnings.catalogue import Catalogue, load_catalogue

Rule = Callable[[Case], Finding | None]

# What spoils a result comes first in the answer, whatever it costs.
FAULT_RULES: tuple[Rule, ...] = (
    out_of_memory.find,
    hang.find,
    cut_short.find,
    crash.find,
    wrong_result.find,
    diverged.find,
    cpu_fallback.find,
)
# A cause stands before its symptoms, whose rules look at what has been found.
SPEED_RULES: tuple[Rule, ...] = (
    slow_warmup.find,
    throttling.find,
    straggler.find,
    data_bound.find,
    slowdown_over_time.find,
    step_jitter.find,
    communication_bound.find,
    device_idle.find,
    slow_kernel.find,
    slow_link.find,
)
SWEEP_RULES = (no_precision_gain.find,)


def diagnose(run: Run, catalogue: Catalogue | None = None) -> list[Finding]:
    """Faults first, then causes of slowness by the time they cost. A healthy run gets none."""
    case = Case(run, catalogue or load_catalogue())
    faults = _apply(FAULT_RULES, case)
    return faults + sorted(_apply(SPEED_RULES, case), key=lambda finding: -(finding.cost_seconds or 0))


def sweep_findings(runs: Sequence[Run]) -> list[Finding]:
    """Findings that need several runs."""
    return [finding for rule in SWEEP_RULES for finding, _ in rule(runs)]


def diagnose_all(runs: Sequence[Run], catalogue: Catalogue | None = None) -> list[tuple[Run, list[Finding]]]:
    """Each run with its own findings, and those of `sweep_findings` that concern it."""
    catalogue = catalogue or load_catalogue()
    shared = [found for rule in SWEEP_RULES for found in rule(runs)]
    return [
        (run, diagnose(run, catalogue) + [finding for finding, concerned in shared if run.reference in concerned])
        for run in runs
    ]


def _apply(rules: tuple[Rule, ...], case: Case) -> list[Finding]:
    findings = []
    for rule in rules:
        if finding := rule(case):
            finding.warnings += borne_out(case.run, finding.cause)
            case.found[finding.cause] = finding
            findings.append(finding)
    return findings
