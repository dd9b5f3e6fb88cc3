"""Layers that need no halo, because their windows do not overlap."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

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
        convolve: Any = functional.conv_transpose3d if layer.transposed else functional.conv3d
        bias = None if layer.bias is None else layer.bias.to(dtype)
        output_NCDHW: Tensor = convolve(features_NCDHW, layer.weight.to(dtype), bias, layer.stride)
        return output_NCDHW.contiguous(memory_format=self.memory_format)


class LocalPooling(nn.Module):
    """Stands in for a 2x2x2 max-pool, and refuses a shard that would split one of its windows."""

    def forward(self, features_NCDHW: Tensor) -> Tensor:
        extents = list(features_NCDHW.shape[2:])
        if any(extent % 2 for extent in extents):
            raise ValueError(
                f"a shard has shrunk to {extents} voxels and cannot be halved again: "
                "use fewer shards along the odd axis, or fewer poolings"
            )
        return functional.max_pool3d(features_NCDHW, 2)
