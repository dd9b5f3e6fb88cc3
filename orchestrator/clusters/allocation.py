"""Ray on the nodes of an allocation: a head beside the driver, which takes no trials, and a worker on each node."""

import json
import math
import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace

from orchestrator.clusters.programs import ProgramFailed, module_command, polite_pause
from orchestrator.clusters.ray_node import ORDER_VARIABLE, NodeOrder
from orchestrator.common.errors import UserError
from orchestrator.common.text import counted, duration
from orchestrator.schedule import quiet_ray
from orchestrator.schedule.connection import existing_ray
from orchestrator.schedule.control import Control

_START_SECONDS = 600  # Python loads slowly from a busy shared file system
_STOP_SECONDS = 15
_GLANCE_SECONDS = 0.2


@dataclass
class Allocation:
    nodes: int
    launcher: list[str]  # runs the rest of its command line once on each node, and passes its input on
    order: NodeOrder
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)  # of the launcher


@contextmanager
def allocation_ray(allocation: Allocation, labels: dict[str, str], control: Control) -> Iterator[None]:
    """Raises Stopped if the sweep is stopped before the nodes have joined."""
    order = allocation.order
    with _ray_nodes([], order, os.environ) as head:
        address = _head_address(head, control)
        joining = replace(order, head=address, labels=labels)
        with (
            _ray_nodes(allocation.launcher, joining, allocation.environ) as workers,
            existing_ray(address, variables=quiet_ray.client_variables(order.token, loopback=False)),
        ):
            wait_for_nodes(allocation.nodes, control, gave_up=lambda: workers.poll() is not None)
            yield


def wait_for_nodes(wanted: int, control: Control, gave_up: Callable[[], bool]) -> None:
    import ray

    deadline = time.monotonic() + _START_SECONDS
    while (joined := sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())) < wanted:
        control.stopping.wait(_GLANCE_SECONDS)
        control.check()
        if gave_up() or time.monotonic() > deadline:
            raise UserError(f"Ray started on {joined} of the allocation's {counted(wanted, 'node')}.")


@contextmanager
def stopping_in_time(
    seconds_left: Callable[[], float | None], margin_seconds: float, control: Control
) -> Iterator[None]:
    """Stop the sweep shortly before the allocation ends. It keeps asking, since a limit can be changed."""
    done = threading.Event()

    def watch() -> None:
        started_at, ends_at, margin = time.monotonic(), math.inf, None
        while not done.is_set():
            with suppress(ProgramFailed):
                left = seconds_left()
                ends_at = math.inf if left is None else time.monotonic() + left
                if margin is None and left is not None:
                    margin = min(margin_seconds, left / 2)
            now = time.monotonic()
            if (spare := ends_at - now - (margin or 0)) <= 1:
                control.stop("stopped before the job's time limit")
                return
            done.wait(min(spare, polite_pause(now - started_at)))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()


@contextmanager
def _ray_nodes(launcher: list[str], order: NodeOrder, environ: Mapping[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    process = subprocess.Popen(
        [*launcher, *module_command("ray_node")],
        env={**environ, ORDER_VARIABLE: json.dumps(asdict(order))},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL if launcher else subprocess.PIPE,
        start_new_session=True,  # Ctrl-C is the driver's to handle
    )
    with process:
        try:
            yield process
        finally:
            assert process.stdin
            process.stdin.close()
            for end in (process.terminate, process.kill):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
                end()


def _head_address(head: subprocess.Popen[bytes], control: Control) -> str:
    assert head.stdout
    deadline = time.monotonic() + _START_SECONDS
    while not select.select([head.stdout], [], [], _GLANCE_SECONDS)[0]:
        control.check()
        if time.monotonic() > deadline:
            raise UserError(f"Ray's head did not start in {duration(_START_SECONDS)}.")
    if not (address := head.stdout.readline().decode().strip()):
        control.check()
        raise UserError("Ray's head did not start. Its own words are above.")
    return address
