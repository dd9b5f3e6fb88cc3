"""What a scaffold trial will need, and how its numbers differ from ScaFFold's. Builds nothing."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, prod
from typing import TYPE_CHECKING

from workloads.config.errors import Unsupported
from workloads.config.settings import Point, Preview, Shards
from workloads.models import unet_costs
from workloads.models.unet_costs import SLOW_INPUT_BYTES, Memory, Step
from workloads.scaffold.upstream_keys import no_effect_note

if TYPE_CHECKING:
    from workloads.scaffold.settings import ScaffoldSettings

BENCHMARK_CHANNELS = 64
FACTS_PER = {
    **dict.fromkeys(("forward_flops", "training_flops"), "volume"),
    **dict.fromkeys(("estimated_memory_bytes", "available_memory_bytes"), "rank"),
    **dict.fromkeys((f"{part}_memory_bytes" for part in Memory._fields), "rank"),
    **dict.fromkeys(("largest_tensor_bytes", "largest_convolution_input_bytes"), "rank"),
    "max_dataset_bytes": "node",
    "training_steps": "epoch",
}
_FROM_2_GIB = (
    "From 2 GiB, ROCm can fall back to very slow convolutions: on MI300A, ScaFFold measured 53 s for such a layer's "
    "backward pass, and 20 ms at half the size. On CUDA the cost is mostly the warm-up: on an H200, cuDNN searched "
    "for 310 s, and the backward pass of a 4 GiB input then took 61 ms."
)
_GIB = 2**30

_GLOBAL_NORM = (
    "Norm statistics cover the whole volume, where ScaFFold's cover one shard. Losses therefore differ from its "
    "sharded runs, and each norm adds a small reduction to a step."
)
_SHARD_NORM = (
    "Norm statistics cover one shard, as ScaFFold's do. Losses therefore depend on the shards, and differ from those "
    "of workload.implementation=tuned."
)
_REPORT_DEPARTURES = (
    "An epoch here is a full pass over both splits. ScaFFold's report-era epoch saw 1/ranks of each (half, on 2 "
    "ranks), so compare seconds_per_training_volume, not epoch times.",
    "The optimiser steps after every batch and clips true gradients. The report era stepped once per epoch, on "
    "scaled and unevenly accumulated gradients. A step here includes the update, and Dice curves are not comparable: "
    "on 2 shards its weights never changed, so it ran all its epochs, where this run may stop at the target.",
    "The loss is the report era's, but summed over shards without gathering the logits, which saves memory and "
    "traffic. Warm-up takes real steps and then undoes them.",
    "Fractals follow the report era's rules, but orbits are seeded, diverged instances are repaired and samples "
    "have a fixed order. The data are statistically equal, not identical; step times do not depend on them.",
    "The network keeps the report era's extra pooling. Its batch norm is that of ScaFFold's source of the time.",
)


def describe(settings: ScaffoldSettings, point: Point) -> Preview:
    check_layout(settings, point.shards, point.ranks)
    check_kernels(settings)
    data, step = settings.dataset, step_of(settings, point)
    network = (settings.classes, settings.poolings, settings.base_channels)
    memory = step.memory()
    facts: dict[str, int | float | str] = {
        "parameters": unet_costs.parameters(*network),
        "forward_flops": unet_costs.forward_flops(data.edge, *network),
        "training_flops": unet_costs.training_flops(data.edge, *network),
        "training_volumes": data.training_volumes,
        "validation_volumes": data.validation_volumes,
        "max_dataset_bytes": data.most_bytes,
        "estimated_memory_bytes": sum(memory),
        **{f"{part}_memory_bytes": taken for part, taken in memory._asdict().items() if taken},
        "largest_tensor_bytes": step.largest_tensor_bytes(),
        **convolution_facts(step),
    }
    if point.ranks:
        facts |= _epoch_facts(settings, point.ranks // prod(point.shards))
    return Preview(facts, _notes(settings, point), _warnings(settings, point, step))


def _epoch_facts(settings: ScaffoldSettings, replicas: int) -> dict[str, int]:
    """Count an epoch's steps, and the arithmetic of its training and its validation on all ranks together."""
    data, batch = settings.dataset, replicas * settings.local_batch_size
    most = settings.max_steps * batch if settings.max_steps else data.training_volumes + data.validation_volumes
    trained, validated = min(data.training_volumes, most), min(data.validation_volumes, most)
    network = (data.edge, settings.classes, settings.poolings, settings.base_channels)
    return {
        "replicas": replicas,
        "global_batch_size": batch,
        "training_steps": ceil(trained / batch),
        "epoch_flops": trained * unet_costs.training_flops(*network) + validated * unet_costs.forward_flops(*network),
    }


def step_of(settings: ScaffoldSettings, point: Point) -> Step:
    """Describe a rank's step. While the ranks are unknown, it counts on one replica."""
    return Step(
        settings.dataset.edge,
        settings.classes,
        settings.poolings,
        settings.base_channels,
        shards=point.shards,
        batch=settings.local_batch_size,
        precision=point.precision,
        optimizer=settings.optimizer,
        activation_checkpointing=settings.activation_checkpointing,
        on_gpu=point.on_gpu is not False,
        implementation=settings.implementation,
        norm=settings.norm,
        optimizer_ranks=(point.ranks or prod(point.shards)) if settings.shard_optimizer else 1,
    )


def convolution_facts(step: Step) -> dict[str, int | str]:
    """Give the largest input of a convolution and, if it is a slow one, its layer and the shards that avoid it."""
    largest = step.convolution_inputs()[0]
    facts: dict[str, int | str] = {"largest_convolution_input_bytes": largest.bytes}
    if largest.bytes >= SLOW_INPUT_BYTES:
        facts["oversized_convolution"] = largest.layer
        if shards := step.shards_without_slow_inputs():
            facts["shards_without_oversized_convolution"] = _written(shards)
    return facts


def check_kernels(settings: ScaffoldSettings) -> None:
    if settings.graph and settings.implementation != "tuned":
        raise Unsupported("workload.graph=true needs workload.implementation=tuned")
    if settings.implementation == "tuned" and settings.kernels == "fused":
        if not settings.channels_last:
            raise Unsupported("workload.kernels=fused needs workload.channels_last=true")
        if settings.torch_compile:
            raise Unsupported("workload.kernels=fused excludes workload.torch_compile, which compiles the eager ones")


def check_layout(settings: ScaffoldSettings, shards: Shards, ranks: int | None) -> None:
    data = settings.dataset
    bottleneck_edge = settings.bottleneck_edge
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
        notes.append(_SHARD_NORM if settings.implementation == "reference" else _GLOBAL_NORM)
    if settings.era == "report":
        notes += _REPORT_DEPARTURES
    if settings.ignored_keys:
        notes.append(no_effect_note(settings.ignored_keys))
    return notes


def _warnings(settings: ScaffoldSettings, point: Point, step: Step) -> list[str]:
    warnings = []
    memory_bytes = sum(step.memory())
    if point.memory_per_rank_bytes is not None and memory_bytes > point.memory_per_rank_bytes:
        warnings.append(
            f"It will probably not fit: a rank needs about {memory_bytes / _GIB:.1f} GiB and has "
            f"{point.memory_per_rank_bytes / _GIB:.1f} GiB. Try more shards or workload.activation_checkpointing=true."
        )
    if step.convolution_inputs()[0].bytes >= SLOW_INPUT_BYTES:
        warnings.append(_slow_input_warning(step))
    elif step.largest_tensor_bytes() >= SLOW_INPUT_BYTES:
        warnings.append(
            f"The largest tensor on a rank takes {step.largest_tensor_bytes() / _GIB:.2f} GiB. {_FROM_2_GIB}"
        )
    if point.epochs == -1 and settings.target_dice > 1 and not point.has_stop:
        warnings.append(f"It will never end: epochs=-1, and no Dice reaches target_dice={settings.target_dice:g}.")
    return warnings


def _slow_input_warning(step: Step) -> str:
    largest, *others = (each for each in step.convolution_inputs() if each.bytes >= SLOW_INPUT_BYTES)
    first_of_last_block = largest.layer == f"decoders.{step.poolings - 1}.0"
    which = " (the last decoder block's first convolution)" if first_of_last_block else ""
    ways = []
    if shards := step.shards_without_slow_inputs():
        ways.append(f"shards={_written(shards)}")
    if replace(step, implementation="tuned").convolution_inputs()[0].bytes < SLOW_INPUT_BYTES:
        ways.append("workload.implementation=tuned")
    also = f" The input of {', '.join(each.layer for each in others)} also reaches 2 GiB." if others else ""
    return (
        f"The input of {largest.layer}{which} takes {largest.bytes / _GIB:.2f} GiB on each rank "
        f"({'x'.join(map(str, largest.shape))} in {step.precision}).{also} {_FROM_2_GIB} "
        + (f"To avoid it, set {' or '.join(ways)}." if ways else "No layout avoids it at this batch size and depth.")
    )


def _written(shards: Shards) -> str:
    return "[{},{},{}]".format(*shards)
