"""ScaFFold's log, from the time when it stepped once an epoch and from today.

Done warmup. Took 212s
 epoch 7 | train_loss=0.712345 | val_loss=0.701234 | train_dice_score 0.401234 | val_dice_score 0.812345 | lr ...
Epoch 7 completed in 6.512345 seconds. Total train time so far: 45.9 seconds. Median of minibatch times: 0.12 seconds.
"""

from orchestrator.logs.format import Context, Line, LogFormat
from orchestrator.record.run import Run

_METRICS = {
    "val_dice": "val_dice_score <value>",
    "loss": "train_loss=<value>",
    "val_loss": "val_loss=<value>",
    "train_dice": "train_dice_score <value>",
    "train_dice_loss": "train_dice_loss <value>",
}
_EPOCH_END = r"Epoch <int> completed in <num> seconds\. Total train time so far"
_EPOCH_DETAILS = ("Median of minibatch times: <num>", "Optimizer steps this epoch: <int>")


class Scaffold(LogFormat):
    name = "scaffold"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._metrics: dict[str, float] = {}

    def lines(self) -> list[Line]:
        return [
            Line(b"Done warmup", self._warmup, r"Done warmup\. Took <num> ?s"),
            Line(b" completed in ", self._epoch, _EPOCH_END, after=_EPOCH_DETAILS),
            Line(b"val_dice_score", self._scores, r"epoch <int> {1,200}\|", after=tuple(_METRICS.values()), needs=1),
            Line(b"FOM = ", self._merit, r"FOM = \S{1,40} \(0 / total_train_time=<num>"),
            Line(b"Trained to >=", self._trained, r"validation dice score in <num> seconds"),
        ]

    def _warmup(self, seconds: bytes) -> int:
        self.timeline.warmup_seconds = float(seconds)
        return 1

    def _epoch(self, number: bytes, seconds: bytes, step_seconds: bytes, steps: bytes) -> int:
        epoch = self.timeline.epoch(int(number))
        epoch.epoch_seconds, epoch.complete = float(seconds), True
        epoch.step_seconds = [float(step_seconds)] if step_seconds else []
        epoch.last_step = epoch.total_steps = int(steps) if steps else None
        epoch.step_numbers = [epoch.last_step] if epoch.last_step else []
        return epoch.epoch + 1

    def _scores(self, number: bytes, *values: bytes) -> int:
        epoch = self.timeline.epoch(int(number))
        epoch.metrics = {name: float(value) for name, value in zip(_METRICS, values, strict=True) if value}
        epoch.complete = True
        return epoch.epoch

    def _trained(self, seconds: bytes) -> None:
        """The older ScaFFold says this even when it only ran out of epochs, so it proves no convergence."""
        self._metrics["total_train_seconds"] = float(seconds)

    def _merit(self, seconds: bytes) -> None:
        self._trained(seconds)
        if float(seconds):
            self._metrics["fom_per_megasecond"] = 1e6 / float(seconds)

    def result(self) -> Run | None:
        if not self.timeline.epochs and self.timeline.warmup_seconds is None and not self._metrics:
            return None
        run = self.timeline.run(self.name)
        run.metrics, run.facts = dict(self._metrics), {"workload": "scaffold"}
        run.status = "succeeded" if self._metrics else None
        return run
