"""Running a sweep's trials on a Ray cluster, side by side where nodes are free."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import islice

from orchestrator.common.text import duration, some_of
from orchestrator.plan.trial import Fit
from orchestrator.record.events import event
from orchestrator.schedule.attempt import Attempt
from orchestrator.schedule.control import Control, Stopped
from orchestrator.schedule.fitting import LOOK_AHEAD, Fitter
from orchestrator.schedule.inventory import Inventory, Node, NodesGone
from orchestrator.schedule.job import Job, Outcome
from orchestrator.schedule.orders import SweepContext, make_orders
from orchestrator.schedule.placement import Demand, Share, place
from orchestrator.schedule.reservation import Reservation, Reservations, nodes_in_use
from workloads.config.errors import Unsupported

_MOST_AT_ONCE = 512
_FALSE_STARTS = 3
_GRANT_SECONDS = 3
_REFRESH_SECONDS = 5


@dataclass
class _Turn:
    """A trial's time on some nodes."""

    job: Job
    fit: Fit
    reservation: Reservation
    outcome: Outcome | None = None  # None: it did not start
    lost: list[Node] = field(default_factory=list)


class Scheduler:
    def __init__(self, inventory: Inventory, context: SweepContext, control: Control) -> None:
        self._inventory, self._context, self._control = inventory, context, control
        self._fitter, self._reservations = Fitter(inventory, control), Reservations()
        self._waiting: deque[Job] = deque()
        self._running: dict[Future[None], _Turn] = {}
        self._needs_growth: list[Job] = []
        self._refreshed_at = time.monotonic()
        self._blocked_since: float | None = None

    def run(self, jobs: list[Job]) -> None:
        """Returns when every trial has ended, or the sweep was stopped. Trials that never started stay planned."""
        self._waiting.extend(jobs)
        with ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
            try:
                deque(self._queue(), 0)  # so that impossible points show before the first trial runs
                while not self._control.stopping.is_set() and (self._waiting or self._running or self._needs_growth):
                    self._grow_if_idle()
                    self._start_what_fits(pool)
                    self._collect()
            except BaseException as error:
                self._control.stop(f"the driver failed: {error}")
                raise
        for future in self._running:
            future.result()

    def _demand(self, job: Job) -> Demand | None:
        """None if it does not fit the nodes that there are. It has then left the queue."""
        try:
            return self._fitter.fit(job.config)[1]
        except Unsupported as reason:
            self._control.check()
            self._waiting.remove(job)
            if self._fitter.might_come(job.config):
                self._needs_growth.append(job)
            else:
                self._turn_away(job, str(reason))
            return None

    def _turn_away(self, job: Job, reason: str) -> None:
        with job.record() as recording:
            if job.lost_nodes:
                reason = f"a node was lost, and the rest cannot take the trial: {reason}"
                recording.emit(event("ended", status="failed", reason=reason))
            elif recording.attempt > 1:  # its record stands, so that a later resume can go on with it
                self._control.notify(f"{job.id} cannot run on the nodes that are here now: {reason}")
            else:
                recording.emit(event("ended", status="skipped", reason=reason))

    def _grow_if_idle(self) -> None:
        """Trials that fit go first, so that no node idles while others are awaited."""
        if self._needs_growth and not self._waiting and not self._running:
            self._reservations.release_idle()
            self._fitter.wait_for_nodes(self._needs_growth[0].config)
            self._waiting.extend(self._needs_growth)
            self._needs_growth = []

    def _queue(self) -> Iterator[tuple[Job, Demand]]:
        for job in list(islice(self._waiting, LOOK_AHEAD)):
            if demand := self._demand(job):
                yield job, demand

    def _start_what_fits(self, pool: ThreadPoolExecutor) -> None:
        if time.monotonic() - self._refreshed_at > _REFRESH_SECONDS:
            self._refresh()
        nodes, version = self._inventory.nodes, self._inventory.version
        room = _MOST_AT_ONCE - len(self._running)
        placed = list(islice(place(self._queue(), self._free_shares(), self._dislikes()), room))
        if self._inventory.version != version:  # a probe failed on the way, so some of these may count on its node
            return
        for job, shares in placed:
            self._waiting.remove(job)
            reservation = self._reservations.take({nodes[name]: share for name, share in shares.items()})
            turn = _Turn(job, self._fitter.fit(job.config)[0], reservation)
            self._running[pool.submit(self._take_turn, turn)] = turn
        self._reservations.release_idle()

    def _free_shares(self) -> dict[str, Share]:
        free = {name: Share(node.cpus, node.gpus) for name, node in self._inventory.nodes.items()}
        for turn in self._running.values():
            for node, share in turn.reservation.shares.items():
                if node.name in free:
                    free[node.name] -= share
        return free

    def _dislikes(self) -> dict[str, int]:
        """Best is a node that we still hold, and worst one that other work holds."""
        nodes = list(self._inventory.nodes.values())
        if len(nodes) == 1 or not self._waiting:
            return {}
        ours = self._reservations.held_nodes().union(*(turn.reservation.shares for turn in self._running.values()))
        return {node.name: 1 for node in nodes_in_use(nodes)} | {node.name: -1 for node in ours}

    def _take_turn(self, turn: _Turn) -> None:
        """Runs in a thread of its own."""
        if not turn.reservation.granted(_GRANT_SECONDS) or self._control.stopping.is_set():
            return
        job = turn.job
        with job.record() as recording:
            try:
                orders = make_orders(job.config, turn.fit, turn.reservation, recording, self._context)
                attempt = Attempt(orders, recording, self._control)
                outcome = attempt.run([*turn.fit.preview.notes, *turn.fit.preview.warnings], turn.fit.preview.facts)
                turn.lost = list(attempt.lost)
            except NodesGone as gone:
                turn.lost, job.false_starts = gone.nodes, job.false_starts + 1
                if job.false_starts <= _FALSE_STARTS:
                    return
                outcome = Outcome("failed", f"{gone} ({job.false_starts} times in all)")
            except Stopped:
                return
            if _node_was_lost(outcome) and job.lost_nodes < job.config.limits.retries:
                outcome = Outcome("interrupted", outcome.reason, outcome.failure)
            recording.emit(event("ended", status=outcome.status, reason=outcome.reason, failure=outcome.failure))
        turn.outcome = outcome

    def _collect(self) -> None:
        for future in wait(self._running, timeout=1, return_when=FIRST_COMPLETED).done:
            turn = self._running.pop(future)
            self._reservations.keep(turn.reservation)
            future.result()
            for node in turn.lost:
                self._inventory.replace_agent(node)
            if turn.lost:
                self._refresh()
            if turn.outcome is None:
                self._waiting.appendleft(turn.job)
                if turn.reservation.granted_at is None:
                    self._blocked(turn)
                continue
            self._blocked_since = None
            if turn.outcome.status == "interrupted" and _node_was_lost(turn.outcome):
                turn.job.lost_nodes += 1
                self._waiting.appendleft(turn.job)

    def _blocked(self, turn: _Turn) -> None:
        """Its nodes were not granted. That is other work's doing, unless one of them has gone."""
        self._refresh()
        nodes = turn.reservation.shares
        if self._control.stopping.is_set() or any(self._inventory.nodes.get(node.name) is not node for node in nodes):
            return
        limit = turn.job.config.cluster.wait_seconds
        names = some_of([node.name for node in nodes], 4)
        if self._blocked_since is None:
            self._blocked_since = time.monotonic()
            self._control.notify(f"Other work holds {names}. Waiting up to {duration(limit)} (cluster.wait_seconds).")
        busy = any(other.reservation.granted_at for other in self._running.values())
        if not busy and time.monotonic() - self._blocked_since >= limit:
            self._control.stop(f"other work still held {names} after {duration(limit)} (cluster.wait_seconds)")

    def _refresh(self) -> None:
        self._refreshed_at = time.monotonic()
        self._inventory.refresh()

    def close(self) -> None:
        for turn in self._running.values():
            self._reservations.keep(turn.reservation)
        self._reservations.release_idle()


def _node_was_lost(outcome: Outcome) -> bool:
    return outcome.failure is not None and outcome.failure.kind == "node_lost"
