"""The command line. A command's module loads its heavy libraries only when it runs."""

import sys
from importlib import import_module

import typer

from orchestrator.common.errors import USER_ERRORS, DiskFull
from orchestrator.common.text import printable

# Command: its module under orchestrator.cli, which defines `command`.
COMMANDS: dict[str, str] = {
    "run": "run",
    "plan": "plan",
    "show": "show",
    "resume": "resume",
    "nodes": "nodes",
    "selftest": "selftest",
    "sync": "sync",
    "import": "import_logs",
    "ui": "ui",
    "compare": "compare",
    "report": "report",
    "diagnose": "diagnose",
    "reproduce": "reproduce",
    "investigate": "investigate",
}


def build_app() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def root() -> None:
        """Run benchmark sweeps on GPU clusters, record them in MLflow, and learn why a run is slow."""

    for name, module in COMMANDS.items():
        app.command(name)(import_module(f"orchestrator.cli.{module}").command)
    return app


def main() -> None:
    try:
        build_app()(prog_name="sweepbench")
    except (*USER_ERRORS, DiskFull) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, DiskFull) else 2)
