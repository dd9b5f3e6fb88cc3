"""Any log, read with the user's regular expression."""

import re

from orchestrator.logs.dispatch import shortened
from orchestrator.logs.format import Context, LogFormat
from orchestrator.logs.line import quantity
from orchestrator.record.run import Run
from orchestrator.warnings.lines import FirstRank, plain_bytes
from workloads.config.program import PATTERN_GROUPS, compile_pattern

_FIGURES = {*PATTERN_GROUPS} - {"loss"}  # any other group is a metric
_THOUSANDS = re.compile(r",(?=\d{3}(?!\d))")


class UserPattern(LogFormat):
    name = "pattern"
    skips_steps = True

    def __init__(self, context: Context, pattern: str) -> None:
        super().__init__(context)
        self._pattern = compile_pattern(pattern, "The pattern")
        self._epoch: int | None = None
        self._printed_epoch: int | None = None
        self._rank = FirstRank()
        self._under_way: int | None = None
        self._steps_are_timed = bool({"step_seconds", "step_milliseconds"} & set(self._pattern.groupindex))
        self._epochs_are_numbered = "epoch" in self._pattern.groupindex
        self._rates: dict[int, tuple[int, float]] = {}  # by epoch: how many, and the sum of their inverses

    def read_block(self, data: bytes) -> list[tuple[int, int]]:
        starts = []
        for index, line in enumerate(data.splitlines()):
            for found in self._pattern.finditer(shortened(line).decode(errors="replace")):
                if self._rank.printed(line) and (epoch := self._take(_numbers(found))) != self._under_way:
                    self._under_way = epoch
                    starts.append((epoch, index))
        return starts

    def _complete(self, run: Run) -> None:
        for epoch in run.epochs:
            if epoch.epoch in self._rates:
                count, seconds = self._rates[epoch.epoch]
                epoch.metrics["samples_per_second"] = count / seconds

    def _number_epoch(self, printed: int, *, is_summary: bool) -> int:
        """Return the epoch's own number. One that goes back, or is summed up a second time, is another epoch."""
        number = printed + self.timeline.offset
        if self._epoch is not None and self._printed_epoch is not None:
            known = self.timeline.epochs.get(number)
            if printed < self._printed_epoch or (is_summary and known and known.complete):
                number = self._epoch + 1
        self._printed_epoch = printed
        self.timeline.note_printed(number, printed)
        return number

    def _take(self, values: dict[str, float]) -> int:
        """Book one match, and return the epoch that is under way after it."""
        if "epoch" in values:
            self._epoch = self._number_epoch(int(values.pop("epoch")), is_summary="epoch_seconds" in values)
        number = 1 if self._epoch is None else self._epoch
        if not values:
            return number
        epoch = self.timeline.epoch(number)
        if "step_seconds" in values:
            self.timeline.add_step(epoch, None, values["step_seconds"])
        elif "step_milliseconds" in values:
            self.timeline.add_step(epoch, None, values["step_milliseconds"] / 1000)
        if rate := values.get("samples_per_second"):
            count, seconds = self._rates.get(epoch.epoch, (0, 0.0))
            self._rates[epoch.epoch] = count + 1, seconds + 1 / rate
            if not self._steps_are_timed:
                self.timeline.add_rate(epoch, rate)
        epoch.metrics |= _metrics(values)
        if "epoch_seconds" in values:
            epoch.epoch_seconds, epoch.complete = values["epoch_seconds"], True
            self._epoch = epoch.epoch + (not self._epochs_are_numbered)
        return number + epoch.complete


class OwnMetrics:
    """Picks the user's own metrics out of the output of a program that is timed another way."""

    def __init__(self, pattern: str) -> None:
        self._pattern = compile_pattern(pattern, "The pattern", needs_timing=False)

    def read(self, text: str) -> dict[str, float]:
        """Return the last value of each metric in these lines."""
        metrics: dict[str, float] = {}
        for line in plain_bytes(text).splitlines():
            for found in self._pattern.finditer(shortened(line).decode(errors="replace")):
                metrics |= _metrics(_numbers(found))
        return metrics


def _metrics(values: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in values.items() if name not in _FIGURES}


def _numbers(found: re.Match[str]) -> dict[str, float]:
    values = {}
    for name, text in found.groupdict("").items():
        try:
            value = float(_THOUSANDS.sub("", text) if "," in text and not text.startswith("0") else text.rstrip("."))
        except ValueError:
            continue
        if name not in _FIGURES or quantity(value) is not None:
            values[name] = value
    return values
