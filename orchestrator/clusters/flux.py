"""cluster=flux."""

import os
import re
from contextlib import AbstractContextManager

from orchestrator.clusters.allocation import Allocation, allocation_ray
from orchestrator.clusters.batch import BatchCluster
from orchestrator.clusters.following import JobState
from orchestrator.clusters.programs import ask, directive, shell_script
from orchestrator.clusters.ray_node import NodeOrder
from orchestrator.clusters.request import JobRequest, own_options
from orchestrator.clusters.submission import LOG_NAME, JobPlace
from orchestrator.journal.folder import SweepFolder
from orchestrator.schedule.control import Control
from orchestrator.schedule.quiet_ray import own_token

_OPTIONS_WITH_KEYS = {
    "--queue -q": "partition",
    "--bank -B": "account",
    "--time-limit -t": "time",
    "--nodes -N": "nodes",
}
_OPTIONS_OF_OURS = "--job-name --output --error --cwd --wrap --dry-run --quiet"
_TASK_VARIABLES = ["FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE"]
_ENDED_STATES = ("COMPLETED", "FAILED", "CANCELED", "TIMEOUT")
_NO_LIMIT_SECONDS = 2**32 - 1


class FluxCluster(BatchCluster):
    def inside_allocation(self) -> bool:
        """An allocation is a Flux instance of the user's own. The site's belongs to another account."""
        return "FLUX_URI" in os.environ and ask("flux", "getattr", "security.owner").strip() == str(os.getuid())

    def script(self, request: JobRequest, place: JobPlace) -> str:
        settings = request.settings
        chosen = {
            "--job-name": place.name,
            "--nodes": request.nodes,
            "--queue": settings.partition,
            "--bank": settings.account,
            "--time-limit": request.seconds and f"{request.seconds}s",
            "--gpus-per-slot": self.job_gpus(request),  # a slot is a node
            "--output": LOG_NAME,
        }
        options = [
            *((name, str(value)) for name, value in chosen.items() if value),
            ("--exclusive", None),
            *own_options(settings, _OPTIONS_WITH_KEYS, _OPTIONS_OF_OURS),
        ]
        return shell_script([directive("# flux:", name, value, _escaped) for name, value in options], request, place)

    def rehearse(self, request: JobRequest, place: JobPlace) -> None:
        ask("flux", "batch", "--dry-run", text=self.script(request, place))

    def submit(self, request: JobRequest, place: JobPlace, script: str) -> str:
        return ask("flux", "batch", text=script, cwd=place.path, environ=os.environ | request.secrets()).strip()

    def states(self, names: list[str], folder: SweepFolder) -> dict[str, JobState]:
        states = {}
        for name in names:
            answer = ask("flux", "jobs", "-a", "--no-header", f"--name={name}", "--format={id.f58plain} {status}")
            if answer.strip():
                job_id, status = answer.split()[:2]
                states[name] = JobState(job_id, status not in _ENDED_STATES, status.lower(), status == "CANCELED")
        return states

    def cancel(self, state: JobState, folder: SweepFolder) -> None:
        ask("flux", "cancel", state.id)

    def seconds_left(self, asked_seconds: int | None) -> float | None:
        seconds = int(ask("flux", "job", "timeleft"))
        return seconds if seconds < _NO_LIMIT_SECONDS else None

    def connect(self, labels: dict[str, str], control: Control) -> AbstractContextManager[None]:
        nodes = sum(
            map(int, ask("flux", "resource", "list", "--states=up", "--no-header", "--format={nnodes}").split())
        )
        launcher = [
            *("flux", "run", f"--nodes={nodes}", "--tasks-per-node=1", "--exclusive", "--job-name=ray"),
            *("--setopt=cpu-affinity=off", "--setopt=exit-timeout=none", "--setopt=pmi=off"),
        ]
        order = NodeOrder(own_token(), task_variables=_TASK_VARIABLES)
        return allocation_ray(Allocation(nodes, launcher, order), labels, control)


def _escaped(value: str) -> str:
    """Not quoted, since Flux gives triple quotes and backslashes inside quotes a meaning of its own."""
    return re.sub(r"([^\w@%+=:,./-])", r"\\\1", value)
