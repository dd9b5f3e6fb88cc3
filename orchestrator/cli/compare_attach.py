"""Storing a comparison in MLflow, which may be slow or dead without harm to the command."""

import json
import multiprocessing
import re
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from orchestrator.analysis.compare.comparison import Comparison
from orchestrator.cli.compare_export import csv_text, document, markdown
from orchestrator.common.secrets import redact_text
from orchestrator.common.text import printable
from orchestrator.journal.find import sweep_path
from orchestrator.journal.folder import SweepFolder
from orchestrator.record.codec import encode
from orchestrator.record.run import Finding

WAIT_SECONDS = 20.0


def attach_comparison(
    references: list[str | None], comparison: Comparison, findings: list[Finding], uri: str | None
) -> None:
    """To each whole sweep on this disk. A process of its own does it, since a stuck client cannot be interrupted."""
    sweeps = list(dict.fromkeys(path.resolve() for path in map(sweep_path, references) if path))
    if not sweeps:
        return
    texts = {
        "json": json.dumps(encode(document(comparison, findings)), indent=2),
        "csv": csv_text(comparison),
        "md": markdown(comparison, findings),
    }
    stem = "compare-by-" + re.sub(r"[^\w.-]", "_", comparison.by, flags=re.ASCII)[:100]
    with tempfile.TemporaryDirectory(prefix="sweepbench-") as scratch:
        files = [Path(scratch, f"{stem}.{suffix}") for suffix in texts]
        for path, text in zip(files, texts.values(), strict=True):
            path.write_text(text, encoding="utf-8", errors="replace")
        process = multiprocessing.get_context("spawn").Process(target=_attach, args=(sweeps, files, uri), daemon=True)
        process.start()
        process.join(WAIT_SECONDS)
        if process.is_alive():
            process.kill()
            process.join()
            _say(f"MLflow did not finish in {WAIT_SECONDS:g} s. Run `sweepbench sync`, then compare again.")


def _attach(sweeps: list[Path], files: list[Path], uri: str | None) -> None:
    from orchestrator.tracking.attach import attach_to_parent

    for path in sweeps:
        try:
            with redirect_stdout(sys.stderr):
                attach_to_parent(SweepFolder(path), files, uri)
        except Exception as error:
            _say(str(error))


def _say(why: str) -> None:
    print(f"note: the comparison is not attached. {printable(redact_text(why))}", file=sys.stderr)
