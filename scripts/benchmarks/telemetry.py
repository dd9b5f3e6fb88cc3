"""What sampling costs, as a share of one core. It reads this node's real sensors."""

import argparse
import json
import sys
import time

import psutil

from orchestrator.plan.schema import TrialConfig
from orchestrator.record.codec import encode
from orchestrator.telemetry.inventory import driver_view
from orchestrator.telemetry.sampler import Sampler

TARGET_PERCENT = 1.0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=15)
    parser.add_argument("--interval", type=float, default=TrialConfig().telemetry_seconds, metavar="SECONDS")
    options = parser.parse_args()
    view = driver_view()
    gpus = {gpu.pci_address: rank for rank, gpu in enumerate(view.gpus)}
    sampler = Sampler("bench", view.vendor or "cpu", gpus, psutil.Process().cpu_affinity())
    started = time.process_time()
    for _ in range(options.samples):
        time.sleep(options.interval)  # so that caches are as cold as in a trial
        json.dumps(encode(sampler.sample()))
    cpu_seconds = (time.process_time() - started) / options.samples
    sampler.close()
    percent = 100 * cpu_seconds / options.interval
    print(f"{psutil.cpu_count()} cores, {len(gpus)} GPUs", *sampler.notes, sep="\n")
    print(f"{cpu_seconds * 1e3:.2f} ms of CPU a sample, one every {options.interval:g} s")
    print(f"{percent:.3f}% of a core (target: under {TARGET_PERCENT:g}%)")
    return percent >= TARGET_PERCENT


if __name__ == "__main__":
    sys.exit(main())
