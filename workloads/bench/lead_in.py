"""The steps that are left out at the start of the first epoch: warm-up, then the profiled ones."""

from collections.abc import Callable

from workloads.bench.clock import Clock
from workloads.bench.profiler import Profiler
from workloads.bench.reporter import Reporter
from workloads.bench.timeline import Step

_PROFILED_STEPS = 3
# The other ranks wait in the next step while the profiler stops, so that step is left out too.
_SETTLING_STEPS = 1


class LeadIn:
    def __init__(
        self,
        clock: Clock,
        reporter: Reporter,
        warmup_steps: int,
        profile: bool,
        make_profiler: Callable[[], Profiler] | None,
    ) -> None:
        """Every rank leaves out the same steps; only those with `make_profiler` record them."""
        self.warmup_steps = warmup_steps
        self._clock = clock
        self._reporter = reporter
        self._profiled_steps = _PROFILED_STEPS if profile else 0
        self._make_profiler = make_profiler if profile else None
        self._profiler: Profiler | None = None
        self._profiling = False
        self._warmup_sent = False

    @property
    def length(self) -> int:
        return self.warmup_steps + (self._profiled_steps + _SETTLING_STEPS if self._profiled_steps else 0)

    def before_step(self, done: list[Step], steps_left: int | None) -> None:
        position = len(done)
        if position == self.warmup_steps:
            self._clock.wait()
            if steps_left:
                self._send_warmup(done)
            if self._profiled_steps and steps_left != 0:
                self._start_profiler(steps_left)
        elif position > self.warmup_steps:
            self._send_warmup(done[: self.warmup_steps])
            if position == self.warmup_steps + self._profiled_steps:
                self._stop_profiler()

    def finish(self, done: list[Step]) -> int:
        """Report, and return how many steps to leave out. The epoch always keeps its last step."""
        left_out = min(self.length, len(done) - 1)
        self._send_warmup(done[: min(self.warmup_steps, left_out)])
        self._stop_profiler()
        profiled = min(self._profiled_steps, len(done) - self.warmup_steps)
        if self._profiler and profiled > 0:
            self._reporter.result(tables={"profile": self._profiler.save(profiled)})
        if left_out < self.length:
            self._reporter.result(notes=[self._shortage_note(len(done))])
        return left_out

    def _shortage_note(self, steps: int) -> str:
        if steps > self.warmup_steps:
            effect = "its time includes the profiler's overhead"
        else:
            effect = "its time includes warm-up" + (", and nothing was profiled" if self._profiled_steps else "")
        return f"The first epoch has too few steps ({steps}) to leave out {self.length}, so {effect}."

    def _send_warmup(self, steps: list[Step]) -> None:
        if steps and not self._warmup_sent:
            self._warmup_sent = True
            seconds = [step.seconds(self._clock) for step in steps]
            self._reporter.warmup(sum(seconds), seconds)

    def _start_profiler(self, steps_left: int | None) -> None:
        if steps_left:
            self._profiled_steps = max(1, min(_PROFILED_STEPS, steps_left - _SETTLING_STEPS - 1))
        if self._make_profiler and not self._profiler:
            self._profiler = self._make_profiler()
            self._profiler.start()
            self._profiling = True

    def _stop_profiler(self) -> None:
        if self._profiler and self._profiling:
            self._profiling = False
            self._clock.wait()
            self._profiler.stop()
