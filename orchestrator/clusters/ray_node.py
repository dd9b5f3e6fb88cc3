"""One Ray node inside an allocation. It lives until its standard input closes, as it does when the driver is gone."""

import ipaddress
import json
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil

from orchestrator.schedule import quiet_ray
from orchestrator.telemetry.inventory import driver_view, visible_gpus

ORDER_VARIABLE = "SWEEPBENCH_RAY_NODE"
_GLANCE_SECONDS = 0.1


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
        sys.exit(_serve(ray_command(order, address, folder, environ), environ, folder, is_head=order.head is None))


def ray_command(order: NodeOrder, address: str, folder: Path, environ: Mapping[str, str]) -> list[str]:
    """Every port is a free one, so that nodes and jobs can share a host."""
    command = [
        *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"),
        *(f"--node-ip-address={address}", f"--temp-dir={folder}", "--include-log-monitor=false"),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        f"--object-store-memory={quiet_ray.OBJECT_STORE_BYTES}",
    ]
    if order.head is None:
        with socket.create_server(("", 0)) as listener:
            port = listener.getsockname()[1]
        alone = ["--include-dashboard=false", "--no-monitor"]
        if find_spec("grpc"):  # then Ray would serve its client protocol on a fixed port; without, it refuses this
            alone.append("--ray-client-server-port=0")
        return [*command, "--head", f"--port={port}", "--num-cpus=0", "--num-gpus=0", *alone]
    cores = len(os.sched_getaffinity(0))
    given = environ.get(order.cpus_variable, "")
    command += [f"--address={order.head}", f"--num-cpus={min(int(given), cores) if given.isdecimal() else cores}"]
    if gpus := visible_gpus(driver_view(), environ):
        command.append(f"--num-gpus={len(gpus)}")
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


def _serve(command: list[str], environ: Mapping[str, str], folder: Path, *, is_head: bool) -> int:
    """The head prints its address once it is up. Ray's own output is shown only if Ray fails."""
    log, address_file = folder / "start.log", folder / "ray_current_cluster"
    with log.open("wb") as output:
        ray = psutil.Popen(command, env=environ, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        while ray.poll() is None:
            if is_head and address_file.exists() and (address := address_file.read_text()):
                print(address, flush=True)
                is_head = False
            if select.select([0], [], [], _GLANCE_SECONDS if is_head else 1)[0] and not os.read(0, 1024):
                return 0
        print(f"Ray ended on {socket.gethostname()}:\n{log.read_text(errors='replace')[-2000:]}", file=sys.stderr)
        return 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _kill_tree(ray)


def _kill_tree(root: psutil.Process) -> None:
    with suppress(psutil.Error):
        processes = [root, *root.children(recursive=True)]
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.5)
