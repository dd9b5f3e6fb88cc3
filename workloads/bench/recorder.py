"""Follows a workload through its epochs, phases and steps, and notes when each begins and ends."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from workloads.bench.clock import Clock, Mark
from workloads.bench.device import forget_autotuning_peak, peak_memory_bytes
from workloads.bench.lead_in import LeadIn
from workloads.bench.loop_exit import LoopExit
from workloads.bench.reporter import Reporter
from workloads.bench.timeline import EpochTiming, Span, Step, Timeline, seconds_by_name


class Recorder:
    def __init__(self, device: torch.device, clock: Clock, reporter: Reporter, lead_in: LeadIn) -> None:
        self.clock = clock
        self.timeline: Timeline | None = None  # the open epoch
        self.step: Step | None = None  # the training step whose body is running
        self.phases: list[tuple[str, bool]] = []  # the open ones by name, and whether they are timed
        self.warmup: list[Step] | None = None  # the steps of an open `warmup` block
        self.last_epoch: int | None = None
        self._device = device
        self._reporter = reporter
        self._lead_in: LeadIn | None = lead_in
        self._timing: EpochTiming | None = None
        self._loop_exit: LoopExit | None = None
        self._phases_outside_epochs: dict[str, float] = {}

    def begin_epoch(self, number: int) -> Timeline:
        # A second loop over epochs starts at 1 again, and the record needs each number once.
        self.last_epoch = max(number, (self.last_epoch or 0) + 1)
        with warnings.catch_warnings():
            pass  # leaving the block makes Python forget which warnings it has shown
        self._announce()
        self.clock.wait()
        self.timeline = Timeline(self.last_epoch, self.clock.mark())
        return self.timeline

    def end_epoch(self, timeline: Timeline) -> EpochTiming:
        """Stop the open epoch's clock, if it still runs, and read it."""
        if self._timing is None:
            self.end_step()
            self.clock.wait()  # work on other streams belongs to the epoch too
            self._stop(timeline)
            self.clock.wait()
            left_out = 0
            if self._lead_in and timeline.steps:
                left_out = self._lead_in.finish(timeline.steps)
                self._lead_in = None
            self._timing = timeline.read(self.clock, left_out)
        return self._timing

    def send_epoch(self) -> None:
        if (timeline := self.timeline) is None:
            return
        timing = self.end_epoch(timeline)
        self.clock.wait()
        late = {"phases": seconds_by_name(timeline.phases, self.clock), "metrics": timeline.metrics.means()}
        self.timeline = self._timing = self._loop_exit = None
        peak = peak_memory_bytes(self._device)
        self._reporter.timings({"type": "epoch", **vars(timing), **late, "peak_memory_bytes": peak})
        if not self.phases and self.warmup is None:
            self.clock.recycle()

    def leave_epoch(self, timeline: Timeline) -> None:
        """The loop was left early. While that may have been by an exception, nothing may wait or be sent."""
        if timeline is self.timeline:
            self._stop(timeline)
            self._loop_exit = LoopExit()
            if self._loop_exit.was_deliberate:
                self.send_epoch()

    def settle(self) -> None:
        """Send an epoch whose loop was left early, unless an exception cut it short."""
        if self._loop_exit is None:
            return
        error = sys.exc_info()[1]
        if error is None or self.holds_finished_epoch(error):
            self.send_epoch()
        else:
            self.timeline = self._loop_exit = None

    def holds_finished_epoch(self, error: BaseException) -> bool:
        return self._timing is not None or (self._loop_exit is not None and self._loop_exit.came_before(error))

    def _stop(self, timeline: Timeline) -> None:
        if timeline.end is None:
            self.end_step()
            timeline.end, timeline.ended_at = self.clock.mark(), time.time()

    def before_fetch(self, done: int, total: int | None) -> Mark:
        """End the running step, and return the start of the next."""
        mark = self.end_step()
        if self._lead_in and self._lead(self._lead_in, None if total is None else total - done):
            mark = None
        if time.monotonic() >= self._reporter.next_progress_time:
            self._reporter.progress(done, total)
            mark = None
        return self.clock.mark() if mark is None else mark

    def begin_step(self, start: Mark, samples: float | None) -> Step:
        self.step = Step(start, self.clock.mark(), self.clock.stream(), samples)
        return self.step

    def end_step(self) -> Mark:
        if (step := self.step) is None:
            return None
        self.step = None
        step.end = self.clock.mark()
        if self.phases:
            return step.end  # an iterator made for training has been advanced inside a phase
        if self.warmup is not None:
            self.warmup.append(step)
        elif self.timeline and self.timeline.end is None:
            self.timeline.steps.append(step)
        return step.end

    def _lead(self, lead_in: LeadIn, steps_left: int | None) -> bool:
        """Let the lead-in act between two steps, outside the epoch's time. False once it has nothing left to do."""
        timeline = self.timeline
        if timeline is None or self.phases or self.warmup is not None or len(timeline.steps) > lead_in.length + 1:
            return False
        start = self.clock.mark()
        lead_in.before_step(timeline.steps, steps_left)
        if 0 < len(timeline.steps) == lead_in.warmup_steps:
            forget_autotuning_peak(self._device)
        self._reporter.enter("warmup" if len(timeline.steps) < lead_in.warmup_steps else "train", self.last_epoch)
        timeline.untimed.append(Span("lead-in", start, self.clock.mark()))
        return True

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        if self._lead_in and not (self.timeline and self.timeline.steps):
            self._lead_in.warmup_steps = 0
        with self._apart("warmup", timed=False) as spans:
            steps: list[Step] = []
            self.warmup = steps
            try:
                self._announce()
                yield
                self.end_step()
                self.clock.wait()
            finally:
                self.warmup = None
        self.clock.wait()
        forget_autotuning_peak(self._device)
        seconds = self.clock.seconds(spans[0].start, spans[0].end)
        self._reporter.warmup(seconds, [step.seconds(self.clock) for step in steps])
        self._announce()

    @contextmanager
    def in_phase(self, name: str, timed: bool) -> Iterator[None]:
        with self._apart(name, timed) as spans:
            self.phases.append((name, timed))
            try:
                self._announce()
                yield
            finally:
                self.phases.pop()
        if self.warmup is None:
            self._record_phase(spans[0])
        self._announce()  # not after an exception, which belongs to the phase

    @contextmanager
    def _apart(self, name: str, timed: bool) -> Iterator[list[Span]]:
        """Keep a block out of the step around it, and perhaps out of the epoch. Its span is in the list afterwards."""
        step, self.step = self.step, None
        already_untimed = self.warmup is not None or not all(is_timed for _, is_timed in self.phases)
        spans: list[Span] = []
        start = self.clock.mark()
        try:
            yield spans
        finally:
            spans.append(Span(name, start, self.clock.mark()))
            self.step = step
            if step:
                step.pauses += spans
            if self.timeline and self.timeline.end is None and not timed and not already_untimed:
                self.timeline.untimed += spans

    def _record_phase(self, span: Span) -> None:
        if self.timeline:
            self.timeline.phases.append(span)
            return
        self.clock.wait()
        seconds = self._phases_outside_epochs.get(span.name, 0.0) + self.clock.seconds(span.start, span.end)
        self._phases_outside_epochs[span.name] = seconds
        self._reporter.result(metrics={f"{span.name}_seconds": seconds})

    def _announce(self) -> None:
        if self.warmup is not None:
            phase = "warmup"
        elif self.phases:
            phase = self.phases[-1][0]
        else:
            phase = "setup" if self.last_epoch is None else "train"
        self._reporter.enter(phase, self.last_epoch)
