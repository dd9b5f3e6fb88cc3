import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[3]


def _hear_ctrl_c():
    """A shell's background job passes on that SIGINT is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def python(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=REPOSITORY, preexec_fn=_hear_ctrl_c, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
