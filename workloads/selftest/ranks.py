"""What the ranks must agree on."""

from typing import Any

import torch.distributed as dist

from workloads.bench import Bench
from workloads.bench.device import supported_precisions


def from_all_ranks(bench: Bench, value: Any) -> list[Any]:
    gathered = [value] * bench.world_size
    if bench.world_size > 1:
        dist.all_gather_object(gathered, value)
    return gathered


def shared_precisions(bench: Bench) -> set[str]:
    """A rank that skipped a collective which the others enter would hang them."""
    return set.intersection(*map(set, from_all_ranks(bench, supported_precisions(bench.device))))
