"""Timings from the output of a training program, whose format is found as it comes."""

import re
from collections import Counter, deque
from functools import partial
from itertools import compress
from operator import attrgetter

from orchestrator.common.errors import UserError
from orchestrator.logs.dispatch import MAX_TIMED_LINE_BYTES, Dispatcher, shortened
from orchestrator.logs.format import Context, Line, LogFormat
from orchestrator.logs.losses import LossWatch
from orchestrator.logs.pattern import UserPattern
from orchestrator.logs.registry import FORMATS, PluginFormat
from orchestrator.logs.timeline import STAGES, set_median_rates
from orchestrator.record.run import Run
from orchestrator.warnings.lines import TO_SHAPE, FirstRank, distinct_shapes_of, rank_of, shapes_of

UNKNOWN_FORMAT = "unknown"
_LINES_READ_IN_FULL = 250_000  # timed ones. Past them, the most frequent kinds are sampled
_BYTES_FOR_A_LINE = 600  # of a block, for each line that is then read
_RARE_LINES = 8  # of one shape in a block, such as those that end an epoch
_CLOSING_LINES = 4  # a bar is drawn again as it closes, and a program says that it is done
_NAME = r"([\w./-]{1,80})"
_ARGUMENT = re.compile(rb"[( ](arch|model|batch_size|workers|num_workers|world_size|amp|fp16)='?([\w./-]{1,80})")
_ARGUMENT_FACTS = {b"arch": "model", b"num_workers": "workers"}
_MARKS = (b"Start training", b"Running training", b"Use GPU: ", b"| distributed init", b"Scheduled epochs: ")
_DEVICE_MODEL = r", name: ([ -+\--~]{1,80}), pci bus id"
_GPU_IN_USE = (
    r"(Created (?:TensorFlow )?device \(?/\S{0,60}GPU:|(?:Cuda|Rocm|Gpu)Device\(id=|device='cuda"
    r"|(?i:using device|\bdevice ?[:=]):? ?cuda\b)"
)
_PRECISIONS = {b"Using 00bit ": "fp16", b"Using bfloat00 ": "bf16", b"AMP not enabled": "fp32"}


class LogReader:
    def __init__(self, log_format: str | None = None, pattern: str | None = None, file_name: str | None = None) -> None:
        """`file_name` is None for the output of a program that is running as a workload."""
        is_live = file_name is None
        self._context = Context(file_name=file_name or "", is_live=is_live, trusts_bars=is_live or bool(log_format))
        self._losses = LossWatch()
        self._formats = _formats(log_format, pattern, self._context)
        # The generic formats come last, since they would take any line with a field that they know.
        self._dispatcher = Dispatcher(sorted([*self._formats, Opening(self._context)], key=attrgetter("generic")))
        self._epoch: int | None = None
        self._specific_format_seen = False
        self._timed_lines = self._passed_over = 0
        self._rank = FirstRank()
        self._lines_read = 0
        self._progress = deque([0] * 3, maxlen=3)  # the numbers of the last lines which showed that training went on

    @property
    def lines_since_progress(self) -> int:
        """The last two draws of an open bar do not count, since it and an outer one are drawn again after a crash."""
        return self._lines_read - self._progress[0 if self._context.has_open_bar else -1]

    def read(self, data: bytes) -> list[tuple[int | None, bytes]]:
        """Read plain bytes, and return them in pieces, each with the epoch that was under way."""
        starts = [(self._epoch, 0)]
        for log_format in self._formats:
            starts += log_format.read_block(data) or []
        self._epoch = starts[-1][0]
        lines = data.splitlines()
        self._handle(lines, data, starts)
        self._lines_read += len(lines)
        pieces = _pieces(data, starts) if len(starts) > 1 else [(self._epoch, data)]
        for epoch, piece in pieces:
            self._losses.feed(piece, epoch)
        return pieces

    def result(self) -> Run:
        """Return the run that has been read so far."""
        self._context.ends_in_progress = self._lines_read - self._progress[-1] <= _CLOSING_LINES
        found = [(log_format, run) for log_format in self._formats if (run := log_format.result())]
        specific = [run for log_format, run in found if not log_format.generic]
        generic = [run for log_format, run in found if log_format.generic and not log_format.unsure]
        generic = generic or [run for log_format, run in found if log_format.generic]
        run = max(specific or generic, key=_timed_lines, default=Run(id="log", format=UNKNOWN_FORMAT))
        if generic and not run.epochs and not run.tables:
            run.epochs = generic[0].epochs
            run.facts = generic[0].facts | run.facts
        set_median_rates(run)
        self._context.trainer.add_summary(run)
        self._losses.mark(run)
        if self._passed_over:
            run.notes.append(f"The log has {self._timed_lines:,} timed lines. {self._passed_over:,} were passed over.")
        if skipped := self._dispatcher.skipped_shapes:
            run.notes.append(f"Very many lines differ in their words, so {skipped:,} were not searched for timings.")
        run.facts = self._context.facts | run.facts
        if self._context.is_live and (stages := run.facts.pop(STAGES, None)):
            run.notes.append(f"The epochs' numbers show {len(stages):,} runs or stages. All are kept, as one.")
        run.environment.device_model = run.facts.pop("device_model", None)
        return run

    def _handle(self, lines: list[bytes], data: bytes, starts: list[tuple[int | None, int]]) -> None:
        """Hand each timed line to its format, and note in `starts` where epochs begin."""
        shapes, distinct = shapes_of(data), distinct_shapes_of(data)
        if max(map(len, distinct), default=0) > MAX_TIMED_LINE_BYTES:
            lines = list(map(shortened, lines))
            shapes = [line.translate(TO_SHAPE) for line in lines]
            distinct = set(shapes)
        actions = self._dispatcher.actions(shapes, distinct)
        timed = list(compress(range(len(lines)), map(actions.__contains__, shapes)))
        self._timed_lines += len(timed)
        if self._timed_lines > _LINES_READ_IN_FULL:
            timed = self._sampled(timed, shapes, len(data) // _BYTES_FOR_A_LINE + _RARE_LINES)
        has_ranks = any(rank_of(lines[index]) is not None for index in timed[:: len(timed) // 16 + 1])
        for index in timed:
            line = lines[index]
            for owner, handler, fields in actions[shapes[index]]:
                if has_ranks and owner.one_rank and not self._rank.printed(line):
                    continue
                if (epoch := handler(*fields(line))) is not None:
                    self._progress.append(self._lines_read + index)
                    if epoch != self._epoch and self._enters(epoch, owner):
                        starts.append((epoch, index))

    def _sampled(self, timed: list[int], shapes: list[bytes], most: int) -> list[int]:
        """Choose about `most` of a block's timed lines: those of rare shapes, the last, and evenly spaced others."""
        if len(timed) <= most:
            return timed
        own_shapes = list(map(shapes.__getitem__, timed))
        rare_shapes = {shape for shape, count in Counter(own_shapes).items() if count <= _RARE_LINES}
        rare = list(compress(timed, map(rare_shapes.__contains__, own_shapes)))[:most] if rare_shapes else []
        stride = len(timed) // most | 1  # odd, so that it does not fall in with a count of ranks
        chosen = sorted({*rare, *timed[::stride], timed[-1]})
        self._passed_over += len(timed) - len(chosen)
        return chosen

    def _enters(self, epoch: int, owner: LogFormat) -> bool:
        if owner.timeline.full or (owner.generic and self._specific_format_seen):
            return False
        takes_over = not owner.generic and not self._specific_format_seen
        if self._epoch is not None and epoch < self._epoch and not takes_over:  # a rank that lags
            return False
        self._epoch = epoch
        self._specific_format_seen = not owner.generic
        return True


def _pieces(data: bytes, starts: list[tuple[int | None, int]]) -> list[tuple[int | None, bytes]]:
    """Cut a block at the lines where epochs start."""
    lines = data.splitlines(keepends=True)
    ends = [start for _, start in starts[1:]] + [len(lines)]
    return [(epoch, b"".join(lines[start:end])) for (epoch, start), end in zip(starts, ends, strict=True)]


def _formats(name: str | None, pattern: str | None, context: Context) -> list[LogFormat]:
    """Return the formats to try. Plugins come after those that belong to one program, and before the generic."""
    if name is not None and name not in FORMATS:
        raise UserError(f"There is no log format {name!r}. Leave it out, or choose from {', '.join(sorted(FORMATS))}.")
    if pattern is not None:
        return [UserPattern(context, pattern)]
    classes = FORMATS.load_all() if name is None else {name: FORMATS.load(name)}
    built_in = [cls(context) for each, cls in classes.items() if each in FORMATS.built_in]
    plugins = [PluginFormat(context, each, cls) for each, cls in classes.items() if each not in FORMATS.built_in]
    return [*(each for each in built_in if not each.generic), *plugins, *(each for each in built_in if each.generic)]


def _timed_lines(run: Run) -> int:
    return sum(max(len(epoch.step_seconds) + len(epoch.step_rates), 1) for epoch in run.epochs)


class Opening(LogFormat):
    """Reads a log's opening lines. It is no format of its own, and fills the context that all formats share."""

    def lines(self) -> list[Line]:
        model = partial(self._fact, "model")
        return [
            Line(b"=> ", model, rf"=> (?:creating|using pre-trained) model '{_NAME}'"),
            Line(b"Creating model", model, rf"Creating model(?::<_>{_NAME})?"),
            Line(b" created, param count", model, rf"Model {_NAME} created, param count"),
            Line(b"Namespace(", self._arguments, r"Namespace(\(.*)"),
            Line(b" nranks 0", self._world_size, r" nranks <int> "),
            Line(b"world size", self._world_size, r"(?<![\w-])(?<!parallel )world size:? <int>"),
            Line(b"evice", self._gpu_in_use, _GPU_IN_USE, after=(_DEVICE_MODEL,)),
            Line(b"evice", partial(self._fact, "device_model"), _DEVICE_MODEL),
            Line(b"used: True", self._gpu_in_use, r"GPU available: True.{0,12}, (used): True"),
            Line(b"--use_fp", partial(self._precision, "fp16"), r"--use_fp00(?:[= ]((?i:true|false)))?(?![\w=])"),
            *(Line(hint, partial(self._precision, name), f"({hint.decode()})") for hint, name in _PRECISIONS.items()),
            *(Line(mark, self._start, f"({re.escape(mark.decode())})") for mark in _MARKS),
        ]

    def _start(self, _: bytes = b"") -> None:
        self.context.start_seen = True

    def _fact(self, name: str, value: bytes) -> None:
        self._start()
        if value and value != b"None":
            self.context.facts[name] = int(value) if value.isdigit() else value.decode()

    def _gpu_in_use(self, _: bytes, model: bytes = b"") -> None:
        self.context.facts["gpu_in_use"] = True
        if model:
            self._fact("device_model", model)

    def _world_size(self, ranks: bytes) -> None:
        known = self.context.facts.get("world_size")
        self.context.facts["world_size"] = max(int(ranks), known if isinstance(known, int) else 0)

    def _arguments(self, arguments: bytes) -> None:
        for key, value in _ARGUMENT.findall(arguments):
            if key not in (b"amp", b"fp16"):
                self._fact(_ARGUMENT_FACTS.get(key, key.decode()), value)
            elif value in (b"True", b"False"):
                self.context.facts["mixed_precision"] = value == b"True"

    def _precision(self, name: str, flag: bytes) -> None:
        self.context.facts["precision"] = "fp32" if flag.lower() == b"false" else name
