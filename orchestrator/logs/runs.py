"""Finding the last run in a file that holds several, since a median or a failure of them all would be of none.

Two things show another run. A program that is launched again prints its opening lines again. And within one launch,
the numbers of the epochs start over with each fold or stage.
"""

import re
from collections.abc import Iterator
from itertools import compress, pairwise, takewhile
from statistics import quantiles

from orchestrator.common.text import duration
from orchestrator.logs.timeline import RATES, STAGE, set_median_rates
from orchestrator.record.run import ALARM, UNNUMBERED, Run, numbers_epochs
from orchestrator.warnings.lines import distinct_shapes_of, shapes_of

_WORK = re.compile(rb"[Ll]oss\W{1,4}\d{1,9}\.\d\d|Traceback \(most|\bKilled\b|(?i:epoch)\W{1,4}\d.{0,80}%\|")
_WORDS = re.compile(rb"[A-Za-z]{3}.{0,80}?[ _:=][A-Za-z]{2}")
_EPOCH = re.compile(rb"(?i)(?<![\w-])epoch[ :\[#]{1,4}(\d{1,9})")
_FEWEST_OPENING_LINES, _MOST_OPENING_LINES = 3, 30
_NEAR_BYTES, _NEAR_LINES = 64 << 10, 200
_OTHER_PACE_RATIO = 1.3  # between the nearer quartiles of the steps on either side
_FEWEST_LINES, _LINES_COMPARED = 8, 30


class Launches:
    """Cuts a log where most of its opening lines recur after some training or an error."""

    def __init__(self) -> None:
        self.count = 1
        self._opening: set[bytes] | None = None  # the shapes of those lines
        self._before = b""  # the end of what this launch has printed

    @property
    def last_goes_on(self) -> bool:
        """Whether the latest launch has printed a loss or an epoch, or else far more than an opening."""
        return bool(_WORK.search(self._before) or _EPOCH.search(self._before)) or len(self._before) >= _NEAR_BYTES // 4

    def split(self, data: bytes) -> list[bytes]:
        """Return a block in pieces. Each but the first starts a launch, and only its last two launches are kept."""
        if self._opening is None:
            head = takewhile(lambda shape: not _WORK.search(shape), shapes_of(data)[:_NEAR_LINES])
            worded = dict.fromkeys(shape for shape in head if _WORDS.search(shape[:200]) and b"%|" not in shape)
            self._opening = set([*worded][:_MOST_OPENING_LINES])
        needed = max(len(self._opening) // 2 + 1, _FEWEST_OPENING_LINES)
        pieces = [data]
        if len(self._opening & distinct_shapes_of(data)) >= needed:
            lines = data.splitlines(keepends=True)
            starts = [*self._starts(lines, shapes_of(data), self._opening, needed)]
            self.count += len(starts)
            pieces = [b"".join(lines[start:end]) for start, end in pairwise([0, *starts, len(lines)])]
        self._before = ((self._before if len(pieces) == 1 else b"") + pieces[-1])[-_NEAR_BYTES:]
        return pieces if len(pieces) <= 3 else [b"", *pieces[-2:]]

    def _starts(self, lines: list[bytes], shapes: list[bytes], opening: set[bytes], needed: int) -> Iterator[int]:
        has_work = {shape for shape in set(shapes) if _WORK.search(shape)}
        has_worked = bool(_WORK.search(self._before))
        met: dict[bytes, int] = {}  # the opening lines since the latest work, each with its first place
        for index in compress(range(len(lines)), map((opening | has_work).__contains__, shapes)):
            if shapes[index] in has_work:
                has_worked, met = True, {}
            elif has_worked and met.setdefault(shapes[index], index) == index and len(met) == needed:
                first = min(met.values())
                before, after = lines[max(first - _NEAR_LINES, 0) : first], lines[index : index + _NEAR_LINES]
                if not _goes_on(self._before + b"".join(before), b"".join(after)):
                    yield first


def _goes_on(before: bytes, after: bytes) -> bool:
    """Tell whether the epochs count on, as where a run resumes, or where new workers of a loader print the opening."""
    earlier, later = _EPOCH.findall(before[-_NEAR_BYTES // 4 :]), _EPOCH.search(after)
    return bool(earlier and later and int(later[1]) > 1 and 0 <= int(later[1]) - int(earlier[-1]) <= 1)


def keep_last_stage(run: Run) -> None:
    """Leave out the epochs before the numbers last started over, or before a change of pace where there are none."""
    if stage := run.facts.pop(STAGE, None):
        run.notes.append(f"Only the last of the log's {stage['count']:,} runs or stages is read.")
        _keep_from(run, stage["first_epoch"], stage["offset"] or 0)
        run.facts[UNNUMBERED] = stage["offset"] is None
    steps = [] if numbers_epochs(run) else [seconds for epoch in run.epochs for seconds in epoch.step_seconds]
    start = len(steps)
    for epoch in reversed(run.epochs if steps else []):
        start, width = start - len(epoch.step_seconds), max(len(epoch.step_seconds), _LINES_COMPARED)
        sides = steps[max(start - width, 0) : start], steps[start : start + width]
        if min(map(len, sides)) < _FEWEST_LINES:
            continue
        before, after = map(quantiles, sides)
        if (is_slower := after[0] > _OTHER_PACE_RATIO * before[2]) or before[0] > _OTHER_PACE_RATIO * after[2]:
            run.facts[ALARM] = run.facts.get(ALARM) or is_slower
            run.notes.append(
                f"Steps go from {duration(before[1])} to {duration(after[1])} where their count starts over. That may "
                "be another run, so only what follows is read."
            )
            _keep_from(run, epoch.epoch, 0)
            return


def _keep_from(run: Run, first_epoch: int, offset: int) -> None:
    run.epochs, run.warmups = [epoch for epoch in run.epochs if epoch.epoch >= first_epoch], []
    for epoch in run.epochs:
        epoch.epoch -= offset
    for warning in run.warnings:
        warning.epoch = warning.epoch - offset if warning.epoch and warning.epoch >= first_epoch else None
    run.metrics = {name: value for name, value in run.metrics.items() if name not in RATES}
    set_median_rates(run)
