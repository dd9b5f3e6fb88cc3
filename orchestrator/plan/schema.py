"""Every configuration key outside `workload.*`: its type, default and meaning."""

from dataclasses import dataclass
from typing import Literal

from orchestrator.common.errors import UserError
from workloads.config.settings import Precision, WorkloadSettings, setting

_EXPERIMENT_CHARACTERS = 500


@dataclass
class SlurmSettings:
    partition: str | None = setting(None, "Slurm partition, or Flux or Kueue queue.")
    account: str | None = setting(None, "Account or bank to charge.")
    time: str | None = setting(None, "Time limit of a job, as sbatch spells it: 90, 1:30:00 or 1-12:00:00.")
    modules: list[str] = setting(list, "Environment modules to load in the job.")
    directives: list[str] = setting(list, "Further options for the scheduler, such as --constraint=mi300a.")
    nodes: int | None = setting(None, "Nodes of a job, if more than its largest trial needs.", minimum=1)
    image: str | None = setting(None, "Kubernetes: a container image that has sweepbench and torch.")


@dataclass
class TargetSettings:
    name: str = setting("any", "Name of this kind of node.")
    vendor: Literal["any", "cpu", "cuda", "rocm"] = setting("any", "What the probe must find. cpu uses no GPU.")
    labels: dict[str, str] = setting(dict, "Ray labels that a node must have.")
    python: str | None = setting(None, "The ranks' Python: a path, or a command. Default: that of the node's Ray.")
    env: dict[str, str] = setting(dict, "Environment variables for this kind of node.")
    slurm: SlurmSettings = setting(SlurmSettings, "Job settings for this target. They win over cluster.*.")
    mixed: bool = setting(False, "Let one trial span vendors or GPU models.")


@dataclass
class ClusterSettings(SlurmSettings):
    kind: str = setting("local", "local, existing, slurm, flux or kubernetes.")
    address: str | None = setting(None, "HOST:PORT of an existing Ray cluster's head, or auto.")
    share_nodes: bool = setting(False, "Let trials share a node, each on its own GPUs and cores. It is recorded.")
    cores_per_rank: int | None = setting(None, "Default: the node's cores split evenly, or 1 when sharing.", minimum=1)
    grow_seconds: float = setting(0.0, "How long an autoscaling cluster may take to add missing nodes.", minimum=0)
    wait_seconds: float = setting(3600.0, "How long to wait for nodes that other work holds.", minimum=0)
    interface: str | None = setting(None, "Network interface for collectives. Default: that of the node's address.")
    launch: Literal["fork", "exec"] = setting("fork", "Fork ranks from a parent that has loaded torch, or exec them.")
    stop_seconds: float = setting(60.0, "How long before its time limit a job stops its trials.", minimum=0)
    request_gpus: bool = setting(True, "false where the batch system does not count GPUs, and gives whole nodes.")
    namespace: str | None = setting(None, "Kubernetes: the jobs' namespace. Default: that of kubectl's context.")
    volume_claim: str | None = setting(None, "Kubernetes: the shared volume that holds the sweep's folder.")
    volume_path: str | None = setting(
        None, "Kubernetes: where that volume is mounted, here and in the pods.", path=True
    )


@dataclass
class TrackingSettings:
    uri: str | None = setting(None, "Default: MLFLOW_TRACKING_URI, else mlflow.db in the working folder.")
    experiment: str = setting("sweepbench", "Name of the MLflow experiment.")
    wait_seconds: float = setting(
        60.0, "How long a finished sweep waits for a store that makes no progress.", minimum=0
    )


@dataclass
class EnvSettings:
    name: str = setting("none", "Name of the preset.")
    description: str = setting("", "What the preset does.")
    vendors: list[str] = setting(list, "Vendors that the preset applies to. Empty: all.")
    preset: dict[str, str] = setting(dict, "The preset's environment variables.")
    vars: dict[str, str] = setting(dict, "Single variables, as +env.vars.NAME=value. They win over the preset.")


@dataclass
class Limits:
    trial_seconds: float | None = setting(None, "End a trial that runs longer.", minimum=0)
    stall_seconds: float = setting(900.0, "Call it a hang after this long without progress.", minimum=0)
    warmup_seconds: float = setting(7200.0, "The same in warm-up, where kernels are searched.", minimum=0)
    retries: int = setting(1, "Further attempts after a node is lost. Other failures are results.", minimum=0)
    log_bytes: int = setting(64 * 2**20, "Output kept of each rank: its start and its end.", minimum=4096)


@dataclass
class TrialConfig:
    workload: WorkloadSettings = setting(WorkloadSettings, "What is measured.")
    nodes: int = setting(1, "Distinct nodes per trial.", minimum=1)
    gpus: int | Literal["auto"] = setting("auto", "GPUs per node. 0: CPU. auto: all, or CPU if none.", minimum=0)
    ranks_per_node: int | None = setting(None, "Default: one per GPU; on CPU, what the shards need.", minimum=1)
    shards: int | list[int] = setting(1, "Pieces of one sample: a count, or [depth,height,width].", minimum=1)
    precision: Precision = setting("fp32", "fp32 turns TF32 off. A precision that a device lacks is skipped.")
    repeats: int = setting(1, "Fresh-process repeats of each point, interleaved across points.", minimum=1)
    epochs: int = setting(3, "Timed epochs. -1: until the workload stops by itself.", minimum=-1)
    seed: int = setting(0, "Seeds Python, NumPy and torch in every rank and repeat.", minimum=0)
    warmup_steps: int = setting(
        1, "First steps that count as warm-up, where a workload has none of its own.", minimum=0
    )
    kernel_cache: Literal["user", "cold", "warm"] = setting(
        "user", "Compiled kernels: the user's own caches, empty ones, or node-local ones kept between trials."
    )
    profile: bool = setting(False, "Run torch.profiler on a few steps, which are left out of the timings.")
    telemetry_seconds: float = setting(2.0, "Time between sensor readings. 0: none.", minimum=0)
    notes: list[str] = setting(list, "How to read the numbers. The plan shows them and the record keeps them.")
    target: TargetSettings = setting(TargetSettings, "Kind of node.")
    cluster: ClusterSettings = setting(ClusterSettings, "Where trials run.")
    tracking: TrackingSettings = setting(TrackingSettings, "MLflow.")
    env: EnvSettings = setting(EnvSettings, "Environment variables of the ranks.")
    limits: Limits = setting(Limits, "When to give up.")


def require_experiment_name(name: str, key: str) -> None:
    """MLflow would refuse it only once the sweep is stored under that name."""
    if not name.strip() or len(name) > _EXPERIMENT_CHARACTERS:
        raise UserError(f"{key} must be a name of 1 to {_EXPERIMENT_CHARACTERS} characters, which is MLflow's limit.")
