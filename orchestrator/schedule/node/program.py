"""Following a foreign program, which sends no messages: its timings are read from what it prints."""

from collections import Counter

from orchestrator.logs.reader import LogReader
from orchestrator.record.events import Progress
from orchestrator.record.run import Epoch, Run
from orchestrator.schedule.node.outbox import Outbox
from orchestrator.schedule.node.tally import Tally
from workloads.config.settings import Program


class ProgramWatch:
    """Only the first rank's output is read for timings. Any rank's output is a sign of life."""

    def __init__(self, program: Program, tally: Tally, outbox: Outbox) -> None:
        self._reader = LogReader(program.log_format, program.pattern)
        self._tally, self._outbox = tally, outbox
        self._unread = False
        self._sent_epochs = 0
        self._warnings: dict[int, Counter[str]] = {}
        with outbox.edit() as report:
            report.begun, report.warming_up = True, 0 in tally.ranks

    def printed(self, rank: int, text: str) -> None:
        if rank == 0:
            self._reader.feed(text)
            self._unread = True
        with self._outbox.edit() as report:
            report.alive = True

    def post(self) -> None:
        """An epoch is sent once the next has begun, since its last lines may come after its summary."""
        if self._unread:
            self._unread = False
            run = self._reader.result()
            self._post(run, run.epochs[:-1])

    def finish(self) -> None:
        if 0 not in self._tally.ranks:
            return
        run = self._reader.result()
        self._post(run, run.epochs)
        notes = [] if run.epochs or run.metrics else [_NO_TIMINGS]
        facts = run.facts | {"log_format": run.format}
        with self._outbox.edit() as report:
            report.results.append({"metrics": run.metrics, "facts": facts, "notes": run.notes + notes})

    def _post(self, run: Run, finished: list[Epoch]) -> None:
        if not run.epochs and not run.warmups:
            return
        # Warnings since the last look go to the first epoch that was then unsent.
        unsent = self._warnings.setdefault(self._sent_epochs, Counter())
        for state in self._tally.ranks.values():
            unsent.update(state.warnings)
            state.warnings.clear()
        for index in range(self._sent_epochs, len(finished)):
            finished[index].warnings = dict(self._warnings.pop(index, {}))
        progress = self._tally.ranks[0].progress = _progress_of(run)
        with self._outbox.edit(urgent=True) as report:
            report.progress, report.warming_up = progress, False
            report.warmup = next(iter(run.warmups), None)
            report.epochs += finished[self._sent_epochs :]
        self._sent_epochs = max(self._sent_epochs, len(finished))


_NO_TIMINGS = "No timings were found in the program's output. Give workload.pattern, or see docs/logs.md."


def _progress_of(run: Run) -> Progress:
    if not run.epochs:
        return Progress("train")
    last = run.epochs[-1]
    return Progress("train", last.epoch, last.last_step, last.total_steps)
