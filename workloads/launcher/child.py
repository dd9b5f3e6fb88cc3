"""What a forked child does to become a rank, or a foreign program."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from workloads.launcher import processes

OUTSIDE_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COMMAND_NOT_FOUND = 127


def become_rank(request: dict[str, Any], parent: int, preloaded: bool) -> None:
    """Never returns."""
    code = 1
    try:
        _detach(request, parent)
        if "argv" in request:
            code = _exec(request["argv"])
        else:
            _offer_workloads_to_subprocesses()
            anew = [sys.executable, "-c", _RUN_RANK, _code_root(), request["spec"]]
            code = import_module("workloads.rank").main(request["spec"]) if preloaded else _exec(anew)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
    _leave(code)


# Not `-m`, which would let a folder named workloads in the working folder take our place.
_RUN_RANK = "import sys; sys.path[0] = sys.argv[1]; from workloads.rank import main; sys.exit(main(sys.argv[2]))"


def _detach(request: dict[str, Any], parent: int) -> None:
    os.setsid()
    processes.die_with(parent)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())  # Ray blocks SIGINT in its workers
    for path, mode, descriptors in ((request["output"], os.O_WRONLY, (1, 2)), (os.devnull, os.O_RDONLY, (0,))):
        opened = os.open(path, mode)
        for descriptor in descriptors:
            os.dup2(opened, descriptor)
        os.close(opened)
    os.environ.update(request["variables"])
    with suppress(OSError):  # a container may not see the folder
        os.chdir(request["cwd"])
    with suppress(OSError):
        os.sched_setaffinity(0, request["cores"])
    with suppress(OSError):  # when memory runs out, the kernel should pick a rank and not the agent that reports it
        Path("/proc/self/oom_score_adj").write_text("1000")


def _code_root() -> str:
    return str(Path(__file__).parents[2])


def _offer_workloads_to_subprocesses() -> None:
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (_code_root(), os.environ.get("PYTHONPATH"))))


def _exec(argv: list[str]) -> int:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
    return _COMMAND_NOT_FOUND


def _leave(code: int) -> None:
    """Do what a normal exit does for the user, without the second that unloading torch takes."""
    try:
        if code == 0:
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
        # The parent's objects are frozen, so these are the rank's own.
        files = [item for item in gc.get_objects() if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter)]
        for stream in (*files, sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        processes.libc().fflush(None)
    finally:
        os._exit(code)
