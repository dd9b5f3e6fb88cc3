"""The run was ended from outside: its time was up, or its node went away."""

from orchestrator.analysis.commands import reproduce, sweepbench
from orchestrator.analysis.diagnosis.case import Case
from orchestrator.analysis.diagnosis.ending import ENDINGS, ending_text
from orchestrator.record.run import Finding


def find(case: Case) -> Finding | None:
    failure = case.run.failure
    if not failure or case.explained_by(*ENDINGS):
        return None
    if failure.kind == "time_limit":
        return Finding(
            "time_limit",
            ending_text(case),
            "sacct --format=JobID,State,Elapsed,Timelimit"
            if case.is_log
            else reproduce(case.run, "limits.trial_seconds=null"),
            title="The run reached its time limit",
            advice="Allow more time, or run fewer epochs.",
        )
    if failure.kind == "node_lost":
        return Finding(
            "node_lost",
            ending_text(case),
            "sinfo --list-reasons" if case.is_log else reproduce(case.run),
            title="A node was lost",
            unknown="Whether the node failed, was cut off or was taken back by the scheduler.",
            advice=f"`{sweepbench('nodes')}` shows what is wrong with the nodes that remain.",
        )
    return None
