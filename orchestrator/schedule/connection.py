"""Connecting the driver to Ray: one of its own, or a cluster that somebody else started and will stop."""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import psutil

import orchestrator
import workloads
from orchestrator.common.errors import UserError
from orchestrator.schedule import quiet_ray
from orchestrator.telemetry.inventory import driver_view, visible_gpus

_CONNECT_SECONDS = 10


@contextmanager
def embedded_ray() -> Iterator[None]:
    """On loopback only. Its processes end with this one, even if it is killed."""
    with quiet_ray.ray_folder() as folder:
        changes = quiet_ray.server_variables(folder, quiet_ray.own_token(), os.environ, loopback=True)
        before = set(psutil.Process().children(recursive=True))
        started: list[psutil.Process] = []
        options = {
            "address": "local",
            "num_gpus": len(visible_gpus(driver_view(), os.environ)) or None,
            "include_dashboard": False,
            "object_store_memory": quiet_ray.OBJECT_STORE_BYTES,
            "_temp_dir": str(folder),
        }
        try:
            with _connected(options, changes):
                try:
                    yield
                finally:
                    started = _ray_processes(before)
        finally:
            _end(started or _ray_processes(before))


@contextmanager
def existing_ray(address: str, *, ship_code: bool = True, variables: dict[str, str] | None = None) -> Iterator[None]:
    """`ship_code` sends sweepbench to nodes whose Python may not have it."""
    _require_listening(address)
    options: dict[str, Any] = {"address": address}
    if ship_code:
        options["runtime_env"] = {"py_modules": [orchestrator, workloads], "excludes": ["__pycache__"]}
    changes = quiet_ray.CLIENT_VARIABLES | {"RAY_RUNTIME_ENV_IGNORE_GITIGNORE": "1"} | (variables or {})
    with _connected(options, changes):
        yield


@contextmanager
def _connected(options: dict[str, Any], changes: dict[str, str]) -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    # Ray reads some of its variables later on, such as the token. HOME is only for the processes it starts.
    with quiet_ray.changed_environment({name: value for name, value in changes.items() if name.startswith("RAY_")}):
        with quiet_ray.changed_environment(changes), redirect_stdout(sys.stderr):
            import ray

            try:
                ray.init(**options, log_to_driver=False, logging_level=logging.ERROR)
            except Exception as error:
                ray.shutdown()
                raise UserError(_not_connected(options["address"], error)) from error
        for number, handler in handlers.items():  # ray.init replaces SIGTERM's
            signal.signal(number, handler)
        try:
            yield
        finally:
            ray.shutdown()


def _not_connected(address: str, error: Exception) -> str:
    said = " ".join(str(error).split())[:600]
    if address == "local":
        return f"the embedded Ray did not start: {said}"
    return (
        f"cannot join the Ray cluster at {address}: {said}\nRun sweepbench on one of its nodes, with the cluster's "
        "versions of Ray and Python, and its token in RAY_AUTH_TOKEN or ~/.ray/auth_token."
    )


def _require_listening(address: str) -> None:
    """Ray would retry for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        raise UserError(f"cluster.address={address} must be the head's HOST:PORT, such as head:6379, or auto.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise UserError(f"no Ray cluster answers at cluster.address={address}: {error}") from error


def _ray_processes(before: set[psutil.Process]) -> list[psutil.Process]:
    """Our children that were not there before Ray started, with their descendants."""
    found = []
    for child in set(psutil.Process().children()) - before:
        try:
            found += [child, *child.children(recursive=True)]
        except psutil.Error:
            continue
    return found


def _end(processes: list[psutil.Process]) -> None:
    """ray.shutdown returns before the raylet's own children have noticed."""
    for process in processes:
        try:
            process.kill()
        except psutil.Error:
            continue
    psutil.wait_procs(processes, timeout=0.2)
