"""The MetricLogger of torchvision's references, DeiT, DETR, MAE and their like.

Epoch: [0]  [ 100/5005]  eta: 0:43:31  lr: 0.1  loss: 6.8536 (6.9458)  time: 0.5401  data: 0.0336  max mem: 3524

`time` and `data` are means of the last 20 steps, and `eta` is the steps left times the mean of all so far.
"""

from statistics import fmean

from orchestrator.logs.format import Context, LogFormat
from orchestrator.logs.formats.imagenet import LOSS
from orchestrator.logs.line import VALIDATION, Line, clock_seconds, number
from orchestrator.logs.means import Reading, means_between
from orchestrator.record.run import Epoch, Run

_WINDOW_STEPS = 20
_ROUNDING_SECONDS = 0.00005
_MIN_ETA_SECONDS = 30  # a shorter one is rounded too coarsely to give the mean step
_EPOCH = r"(?i)epoch[ :=\[]{1,6}<int>"
_FIELDS = (r"(?<![\w-])(?:iter_)?time: <num>", r"(?<![\w-])data(?:_time)?: <num>", r"max[ _]mem: <int>", LOSS)
_LATEST = (r"last_time: <num>", r"last_data_time: <num>")
_DETECTRON = r"(\d\d:\d\d:\d\d) \S{0,30}utils\.events\]"
_SHORTEST_SPAN_SECONDS = 10  # that timestamps in whole seconds can time


class MetricLogger(LogFormat):
    name = "metric_logger"
    skips_steps = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._etas: dict[int, list[tuple[int, float, int]]] = {}  # first and last: step, eta, steps left
        self._stamped: tuple[int, float] | None = None  # a step and its time of day

    def lines(self) -> list[Line]:
        position = r"\[<_><int>/<int>\]<_>eta: <clock>"
        return [
            Line(b"eta: ", self._step, position, (_EPOCH,), _FIELDS, needs=2, unless=VALIDATION),
            Line(
                b"eta: ", self._iteration, r"eta: <clock><_>iter: <int>", (_DETECTRON,), (*_FIELDS, *_LATEST), needs=2
            ),
            Line(b"Total time: ", self._total, r"Total time: <clock>", (_EPOCH,), unless=VALIDATION),
        ]

    def _step(self, step_text: bytes, total: bytes, eta: bytes, epoch_text: bytes, *fields: bytes) -> int:
        step = int(step_text)
        epoch = self.timeline.epoch(self.timeline.number_at(epoch_text, step))
        if self._take(epoch, step, eta, *fields):
            epoch.total_steps = int(total)
            seconds, steps_left = clock_seconds(eta), epoch.total_steps - step
            if seconds >= _MIN_ETA_SECONDS and steps_left > 0:
                self._etas.setdefault(epoch.epoch, [])[1:] = [(step, seconds, steps_left)]
        if step == 0 and self.timeline.lines == 1 and (epoch.epoch == 0 or self.context.start_seen):
            self.timeline.warmup_seconds = number(fields[0])
        return epoch.epoch

    def _iteration(self, eta: bytes, step: bytes, stamp: bytes, time: bytes, wait: bytes, *fields: bytes) -> int:
        """Read maskrcnn-benchmark and detectron2, which count iterations without epochs.

        detectron2's `time` is the mean of the whole run, so its `last_time` or its timestamps take that place.
        """
        *others, last_time, last_wait = fields
        self.timeline.is_numbered = False
        if stamp and not last_time:
            now = int(step), clock_seconds(stamp)
            before = self._stamped = self._stamped if self._stamped and self._stamped[0] < now[0] else now
            if (elapsed := (now[1] - before[1]) % 86400) >= _SHORTEST_SPAN_SECONDS:
                self._stamped, last_time = now, b"%f" % (elapsed / (now[0] - before[0]))
            elif self.timeline.lines:
                self.timeline.epoch(1).last_step = int(step)
                return 1
        self._take(self.timeline.epoch(1), int(step), eta, last_time or time, last_wait or wait, *others)
        return 1

    def _take(self, epoch: Epoch, step: int, eta: bytes, *fields: bytes) -> bool:
        time, wait, memory, loss, mean_loss = fields
        self.timeline.add_step(epoch, step, number(time), number(wait))
        if epoch.last_step is not None and step <= epoch.last_step:
            return False
        epoch.last_step, epoch.remaining_seconds = step, clock_seconds(eta)
        if memory:
            epoch.peak_memory_bytes = int(memory) << 20
        if loss:
            epoch.metrics["loss"] = float(mean_loss or loss)
        return True

    def _total(self, clock: bytes, epoch_text: bytes) -> int | None:
        if not epoch_text or not (epoch := self.timeline.epochs.get(int(epoch_text) + self.timeline.offset)):
            return None
        epoch.epoch_seconds, epoch.complete = clock_seconds(clock), True
        return epoch.epoch

    def _complete(self, run: Run) -> None:
        for epoch in run.epochs:
            settled = [index for index, step in enumerate(epoch.step_numbers) if step >= _WINDOW_STEPS]
            if settled:
                window_mean = fmean(epoch.step_seconds[index] for index in settled)
                epoch.mean_step_seconds = self._mean_from_eta(epoch) or window_mean
                wait_seconds = fmean(epoch.step_wait_seconds[index] for index in settled)
                epoch.mean_wait_seconds = min(wait_seconds, epoch.mean_step_seconds)
            elif epoch.step_numbers:
                _leave_out_first_batch(epoch)

    def _mean_from_eta(self, epoch: Epoch) -> float | None:
        """Return the mean step that the ETAs imply, which covers the steps between the printed windows too."""
        readings = [Reading(step, eta / left, None, 1 / left) for step, eta, left in self._etas.get(epoch.epoch, [])]
        return means_between(readings[0], readings[-1], 0)[0] if readings and readings[0].step == 0 else None


def _leave_out_first_batch(epoch: Epoch) -> None:
    """Take the loader's start out of an epoch's means. Until the window is full, every line's means hold it."""
    lines = sorted(zip(epoch.step_numbers, epoch.step_seconds, epoch.step_wait_seconds, strict=True))
    first, last = (Reading(step, time, wait, _ROUNDING_SECONDS) for step, time, wait in (lines[0], lines[-1]))
    epoch.mean_step_seconds, epoch.mean_wait_seconds = means_between(first, last, 0)
    if epoch.mean_step_seconds is None and last.step:
        epoch.step_wait_seconds = []
