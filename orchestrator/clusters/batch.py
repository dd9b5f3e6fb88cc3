"""What batch systems have in common: submit a job for each target, follow the jobs, and run the driver inside one."""

import os
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

from orchestrator.clusters.allocation import stopping_in_time
from orchestrator.clusters.following import JobState, Queue, follow, job_problems, pending_jobs
from orchestrator.clusters.kind import ClusterKind
from orchestrator.clusters.programs import ProgramFailed, ProgramMissing
from orchestrator.clusters.request import JobRequest, job_requests, job_settings, node_hours, request_line
from orchestrator.clusters.submission import Ending, JobPlace, Submission
from orchestrator.common.errors import UserError
from orchestrator.common.files import write_atomically
from orchestrator.common.secrets import Scrubber
from orchestrator.common.text import counted
from orchestrator.driver.work import Work, planned_configs
from orchestrator.journal.folder import SWEEPS_DIR, SweepFolder
from orchestrator.plan.schema import ClusterSettings, TargetSettings, TrialConfig
from orchestrator.plan.trial import NodeShape, Plan
from orchestrator.schedule.control import Control, Stopped
from orchestrator.schedule.survey import NodeSurvey

JOB_VARIABLE = "SWEEPBENCH_JOB"


class BatchCluster(ClusterKind):
    """A batch system supplies the abstract methods. Those that call its programs raise ProgramFailed."""

    script_name = "job.sh"

    @abstractmethod
    def script(self, request: JobRequest, place: JobPlace) -> str:
        """Must work where the batch system is absent."""

    @abstractmethod
    def rehearse(self, request: JobRequest, place: JobPlace) -> None:
        """Ask whether the job would be accepted, without submitting it."""

    @abstractmethod
    def submit(self, request: JobRequest, place: JobPlace, script: str) -> str:
        """Gives the job's id. `request.secrets()` must reach the job's environment."""

    @abstractmethod
    def states(self, names: list[str], folder: SweepFolder) -> dict[str, JobState]:
        """By name. A job that the batch system has forgotten is left out."""

    @abstractmethod
    def cancel(self, state: JobState, folder: SweepFolder) -> None: ...

    @abstractmethod
    def connect(self, labels: dict[str, str], control: Control) -> AbstractContextManager[None]:
        """Inside a job: connect to a Ray on its nodes."""

    @abstractmethod
    def seconds_left(self, asked_seconds: int | None) -> float | None:
        """Inside a job. None: it has no limit."""

    def inside_allocation(self) -> bool:
        return False

    def job_gpus(self, request: JobRequest) -> int | None:
        return request.gpus(None)

    def job_seconds(self, request: JobRequest) -> int | None:
        return request.seconds

    def known_nodes(self, config: TrialConfig) -> list[NodeShape] | None:
        job_settings(config)  # which checks them
        return None

    def describe_request(self, plan: Plan) -> list[str]:
        if self.inside_allocation():
            return ["This shell is inside an allocation. The sweep runs on its nodes, and submits nothing."]
        self.scripts(planned_configs(plan), None)  # what cannot be written shows now
        requests = job_requests(planned_configs(plan))
        limits = [self.job_seconds(request) for request in requests]
        lines = [f"  {request_line(one, self.job_gpus(one), self.job_seconds(one))}" for one in requests]
        cost = "The node-hours are unknown until cluster.time is set."
        if all(limits):
            total = sum(request.nodes * (seconds or 0) for request, seconds in zip(requests, limits, strict=True))
            cost = f"At most {node_hours(total)} in all. A job ends as soon as its trials have."
        return [f"{counted(len(requests), 'job')} to submit:", *lines, cost]

    def scripts(self, configs: Mapping[str, TrialConfig], out: Path | None) -> list[str]:
        return [_shown(self.script(request, place), request) for request, place in _imagined_jobs(configs, out)]

    def check(self, configs: Mapping[str, TrialConfig], out: Path | None) -> None:
        if self.inside_allocation():
            return
        for request, place in _imagined_jobs(configs, out):
            request.secrets()
            try:
                self.rehearse(request, place)
            except ProgramMissing as error:
                raise UserError(
                    f"cluster={request.cluster.kind}: {error}. Run this on a login node, or see the job with "
                    "--print-script."
                ) from error
            except ProgramFailed as error:
                raise UserError(f"the job for target={request.target.name} would be refused: {error}") from error

    def require_detachable(self) -> None:
        if self.inside_allocation():
            raise UserError("inside an allocation this command is the driver, and cannot detach. Leave out --detach.")

    def pending_jobs(self, folder: SweepFolder) -> list[str]:
        return pending_jobs(folder, self._queue(folder))

    def job_problems(self, folder: SweepFolder) -> list[str]:
        return job_problems(folder, self._queue(folder))

    def survey(self, settings: ClusterSettings, targets: list[TargetSettings], control: Control) -> list[NodeSurvey]:
        if not self.inside_allocation():
            return super().survey(settings, targets, control)
        with self.connect(_common_labels(targets), control):
            from orchestrator.driver.survey import survey_cluster

            return survey_cluster(targets, control)

    def run(self, work: Work) -> None:
        if self.inside_allocation():
            work.control.notify("Using the allocation that this shell is in.")
            self.run_here(work, None)
            return
        jobs = self._submit_all(work)
        if work.detach and not work.control.stopping.is_set():
            work.control.notify(f"The jobs do not write to MLflow. To fill it: sweepbench sync {work.folder.id}")
        else:
            follow(jobs, self._queue(work.folder), work.control)

    def run_here(self, work: Work, asked_seconds: int | None) -> None:
        labels = _common_labels([config.target for config in work.configs.values()])
        with (
            suppress(Stopped),
            stopping_in_time(partial(self.seconds_left, asked_seconds), work.cluster.stop_seconds, work.control),
            self.connect(labels, work.control),
        ):
            from orchestrator.driver.drive import drive  # Ray reads its variables when it is imported

            drive(work, time_limited=True)

    def _queue(self, folder: SweepFolder) -> Queue:
        return Queue(partial(self.states, folder=folder), partial(self.cancel, folder=folder))

    def _submit_all(self, work: Work) -> list[Submission]:
        """If one is refused, the others are cancelled."""
        jobs: list[Submission] = []
        control, queue = work.control, self._queue(work.folder)
        try:
            for request in job_requests(work.configs):
                if not control.stopping.is_set():
                    seconds = request.seconds
                    jobs.append(Submission.create(work.folder, request.target.name, list(request.configs), seconds))
                    self._submit(request, jobs[-1], control)
        except (UserError, OSError) as error:
            control.stop("a job could not be submitted")
            follow(jobs, queue, control)
            raise UserError(
                f"a job could not be submitted: {error}. To try again: sweepbench resume {work.folder.id}"
            ) from error
        return jobs

    def _submit(self, request: JobRequest, job: Submission, control: Control) -> None:
        script = self.script(request, job.place)
        write_atomically(job.path / self.script_name, os.fsencode(_shown(script, request)))
        try:
            job_id = self.submit(request, job.place, script)
        except ProgramMissing as error:
            job.end(Ending(f"was not submitted: {error}"))
            raise
        line = request_line(request, self.job_gpus(request), self.job_seconds(request))
        control.notify(f"Submitted job {job.number} with the id {job_id}, for {line}")


def _imagined_jobs(configs: Mapping[str, TrialConfig], out: Path | None) -> list[tuple[JobRequest, JobPlace]]:
    """For a sweep that has no folder yet."""
    jobs = (out or SWEEPS_DIR / "SWEEP").resolve() / "jobs"
    return [
        (request, JobPlace(f"sweepbench-{number}", jobs / str(number), Path.cwd()))
        for number, request in enumerate(job_requests(configs), 1)
    ]


def _shown(script: str, request: JobRequest) -> str:
    """A directive can hold a secret."""
    return Scrubber([request.settings.directives]).text(script)


def _common_labels(targets: list[TargetSettings]) -> dict[str, str]:
    """The batch system chose the nodes for a target, so they get its labels. Targets that disagree give none."""
    return dict(set.intersection(*(set(target.labels.items()) for target in targets)))
