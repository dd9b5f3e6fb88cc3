"""What the U-Net costs, from its dimensions alone. Imports no torch, so that a plan can use it.

`edge` is the whole volume's edge in voxels, `classes` counts the background too, and `batch` is
the samples per step of one replica.
"""

from __future__ import annotations

from math import prod

INPUT_CHANNELS = 3

_FLOAT_BYTES = 4
_INDEX_BYTES = 8
_ACTIVATION_BYTES = {"fp32": 4, "tf32": 4, "bf16": 2, "fp16": 2}
_LOSS_TENSORS = 5  # as large as the logits, and alive together
_OPTIMIZER_STATES = {"adam": 2, "rmsprop": 1, "sgd": 0}

# Resident on CPU beside the live tensors, fitted to scales 5 and 6: Python with torch, and the freed
# blocks that malloc holds on to. The latter stop growing, since it returns blocks of 32 MiB and more.
_RUNTIME_BYTES = 500 * 2**20
_MOST_HEAP_SLACK_BYTES = 256 * 2**20


def parameters(classes: int, poolings: int, base_channels: int = 64) -> int:
    """The exact count of trainable values, which is the same for both norms."""
    norms = 4 * base_channels * (2 ** (poolings + 1) - 1) + 4 * base_channels * (2**poolings - 1)
    biases = base_channels * (2**poolings - 1) + classes
    return norms + biases + sum(w for w, _ in _convolutions(classes, poolings, base_channels))


def forward_flops(edge: int, classes: int, poolings: int, base_channels: int = 64) -> int:
    """Per sample: convolutions only, two per multiply-add."""
    return sum(2 * weights * (edge >> level) ** 3 for weights, level in _convolutions(classes, poolings, base_channels))


def training_flops(edge: int, classes: int, poolings: int, base_channels: int = 64) -> int:
    """Per sample, forward and backward. Recomputation is not useful work and is left out."""
    unneeded_input_gradient = 2 * 27 * INPUT_CHANNELS * base_channels * edge**3
    return 3 * forward_flops(edge, classes, poolings, base_channels) - unneeded_input_gradient


def largest_tensor_bytes(
    edge: int,
    classes: int,
    poolings: int,
    base_channels: int = 64,
    *,
    shards: tuple[int, int, int] = (1, 1, 1),
    batch: int = 1,
    precision: str = "fp32",
) -> int:
    """The largest activation or weight on a rank. The decoder's concatenation is never built."""
    voxels = batch * edge**3 // prod(shards)
    return max(
        voxels * base_channels * _look_up(_ACTIVATION_BYTES, "precision", precision),
        voxels * max(classes, INPUT_CHANNELS) * _FLOAT_BYTES,
        max(w for w, _ in _convolutions(classes, poolings, base_channels)) * _FLOAT_BYTES,
    )


def memory_per_rank_bytes(
    edge: int,
    classes: int,
    poolings: int,
    base_channels: int = 64,
    *,
    shards: tuple[int, int, int] = (1, 1, 1),
    batch: int = 1,
    precision: str = "fp32",
    optimizer: str = "adam",
    activation_checkpointing: bool = False,
    on_gpu: bool = True,
) -> int:
    """A rank's peak in training, as a run records it: live tensors on a GPU, resident memory on CPU.

    The workspace that a GPU library picks for its convolutions cannot be foreseen and is left out.
    """
    value_bytes = _look_up(_ACTIVATION_BYTES, "precision", precision)
    states = _look_up(_OPTIMIZER_STATES, "optimizer", optimizer.lower())
    voxels = batch * edge**3 // prod(shards)
    top_bytes = voxels * base_channels * value_bytes  # one activation of the first level
    weight_bytes = parameters(classes, poolings, base_channels) * _FLOAT_BYTES

    # A level keeps its two blocks' outputs and, unless they are rebuilt, the three tensors inside them.
    per_level = (2 if activation_checkpointing else 5) + (1 + _INDEX_BYTES / value_bytes) / 8
    kept_bytes = top_bytes * (sum(per_level / 4**level for level in range(poolings)) + 2 / 4**poolings)
    loss_bytes = _LOSS_TENSORS * voxels * classes * _FLOAT_BYTES
    in_decoder = kept_bytes + max(top_bytes + loss_bytes, (3 if activation_checkpointing else 2) * top_bytes)
    in_encoder = weight_bytes + (4 if activation_checkpointing else 5) * top_bytes
    # On a GPU the optimiser updates all weights at once, through a temporary of their size.
    in_optimizer = weight_bytes * (2 if states and on_gpu else 1)
    input_bytes = voxels * (INPUT_CHANNELS * _FLOAT_BYTES + _INDEX_BYTES)
    held_bytes = (1 + states) * weight_bytes + input_bytes
    live_bytes = round(held_bytes + max(in_decoder, in_encoder, in_optimizer))
    return live_bytes if on_gpu else _RUNTIME_BYTES + live_bytes + min(live_bytes // 2, _MOST_HEAP_SLACK_BYTES)


def _convolutions(classes: int, poolings: int, base_channels: int) -> list[tuple[int, int]]:
    """Each convolution's weight count, and the level at whose voxels the weights are applied."""
    found = [(classes * base_channels, 0)]
    for level in range(poolings + 1):
        width = base_channels << level
        inputs = width // 2 if level else INPUT_CHANNELS
        found += [(27 * inputs * width, level), (27 * width**2, level)]
        if level < poolings:
            found += [(16 * width**2, level + 1), (54 * width**2, level), (27 * width**2, level)]
    return found


def _look_up(table: dict[str, int], setting: str, name: str) -> int:
    if name not in table:
        raise ValueError(f"{setting} must be one of {', '.join(table)}, not {name!r}")
    return table[name]
