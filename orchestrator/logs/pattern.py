"""Any log, read with the user's regular expression."""

import math
import re
from statistics import median

from orchestrator.common.errors import UserError
from orchestrator.logs.dispatch import shortened
from orchestrator.logs.format import Context, LogFormat
from orchestrator.logs.timeline import mark_passed_epochs
from orchestrator.record.run import Run
from workloads.config.settings import PATTERN_GROUPS, TIMING_GROUPS

_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")


class UserPattern(LogFormat):
    name = "pattern"

    def __init__(self, context: Context, pattern: str) -> None:
        super().__init__(context)
        self._pattern = _compile(pattern)
        self._epoch: int | None = None
        self._steps_are_timed = bool({"step_seconds", "step_milliseconds"} & set(self._pattern.groupindex))
        self._epochs_are_numbered = "epoch" in self._pattern.groupindex
        self._rates: dict[int, tuple[int, float]] = {}  # by epoch: how many, and the sum of their inverses

    def read_block(self, data: bytes) -> None:
        for line in data.splitlines():
            for found in self._pattern.finditer(shortened(line).decode(errors="replace")):
                self._take(_numbers(found))

    def result(self) -> Run | None:
        if not (run := super().result()):
            return None
        mark_passed_epochs(run.epochs)
        for epoch in run.epochs:
            if epoch.epoch in self._rates:
                count, seconds = self._rates[epoch.epoch]
                epoch.metrics["samples_per_second"] = count / seconds
        if self._rates:
            run.metrics["samples_per_second"] = median(count / seconds for count, seconds in self._rates.values())
        return run

    def _take(self, values: dict[str, float]) -> None:
        if "epoch" in values:
            self._epoch = int(values.pop("epoch"))
        if not values:
            return
        epoch = self.timeline.epoch(1 if self._epoch is None else self._epoch)
        if "step_seconds" in values:
            self.timeline.add_step(epoch, None, values["step_seconds"])
        elif "step_milliseconds" in values:
            self.timeline.add_step(epoch, None, values["step_milliseconds"] / 1000)
        if rate := values.get("samples_per_second"):
            count, seconds = self._rates.get(epoch.epoch, (0, 0.0))
            self._rates[epoch.epoch] = count + 1, seconds + 1 / rate
            if not self._steps_are_timed:
                self.timeline.add_rate(epoch, rate)
        if "loss" in values:
            epoch.metrics["loss"] = values["loss"]
        if "epoch_seconds" in values:
            epoch.epoch_seconds, epoch.complete = values["epoch_seconds"], True
            self._epoch = epoch.epoch + (not self._epochs_are_numbered)


def _compile(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise UserError(f"The pattern is not a regular expression: {error}. Write groups as (?P<name>...).") from None
    if unknown := [name for name in compiled.groupindex if name not in PATTERN_GROUPS]:
        raise UserError(f"The pattern has a group named {unknown[0]}. Choose from {', '.join(PATTERN_GROUPS)}.")
    if not set(TIMING_GROUPS) & set(compiled.groupindex):
        raise UserError(f"The pattern captures no timing. Add (?P<name>...) with one of {', '.join(TIMING_GROUPS)}.")
    return compiled


def _numbers(found: re.Match[str]) -> dict[str, float]:
    values = {}
    for name, text in found.groupdict("").items():
        try:
            value = float(_THOUSANDS.sub("", text) if "," in text and not text.startswith("0") else text.rstrip("."))
        except ValueError:
            continue
        if name == "loss" or (math.isfinite(value) and 0 <= value < 1e15):
            values[name] = value
    return values
