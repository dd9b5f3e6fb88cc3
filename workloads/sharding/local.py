"""Layers that need no halo, because their windows do not overlap."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.sharding.halo import Halo
from workloads.sharding.recompute import rebuild_with, recipe_for


class LocalConvolution(nn.Module):
    """Stands in for a 1x1x1 convolution, or a transposed one whose stride is its kernel size."""

    def __init__(
        self,
        layer: nn.Conv3d | nn.ConvTranspose3d,
        memory_format: torch.memory_format,
        *,
        recompute: bool,
    ) -> None:
        super().__init__()
        self.layer = layer
        self.memory_format = memory_format
        self.recompute = recompute

    def forward(self, features_NCDHW: Tensor) -> Tensor:
        output_NCDHW = self._convolve(features_NCDHW)
        if self.recompute:
            features = recipe_for(features_NCDHW)
            rebuild_with(output_NCDHW, lambda: self._convolve(features()))
        return output_NCDHW

    def _convolve(self, features_NCDHW: Tensor) -> Tensor:
        layer, dtype = self.layer, features_NCDHW.dtype
        weight = layer.weight.to(dtype)
        bias = None if layer.bias is None else layer.bias.to(dtype)
        if layer.transposed:
            output_NCDHW = functional.conv_transpose3d(features_NCDHW, weight, bias, layer.stride)
        elif self.memory_format == torch.channels_last_3d:
            # As a batch of planes: a 1x1x1 conv3d may copy its input and gradient to channels-first.
            planes = functional.conv2d(features_NCDHW.movedim(2, 1).flatten(0, 1), weight.squeeze(2), bias)
            output_NCDHW = planes.unflatten(0, (len(features_NCDHW), -1)).movedim(1, 2)
        else:
            output_NCDHW = functional.conv3d(features_NCDHW, weight, bias)
        return output_NCDHW.contiguous(memory_format=self.memory_format)


class LocalPooling(nn.Module):
    """Stands in for a 2x2x2 max-pool, and refuses a shard that would split one of its windows."""

    def __init__(self, halo: Halo) -> None:
        super().__init__()
        self.halo = halo

    def forward(self, features_NCDHW: Tensor) -> Tensor:
        extents = list(features_NCDHW.shape[2:])
        if any(extent % 2 for extent in extents):
            raise ValueError(
                f"a shard has shrunk to {extents} voxels and cannot be halved again: "
                "use fewer shards along the odd axis, or fewer poolings"
            )
        # Backward reads the saved indices and the input's shape, so its values need no rebuilding.
        alias_NCDHW = features_NCDHW.view_as(features_NCDHW)
        rebuild_with(alias_NCDHW, partial(self.halo.empty, alias_NCDHW.shape, like=alias_NCDHW.new_empty(0)))
        return functional.max_pool3d(alias_NCDHW, 2)
