"""Running one sweep of an investigation within its share of the budget."""

import threading
import time

from orchestrator.cli.output import console
from orchestrator.cli.sweeping import begin_sweep, carry_out, require_any_possible
from orchestrator.clusters.batch import BatchCluster
from orchestrator.clusters.registry import cluster_kind
from orchestrator.clusters.request import job_settings, time_seconds
from orchestrator.common.text import duration
from orchestrator.investigate.budget import Budget
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.config import typed_config
from orchestrator.plan.trees import merged
from orchestrator.plan.trial import Plan, Trial
from orchestrator.reproduce.links import link_to_original
from orchestrator.reproduce.original import Original
from orchestrator.reproduce.planning import change_configs, fill_in_secrets, recorded_files

_REPORT_SECONDS = 2.0


def waits_in_queue(trial: Trial) -> bool:
    kind = cluster_kind(trial.config["cluster"]["kind"])
    return isinstance(kind, BatchCluster) and not kind.inside_allocation()


class StageRunner:
    def __init__(self, original: Original, budget: Budget) -> None:
        self._original, self._budget = original, budget

    def __call__(self, plan: Plan, seconds: float) -> tuple[SweepFolder, bool]:
        ends_at, reserve_seconds = time.monotonic() + seconds, self._budget.reserve_seconds
        console(stderr=True).print(f"{plan.name.capitalize()}, for at most {duration(seconds)}", style="bold")
        if self._budget.queued:
            limit_job(plan, seconds, reserve_seconds)
        fill_in_secrets(self._original, plan)
        link_to_original(plan, self._original, "investigates")
        work, uri = begin_sweep(plan, None, recorded_files(self._original, plan))
        timer = threading.Timer(ends_at - reserve_seconds - time.monotonic(), work.control.stop, ["its time is up"])
        if not self._budget.queued:
            timer.start()
        try:
            with work.folder.claim():
                # On this machine, MLflow would take the very cores that a remedy such as more workers needs.
                until = None if self._budget.queued else ends_at - _REPORT_SECONDS
                carry_out(work, uri, track_live=work.cluster.kind != "local", track_until=until)
        finally:
            timer.cancel()
        require_any_possible(work.folder)
        return work.folder, work.control.signalled


def limit_job(plan: Plan, seconds: float, reserve_seconds: float) -> None:
    """All trials of a stage share one job, which stops them before its time limit. A shorter limit stands."""
    own_seconds = time_seconds(job_settings(typed_config(plan.trials[0].config)).time)
    minutes = max(1, int(min(seconds, own_seconds or seconds) // 60))
    limit = {"cluster": {"time": str(minutes), "stop_seconds": reserve_seconds}, "target": {"slurm": {"time": None}}}
    change_configs(plan, lambda config: merged(config, limit))
