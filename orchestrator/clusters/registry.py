"""The kinds of cluster. A new one takes one line here."""

from functools import cache

from orchestrator.clusters.kind import ClusterKind
from orchestrator.common.errors import UserError
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.schema import TrialConfig
from orchestrator.plan.trial import NodeShape, Plan
from workloads.config.parse import suggestion
from workloads.config.registry import load_object

KINDS = {
    "local": "orchestrator.clusters.local:LocalCluster",
    "existing": "orchestrator.clusters.existing:ExistingCluster",
    "slurm": "orchestrator.clusters.slurm:SlurmCluster",
    "flux": "orchestrator.clusters.flux:FluxCluster",
    "kubernetes": "orchestrator.clusters.kubernetes:KubernetesCluster",
}


@cache
def cluster_kind(name: str) -> ClusterKind:
    if name not in KINDS:
        raise UserError(f"cluster.kind: there is no kind {name}. {suggestion(name, KINDS)}")
    return load_object(KINDS[name])()


def known_nodes(config: TrialConfig) -> list[NodeShape] | None:
    return cluster_kind(config.cluster.kind).known_nodes(config)


def describe_request(plan: Plan) -> list[str]:
    return cluster_kind(plan.trials[0].config["cluster"]["kind"]).describe_request(plan)


def pending_jobs(folder: SweepFolder) -> list[str]:
    return _kind_of(folder).pending_jobs(folder)


def job_problems(folder: SweepFolder) -> list[str]:
    return _kind_of(folder).job_problems(folder)


def _kind_of(folder: SweepFolder) -> ClusterKind:
    """Imported logs name no cluster."""
    return cluster_kind(folder.trials[0].config.get("cluster", {}).get("kind") or "existing")
