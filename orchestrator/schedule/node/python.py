"""Starting a target's Python, which may be a container command."""

import shlex
import sys
from pathlib import Path

# The path is given here and not in PYTHONPATH, which some container tools do not pass on.
_CALL_MAIN = "import sys; sys.path[0] = sys.argv.pop(1); from workloads.launcher.{module} import main; main()"


def python_words(python: str | None) -> list[str]:
    """No shell is involved. A path that exists is one word, spaces and all."""
    if not python:
        return [sys.executable]
    path = Path(python).expanduser()
    return [str(path)] if len(python) < 4096 and path.is_file() else shlex.split(python)


def python_command(python: str | None, code: Path, module: str) -> list[str]:
    return [*python_words(python), "-u", "-c", _CALL_MAIN.format(module=module), str(code)]


def last_words(output: str) -> str:
    return next((line.strip()[:500] for line in reversed(output.splitlines()) if line.strip()), "it printed nothing")
