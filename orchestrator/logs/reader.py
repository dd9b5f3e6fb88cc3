"""Timings from the output of a training program, whose format is found as it comes."""

from itertools import compress

from orchestrator.common.errors import UserError
from orchestrator.logs.dispatch import MAX_TIMED_LINE_BYTES, Dispatcher, shortened
from orchestrator.logs.format import Context, LogFormat
from orchestrator.logs.opening import Opening
from orchestrator.logs.pattern import UserPattern
from orchestrator.logs.registry import FORMATS
from orchestrator.record.run import Run
from orchestrator.warnings.lines import TO_SHAPE, plain_bytes, rank_of

UNKNOWN_FORMAT = "unknown"


class LogReader:
    def __init__(self, log_format: str | None = None, pattern: str | None = None) -> None:
        self._context = Context()
        self._formats = _formats(log_format, pattern, self._context)
        self._dispatcher = Dispatcher([*self._formats, Opening(self._context)])
        self._epoch: int | None = None
        self._specific_format_seen = False
        self._followed_rank: int | None = None
        self.bytes_since_progress = 0  # from the start of the last line which showed that training went on

    def feed(self, text: str) -> None:
        """Read one or many whole lines."""
        self.read(plain_bytes(text))

    def read(self, data: bytes) -> list[tuple[int | None, bytes]]:
        """Read plain bytes, and return them in pieces, each with the epoch that was under way."""
        for log_format in self._formats:
            log_format.read_block(data)
        whole_lines = data.splitlines(keepends=True)
        starts = [(self._epoch, 0)]
        last_progress = self._handle(data.splitlines(), data, starts)
        if last_progress is None:
            self.bytes_since_progress += len(data)
        else:
            self.bytes_since_progress = sum(map(len, whole_lines[last_progress:]))
        if len(starts) == 1:
            return [(self._epoch, data)]
        ends = [start for _, start in starts[1:]] + [len(whole_lines)]
        return [(epoch, b"".join(whole_lines[start:end])) for (epoch, start), end in zip(starts, ends, strict=True)]

    def result(self) -> Run:
        """What has been read so far."""
        found = [(log_format, run) for log_format in self._formats if (run := log_format.result())]
        specific = [run for log_format, run in found if not log_format.generic]
        generic = [run for log_format, run in found if log_format.generic]
        run = max(specific or generic, key=_timed_lines, default=Run(id="log", format=UNKNOWN_FORMAT))
        if generic and not run.epochs:
            run.epochs = generic[0].epochs
            run.facts = generic[0].facts | run.facts
        run.facts = self._context.facts | run.facts
        run.environment.device_model = run.facts.pop("device_model", None)
        return run

    def _handle(self, lines: list[bytes], data: bytes, starts: list[tuple[int | None, int]]) -> int | None:
        """Note in `starts` where epochs begin, and return the index of the last line that showed progress."""
        if max(map(len, lines), default=0) > MAX_TIMED_LINE_BYTES:
            lines = list(map(shortened, lines))
            shapes = [line.translate(TO_SHAPE) for line in lines]
        else:
            shapes = data.translate(TO_SHAPE).splitlines()
        actions = self._dispatcher.actions(shapes)
        timed = list(compress(range(len(lines)), map(actions.__contains__, shapes)))
        has_ranks = any(rank_of(lines[index]) is not None for index in timed[:: len(timed) // 16 + 1])
        last_progress = None
        for index in timed:
            line = lines[index]
            for owner, handler, fields in actions[shapes[index]]:
                if has_ranks and owner.one_rank and not self._follows(rank_of(line)):
                    continue
                if (epoch := handler(*fields(line))) is not None:
                    last_progress = index
                    if epoch != self._epoch and self._enters(epoch, owner):
                        starts.append((epoch, index))
        return last_progress

    def _follows(self, rank: int | None) -> bool:
        if self._followed_rank is None:
            self._followed_rank = rank
        return rank in (None, self._followed_rank)

    def _enters(self, epoch: int, owner: LogFormat) -> bool:
        if owner.timeline.full or (owner.generic and self._specific_format_seen):
            return False
        takes_over = not owner.generic and not self._specific_format_seen
        if self._epoch is not None and epoch < self._epoch and not takes_over:  # a rank that lags
            return False
        self._epoch = epoch
        self._specific_format_seen = not owner.generic
        return True


def _formats(name: str | None, pattern: str | None, context: Context) -> list[LogFormat]:
    known = {log_format.name: log_format for log_format in FORMATS}
    if name is not None and name not in known:
        raise UserError(f"There is no log format {name!r}. Leave it out, or choose from {', '.join(sorted(known))}.")
    if pattern is not None:
        return [UserPattern(context, pattern)]
    return [log_format(context) for log_format in (FORMATS if name is None else [known[name]])]


def _timed_lines(run: Run) -> int:
    return sum(max(len(epoch.step_seconds) + len(epoch.step_rates), 1) for epoch in run.epochs)
