"""Reading a trial's journal, also while it grows."""

import json
import socket
import time
from dataclasses import replace
from pathlib import Path

from orchestrator.common.files import is_locked
from orchestrator.common.text import counted
from orchestrator.journal.fold import RunBuilder
from orchestrator.plan.trial import Trial
from orchestrator.record.events import Progress
from orchestrator.record.run import Run

JOURNAL_NAME = "journal.jsonl"
RUN_ID_NAME = "run_id"
MAX_LINE_BYTES = 256 * 2**20
SILENCE_SECONDS = 120  # a live writer touches its journal far more often


class RunFollower:
    """Each `poll` reads only what is new."""

    def __init__(self, sweep: str, trial: Trial, trial_dir: Path) -> None:
        self._dir, self._path = trial_dir, trial_dir / JOURNAL_NAME
        self._builder = RunBuilder(sweep, trial)
        self._offset = 0
        self._damaged_lines = 0
        self._abandoned = False

    def poll(self) -> bool:
        """Whether the run has changed."""
        changed = self._read_new_lines()
        abandoned = self._builder.running and not self._writer_lives()
        # The writer may have ended the trial and left since the lines above were read.
        if abandoned and self._read_new_lines():
            return self.poll() or True
        changed |= abandoned != self._abandoned
        self._abandoned = abandoned
        return changed

    @property
    def run(self) -> Run:
        run = replace(self._builder.run, run_id=self._run_id())
        if self._abandoned:
            run.status, run.reason = "interrupted", "its driver ended without warning"
            run.ended_at = self._builder.last_time
        if self._damaged_lines:
            run.notes = [*run.notes, f"{counted(self._damaged_lines, 'line')} of {JOURNAL_NAME} could not be read."]
        return run

    @property
    def progress(self) -> Progress | None:
        return None if self._abandoned else self._builder.progress

    @property
    def saved_checkpoints(self) -> bool:
        return self._builder.checkpoints

    def _read_new_lines(self) -> bool:
        start = self._offset
        try:
            if self._path.stat().st_size <= start:
                return False
        except FileNotFoundError:
            return False
        with self._path.open("rb") as stream:
            stream.seek(start)
            # A last line without its end is still being written, or was torn by a crash.
            while (line := stream.readline(MAX_LINE_BYTES)).endswith(b"\n") or len(line) == MAX_LINE_BYTES:
                self._offset += len(line)
                try:
                    if not line.isspace():
                        self._builder.apply(json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                    self._damaged_lines += 1
        return self._offset > start

    def _writer_lives(self) -> bool:
        if locked := is_locked(self._path):
            return True
        lock_unseen = locked is None or self._builder.driver_host not in (None, socket.gethostname())
        return lock_unseen and time.time() - self._path.stat().st_mtime < SILENCE_SECONDS

    def _run_id(self) -> str | None:
        try:
            return (self._dir / RUN_ID_NAME).read_text().strip() or None
        except FileNotFoundError:
            return None
