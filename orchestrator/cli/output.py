"""The two ways in which commands answer: JSON, or text that is never read as markup."""

import json
import sys
from typing import Annotated, Any

import typer
from rich.console import Console

from orchestrator.common.secrets import redact_text
from orchestrator.common.text import printable
from orchestrator.record.codec import encode

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document and nothing else.")]
_PIPE_WIDTH = 160


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_status(text: str) -> None:
    """On standard error, so that standard output holds only the answer."""
    print(printable(redact_text(text)), file=sys.stderr, flush=True)


def print_error(error: Exception) -> None:
    print_status(f"error: {error}")


def print_json(document: Any) -> None:
    """Numbers that JSON cannot spell become null."""
    print(json.dumps(encode(document, not_finite=lambda _: None), indent=2, allow_nan=False))
