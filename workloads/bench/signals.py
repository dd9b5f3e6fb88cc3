"""Answers to the agent's signals, which must come even while the main thread hangs in native code."""

import faulthandler
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workloads.bench.group import collectives_entered
from workloads.bench.reporter import Send
from workloads.config.protocol import STACK_SIGNAL, STATE_SIGNAL


@contextmanager
def answering_signals(stack_file: Path, send: Send) -> Iterator[None]:
    """The handlers stay afterwards, since these signals would otherwise end the process."""
    stacks = os.open(stack_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    faulthandler.register(STACK_SIGNAL, stacks, all_threads=True)

    # Python's handlers run only in the main thread, but the wake-up descriptor is written at once.
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.signal(STATE_SIGNAL, lambda number, frame: None)
    signal.siginterrupt(STATE_SIGNAL, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    threading.Thread(target=_answer_state, args=(reader, send), name="sweepbench-state", daemon=True).start()
    yield
    if os.fstat(stacks).st_size == 0:
        stack_file.unlink(missing_ok=True)


def _answer_state(reader: int, send: Send) -> None:
    while numbers := os.read(reader, 64):
        if STATE_SIGNAL in numbers:
            send({"type": "state", "collectives": collectives_entered()})
