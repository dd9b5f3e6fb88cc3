"""What a kind of cluster must do. Its module may not load Ray until trials run."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

from orchestrator.driver.work import Work
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.schema import ClusterSettings, TrialConfig
from orchestrator.plan.trial import NodeShape, Plan


class ClusterKind(ABC):
    def known_nodes(self, config: TrialConfig) -> list[NodeShape] | None:
        """What can be learnt without starting anything. None: nothing."""
        return None

    def describe_request(self, plan: Plan) -> list[str]:
        """Lines for `plan` about what would be asked of the cluster."""
        return []

    def pending_jobs(self, folder: SweepFolder) -> list[str]:
        """Descriptions of the sweep's batch jobs that are queued or running."""
        return []

    @abstractmethod
    def run(self, work: Work) -> None:
        """Return when the trials have ended, or `work.control` has stopped them."""


class RayCluster(ClusterKind):
    """A cluster that the driver joins itself."""

    @abstractmethod
    def connect(self, settings: ClusterSettings) -> AbstractContextManager[None]: ...

    def run(self, work: Work) -> None:
        with self.connect(work.cluster):
            from orchestrator.driver.drive import drive  # Ray reads its variables when it is imported

            drive(work)
