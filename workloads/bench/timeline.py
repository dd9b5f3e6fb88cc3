"""The marks noted during an epoch, and the seconds that they amount to."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workloads.bench.clock import Clock, Mark
from workloads.bench.values import Metrics


class Span(NamedTuple):
    name: str
    start: Mark
    end: Mark


@dataclass(slots=True, eq=False)
class Step:
    start: Mark
    fetched: Mark
    stream: object
    samples: float | None
    end: Mark = None
    communication: list[Span] = field(default_factory=list)
    pauses: list[Span] = field(default_factory=list)  # phases inside the step, which are no part of it

    def seconds(self, clock: Clock) -> float:
        return max(0.0, clock.seconds(self.start, self.end) - total_seconds(self.pauses, clock))


@dataclass
class EpochTiming:
    """One epoch on one rank. A step's time includes its data wait and its communication."""

    epoch: int
    started_at: float
    ended_at: float
    epoch_seconds: float
    samples: float | None
    step_seconds: list[float]
    step_wait_seconds: list[float]
    step_communication_seconds: list[float]
    communication: dict[str, float]
    phases: dict[str, float]
    metrics: dict[str, float]


@dataclass
class Timeline:
    epoch: int
    start: Mark
    started_at: float = field(default_factory=time.time)
    end: Mark = None
    ended_at: float = 0.0
    steps: list[Step] = field(default_factory=list)
    phases: list[Span] = field(default_factory=list)
    untimed: list[Span] = field(default_factory=list)
    metrics: Metrics = field(default_factory=Metrics)

    def read(self, clock: Clock, left_out: int) -> EpochTiming:
        """The epoch without its first `left_out` steps."""
        steps = self.steps[left_out:]
        untimed_seconds = total_seconds(self.untimed, clock) + sum(s.seconds(clock) for s in self.steps[:left_out])
        seconds = [step.seconds(clock) for step in steps]
        return EpochTiming(
            epoch=self.epoch,
            started_at=self.started_at,
            ended_at=self.ended_at,
            epoch_seconds=max(0.0, clock.seconds(self.start, self.end) - untimed_seconds),
            samples=_total_samples(steps),
            step_seconds=seconds,
            step_wait_seconds=[clock.seconds(step.start, step.fetched) for step in steps],
            step_communication_seconds=[total_seconds(step.communication, clock) for step in steps],
            communication=seconds_by_name((span for step in steps for span in step.communication), clock),
            phases=seconds_by_name(self.phases, clock),
            metrics=self.metrics.means(),
        )


def total_seconds(spans: Iterable[Span], clock: Clock) -> float:
    return sum((clock.seconds(span.start, span.end) for span in spans), 0.0)


def seconds_by_name(spans: Iterable[Span], clock: Clock) -> dict[str, float]:
    seconds: dict[str, float] = defaultdict(float)
    for span in spans:
        seconds[span.name] += clock.seconds(span.start, span.end)
    return dict(seconds)


def _total_samples(steps: list[Step]) -> float | None:
    counts = [float(step.samples) for step in steps if step.samples is not None]
    if not counts or len(counts) < len(steps):
        return None
    total = math.fsum(counts)
    return int(total) if total.is_integer() else total
