"""How a rank reports the error that ends it."""

import contextlib
import faulthandler
import os
import time
import traceback
from pathlib import Path

from workloads.bench.reporter import Send, flush_output
from workloads.config.errors import SettingError, Unsupported

_EXIT_LIMIT_SECONDS = 10
_MESSAGE_CHARACTERS = 4000
_TRACEBACK_CHARACTERS = 32000
_WORKLOADS = Path(__file__).parent.parent
_OWN_CODE = (
    f"{_WORKLOADS / 'bench'}{os.sep}",
    f"{_WORKLOADS / 'python'}{os.sep}",
    str(_WORKLOADS / "rank.py"),
    contextlib.__file__,
    "<frozen importlib",
)


class FirstError:
    """Reports one error. Later ones follow from it."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.kind: str | None = None

    def report(self, error: BaseException) -> None:
        if self.kind:
            return
        now = time.time()
        self.kind = _kind(error)
        if self.kind == "exception":
            described = _without_own_frames(error)
            message, trace = "".join(described.format_exception_only()).strip(), "".join(described.format())
        else:
            message, trace = str(error), ""
        self._send(
            {
                "type": "error",
                "kind": self.kind,
                "message": message[:_MESSAGE_CHARACTERS],
                "traceback": trace[-_TRACEBACK_CHARACTERS:],
                "time": now,
            }
        )
        # Freeing a loader, a device or a process group can hang once a peer is gone.
        faulthandler.dump_traceback_later(_EXIT_LIMIT_SECONDS, exit=True, file=2)
        flush_output()
        with contextlib.suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as log:
            log.write(trace or f"{message}\n")


def _kind(error: BaseException) -> str:
    if isinstance(error, SettingError):
        return "setting"
    return "unsupported" if isinstance(error, Unsupported) else "exception"


def _without_own_frames(error: BaseException) -> traceback.TracebackException:
    described = traceback.TracebackException.from_exception(error)
    frames = [frame for frame in described.stack if not frame.filename.startswith(_OWN_CODE)]
    if frames or isinstance(error, SyntaxError):  # with none left, the fault is ours
        described.stack[:] = frames
    return described
