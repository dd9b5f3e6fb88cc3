"""A sweep's progress on standard error: redrawn on a terminal, plain lines elsewhere. It follows the journal."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.cli.output import console
from orchestrator.common.text import counted, duration, number, params_text, printable
from orchestrator.journal.folder import SweepFolder
from orchestrator.journal.watcher import News, SweepWatcher
from orchestrator.record.events import Progress
from orchestrator.record.run import Epoch, Run
from orchestrator.record.summary import summarize

_REDRAW_SECONDS = 0.5
_MOST_OF_A_CORE = 0.05  # a vast sweep is redrawn less often
_QUIET_SECONDS = 20  # without a terminal, say what is running after this long without a line
_RUNNING_SHOWN = 12
_CLOSED_TERMINAL = (OSError, SystemExit)  # which must not end the sweep; rich exits on a broken pipe
_PHASES = {"setup": "setting up", "warmup": "warming up", "train": ""}


class ProgressDisplay:
    def __init__(self, folder: SweepFolder, trial_ids: list[str]) -> None:
        self._watcher = SweepWatcher(folder, trial_ids)
        self._console = console(stderr=True)
        self._started_at = self._said_at = time.monotonic()
        self.activity = "starting"  # shown while no trial runs

    def say(self, message: str, style: str = "") -> None:
        self._said_at = time.monotonic()
        with suppress(*_CLOSED_TERMINAL):
            self._console.print(printable(message), style=style, soft_wrap=True)

    @contextmanager
    def shown(self) -> Iterator[None]:
        terminal = self._console.is_terminal
        live = (
            Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False) if terminal else None
        )
        done = threading.Event()

        def follow() -> None:
            spent_seconds = 0.0
            while not done.wait(max(_REDRAW_SECONDS, spent_seconds / _MOST_OF_A_CORE)):
                before = time.thread_time()
                self._update(live)
                spent_seconds = time.thread_time() - before

        thread = threading.Thread(target=follow, daemon=True)
        if live:
            live.start()
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._update(live)
            if live:
                with suppress(*_CLOSED_TERMINAL):
                    live.stop()

    def _update(self, live: Live | None) -> None:
        all_news = self._watcher.poll()
        count = f" [{self._count()}]" if not live and any(news.ended for news in all_news) else ""
        for news in all_news:
            self._tell(news, count, every_epoch=live is None)
        if live:
            with suppress(*_CLOSED_TERMINAL):
                live.update(self._picture(), refresh=True)
        elif time.monotonic() - self._said_at > _QUIET_SECONDS and (running := self._watcher.running()):
            for run, progress in running[:_RUNNING_SHOWN]:
                self.say(f"{run.id} {_whereabouts(run, progress)}")

    def _tell(self, news: News, count: str, every_epoch: bool) -> None:
        run = news.run
        if every_epoch and news.started:
            again = f" (attempt {run.attempts})" if run.attempts > 1 else ""
            self.say(f"{run.id} started{again}: {params_text(run.params)}".removesuffix(": "))
        for epoch in news.epochs if every_epoch else ():
            self.say(f"{run.id} {_epoch_line(run, epoch)}")
        if news.ended:
            step_seconds = summarize(run).step_seconds
            detail = run.reason or (f"{duration(step_seconds)} a step" if step_seconds else "")
            line = f"{run.id} {run.status}: {detail}".removesuffix(": ")
            self.say(line + count, "red" if run.status == "failed" else "")

    def _count(self) -> str:
        watcher = self._watcher
        parts = [f"{watcher.ended.total()}/{watcher.total} done"]
        parts += [f"{watcher.ended['failed']} failed"] if watcher.ended["failed"] else []
        parts += [f"{len(running)} running"] if (running := watcher.running()) else []
        if left := watcher.remaining_seconds(time.time()):
            parts.append(f"ETA {duration(max(round(left), 1))}")
        return ", ".join(parts)

    def _picture(self) -> RenderableType:
        watcher, running = self._watcher, self._watcher.running()
        rows = Table.grid(padding=(0, 1))
        elapsed = duration(round(time.monotonic() - self._started_at))
        rows.add_row(
            "trials", ProgressBar(watcher.total, watcher.ended.total(), 24), f"{self._count()}, {elapsed} so far"
        )
        for run, progress in running[:_RUNNING_SHOWN]:
            line = Text(printable(f"{_whereabouts(run, progress)}  {params_text(run.params)}"), no_wrap=True)
            rows.add_row(run.id, ProgressBar(progress.total, progress.step or 0, 24), line)
        return rows if running else Group(rows, Text(self.activity, style="dim"))


def _of_epochs(run: Run, epoch: int) -> str:
    planned = run.config.get("epochs", 0)
    return f"epoch {epoch}/{planned}" if epoch <= planned else f"epoch {epoch}"


def _whereabouts(run: Run, progress: Progress) -> str:
    parts = [] if progress.epoch is None else [_of_epochs(run, progress.epoch)]
    parts.append(progress.label or _PHASES.get(progress.phase, progress.phase))
    if progress.step is not None:
        parts.append("" if progress.label else "step")
        parts.append(f"{progress.step:,}/{progress.total:,}" if progress.total else f"{progress.step:,}")
    return " ".join(filter(None, parts))


def _epoch_line(run: Run, epoch: Epoch) -> str:
    parts = [duration(epoch.epoch_seconds)] if epoch.epoch_seconds is not None else []
    parts += [f"loss {number(epoch.metrics['loss'])}"] if "loss" in epoch.metrics else []
    parts += [counted(sum(epoch.warnings.values()), "warning")] if epoch.warnings else []
    return f"{_of_epochs(run, epoch.epoch)}: {', '.join(parts)}".removesuffix(": ")
