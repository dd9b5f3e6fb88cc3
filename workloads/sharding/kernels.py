"""The passes over a whole activation that a norm and its ReLU make, forward and backward.

Factors have one value per sample and channel, shaped NC111, and are at least float32. Arithmetic
runs in their precision, slab by slab, so that no temporary is as large as the activation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

_SLAB_VALUES = 2**19
_MOST_SLABS = 8  # bounds the kernel launches on a GPU


def _moments(raw: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Per sample and channel, the mean and the summed squares of the deviations from it."""
    voxels = raw.shape[2] * raw.shape[3] * raw.shape[4]
    slabs = _slabs(raw, scratch=dtype)
    mean = _total(_sum_voxels(slab, dtype) for slab, _ in slabs) / voxels
    squares = (_into(scratch, torch.sub, slab, mean).square_() for slab, scratch in slabs)
    return mean, _total(_sum_voxels(each, dtype) for each in squares)


def _activate(raw: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    output = torch.empty_like(raw)
    for raw_slab, slab in _slabs(raw, output):
        _into(slab, torch.addcmul, shift, raw_slab, scale).relu_()
    return output


def _mask_and_sum(gradient: Tensor, raw: Tensor, scale: Tensor, shift: Tensor, mean: Tensor) -> Tensor:
    """Take `gradient` through the ReLU in place. Returns its sums, plain and times raw - mean."""
    sums = []
    for raw_slab, slab, scratch in _slabs(raw, gradient, scratch=mean.dtype):
        slab.mul_(_into(scratch, torch.addcmul, shift, raw_slab, scale).gt_(0))
        weighted = _into(scratch, torch.sub, raw_slab, mean).mul_(slab)
        sums.append(torch.stack([_sum_voxels(each, mean.dtype) for each in (slab, weighted)]))
    return _total(sums)


def _combine(gradient: Tensor, raw: Tensor, scale: Tensor, slope: Tensor, offset: Tensor) -> None:
    """gradient = gradient * scale + raw * slope + offset."""
    for raw_slab, slab, scratch in _slabs(raw, gradient, scratch=scale.dtype):
        _into(slab, torch.addcmul, _into(scratch, torch.addcmul, offset, raw_slab, slope), slab, scale)


@dataclass(frozen=True)
class Kernels:
    moments: Callable[[Tensor, torch.dtype], tuple[Tensor, Tensor]]
    activate: Callable[[Tensor, Tensor, Tensor], Tensor]
    mask_and_sum: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
    combine: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]


def make_kernels(*, compiled: bool) -> Kernels:
    if not compiled:
        return Kernels(_moments, _activate, _mask_and_sum, _combine)
    return Kernels(
        torch.compile(_moments),
        torch.compile(_activate),
        torch.compile(_mask_and_sum),
        torch.compile(_combine),
    )


def _slabs(*tensors: Tensor, scratch: torch.dtype | None = None) -> list[tuple[Tensor, ...]]:
    """Matching slabs of the tensors, and last, if its dtype is given, a buffer that all slabs share."""
    # The compiler fuses each pass into one loop, which has no temporaries to bound.
    count = 1 if torch.compiler.is_compiling() else min(_MOST_SLABS, tensors[0].numel() // _SLAB_VALUES)
    slabs = list(zip(*(tensor.chunk(count, 2) for tensor in tensors), strict=True)) if count > 1 else [tensors]
    if scratch is None:
        return slabs
    buffer = torch.empty_like(slabs[0][0], dtype=scratch)
    return [(*each, buffer[:, :, : each[0].shape[2]]) for each in slabs]


def _into(out: Tensor, operation: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # the compiler cannot trace `out=` into a channels-last tensor
        return out.copy_(operation(*operands))
    return operation(*operands, out=out)


def _sum_voxels(slab: Tensor, dtype: torch.dtype) -> Tensor:
    return slab.sum((2, 3, 4), keepdim=True, dtype=dtype)


def _total(terms: Iterable[Tensor]) -> Tensor:
    first, *rest = terms
    return sum(rest, first)
