"""One attempt of the search for the largest batch, as a process of its own. It reads its request from argv."""

import json
import os
import resource
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from workloads.bench.device import AUTOCAST_TYPES, apply_precision, peak_memory_bytes
from workloads.config.parse import parse
from workloads.imagenet.memory import is_out_of_memory
from workloads.imagenet.settings import ImagenetSettings
from workloads.imagenet.step import Classifier, Numerics, random_batch

DOES_NOT_FIT = 3  # as an exit status
_POLL_SECONDS = 0.02
_STEPS = 3  # the optimiser's state exists from the second on, and the allocator has settled by the third
_SPARE_DEVICE_SHARE = 0.03  # the real run's free memory is cut up differently
_TOO_LARGE = ("canuse32bitindexmath", "32-bit index", "int_max")


def attempt(request: dict[str, Any]) -> None:
    settings = parse(ImagenetSettings, request["settings"])
    device, precision = torch.device(request["device"]), request["precision"]
    torch.set_num_threads(request["threads"])
    if device.type == "cuda":
        torch.cuda.set_device(device)
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        allowed_bytes = min(free_bytes * (1 - _SPARE_DEVICE_SHARE), settings.max_memory_bytes or free_bytes)
        torch.cuda.set_per_process_memory_fraction(allowed_bytes / total_bytes, device)
    else:
        threading.Thread(target=_watch, args=(request["host_bytes"],), daemon=True).start()
    apply_precision(precision, device)
    autocast = partial(torch.autocast, device.type, AUTOCAST_TYPES.get(precision), precision in AUTOCAST_TYPES)
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    classifier = Classifier(settings, Numerics(device, autocast, scaler))

    # What the real run holds as well: the buckets of DistributedDataParallel, and the batch that a loader brings next.
    ballast = [torch.ones_like(each) for each in classifier.model.parameters() if request["has_buckets"]]
    batches = [random_batch(settings, request["batch_size"], device, seed) for seed in range(request["batches"])]
    for _ in range(_STEPS):
        classifier.step(*batches[0])
    classifier.score.take()
    del ballast
    if device.type == "cpu":
        _leave_if_above(request["host_bytes"])


def _watch(limit_bytes: int) -> None:
    """The CPU's allocator never refuses, so the attempt stops itself long before the node runs out."""
    while True:
        _leave_if_above(limit_bytes)
        time.sleep(_POLL_SECONDS)


def _leave_if_above(limit_bytes: int) -> None:
    if peak_memory_bytes(torch.device("cpu")) > limit_bytes:
        os._exit(DOES_NOT_FIT)


def main() -> int:
    with suppress(OSError):  # if the node runs out of memory after all, let this process be the one that goes
        Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        attempt(json.loads(sys.argv[1]))
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error) or any(words in str(error).lower() for words in _TOO_LARGE):
            return DOES_NOT_FIT
        raise
    return 0


if __name__ == "__main__":
    sys.exit(main())
