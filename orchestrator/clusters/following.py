"""Following a sweep's batch jobs from outside them."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.clusters.programs import ProgramFailed, ProgramMissing, polite_pause
from orchestrator.clusters.submission import Ending, Submission, submissions
from orchestrator.journal.folder import SweepFolder
from orchestrator.record.events import event
from orchestrator.schedule.control import Control

_GLANCE_SECONDS = 0.5
_LEAVING_SECONDS = 60  # a job that has ended can linger in the queue, behind a node's epilogue
_UNANSWERED_CANCELS = 3


@dataclass(frozen=True)
class JobState:
    id: str
    active: bool  # queued or running
    text: str  # in the batch system's own words
    cancelled: bool = False


@dataclass(frozen=True)
class Queue:
    states: Callable[[list[str]], dict[str, JobState]]
    cancel: Callable[[JobState], None]


def follow(jobs: list[Submission], queue: Queue, control: Control) -> None:
    """Return when the jobs have left the queue. Once the sweep is stopped, cancel them, unless by a hang-up."""
    _Follower(jobs, queue, control).run()
    if reasons := [f"{job.title} {ending.reason}" for job in jobs if (ending := job.ending) and ending.reason]:
        control.stop("; ".join(reasons))


def pending_jobs(folder: SweepFolder, queue: Queue) -> list[str]:
    if not (jobs := [job for job in submissions(folder) if not job.ending]):
        return []
    try:
        states = queue.states([job.name for job in jobs])
    except ProgramMissing:  # the folder was copied off the cluster
        return []
    except ProgramFailed as error:
        return [f"{job.title} may be queued or running ({error})" for job in jobs]
    return [_described(job, states[job.name]) for job in jobs if job.name in states and states[job.name].active]


def job_problems(folder: SweepFolder, queue: Queue) -> list[str]:
    """Why jobs ended early, unless a later job has taken their trials over."""
    latest = {trial_id: job for job in submissions(folder) for trial_id in job.trial_ids}
    jobs = list(dict.fromkeys(latest.values()))
    endings = {job: job.ending for job in jobs}
    if silent := [job for job in jobs if not endings[job]]:
        try:
            states = queue.states([job.name for job in silent])
        except ProgramFailed:
            silent = []
        for job in silent:
            if not (state := states.get(job.name)) or not state.active:
                endings[job] = job.ending or _unannounced(state)
    return [_problem(job, ending) for job, ending in endings.items() if ending and ending.reason]


class _Follower:
    def __init__(self, jobs: list[Submission], queue: Queue, control: Control) -> None:
        self._open, self._queue, self._control = list(jobs), queue, control
        self._told: dict[object, str] = {}
        self._leaving_since: dict[Submission, float] = {}
        self._failures = 0

    def run(self) -> None:
        started_at, next_question = time.monotonic(), 0.0
        while self._open and not self._control.hung_up:
            now = time.monotonic()
            hurry = self._control.stopping.is_set() or any(job.ending for job in self._open)
            if hurry or now >= next_question:
                self._ask()
                next_question = now + polite_pause(now - started_at)
            time.sleep(_GLANCE_SECONDS if self._open else 0)

    def _ask(self) -> None:
        try:
            states = self._queue.states([job.name for job in self._open])
            for job in list(self._open):
                self._update(job, states.get(job.name))
        except ProgramFailed as error:
            self._tell(self, f"The batch system does not answer: {error}")
            self._failures += self._control.stopping.is_set()
            if self._failures >= _UNANSWERED_CANCELS:
                names = ", ".join(job.name for job in self._open if not job.ending)
                self._tell(self, f"These jobs could not be cancelled, and may go on: {names}" if names else "")
                self._open = []
            self._open = [job for job in self._open if not job.ending]

    def _update(self, job: Submission, state: JobState | None) -> None:
        if state and state.active:
            if job not in self._leaving_since:
                self._note_active(job, state)
            if time.monotonic() - self._leaving_since.get(job, float("inf")) < _LEAVING_SECONDS:
                return
        self._open.remove(job)
        stopping = self._control.stopping.is_set()
        ending = job.ending or (Ending("was cancelled") if stopping else _unannounced(state))
        job.end(ending)
        _close_trials(job, ending)
        if ending.failed:
            self._control.notify(_problem(job, ending))

    def _note_active(self, job: Submission, state: JobState) -> None:
        if job.ending:
            self._leaving_since[job] = time.monotonic()
        elif self._control.stopping.is_set():
            self._queue.cancel(state)
            self._leaving_since[job] = time.monotonic()
            self._tell(job, f"Cancelling {job.title}.")
        else:
            self._tell(job, _described(job, state))

    def _tell(self, subject: object, message: str) -> None:
        if message and self._told.get(subject) != message:
            self._told[subject] = message
            self._control.notify(message)


def _described(job: Submission, state: JobState) -> str:
    return f"{job.title}, id {state.id}: {state.text}"


def _unannounced(state: JobState | None) -> Ending:
    """Of a job whose driver never said that it had ended."""
    if state and state.cancelled:
        return Ending("was cancelled")
    return Ending("ended before its trials did" + (f" ({state.text})" if state else ""), failed=True)


def _problem(job: Submission, ending: Ending) -> str:
    return f"{job.title} {ending.reason}." + (f" {job.last_words()}" if ending.failed else "")


def _close_trials(job: Submission, ending: Ending) -> None:
    """From another host, a trial whose driver was killed would look alive for minutes."""
    if f"job-{job.number}" in job.folder.claimed_roles():
        return
    for trial_id in job.trial_ids:
        if job.folder.load_run(trial_id).status == "running":
            job.folder.append(trial_id, event("ended", status="interrupted", reason=f"{job.title} {ending.reason}"))
