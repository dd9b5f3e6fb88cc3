"""What a kind of cluster must do. Its module may not load Ray until trials run."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from orchestrator.common.errors import UserError
from orchestrator.driver.work import Work
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.schema import ClusterSettings, TargetSettings, TrialConfig
from orchestrator.plan.trial import NodeShape, Plan
from orchestrator.schedule.control import Control
from orchestrator.schedule.survey import NodeSurvey

_BATCH_KINDS = "Add cluster=slurm, cluster=flux or cluster=kubernetes."


class ClusterKind(ABC):
    def known_nodes(self, config: TrialConfig) -> list[NodeShape] | None:
        """What can be learnt without starting anything. None: nothing."""
        return None

    def describe_request(self, plan: Plan) -> list[str]:
        """Lines for `plan` about what would be asked of the cluster."""
        return []

    def check(self, configs: Mapping[str, TrialConfig], out: Path | None) -> None:
        """Raise UserError if the cluster would refuse the sweep, before its folder is made."""
        return

    def scripts(self, configs: Mapping[str, TrialConfig], out: Path | None) -> list[str]:
        """What would be submitted."""
        raise UserError(f"only a sweep of batch jobs has a script. {_BATCH_KINDS}")

    def require_detachable(self) -> None:
        """Raise UserError unless `run` can return while the trials go on."""
        raise UserError(f"only a sweep of batch jobs can detach. {_BATCH_KINDS}")

    def job_problems(self, folder: SweepFolder) -> list[str]:
        """Why the sweep's latest batch jobs ended early."""
        return []

    def pending_jobs(self, folder: SweepFolder) -> list[str]:
        """Descriptions of the sweep's batch jobs that are queued or running."""
        return []

    def survey(self, settings: ClusterSettings, targets: list[TargetSettings], control: Control) -> list[NodeSurvey]:
        """Probe every node through each target's Python."""
        raise UserError(f"cluster={settings.kind} has no nodes to ask until a job runs. Run this inside an allocation.")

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

    def survey(self, settings: ClusterSettings, targets: list[TargetSettings], control: Control) -> list[NodeSurvey]:
        with self.connect(settings):
            from orchestrator.driver.survey import survey_cluster

            return survey_cluster(targets, control)
