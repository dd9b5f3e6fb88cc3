"""MMCV and MMEngine, whose times are means over the latest steps.

Epoch [1][100/5005]  lr: 1.0e-01, eta: 1 day, 5:46:17, time: 0.430, data_time: 0.062, memory: 3086, loss: 6.8864

Where lines are closer than the mean's window, the first ones all hold the warm-up: steps of 30, 4 and 2 s print as 30,
17 and 12. They are worked back if the log ends that early.
"""

from orchestrator.logs.format import LogFormat
from orchestrator.logs.line import LOSS, VALIDATION, Line, number
from orchestrator.logs.means import are_running_means, worked_back
from orchestrator.record.run import Run

_POSITION = r"(?:Epoch(?:\(train\))?<_>\[<int>\]|Iter(?:\(train\))?<_>)\[<_><int>/<int>\]"
_FIELDS = (r"(?<![\w-])time: <num>", r"data_time: <num>", r"memory: <int>", LOSS)


class OpenMmlab(LogFormat):
    name = "openmmlab"
    skips_steps = True

    def lines(self) -> list[Line]:
        return [Line(b"data_time: ", self._step, _POSITION, after=_FIELDS, needs=2, unless=VALIDATION)]

    def _step(self, epoch_text: bytes, step: bytes, total: bytes, *fields: bytes) -> int:
        time, wait, memory, loss = fields
        epoch = self.timeline.epoch(self.timeline.number_at(epoch_text, int(step)))
        epoch.last_step, epoch.total_steps = int(step), int(total)
        self.timeline.add_step(epoch, epoch.last_step, number(time), number(wait))
        if memory:
            epoch.peak_memory_bytes = max(epoch.peak_memory_bytes or 0, int(memory) << 20)
        if loss:
            epoch.metrics["loss"] = float(loss)
        return epoch.epoch

    def _complete(self, run: Run) -> None:
        first = run.epochs[0]
        if are_running_means(first.step_numbers, first.step_seconds):
            for column in (first.step_seconds, first.step_wait_seconds):
                column[1:] = [max(seconds, 0.0) for seconds in worked_back(first.step_numbers, column)]
