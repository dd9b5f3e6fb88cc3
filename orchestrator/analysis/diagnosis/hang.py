"""Progress stopped. A log that merely ends is no hang."""

from orchestrator.analysis.commands import reproduce
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.analysis.diagnosis.ending import ENDINGS, ending_text, first_error
from orchestrator.record.run import Finding

_TIMEOUTS = ("nccl-watchdog-timeout", "gloo-timeout")


def find(case: Case) -> Finding | None:
    failure, error = case.run.failure, first_error(case.run, case.catalogue)
    stalled = failure is not None and failure.kind == "hang"
    if case.explained_by(*ENDINGS) or not (stalled or (error and error.id in _TIMEOUTS)):
        return None
    if failure and failure.phase in ("setup", "warmup") and case.seen("miopen-tuning"):
        inferred = "MIOpen was searching for kernels, which can take hours and look like a hang."
    elif len(case.run.ranks) == 1:
        inferred = ""
    elif failure and stalled and failure.rank is not None:
        inferred = f"Rank {failure.rank} stopped, and the others waited for it."
    else:
        inferred = "One rank never joined a collective. Those that report the timeout are the ones that waited."
    return Finding(
        "hang",
        ending_text(case),
        "export TORCH_DISTRIBUTED_DEBUG=DETAIL NCCL_DEBUG=INFO"
        if case.is_log
        else reproduce(case.run, "++env.vars.TORCH_DISTRIBUTED_DEBUG=DETAIL"),
        title="The run stopped making progress",
        inferred=inferred,
        unknown="Whether it would have gone on, given longer.",
        advice="The next run then names a collective that the ranks disagree on. Look for uneven batch counts and "
        "for work that one rank does alone. Raise the timeout only for a pause that is meant to be that long.",
    )
