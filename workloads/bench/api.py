"""What a workload sees. docs/bench.md describes it for users."""

import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from workloads.bench.clock import Clock, clock_for
from workloads.bench.communication import Stopwatch, Stretch, watch_torch
from workloads.bench.device import AUTOCAST_TYPES, select_device
from workloads.bench.lead_in import LeadIn
from workloads.bench.profiler import Profiler
from workloads.bench.recorder import Recorder
from workloads.bench.reporter import Reporter, Send
from workloads.bench.timeline import EpochTiming, Step
from workloads.bench.values import Metrics, plain
from workloads.config.protocol import RankSpec

Batch = TypeVar("Batch")
Samples = float | Callable[[Any], float] | None


class Bench:
    """One rank's view of a trial. `send` receives the messages that workloads.config.protocol lists."""

    def __init__(self, spec: RankSpec, send: Send, clock: Clock | None = None) -> None:
        self.rank = dist.get_rank() if dist.is_initialized() else 0
        self.world_size = dist.get_world_size() if dist.is_initialized() else 1
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.device = select_device(spec.on_gpu, self.local_rank)
        self.params: dict[str, Any] = dict(spec.workload.get("params") or {})
        self.precision = spec.precision
        self.dtype = AUTOCAST_TYPES.get(spec.precision, torch.float32)
        self.shards = (spec.shards[0], spec.shards[1], spec.shards[2])
        self.seed = spec.seed
        self.files_dir = Path(spec.files_dir).absolute()
        self.output_dir = Path(spec.output_dir).absolute()
        self.state_dir = Path(spec.state_dir).absolute() if spec.state_dir else None
        self.checkpoint_each_epoch = spec.checkpoint_each_epoch
        self.resume_after_epoch = spec.resume_after_epoch

        self._epochs = spec.epochs
        self._clock = clock or clock_for(self.device)
        self._reporter = Reporter(send, self.output_dir / f"steps-{self.rank}.jsonl")
        make_profiler = self._make_profiler if self.local_rank == 0 else None
        lead_in = LeadIn(self._clock, self._reporter, spec.warmup_steps, spec.profile, make_profiler)
        self._recorder = Recorder(self.device, self._clock, self._reporter, lead_in)
        self._stopwatch = Stopwatch(self._recorder)
        self._progress_label: str | None = None
        self._had_timed_steps = self._had_untimed_steps = False

    @property
    def cache_dir(self) -> Path:
        """Where data sets are kept between trials."""
        if chosen := os.environ.get("SWEEPBENCH_CACHE"):
            return Path(chosen).expanduser()
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sweepbench"

    def epochs(self, n: int | None = None, start: int = 1) -> Iterator[int]:
        """Count from `start` up to `n`, by default the configured number. -1 is endless."""
        recorder = self._recorder
        last = self._epochs if n is None else n
        for number in itertools.count(start) if last < 0 else range(start, last + 1):
            if recorder.phases or recorder.warmup is not None:
                raise RuntimeError("bench.epochs() cannot run inside bench.phase() or bench.warmup(). Move it outside.")
            recorder.settle()
            recorder.send_epoch()
            if self.world_size > 1 and dist.is_initialized():
                dist.barrier()
            with self._epoch(number):
                yield number

    def steps(self, iterable: Iterable[Batch], samples: Samples = None) -> Iterator[Batch]:
        """Time each fetch as data wait, and the loop's body as the rest of a step.

        `samples` is this rank's count per step, or a function of the batch. Outside `epochs`, the loop is an epoch.
        """
        recorder = self._recorder
        recorder.settle()
        if recorder.phases or (recorder.warmup is None and recorder.timeline and recorder.timeline.end is not None):
            yield from self._untimed_steps(iterable)
        elif recorder.timeline or recorder.warmup is not None:
            yield from self._timed_steps(iterable, samples)
        else:
            with self._epoch(1):
                yield from self._timed_steps(iterable, samples)

    def end_epoch(self) -> EpochTiming:
        """Stop the epoch's clock now. What is logged before the loop advances still belongs to the epoch."""
        recorder = self._recorder
        if recorder.timeline is None or recorder.phases or recorder.warmup is not None:
            raise RuntimeError("bench.end_epoch() belongs in the loop over bench.epochs(), outside any phase.")
        return recorder.end_epoch(recorder.timeline)

    def warmup(self) -> AbstractContextManager[None]:
        """The block is warm-up, in place of the first `warmup_steps` steps."""
        self._recorder.settle()
        return self._recorder.warming_up()

    def phase(self, name: str, timed: bool = True) -> AbstractContextManager[None]:
        """Keep a block apart from the training steps, and with `timed=False` out of the epoch's time."""
        self._recorder.settle()
        return self._recorder.in_phase(name, timed)

    def communication(self, name: str) -> AbstractContextManager[None]:
        """Count a block inside a step as communication of this kind."""
        return Stretch(self._stopwatch, name)

    def autocast(self) -> AbstractContextManager[Any]:
        if self.precision not in AUTOCAST_TYPES:
            return nullcontext()
        return torch.autocast(self.device.type, dtype=self.dtype)

    def grad_scaler(self) -> torch.amp.GradScaler:
        """A new loss scaler. It does nothing unless the precision is fp16."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "fp16")

    def log(self, /, **metrics: Any) -> None:
        """Record numbers or one-element tensors: averaged over the epoch, or outside one, for the whole run."""
        self._log(metrics)

    def fact(self, /, **values: Any) -> None:
        """Record what was run, such as a count of parameters."""
        self._reporter.result(facts=plain(values))

    def note(self, text: str) -> None:
        """Tell the reader how to take the numbers."""
        self._reporter.result(notes=[str(text)])

    def table(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self._reporter.result(tables={name: [plain(dict(row)) for row in rows]})

    def progress(self, label: str, done: int | None = None, total: int | None = None) -> None:
        """Show that long work outside steps advances, so that it is not taken for a hang."""
        finished = total is not None and done == total
        if label != self._progress_label or finished or time.monotonic() >= self._reporter.next_progress_time:
            self._progress_label = label
            self._reporter.progress(plain(done), plain(total), str(label))

    def synchronize(self) -> None:
        """Wait for this rank's device."""
        self._clock.wait()

    @contextmanager
    def running(self, report_error: Callable[[BaseException], None] = lambda error: None) -> Iterator[None]:
        """Surround the call of a workload: watch its communication, and send an epoch that it left open."""
        with watch_torch(self._stopwatch) if self.world_size > 1 else nullcontext():
            try:
                yield
            except BaseException as error:
                report_error(error)  # first, since reading a failed device may raise or hang
                if self._recorder.holds_finished_epoch(error):
                    self._recorder.send_epoch()
                raise
        self._recorder.send_epoch()
        if self._had_untimed_steps and not self._had_timed_steps:
            self.note("No step was timed: every bench.steps() loop ran inside a phase. Move the training loop out.")

    @contextmanager
    def _epoch(self, number: int) -> Iterator[None]:
        timeline = self._recorder.begin_epoch(number)
        try:
            yield
        except GeneratorExit:
            self._recorder.leave_epoch(timeline)
            raise
        if timeline is self._recorder.timeline:
            self._recorder.send_epoch()

    def _timed_steps(self, iterable: Iterable[Batch], samples: Samples) -> Iterator[Batch]:
        recorder = self._recorder
        self._had_timed_steps = True
        total = _length(iterable)
        step: Step | None = None
        start = recorder.before_fetch(0, total)
        try:
            for done, batch in enumerate(iterable, 1):
                step = recorder.begin_step(start, samples(batch) if callable(samples) else samples)
                yield batch
                start = recorder.before_fetch(done, total)
        finally:
            if step is recorder.step:
                recorder.end_step()

    def _untimed_steps(self, iterable: Iterable[Batch]) -> Iterator[Batch]:
        self._had_untimed_steps = True
        total = _length(iterable)
        for done, batch in enumerate(iterable, 1):
            yield batch
            if time.monotonic() >= self._reporter.next_progress_time:
                self._reporter.progress(done, total)

    @torch.compiler.disable  # traced, our growing lists would make torch.compile start over at every step
    def _log(self, metrics: dict[str, Any]) -> None:
        self._recorder.settle()
        if timeline := self._recorder.timeline:
            timeline.metrics.add(metrics)
        else:
            values = Metrics()
            values.add(metrics)
            self._reporter.result(metrics=values.means())

    def _make_profiler(self) -> Profiler:
        return Profiler(self.device, self.output_dir / f"trace-{self.rank}.json")


def _length(iterable: Any) -> int | None:
    try:
        return len(iterable)
    except (TypeError, OverflowError, NotImplementedError):  # a loader over a stream has __len__, and it raises
        return None
