"""The clock that times steps, against the wall clock. On a GPU that clock is a pair of device events."""

import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

import torch

from workloads.bench import Bench
from workloads.bench.clock import clock_for
from workloads.selftest.outcome import Outcome, judged
from workloads.selftest.settings import SelftestSettings

_LIMIT = 0.05
_SPANS = 5  # the median counts, so that one preempted span does not fail a sound clock
_SPAN_SECONDS = 0.1
_STEPS = 9
_EDGES = {"cuda": 4096, "cpu": 128}


def check(bench: Bench, settings: SelftestSettings) -> Iterator[Outcome]:
    matrix = torch.randn(2 * [_EDGES[bench.device.type]], device=bench.device)

    def multiply(count: int) -> None:
        for _ in range(count):
            torch.mm(matrix, matrix)

    def keep_busy(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            multiply(4)
            bench.synchronize()

    with bench.warmup():
        keep_busy(_SPAN_SECONDS)
        count = _count_that_fills_a_span(bench, multiply)
    # Queued without a wait, so on a GPU the host is long done when the device is.
    yield _spans(bench, "queued work", lambda: multiply(count))
    yield _spans(bench, "an idle device", lambda: time.sleep(_SPAN_SECONDS))

    walls = []
    for _ in bench.epochs(1):
        for _ in bench.steps(range(_STEPS)):
            start = time.time()
            keep_busy(settings.busy_seconds / _STEPS)
            walls.append(time.time() - start)
        steps = bench.end_epoch().step_seconds
    yield _agreement("recorded steps", steps, walls[-len(steps) :])


def _count_that_fills_a_span(bench: Bench, multiply: Callable[[int], None]) -> int:
    count = 1
    while True:
        start = time.monotonic()
        multiply(count)
        bench.synchronize()
        if time.monotonic() - start >= _SPAN_SECONDS:
            return count
        count *= 2


def _spans(bench: Bench, case: str, work: Callable[[], None]) -> Outcome:
    clock, timed, walls = clock_for(bench.device), [], []
    for _ in range(_SPANS):
        bench.synchronize()
        wall_start, start = time.time(), clock.mark()
        work()
        end = clock.mark()
        bench.synchronize()
        walls.append(time.time() - wall_start)
        timed.append(clock.seconds(start, end))
    return _agreement(case, timed, walls)


def _agreement(case: str, timed: Sequence[float], walls: Sequence[float]) -> Outcome:
    error = median(abs(ours / wall - 1) for ours, wall in zip(timed, walls, strict=True))
    detail = f"{1000 * median(timed):.1f} ms, and {1000 * median(walls):.1f} ms by the wall clock."
    return judged("timers", case, error, _LIMIT, detail)
