"""Storing files with sweeps in MLflow, which may be slow or dead without harm to the command."""

import multiprocessing
import sys
import tempfile
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

from orchestrator.common.secrets import redact_text
from orchestrator.common.text import printable
from orchestrator.journal.find import sweep_path
from orchestrator.journal.folder import SweepFolder

WAIT_SECONDS = 20.0


def attach_texts(what: str, references: list[str | None], texts: Mapping[str, str], uri: str | None) -> None:
    """To each whole sweep on this disk. A process of its own does it, since a stuck client cannot be interrupted."""
    sweeps = list(dict.fromkeys(path.resolve() for path in map(sweep_path, references) if path))
    if not sweeps:
        return
    with tempfile.TemporaryDirectory(prefix="sweepbench-") as scratch:
        files = [Path(scratch, name) for name in texts]
        for path, text in zip(files, texts.values(), strict=True):
            path.write_text(text, encoding="utf-8", errors="replace")
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_attach, args=(what, sweeps, files, uri), daemon=True)
        process.start()
        process.join(WAIT_SECONDS)
        if process.is_alive():
            process.kill()
            process.join()
            _say(what, f"MLflow did not finish in {WAIT_SECONDS:g} s. Run `sweepbench sync`, then this command again.")


def _attach(what: str, sweeps: list[Path], files: list[Path], uri: str | None) -> None:
    from orchestrator.tracking.attach import attach_to_parent

    for path in sweeps:
        try:
            with redirect_stdout(sys.stderr):
                attach_to_parent(SweepFolder(path), files, uri)
        except Exception as error:
            _say(what, str(error))


def _say(what: str, why: str) -> None:
    print(f"note: the {what} is not attached. {printable(redact_text(why))}", file=sys.stderr)
