"""A 3x3x3 convolution of a shard, with no padded copy and no concatenated copy of its input.

A convolution is linear. So the shard is convolved with zero padding while the halo travels, and
each face then adds what it owes to the outermost plane. Likewise, an input whose channels lie in
several tensors, its parts, is convolved part by part.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.sharding.halo import Halo
from workloads.sharding.recompute import Recipe, rebuild_with, recipe_for, take_saved


class HaloConvolution(nn.Module):
    """Stands in for `layer`. With `recompute`, backward rebuilds the output from the kept faces."""

    def __init__(self, layer: nn.Conv3d, halo: Halo, *, recompute: bool) -> None:
        super().__init__()
        self.layer = layer
        self.halo = halo
        self.recompute = recompute

    def forward(self, *parts_NCDHW: Tensor) -> Tensor:
        transfer = self.halo.send_borders(parts_NCDHW)
        operands = _Operands(
            halo=self.halo,
            weight=self.layer.weight.detach(),
            dtype=parts_NCDHW[0].dtype,
            widths=[part.shape[1] for part in parts_NCDHW],
            parts=[recipe_for(part) for part in parts_NCDHW],
            planes=cache(partial(self.halo.assemble, transfer, parts_NCDHW[0].shape[2:])),
        )
        output_NCDHW: Tensor = _Convolve.apply(operands, self.layer.weight, *parts_NCDHW)
        if self.recompute:
            # Cached, because both the norm and the next convolution ask for it.
            rebuild_with(output_NCDHW, cache(partial(_convolve, operands, operands.parts)))
        return output_NCDHW


@dataclass(frozen=True)
class _Operands:
    halo: Halo
    weight: Tensor
    dtype: torch.dtype
    widths: list[int]
    parts: list[Recipe]
    planes: Callable[[], list[Tensor]]  # waits for the halo when first called

    def kernels(self) -> list[Tensor]:
        """The weight of each part, in the activations' precision and layout."""
        return [
            kernel.to(self.dtype).contiguous(memory_format=self.halo.memory_format)
            for kernel in self.weight.split(self.widths, 1)
        ]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operands: _Operands, weight: Tensor, *parts_NCDHW: Tensor) -> Tensor:
        ctx.saved = operands
        return _convolve(operands, [part.detach for part in parts_NCDHW])

    @staticmethod
    def backward(ctx: Any, gradient_NCDHW: Tensor) -> tuple[Tensor | None, ...]:
        operands: _Operands = take_saved(ctx)
        halo = operands.halo
        gradient_NCDHW = gradient_NCDHW.contiguous(memory_format=halo.memory_format)
        wants_inputs = any(ctx.needs_input_grad[2:])
        of_planes, of_sides = _face_gradients(operands, gradient_NCDHW, wants_inputs)
        transfer = halo.send_back(of_planes) if wants_inputs else None

        # Weights first: each rebuilt input is gone before its gradient needs the room.
        kernels = operands.kernels()
        of_weight = _weight_gradient(operands, kernels, gradient_NCDHW)
        for face, of_side in zip(halo.faces, of_sides, strict=True):
            face.side(of_weight).add_(of_side)
        if transfer is None:
            return None, of_weight, *(None for _ in kernels)
        of_parts = [_input_gradient(halo, kernel, gradient_NCDHW) for kernel in kernels]
        halo.add_returned(transfer, of_parts)
        return None, of_weight, *of_parts


def _convolve(operands: _Operands, parts: Sequence[Recipe]) -> Tensor:
    halo = operands.halo
    kernels = operands.kernels()
    output_NCDHW = functional.conv3d(parts[0](), kernels[0], padding=1)
    for part, kernel in zip(parts[1:], kernels[1:], strict=True):
        output_NCDHW += functional.conv3d(part(), kernel, padding=1)
    output_NCDHW = output_NCDHW.contiguous(memory_format=halo.memory_format)
    for face, plane in zip(halo.faces, operands.planes(), strict=True):
        kernel = face.side(operands.weight).to(operands.dtype)
        face.side(output_NCDHW).add_(functional.conv2d(plane, kernel, padding=face.padding))
    return output_NCDHW


def _face_gradients(
    operands: _Operands, gradient_NCDHW: Tensor, wants_inputs: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """For each face, the gradient of its plane and of the kernel's side that met it."""
    pairs = [
        _backward(
            face.side(gradient_NCDHW),
            plane,
            face.side(operands.weight).to(operands.dtype),
            face.padding,
            wanted=(wants_inputs, True),
        )
        for face, plane in zip(operands.halo.faces, operands.planes(), strict=True)
    ]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _weight_gradient(operands: _Operands, kernels: list[Tensor], gradient_NCDHW: Tensor) -> Tensor:
    shares = [
        _backward(gradient_NCDHW, part(), kernel, [1, 1, 1], wanted=(False, True))[1]
        for part, kernel in zip(operands.parts, kernels, strict=True)
    ]
    return (shares[0] if len(shares) == 1 else torch.cat(shares, 1)).to(operands.weight.dtype)


def _input_gradient(halo: Halo, kernel: Tensor, gradient_NCDHW: Tensor) -> Tensor:
    # Only the shape and layout of the input are read, so any such tensor will do.
    shape = (gradient_NCDHW.shape[0], kernel.shape[1], *gradient_NCDHW.shape[2:])
    same_shape = shape == gradient_NCDHW.shape
    stand_in = gradient_NCDHW if same_shape else halo.empty(shape, like=gradient_NCDHW)
    return _backward(gradient_NCDHW, stand_in, kernel, [1, 1, 1], wanted=(True, False))[0]


def _backward(
    gradient: Tensor, inputs: Tensor, kernel: Tensor, padding: list[int], wanted: tuple[bool, bool]
) -> tuple[Tensor, Tensor]:
    """The gradients of a convolution's input and kernel; only the wanted ones are valid."""
    ones, zeros = [1] * len(padding), [0] * len(padding)
    of_inputs, of_kernel, _ = torch.ops.aten.convolution_backward(
        gradient, inputs, kernel, None, ones, padding, ones, False, zeros, 1, (*wanted, False)
    )
    return of_inputs, of_kernel
