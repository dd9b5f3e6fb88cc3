"""cluster=slurm."""

import os
import re
import shlex
from contextlib import AbstractContextManager
from functools import cached_property

from orchestrator.clusters.allocation import Allocation, allocation_ray
from orchestrator.clusters.batch import BatchCluster
from orchestrator.clusters.following import JobState
from orchestrator.clusters.programs import ProgramFailed, ask, directive, shell_script
from orchestrator.clusters.ray_node import NodeOrder
from orchestrator.clusters.request import JobRequest, job_settings, merged_settings, own_options, time_seconds
from orchestrator.clusters.sinfo import SlurmNode, slurm_nodes
from orchestrator.clusters.submission import LOG_NAME, JobPlace
from orchestrator.common.errors import UserError
from orchestrator.common.text import number
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.schema import ClusterSettings, SlurmSettings, TargetSettings, TrialConfig
from orchestrator.plan.trial import NodeShape, Plan
from orchestrator.schedule.control import Control
from orchestrator.schedule.quiet_ray import own_token
from orchestrator.schedule.survey import NodeSurvey

_OPTIONS_WITH_KEYS = {
    "--partition -p": "partition",
    "--account -A": "account",
    "--time -t": "time",
    "--nodes -N": "nodes",
}
_OPTIONS_OF_OURS = "--job-name -J --output -o --error -e --chdir -D --array -a --wrap --wait -W --clusters -M --export"
# sbatch lets these win over a script's own directives.
_OVERRIDING_VARIABLES = {
    **{"--job-name": "SBATCH_JOB_NAME", "--partition": "SBATCH_PARTITION", "--account": "SBATCH_ACCOUNT"},
    **{"--time": "SBATCH_TIMELIMIT", "--output": "SBATCH_OUTPUT", "--export": "SBATCH_EXPORT", "--gres": "SBATCH_GRES"},
}
# With these, which the user's own job or step may have set, a node's Ray would get one task's share.
_NARROWING_VARIABLE = re.compile(r"(SLURM|SRUN)_(\w+_PER_TASK|(CPU|GPU|TRES)_BIND\w*|NTASKS\w*|NPROCS|EXACT)")
_TASK_VARIABLES = ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE"]
_ENDED_STATES = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED REVOKED TIMEOUT"


class SlurmCluster(BatchCluster):
    def inside_allocation(self) -> bool:
        return "SLURM_JOB_ID" in os.environ and "SLURM_JOB_NODELIST" in os.environ

    def known_nodes(self, config: TrialConfig) -> list[NodeShape] | None:
        settings = job_settings(config)
        own_options(settings, _OPTIONS_WITH_KEYS, _OPTIONS_OF_OURS)
        nodes = self._allocated_nodes if self.inside_allocation() else self._partition(settings)
        counts_gpus = config.cluster.request_gpus
        return [node.shape(config.target.labels, counts_gpus=counts_gpus) for node in nodes] or None

    def describe_request(self, plan: Plan) -> list[str]:
        unchecked = isinstance(self._nodes, str) and not self.inside_allocation()
        return super().describe_request(plan) + [f"Not checked against sinfo: {self._nodes}"] * unchecked

    def survey(self, settings: ClusterSettings, targets: list[TargetSettings], control: Control) -> list[NodeSurvey]:
        if self.inside_allocation():
            return super().survey(settings, targets, control)
        if isinstance(self._nodes, str):
            raise UserError(f"cluster=slurm: {self._nodes}. Run this on a login node.")
        control.notify("This is what sinfo knows. To have the driver and torch asked, run it inside an allocation.")
        chosen = [(target.name, merged_settings(settings, target)) for target in targets]
        return [
            node.survey(name)
            for name, own in chosen
            for node in (self._partition(own) if own.partition else self._nodes)
        ]

    def job_gpus(self, request: JobRequest) -> int | None:
        """For gpus=auto: the most that enough of the partition's nodes have."""
        counts = sorted((len(node.gpu_types) for node in self._partition(request.settings)), reverse=True)
        return request.gpus(counts[: request.nodes][-1] if counts else None)

    def job_seconds(self, request: JobRequest) -> int | None:
        return request.seconds or next((node.default_seconds for node in self._partition(request.settings)), None)

    def script(self, request: JobRequest, place: JobPlace) -> str:
        lines = [directive("#SBATCH", name, value, _quoted) for name, value in self._options(request, place)]
        if _reads_as_pattern(place):
            lines.append(f"exec >> {shlex.quote(str(place.path / LOG_NAME))} 2>&1")
        return shell_script(lines, request, place)

    def rehearse(self, request: JobRequest, place: JobPlace) -> None:
        try:
            ask("sbatch", "--test-only", text=self.script(request, place), environ=self._environ(request, place))
        except ProgramFailed as error:
            if "down, drained or reserved" not in str(error):  # such a job is accepted, and waits
                raise

    def submit(self, request: JobRequest, place: JobPlace, script: str) -> str:
        answer = ask("sbatch", "--parsable", text=script, cwd=place.path, environ=self._environ(request, place))
        return answer.strip().rpartition("\n")[2].partition(";")[0]

    def states(self, names: list[str], folder: SweepFolder) -> dict[str, JobState]:
        states = {}
        for name, job_id, state, reason in _squeue("%j|%i|%T|%r", "--states=all", f"--name={','.join(names)}"):
            text = state.lower() + ("" if reason == "None" else f", {reason}")
            states[name] = JobState(job_id, state not in _ENDED_STATES.split(), text, state == "CANCELLED")
        return states

    def cancel(self, state: JobState, folder: SweepFolder) -> None:
        ask("scancel", state.id, environ=_without("SCANCEL_"))

    def seconds_left(self, asked_seconds: int | None) -> float | None:
        rows = _squeue("%L", f"--jobs={os.environ['SLURM_JOB_ID']}")
        return time_seconds(rows[0][0]) if rows else None

    def connect(self, labels: dict[str, str], control: Control) -> AbstractContextManager[None]:
        hosts = {node.name: node.address for node in self._allocated_nodes}
        launcher = [
            *("srun", f"--nodes={len(hosts)}", f"--ntasks={len(hosts)}", "--ntasks-per-node=1", "--job-name=ray"),
            *("--overlap", "--whole", "--cpu-bind=none", "--mpi=none", "--export=ALL", "--input=all", "--quiet"),
            *("--no-kill", "--kill-on-bad-exit=0", "--wait=0"),  # the other nodes outlive one that is lost
        ]
        order = NodeOrder(
            own_token(),
            hosts=hosts,
            name_variable="SLURMD_NODENAME",
            cpus_variable="SLURM_CPUS_ON_NODE",
            task_variables=_TASK_VARIABLES,
        )
        environ = {name: value for name, value in os.environ.items() if not _NARROWING_VARIABLE.fullmatch(name)}
        return allocation_ray(Allocation(len(hosts), launcher, order, environ), labels, control)

    @cached_property
    def _nodes(self) -> list[SlurmNode] | str:
        """Or why Slurm did not say."""
        try:
            return slurm_nodes()
        except ProgramFailed as error:
            return str(error)

    @cached_property
    def _allocated_nodes(self) -> list[SlurmNode]:
        return list({node.name: node for node in slurm_nodes(f"--nodes={os.environ['SLURM_JOB_NODELIST']}")}.values())

    def _partition(self, settings: SlurmSettings) -> list[SlurmNode]:
        """The nodes that the job could get. Empty if that is unknown."""
        if isinstance(self._nodes, str):
            return []
        names = list(filter(None, (settings.partition or os.environ.get("SBATCH_PARTITION", "")).split(",")))
        known = list(dict.fromkeys(node.partition for node in self._nodes))
        for name in set(names) - set(known):
            raise UserError(f"cluster.partition: Slurm has no partition {name}. It has {', '.join(known)}.")
        nodes = [node for node in self._nodes if (node.partition in names if names else node.in_default_partition)]
        longest = max((node.longest_seconds or float("inf") for node in nodes), default=float("inf"))
        # A quality of service or a reservation can lift the partition's limit.
        lifted = any(text.startswith(("--qos", "-q", "--reservation")) for text in settings.directives)
        if (time_seconds(settings.time) or 0) > longest and not lifted:
            raise UserError(
                f"cluster.time={settings.time}, but partition {nodes[0].partition} allows {number(longest / 60)} min. "
                "Ask for less: `sweepbench resume` submits what a job leaves."
            )
        return list({node.name: node for node in nodes}.values())

    def _options(self, request: JobRequest, place: JobPlace) -> list[tuple[str, str | None]]:
        settings, gpus = request.settings, self.job_gpus(request)
        own = own_options(settings, _OPTIONS_WITH_KEYS, _OPTIONS_OF_OURS)

        def unless(option: tuple[str, str | None], *rivals: str) -> list[tuple[str, str | None]]:
            return [] if any(name.startswith(rivals) for name, _ in own) else [option]

        named = {"--partition": settings.partition, "--account": settings.account, "--time": settings.time}
        return [
            ("--job-name", place.name),
            ("--nodes", str(request.nodes)),
            *((name, value) for name, value in named.items() if value),
            *(unless(("--gres", f"gpu:{gpus}"), "--gres", "--gpus", "-G") if gpus else []),
            *unless(("--exclusive", None), "--exclusive", "--oversubscribe", "-s"),
            *unless(("--mem", "0"), "--mem"),
            ("--output", os.devnull if _reads_as_pattern(place) else LOG_NAME),
            *(("--export", "ALL"), ("--no-kill", None), ("--no-requeue", None)),
            *own,
        ]

    def _environ(self, request: JobRequest, place: JobPlace) -> dict[str, str]:
        overriding = [_OVERRIDING_VARIABLES.get(name) for name, _ in self._options(request, place)]
        return {name: value for name, value in os.environ.items() if name not in overriding} | request.secrets()


def _squeue(columns: str, *filters: str) -> list[list[str]]:
    output = ask("squeue", "--noheader", "--all", f"--format={columns}", *filters, environ=_without("SQUEUE_"))
    rows = [line.strip().split("|", columns.count("|")) for line in output.splitlines()]
    return [row for row in rows if len(row) > columns.count("|")]


def _without(prefix: str) -> dict[str, str]:
    """A user's default filters could hide our jobs."""
    return {name: value for name, value in os.environ.items() if not name.startswith(prefix)}


def _quoted(value: str) -> str:
    """sbatch splits a directive at spaces, and ends it at a hash."""
    return value if re.fullmatch(r"[\w@%+=:,./-]+", value) else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'


def _reads_as_pattern(place: JobPlace) -> bool:
    """Slurm would rewrite the log's path, the folder that the job is submitted from included."""
    return bool({"%", "\\"} & set(str(place.path)))
