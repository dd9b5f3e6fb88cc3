"""What the commands that run a recorded trial share: finding it, and asking before somebody else's is run."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from orchestrator.cli.output import console
from orchestrator.common.errors import UserError
from orchestrator.common.files import inside, write_atomically
from orchestrator.common.text import counted, printable, size
from orchestrator.plan.trial import Plan

if TYPE_CHECKING:
    from orchestrator.reproduce.original import Original

RecordArgument = Annotated[
    str, typer.Argument(metavar="RUN_ID|BUNDLE", help="SWEEP/TRIAL, an MLflow run id, or a bundle's file.")
]
YesFlag = Annotated[bool, typer.Option("--yes", "-y", help="Run a bundle or a shared run without asking.")]

_SOURCE_LINES, _LINE_CHARACTERS = 150, 400


def find_original(reference: str, uri: str | None) -> "Original":
    from orchestrator.cli.references import is_run_id, store_to_read
    from orchestrator.reproduce.original import find_local, from_store

    if original := find_local(reference):
        return original
    if is_run_id(reference):
        with console(stderr=True).status("Reading the run from MLflow"):
            return from_store(store_to_read(uri), reference)
    raise UserError(
        f"{reference} is not a bundle's file, a SWEEP/TRIAL here, or an MLflow run id of 32 digits. "
        "The latest sweep's trials are in: sweepbench show"
    )


def obtain_consent(original: "Original", plan: Plan, out: Path | None, yes: bool) -> None:
    """Returns only if the record is the user's own, or the user agrees to what it names."""
    if not original.foreign:
        return
    messages = console(stderr=True)
    files = original.files if plan.files_recorded else {}
    _print_disclosure(messages, original, plan, out)
    _print_files(messages, files, with_text=not yes)
    if yes:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise UserError("nothing was run: there is no terminal to ask on. If you trust what is listed, add --yes.")
    with tempfile.TemporaryDirectory(prefix="sweepbench-") as scratch:
        for name, content in files.items():
            write_atomically(inside(Path(scratch), name), content)
        if files:
            messages.print(f"Until you answer, you can read these files in {scratch}", soft_wrap=True)
        messages.print("Run this with your own rights? [y/N] ", end="")
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise UserError("nothing was run, since the answer was not yes.")


def _print_disclosure(messages: Console, original: "Original", plan: Plan, out: Path | None) -> None:
    from orchestrator.reproduce.disclosure import disclose

    disclosure = disclose(original, plan, out)
    sections = {
        "This record comes from elsewhere. It would run with:": disclosure.settings,
        "It would run on, and write to:": disclosure.destinations,
        "Its author's settings that are not taken over, unless you give them as overrides:": disclosure.not_taken,
    }
    for title, lines in sections.items():
        if lines:
            messages.print(title, style="bold")
            messages.print(printable("\n".join(f"  {line}" for line in lines)), soft_wrap=True)


def _print_files(messages: Console, files: dict[str, bytes], *, with_text: bool) -> None:
    if files:
        messages.print(f"It brings {counted(len(files), 'file')}, which may be run as code:", style="bold")
    room = _SOURCE_LINES if with_text else 0
    for name, content in files.items():
        is_text = room > 0 and b"\0" not in content
        lines = [line.decode(errors="replace") for line in content.splitlines()] if is_text else []
        whole = bool(lines) and len(lines) <= room and max(map(len, lines)) <= _LINE_CHARACTERS
        messages.print(f"  {name!r}, {size(len(content))}{', not shown' if with_text and not whole else ''}")
        if whole:
            room -= len(lines)
            messages.print("\n".join(f"    | {_visible(line)}" for line in lines), soft_wrap=True)


def _visible(line: str) -> str:
    """Dropping an escape sequence could drop code with it."""
    return "".join(each if each.isprintable() or each == "\t" else ascii(each)[1:-1] for each in line)
