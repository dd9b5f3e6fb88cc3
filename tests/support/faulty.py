"""A user's workload that goes wrong on request. `fault` happens on the last rank, in epoch 2."""

import ctypes
import json
import os
import resource
import signal
import subprocess
import time
import warnings
from pathlib import Path

import torch
import torch.distributed as dist

runs_in_this_process = 0


def run(bench):
    fault, last = bench.params.get("fault"), bench.rank == bench.world_size - 1
    _leave_traces(bench)
    for epoch in bench.epochs():
        for step in bench.steps(range(4), samples=8):
            if last and (epoch, step) == (2, 1) and fault in FAULTS:
                FAULTS[fault](bench)
            if (fault, epoch, step) == ("long_warmup", 1, 0):
                time.sleep(bench.params["seconds"])
            if (fault, last, epoch) == ("return", True, 2):
                return
            dist.all_reduce(torch.ones(4))
            time.sleep(bench.params.get("step_seconds", 0.002) * float(os.environ.get("SLOWDOWN", 1)))
        if fault == "warn":
            warnings.warn("the batch was padded", stacklevel=1)
            if last:
                ctypes.CDLL(None).puts(b"MIOpen(HIP): Warning [IsEnoughWorkspace] Solver passed over")
        bench.log(loss=1 / epoch)


def _leave_traces(bench):
    global runs_in_this_process
    runs_in_this_process += 1
    # It leaves the rank's session, as a daemon does.
    stray = subprocess.Popen(["sleep", "600"], start_new_session=True)
    traces = {
        "pids": [os.getpid(), stray.pid],
        "inherited": [runs_in_this_process - 1, os.environ.get("LEFT_BEHIND"), str(torch.get_default_dtype())],
        "cores": sorted(os.sched_getaffinity(0)),
        "variables": {name: os.environ.get(name) for name in ("HOME", "WHO", "MASTER_ADDR", "RAY_AUTH_TOKEN")},
    }
    (bench.output_dir / f"traces-{bench.rank}.json").write_text(json.dumps(traces))
    os.environ["LEFT_BEHIND"] = "yes"
    torch.set_default_dtype(torch.float64)


def _raise(bench):
    raise ValueError("the labels do not fit")


def _segfault(bench):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


def _flood(bench):
    for _ in range(bench.params.get("mebibytes", 64)):
        os.write(1, b"x" * 2**19 + b"chatter chatter\n" * 2**15)


def _tell_secret(bench):
    print("logging in with", os.environ["SITE_TOKEN"], os.environ["HUB_PASSWORD"])
    raise RuntimeError(f"refused: {os.environ['SITE_TOKEN']}")


def _exhaust_control_group(bench):
    (Path(bench.params["control_group"]) / "cgroup.procs").write_text(str(os.getpid()))
    torch.ones(2**28)


def _wait_at_gate(bench):
    gate = Path(bench.params["gate"])
    gate.with_suffix(".reached").write_text(str(os.getpid()))
    while not gate.exists():
        bench.progress("waiting")
        time.sleep(0.05)


FAULTS = {
    "raise": _raise,
    "segfault": _segfault,
    "kill": lambda bench: os.kill(os.getpid(), signal.SIGKILL),
    "allocate": lambda bench: torch.empty(2**50),
    "exhaust": _exhaust_control_group,
    "hang": lambda bench: time.sleep(3600),
    "flood": _flood,
    "secret": _tell_secret,
    "gate": _wait_at_gate,
}
