"""Calling a batch system's programs, and starting our own modules inside its jobs."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from orchestrator.clusters.request import JobRequest
from orchestrator.clusters.submission import JobPlace
from orchestrator.common.errors import UserError
from orchestrator.common.secrets import redact_text

_ANSWER_SECONDS = 90
_LONGEST_PAUSE_SECONDS = 60
# The package's own place stands in for the working folder, whose files could shadow a library.
_CALL_MAIN = "import sys; sys.path[0] = sys.argv.pop(1); from orchestrator.clusters.{module} import main; main()"


class ProgramFailed(UserError):
    """A batch system refused, or did not answer."""


class ProgramMissing(ProgramFailed):
    pass


def ask(*command: str, text: str = "", cwd: Path | None = None, environ: Mapping[str, str] | None = None) -> str:
    """The program's output, given `text` as its input. Ctrl-C does not reach it, so no submission is left half done."""
    try:
        ran = subprocess.run(
            command,
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            cwd=cwd,
            env=environ,
            timeout=_ANSWER_SECONDS,
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise ProgramMissing(f"there is no {command[0]} on this machine's PATH") from error
    except subprocess.TimeoutExpired as error:
        raise ProgramFailed(f"{command[0]} did not answer in {_ANSWER_SECONDS} s") from error
    except OSError as error:
        raise ProgramFailed(f"cannot run {command[0]}: {error.strerror}") from error
    if ran.returncode:
        said = "; ".join(line.strip() for line in (ran.stderr or ran.stdout).splitlines() if line.strip())
        raise ProgramFailed(redact_text(said[:1000]) or f"{command[0]} ended with status {ran.returncode}")
    return ran.stdout


def polite_pause(elapsed_seconds: float) -> float:
    """Between questions to a batch system, whose controller a whole site shares."""
    return min(max(elapsed_seconds / 10, 1), _LONGEST_PAUSE_SECONDS)


def module_command(module: str, *arguments: str) -> list[str]:
    code = Path(__file__).resolve().parents[2]
    return [sys.executable, "-u", "-c", _CALL_MAIN.format(module=module), str(code), *arguments]


def directive(sentinel: str, name: str, value: str | None, quoted: Callable[[str], str]) -> str:
    if value is None:
        return f"{sentinel} {name}"
    return f"{sentinel} {name}{'=' if name.startswith('--') else ' '}{quoted(value)}"


def shell_script(directives: list[str], request: JobRequest, place: JobPlace) -> str:
    modules = [f"module load {shlex.quote(name)} || exit" for name in request.settings.modules]
    lines = [
        "#!/bin/bash",
        *directives,
        "",
        *(["type module > /dev/null 2>&1 || source /etc/profile"] if modules else []),
        *modules,
        f"cd {shlex.quote(str(place.working_dir))} || exit",
        f"exec {shlex.join(module_command('job', str(place.path)))}",
    ]
    return "\n".join(lines) + "\n"
