"""A sweep's folder: its plan, and a journal and logs for each trial. docs/formats.md describes it."""

import json
import os
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.common.errors import UserError
from orchestrator.common.files import inside, is_locked, try_lock, write_atomically
from orchestrator.common.secrets import Scrubber, redact, redact_config, redact_text
from orchestrator.journal.follower import JOURNAL_NAME, RUN_ID_NAME, RunFollower
from orchestrator.journal.writer import JournalWriter
from orchestrator.plan.trial import Plan, Trial
from orchestrator.record.codec import decode, encode
from orchestrator.record.events import Event
from orchestrator.record.run import Run

FORMAT_VERSION = 1
MANIFEST_NAME = "sweep.json"
SWEEPS_DIR = Path("sweeps")


@dataclass
class Manifest:
    """Written once, before anything is reserved. It holds no secret."""

    version: int
    id: str
    name: str
    created_at: float
    working_dir: str
    overrides: list[str]
    tracking_uri: str
    experiment: str
    trials: list[Trial]
    commit: str | None = None
    files: dict[str, str] = field(default_factory=dict)  # trial id: its folder under files/


class SweepFolder:
    def __init__(self, path: Path, manifest: Manifest | None = None) -> None:
        self.path = path.resolve()
        self.manifest = manifest or _read_manifest(self.path / MANIFEST_NAME)
        self.id, self.trials = self.manifest.id, self.manifest.trials
        self._by_id = {trial.id: trial for trial in self.trials}

    @classmethod
    def create(
        cls,
        plan: Plan,
        *,
        tracking_uri: str,
        experiment: str,
        out: Path | None = None,
        commit: str | None = None,
        files: Mapping[str, tuple[str, Mapping[str, bytes]]] | None = None,
    ) -> "SweepFolder":
        """`files` maps a trial's id to the digest and the content of the files that travel with it."""
        name = re.sub(r"[^A-Za-z0-9_]+", "-", plan.name).strip("-")[:40] or "sweep"
        sweep_id = f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{secrets.token_hex(2)}"
        path = out or SWEEPS_DIR / sweep_id
        manifest = Manifest(
            version=FORMAT_VERSION,
            id=sweep_id,
            name=plan.name,
            created_at=time.time(),
            working_dir=str(Path.cwd()),
            overrides=plan.overrides,
            tracking_uri=redact_text(tracking_uri),
            experiment=experiment,
            trials=plan.trials,
            commit=commit,
            files={trial_id: digest for trial_id, (digest, _) in (files or {}).items()},
        )
        stored = _without_secrets(encode(manifest))
        try:
            _make_empty(path)
            for digest, contents in dict((files or {}).values()).items():
                for file_name, content in contents.items():
                    write_atomically(inside(path / "files" / digest, file_name), content)
            write_atomically(path / MANIFEST_NAME, json.dumps(stored, separators=(",", ":")))
        except OSError as error:
            raise UserError(f"cannot write the sweep to {path}: {error.strerror}. Name another with --out.") from error
        if out:
            _link_from_sweeps_dir(sweep_id, out)
        return cls(path, decode(Manifest, stored))

    def trial(self, trial_id: str) -> Trial:
        if trial_id not in self._by_id:
            known = f"{self.trials[0].id} to {self.trials[-1].id}" if self.trials else "none"
            raise UserError(f"sweep {self.id} has no trial {trial_id!r}. Its trials are {known}.")
        return self._by_id[trial_id]

    def trial_dir(self, trial_id: str) -> Path:
        return self.path / "trials" / trial_id

    def attempt_dir(self, trial_id: str, attempt: int) -> Path:
        """Holds rank-N.log, and what the ranks left in their output folder."""
        return self.trial_dir(trial_id) / f"attempt-{attempt}"

    def files(self, trial_id: str) -> dict[str, bytes]:
        """The user's files that travel with a trial, as they were when the sweep was planned."""
        if trial_id not in self.manifest.files:
            return {}
        root = self.path / "files" / self.manifest.files[trial_id]
        return {str(path.relative_to(root)): path.read_bytes() for path in sorted(root.rglob("*")) if path.is_file()}

    def writer(self, trial_id: str) -> JournalWriter:
        return JournalWriter(self.trial_dir(trial_id) / JOURNAL_NAME)

    def append(self, trial_id: str, event: Event) -> None:
        """Add one event to a trial that is not running. An imported log is `event("imported", run=run)`."""
        with closing(self.writer(trial_id)) as writer:
            writer.append(event)

    def follow(self, trial_id: str) -> RunFollower:
        return RunFollower(self.id, self.trial(trial_id), self.trial_dir(trial_id))

    def load_run(self, trial_id: str) -> Run:
        follower = self.follow(trial_id)
        follower.poll()
        return follower.run

    def runs(self) -> Iterator[Run]:
        return (self.load_run(trial.id) for trial in self.trials)

    def set_run_id(self, trial_id: str, run_id: str) -> None:
        write_atomically(self.trial_dir(trial_id) / RUN_ID_NAME, run_id)

    @contextmanager
    def claim(self, role: str = "driver") -> Iterator[None]:
        """Be the only process in this role, such as the driver or one batch job."""
        lock = self.path / "locks" / role
        lock.parent.mkdir(exist_ok=True)
        with lock.open("a") as stream:
            # Whoever asks `claimed_roles` holds the lock for an instant.
            if not try_lock(stream.fileno()) and not _lock_after_pause(stream.fileno()):
                raise UserError(f"another sweepbench is running sweep {self.id}. See: sweepbench show {self.id}")
            yield

    def claimed_roles(self) -> list[str]:
        return sorted(lock.name for lock in (self.path / "locks").glob("*") if is_locked(lock))


def _without_secrets(manifest: dict[str, Any]) -> dict[str, Any]:
    """Ids and the working folder stay as they are: the sweep cannot run without them."""
    scrubber = Scrubber([manifest, os.environ])

    def cleaned(fields: dict[str, Any], *spared: str) -> dict[str, Any]:
        return fields | scrubber.value(redact({name: value for name, value in fields.items() if name not in spared}))

    trials = [
        cleaned(trial, "id", "config") | {"config": redact_config(trial["config"], scrubber)}
        for trial in manifest["trials"]
    ]
    return cleaned(manifest, "id", "working_dir", "files", "trials") | {"trials": trials}


def _lock_after_pause(descriptor: int) -> bool:
    time.sleep(0.2)
    return try_lock(descriptor)


def _make_empty(path: Path) -> None:
    if (path / MANIFEST_NAME).exists():
        raise UserError(f"{path} already holds a sweep. Name another folder, or use: sweepbench resume {path}")
    (path / "trials").mkdir(parents=True)


def _link_from_sweeps_dir(sweep_id: str, path: Path) -> None:
    """So that a sweep kept elsewhere is found by its id, and as the latest."""
    with suppress(OSError):
        SWEEPS_DIR.mkdir(exist_ok=True)
        (SWEEPS_DIR / sweep_id).symlink_to(path.resolve())


def _read_manifest(path: Path) -> Manifest:
    try:
        stored: Any = json.loads(path.read_bytes())
        if stored["version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {stored['version']}, and this sweepbench reads up to {FORMAT_VERSION}. "
                "Upgrade sweepbench."
            )
        manifest = decode(Manifest, stored)
        for name in (manifest.id, *(trial.id for trial in manifest.trials), *manifest.files.values()):
            if not re.fullmatch(r"\w[\w.-]*", name):
                raise ValueError(f"{name!r} is not a valid id")
        return manifest
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"{path} is not a readable sweep: {error}") from error
