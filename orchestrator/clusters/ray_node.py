"""One Ray node inside an allocation. It lives until its standard input closes, as it does when the driver is gone."""

import ipaddress
import json
import os
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from orchestrator.schedule import keeper, quiet_ray

ORDER_VARIABLE = "SWEEPBENCH_RAY_NODE"


@dataclass
class NodeOrder:
    """Travels in the environment, since a command line is there for every user to read."""

    token: str
    head: str | None = None  # HOST:PORT to join. None: be the head
    labels: dict[str, str] = field(default_factory=dict)
    hosts: dict[str, str] = field(default_factory=dict)  # a node's name in the batch system: its address or host name
    name_variable: str = ""  # holds that name
    cpus_variable: str = ""  # holds how many CPUs the node was given
    task_variables: list[str] = field(default_factory=list)  # describe this process, and would mislead a rank


def main() -> None:
    order = NodeOrder(**json.loads(os.environ.pop(ORDER_VARIABLE)))
    address = own_address(order.hosts.get(os.environ.get(order.name_variable, ""), socket.gethostname()))
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    if order.head is None:
        # A batch system signals all of a job's processes at once, and the driver needs the head to stop in good order.
        # Children inherit the mask; no rank is among them.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    with quiet_ray.ray_folder() as folder:
        environ = {name: value for name, value in os.environ.items() if name not in order.task_variables}
        environ |= quiet_ray.server_variables(folder, order.token, environ, loopback=False)
        sys.exit(keeper.keep(ray_command(order, address, folder, environ), environ, folder, is_head=order.head is None))


def ray_command(order: NodeOrder, address: str, folder: Path, environ: Mapping[str, str]) -> list[str]:
    command = keeper.start_command(address, folder, is_head=order.head is None)
    if order.head is None:
        return [*command, "--num-cpus=0", "--num-gpus=0"]
    cores = len(os.sched_getaffinity(0))
    given = environ.get(order.cpus_variable, "")
    command += [f"--address={order.head}", f"--num-cpus={min(int(given), cores) if given.isdecimal() else cores}"]
    command += keeper.gpu_options(environ)
    if order.labels:
        (folder / "labels.json").write_text(json.dumps(order.labels))
        command.append(f"--labels-file={folder / 'labels.json'}")
    return command


def own_address(host: str) -> str:
    """A host's own name often leads to loopback, where no other node would find it."""
    with suppress(ValueError):
        return str(ipaddress.ip_address(host))
    found = []
    with suppress(OSError):
        found.append(socket.gethostbyname(host))
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    for name, entries in psutil.net_if_addrs().items():
        found += [entry.address for entry in entries if name in up and entry.family == socket.AF_INET]
    return next((address for address in found if not ipaddress.ip_address(address).is_loopback), "127.0.0.1")
