"""What the scheduler is given, and what it needs of whoever keeps the record."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from orchestrator.plan.schema import TrialConfig
from orchestrator.record.events import Event
from orchestrator.record.run import Failure, Status


class Recording(Protocol):
    """One attempt's place in the record."""

    attempt: int
    attempt_dir: Path
    state_dir: Path
    resume_after_epoch: int
    files: dict[str, bytes]

    def emit(self, event: Event) -> None: ...

    def touch(self) -> None: ...


@dataclass(eq=False)
class Job:
    id: str
    config: TrialConfig
    record: Callable[[], AbstractContextManager[Recording]]
    lost_nodes: int = 0
    false_starts: int = 0  # a node was gone before any rank had started


@dataclass(frozen=True)
class Outcome:
    status: Status
    reason: str | None = None
    failure: Failure | None = None
