"""What a scaffold trial will need, and how its numbers differ from ScaFFold's. Builds nothing."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from workloads.config.errors import Unsupported
from workloads.config.settings import Point, Preview, Shards
from workloads.scaffold import estimate
from workloads.scaffold.upstream_keys import no_effect_note

if TYPE_CHECKING:
    from workloads.scaffold.settings import ScaffoldSettings

BENCHMARK_CHANNELS = 64
_GIB = 2**30

_GLOBAL_NORM = (
    "Norm statistics cover the whole volume, where ScaFFold's cover one shard. Losses therefore differ from its "
    "sharded runs, and each norm adds a small reduction to a step."
)
_REPORT_DEPARTURES = (
    "An epoch here is a full pass over both splits. ScaFFold's report-era epoch saw 1/ranks of each (half, on 2 "
    "ranks), so compare seconds_per_training_volume, not epoch times.",
    "The optimiser steps after every batch and clips true gradients. The report era stepped once per epoch, on "
    "scaled and unevenly accumulated gradients. A step here includes the update, and Dice curves are not comparable.",
    "The loss is the report era's, but summed over shards without gathering the logits, which saves memory and "
    "traffic. Warm-up takes real steps and then undoes them.",
    "Fractals follow the report era's rules, but orbits are seeded, diverged instances are repaired and samples "
    "have a fixed order. The data are statistically equal, not identical; step times do not depend on them.",
    "The network keeps the report era's extra pooling. Its use of batch norm is inferred, not confirmed.",
)


def describe(settings: ScaffoldSettings, point: Point) -> Preview:
    check_layout(settings, point.shards, point.ranks)
    data = settings.dataset
    network = (settings.classes, settings.poolings, settings.base_channels)
    largest_bytes = estimate.largest_tensor_bytes(
        data.edge, *network, shards=point.shards, batch=settings.local_batch_size, precision=point.precision
    )
    memory_bytes = estimate.memory_per_rank_bytes(
        data.edge,
        *network,
        shards=point.shards,
        batch=settings.local_batch_size,
        precision=point.precision,
        optimizer=settings.optimizer,
        activation_checkpointing=settings.activation_checkpointing,
        on_gpu=point.on_gpu is not False,
    )
    facts: dict[str, int | float | str] = {
        "parameters": estimate.parameters(*network),
        "forward_flops": estimate.forward_flops(data.edge, *network),
        "training_flops": estimate.training_flops(data.edge, *network),
        "training_volumes": data.training_volumes,
        "validation_volumes": data.validation_volumes,
        "max_dataset_bytes": data.most_bytes,
        "estimated_memory_bytes": memory_bytes,
        "largest_tensor_bytes": largest_bytes,
    }
    return Preview(facts, _notes(settings, point), _warnings(settings, point, memory_bytes, largest_bytes))


def check_layout(settings: ScaffoldSettings, shards: Shards, ranks: int | None) -> None:
    data = settings.dataset
    bottleneck_edge = data.edge >> settings.poolings
    if any(bottleneck_edge % count for count in shards):
        raise Unsupported(
            f"shards={list(shards)} must each divide the bottleneck's edge of {bottleneck_edge} "
            f"(a volume's {data.edge} after {settings.poolings} poolings)"
        )
    if ranks is None:
        return
    replicas, spare = divmod(ranks, prod(shards))
    if spare:
        raise Unsupported(f"shards={list(shards)} makes {prod(shards)} pieces, which must divide the {ranks} ranks")
    check_batch(settings, replicas, data.training_volumes, data.validation_volumes)


def check_batch(settings: ScaffoldSettings, replicas: int, training_volumes: int, validation_volumes: int) -> None:
    if replicas * settings.local_batch_size > min(training_volumes, validation_volumes):
        raise Unsupported(
            f"{replicas} replicas x workload.local_batch_size={settings.local_batch_size} is a larger batch than "
            f"one of the splits ({training_volumes} training and {validation_volumes} validation volumes)"
        )


def _reductions(settings: ScaffoldSettings) -> list[str]:
    """The settings that make this a smaller job than the benchmark."""
    found = []
    if settings.base_channels != BENCHMARK_CHANNELS:
        found.append(f"base_channels is {settings.base_channels}, not {BENCHMARK_CHANNELS}")
    if settings.max_steps is not None:
        found.append(f"max_steps={settings.max_steps} caps each epoch")
    return found


def _notes(settings: ScaffoldSettings, point: Point) -> list[str]:
    notes = []
    if reduced := _reductions(settings):
        notes.append(f"This is not the benchmark: {', and '.join(reduced)}. Do not compare it with ScaFFold's times.")
    if prod(point.shards) > 1:
        notes.append(_GLOBAL_NORM)
    if settings.era == "report":
        notes += _REPORT_DEPARTURES
    if settings.ignored_keys:
        notes.append(no_effect_note(settings.ignored_keys))
    return notes


def _warnings(settings: ScaffoldSettings, point: Point, memory_bytes: int, largest_bytes: int) -> list[str]:
    warnings = []
    if point.memory_per_rank_bytes is not None and memory_bytes > point.memory_per_rank_bytes:
        warnings.append(
            f"It will probably not fit: a rank needs about {memory_bytes / _GIB:.1f} GiB and has "
            f"{point.memory_per_rank_bytes / _GIB:.1f} GiB. Try more shards or workload.activation_checkpointing=true."
        )
    if largest_bytes >= 2 * _GIB:
        warnings.append(
            f"The largest tensor on a rank takes {largest_bytes / _GIB:.2f} GiB. From 2 GiB, some GPU libraries "
            "fall back to very slow convolution kernels. More shards make activations smaller."
        )
    if point.epochs == -1 and settings.target_dice > 1:
        warnings.append(f"It will never end: epochs=-1, and no Dice reaches target_dice={settings.target_dice:g}.")
    return warnings
