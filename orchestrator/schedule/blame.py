"""Naming the rank that a failure started from."""

import re
from dataclasses import replace

from orchestrator.common.text import duration, some_of
from orchestrator.record.run import Failure
from orchestrator.schedule.messages import Fault, RankState

_IN_COLLECTIVE = re.compile(r"torch/distributed/|torch/nn/parallel/distributed\.py")
_STACKS_IN_RECORD = 8  # all of them are in the attempt's folder
_RANKS_NAMED = 8


def first_fault(faults: list[Fault], clean_exits: list[tuple[float, int]]) -> Fault:
    """A peer's connection error yields to any other fault, whatever the nodes' clocks say."""
    first = min(faults, key=lambda fault: (fault.follow_on, fault.time))
    left_early = [rank for when, rank in sorted(clean_exits)]
    if first.follow_on and left_early:
        message = f"ended without an error while rank {first.failure.rank} still waited for it in a collective"
        return replace(
            first, failure=replace(first.failure, kind="exit", message=message, rank=left_early[0], node=None)
        )
    return first


def hang(states: list[RankState], limit_key: str, seconds: float) -> Failure:
    missing = missing_ranks(states)
    missing_numbers = {state.rank for state in missing}
    others = [state for state in states if state.rank not in missing_numbers]
    message = f"no progress for {duration(seconds)} ({limit_key})"
    if missing and len(states) > 1:
        named = some_of([state.rank for state in missing], _RANKS_NAMED)
        subject = f"ranks {named} are" if len(missing) > 1 else f"rank {named} is"
        waited_for = any(not state.ended for state in others)
        message += f": {subject} " + ("missing from the collective that the others wait in" if waited_for else "stuck")
    elif len(states) > 1:
        message += ": every rank has got equally far, so no single one is to blame"
    shown = (missing + others)[:_STACKS_IN_RECORD]
    stacks = "\n".join(f"rank {state.rank} on {state.node}:\n{state.stack}" for state in shown if state.stack)
    if not shown:
        return Failure("hang", message)
    where = shown[0]
    rank, node = (where.rank, where.node) if missing or len(states) == 1 else (None, None)
    return Failure("hang", message, rank, node, None, where.progress.phase, where.progress.epoch, stacks)


def missing_ranks(states: list[RankState]) -> list[RankState]:
    """Those that have entered fewer collectives than the rest, or else are not inside one. Empty if all are alike."""
    live = [state for state in states if not state.ended]
    counts = [state.collectives for state in live if state.collectives is not None]
    # A rank that cannot even answer is stopped, or stuck in native code that holds the interpreter.
    behind = [state for state in live if counts and (state.collectives is None or state.collectives < max(counts))]
    outside = [state for state in live if not _waits_in_collective(state)]
    if behind:
        # With several groups, ranks that wait for the culprit are behind too.
        return [state for state in behind if not _waits_in_collective(state)] or behind
    if len(outside) < len(live):
        return outside or [state for state in states if state.ended]
    return live if len(live) < len(states) else []


def _waits_in_collective(state: RankState) -> bool:
    """Judged by the innermost frames of the main thread, which is printed last."""
    main_thread = state.stack.rstrip().rpartition("most recent call first):\n")[2]
    return bool(_IN_COLLECTIVE.search("\n".join(main_thread.splitlines()[:2]))) or "/bench/group.py" in main_thread
