"""Even the rank that waits least spends much of its steps in collectives."""

from collections import Counter

from orchestrator.analysis.commands import beside_preset, reproduce
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.common.text import duration
from orchestrator.record.run import Epoch, Finding

_GPU_SHARE, _CPU_SHARE = 0.3, 0.6
_CPU_SECONDS_PER_STEP = 0.05  # gloo needs some milliseconds to wake its threads, whatever it sends


def find(case: Case) -> Finding | None:
    run = case.run
    if run.environment.oversubscribed or case.explained_by("data_bound", "step_jitter"):
        return None
    measured = [(steps, spent) for steps in case.epochs if (spent := _least_seconds(steps.epoch)) is not None]
    share, floor = (_CPU_SHARE, _CPU_SECONDS_PER_STEP) if case.on_cpu else (_GPU_SHARE, 0)
    bound = [spent >= max(share * steps.total_seconds, floor * steps.count) for steps, spent in measured]
    if not bound or sum(bound) < 0.8 * len(bound):
        return None
    spent, total = sum(spent for _, spent in measured), sum(steps.total_seconds for steps, _ in measured)
    kinds: Counter[str] = Counter()
    for steps, _ in measured:
        kinds.update(steps.epoch.communication)
    largest = f" Most of it is {kinds.most_common(1)[0][0]}." if kinds else ""
    return Finding(
        "communication_bound",
        f"Every rank spends at least {spent / total:.0%} of its steps communicating: "
        f"{duration(spent / sum(steps.count for steps, _ in measured))} a step.{largest}",
        reproduce(run, "profile=true" if case.on_cpu else beside_preset(run, "nccl_debug")),
        title="Communication takes much of each step",
        inferred="The ranks have too little work for the speed of the links between them.",
        unknown="Whether the links run at their rated speed.",
        advice="Check which transport is used, and measure the links with workload=collectives. A larger batch or "
        "fewer shards gives each rank more work for each byte sent.",
        cost_seconds=spent,
    )


def _least_seconds(epoch: Epoch) -> float | None:
    return min(epoch.ranks.communication_seconds) if len(epoch.ranks.communication_seconds) > 1 else None
