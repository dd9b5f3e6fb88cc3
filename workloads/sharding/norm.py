"""A norm and its ReLU as one layer, with statistics taken over all shards of a replica.

Only the norm's input, `raw`, is kept for backward. The output is one cheap pass away from it.
Axes: N samples, C channels; a leading 2 holds a pair of sums.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from workloads.sharding.halo import Section
from workloads.sharding.kernels import Kernels
from workloads.sharding.mesh import Mesh
from workloads.sharding.recompute import Recipe, rebuild_with, recipe_for, take_saved


@dataclass(frozen=True)
class _Factors:
    """The output is relu(raw * scale + shift). Every tensor broadcasts against NC111."""

    mean: Tensor
    inverse_deviation: Tensor
    scale: Tensor
    shift: Tensor
    depend_on_input: bool


class GlobalNormReLU(nn.Module):
    """Stands in for `layer` and the ReLU after it."""

    def __init__(self, layer: nn.GroupNorm | nn.BatchNorm3d, mesh: Mesh, kernels: Kernels, section: Section) -> None:
        super().__init__()
        self.layer = layer
        self.mesh = mesh
        self.kernels = kernels
        self.section = section

    def forward(self, raw_NCDHW: Tensor) -> Tensor:
        with torch.no_grad():
            factors = self._factors(raw_NCDHW.detach())
        output_NCDHW: Tensor = _NormReLU.apply(raw_NCDHW, self.layer.weight, self.layer.bias, self, factors)
        rebuild_with(output_NCDHW, partial(self.activate, recipe_for(raw_NCDHW), factors))
        return output_NCDHW

    def activate(self, raw: Recipe, factors: _Factors) -> Tensor:
        return self.kernels.activate(raw(), factors.scale, factors.shift)

    def average(self, sums_2NC111: Tensor, local_voxels: int) -> Tensor:
        """Turn this shard's sums into means over all the values that are normalised together."""
        if self.mesh.group is not None:
            sums_2NC111 = sums_2NC111.contiguous()
            with self.section("norm_statistics"):
                dist.all_reduce(sums_2NC111, group=self.mesh.group)
        means = sums_2NC111 / (local_voxels * self.mesh.shard_count)
        if isinstance(self.layer, nn.BatchNorm3d):
            return means.mean(1, keepdim=True)
        grouped = means.unflatten(2, (self.layer.num_groups, -1))
        return grouped.mean(3, keepdim=True).expand_as(grouped).flatten(2, 3)

    def _factors(self, raw_NCDHW: Tensor) -> _Factors:
        layer = self.layer
        dtype = torch.promote_types(raw_NCDHW.dtype, torch.float32)
        depend_on_input = isinstance(layer, nn.GroupNorm) or layer.training
        if depend_on_input:
            mean, variance = self._statistics(raw_NCDHW, dtype)
        else:
            mean = _per_channel(layer.get_buffer("running_mean")).clone()
            variance = _per_channel(layer.get_buffer("running_var"))
        inverse_deviation = (variance + layer.eps).rsqrt()
        scale = _per_channel(layer.weight) * inverse_deviation
        shift = torch.addcmul(_per_channel(layer.bias), mean, scale, value=-1)
        return _Factors(mean, inverse_deviation, scale, shift, depend_on_input)

    def _statistics(self, raw_NCDHW: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        voxels = prod(raw_NCDHW.shape[2:])
        # Float64, since the variance is a difference of two large numbers where the mean is large.
        local_mean, squares = (each.double() for each in self.kernels.moments(raw_NCDHW, dtype))
        total = local_mean * voxels
        sums_2NC111 = torch.stack([total, torch.addcmul(squares, total, local_mean)])
        mean, mean_square = self.average(sums_2NC111, voxels)
        variance = torch.addcmul(mean_square, mean, mean, value=-1).clamp_(min=0)
        mean, variance = mean.to(dtype), variance.to(dtype)
        if isinstance(self.layer, nn.BatchNorm3d):
            count = len(raw_NCDHW) * voxels * self.mesh.shard_count
            _update_running_statistics(self.layer, mean, variance, count)
        return mean, variance


class _NormReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, raw: Tensor, weight: Tensor, bias: Tensor, norm: GlobalNormReLU, factors: _Factors) -> Tensor:
        ctx.saved = norm, factors, recipe_for(raw)
        return norm.activate(raw.detach, factors)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        # `gradient` is overwritten. The layers that may follow a norm all make a fresh one.
        norm, factors, recipe = take_saved(ctx)
        raw = recipe()
        sums = norm.kernels.mask_and_sum(gradient, raw, factors.scale, factors.shift, factors.mean)
        sums[1] *= factors.inverse_deviation
        of_bias, of_weight = sums.sum(1).flatten(1)
        if factors.depend_on_input:
            means = norm.average(sums * _per_channel(norm.layer.weight), prod(raw.shape[2:]))
            offset, slope = means * -factors.inverse_deviation
            slope = slope * factors.inverse_deviation
            offset = torch.addcmul(offset, slope, factors.mean, value=-1)
            norm.kernels.combine(gradient, raw, factors.scale, slope, offset)
        else:
            gradient.mul_(factors.scale)
        return gradient, of_weight.clone(), of_bias.clone(), None, None


def _update_running_statistics(layer: nn.BatchNorm3d, mean: Tensor, variance: Tensor, count: int) -> None:
    if count < 2:
        raise ValueError("batch norm needs more than one value per channel: use fewer poolings")
    batches = layer.get_buffer("num_batches_tracked").add_(1)
    momentum = 1 / int(batches) if layer.momentum is None else layer.momentum
    layer.get_buffer("running_mean").lerp_(mean.flatten(), momentum)
    layer.get_buffer("running_var").lerp_(variance.flatten() * (count / (count - 1)), momentum)


def _per_channel(values_C: Tensor) -> Tensor:
    return values_C.view(1, -1, 1, 1, 1)
