"""Every outcome of one trial: what its ranks found, its sensors, and whether it came to its end."""

from orchestrator.record.codec import decode
from orchestrator.record.run import Run
from orchestrator.selftest.sensors import check_sensors
from workloads.selftest.outcome import TABLE, Outcome
from workloads.selftest.settings import CHECKS


def outcomes_of(run: Run) -> list[Outcome]:
    if run.status == "skipped":
        return [Outcome("trial", "ran to its end", "skipped", run.reason or "")]
    rows = [decode(Outcome, row) for row in run.tables.get(TABLE, ())]
    on_ranks = [row for row in rows if row.check in CHECKS]
    # The ranks' last row is a placeholder for telemetry. After it, they fail only to say that a check did.
    finished = len(on_ranks) < len(rows)
    if finished and (run.status == "succeeded" or any(row.status == "fail" for row in on_ranks)):
        return [*on_ranks, *check_sensors(run), Outcome("trial", "ran to its end", "pass")]
    reached = {row.check for row in on_ranks}
    missed = [Outcome(name, "all", "skipped", "The trial ended before it.") for name in CHECKS if name not in reached]
    sensors = check_sensors(run) if run.telemetry else []
    reason = (run.reason or f"It is {run.status}.").partition("\n")[0]
    return [*on_ranks, *missed, *sensors, Outcome("trial", "ran to its end", "fail", reason)]
