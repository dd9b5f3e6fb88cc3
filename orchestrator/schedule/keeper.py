"""A process that keeps one Ray node, and kills all of it when its own standard input closes.

Left to themselves, some of Ray's processes linger for minutes after their driver is killed.
"""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from orchestrator.schedule import quiet_ray
from orchestrator.telemetry.inventory import driver_view, visible_gpus
from workloads.launcher.processes import adopt_orphans, kill_descendants

_GLANCE_SECONDS = 0.05


def start_command(address: str, folder: Path, *, is_head: bool) -> list[str]:
    """Every port is a free one, so that nodes and sweeps can share a host."""
    command = [
        *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"),
        *(f"--node-ip-address={address}", f"--temp-dir={folder}", "--include-log-monitor=false"),
        *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
        f"--object-store-memory={quiet_ray.OBJECT_STORE_BYTES}",
    ]
    if not is_head:
        return command
    with socket.create_server((address, 0)) as listener:
        port = listener.getsockname()[1]
    # With grpcio installed, a head opens a port for Ray Client unless told not to. Without, it refuses the option.
    no_client = ["--ray-client-server-port=0"] if find_spec("grpc") else []
    return [*command, "--head", f"--port={port}", "--include-dashboard=false", "--no-monitor", *no_client]


def gpu_options(environ: Mapping[str, str]) -> list[str]:
    gpus = visible_gpus(driver_view(), environ)
    return [f"--num-gpus={len(gpus)}"] if gpus else []


def keep(command: list[str], environ: Mapping[str, str], folder: Path, *, is_head: bool) -> int:
    """A head prints its address once it is up. Ray's own output is shown only if Ray fails."""
    log, address_file = folder / "start.log", folder / "ray_current_cluster"
    adopt_orphans()
    with log.open("wb") as output:
        ray = subprocess.Popen(command, env=environ, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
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
        kill_descendants()


def main() -> None:
    """The embedded cluster: one node on loopback. Its token is the first line of standard input."""
    token = sys.stdin.readline().strip()
    # A batch system signals every process at once, and the driver needs Ray to stop in good order.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    with quiet_ray.ray_folder() as folder:
        environ = os.environ | quiet_ray.server_variables(folder, token, os.environ, loopback=True)
        command = start_command("127.0.0.1", folder, is_head=True) + gpu_options(environ)
        sys.exit(keep(command, environ, folder, is_head=True))
