"""A 3x3x3 convolution of a shard, whose channels may lie in several tensors, its parts.

There are two methods. One copies pieces of the weight and the other copies the input, so each
call takes the one whose copy is smaller. Either way, the parts are rebuilt in backward.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from workloads.sharding.halo import Face, Halo, Neighbour, Transfer
from workloads.sharding.mesh import Triple
from workloads.sharding.recompute import Recipe, rebuild_with, recipe_for, take_saved


class HaloConvolution(nn.Module):
    """Stands in for `layer`. With `recompute`, backward rebuilds the output, using the kept halo."""

    def __init__(self, layer: nn.Conv3d, halo: Halo, *, recompute: bool) -> None:
        super().__init__()
        self.layer = layer
        self.halo = halo
        self.recompute = recompute

    def forward(self, *parts_NCDHW: Tensor) -> Tensor:
        weight = self.layer.weight
        method = _Padded if sum(part.numel() for part in parts_NCDHW) < weight.numel() else _ByFaces
        call = method(self.halo, weight, parts_NCDHW)
        output_NCDHW: Tensor = _Convolve.apply(call, weight, *parts_NCDHW)
        if self.recompute:
            # Cached, because both the norm and the next convolution ask for it.
            rebuild_with(output_NCDHW, cache(partial(call.convolve, call.parts)))
        return output_NCDHW


class _Call(ABC):
    """One use of a convolution, from the start of its halo exchange to the end of its backward."""

    def __init__(self, halo: Halo, weight: Tensor, parts_NCDHW: Sequence[Tensor]) -> None:
        self.borders = halo.send_borders(parts_NCDHW)
        self.halo = halo
        self.weight = weight.detach()
        self.parts = [recipe_for(part) for part in parts_NCDHW]
        self.widths = [part.shape[1] for part in parts_NCDHW]
        self.dtype = parts_NCDHW[0].dtype
        self.batch, _, *self.extents = parts_NCDHW[0].shape

    @abstractmethod
    def convolve(self, parts: Sequence[Recipe]) -> Tensor: ...

    @abstractmethod
    def gradients(self, gradient_NCDHW: Tensor, wants_parts: bool) -> tuple[Tensor, list[Tensor]]:
        """The gradients of the weight and, if wanted, of the parts."""

    def grown_shape(self, margins: Triple) -> list[int]:
        extents = (extent + 2 * margin for extent, margin in zip(self.extents, margins, strict=True))
        return [self.batch, sum(self.widths), *extents]


class _ByFaces(_Call):
    """For large inputs, which are neither padded nor concatenated.

    A convolution is linear. So each part is convolved with zero padding while the halo travels,
    and each face of the halo then adds what it owes to the outermost plane.
    """

    def convolve(self, parts: Sequence[Recipe]) -> Tensor:
        kernels = self._kernels()
        output_NCDHW = functional.conv3d(parts[0](), kernels[0], padding=1)
        for part, kernel in zip(parts[1:], kernels[1:], strict=True):
            output_NCDHW += functional.conv3d(part(), kernel, padding=1)
        for face in self.halo.faces:
            owed = functional.conv2d(self._plane(face), self._kernel_side(face), padding=face.padding)
            face.side(output_NCDHW).add_(owed)
        return output_NCDHW.contiguous(memory_format=self.halo.memory_format)

    def gradients(self, gradient_NCDHW: Tensor, wants_parts: bool) -> tuple[Tensor, list[Tensor]]:
        of_sides, returning = self._start_with_faces(gradient_NCDHW, wants_parts)
        # The weight first: each rebuilt part is gone before its gradient needs the room.
        kernels = self._kernels()
        shares = [
            _kernel_gradient(gradient_NCDHW, part(), kernel, [1, 1, 1])
            for part, kernel in zip(self.parts, kernels, strict=True)
        ]
        of_weight = (shares[0] if len(shares) == 1 else torch.cat(shares, 1)).to(self.weight.dtype)
        for face, of_side in zip(self.halo.faces, of_sides, strict=True):
            face.side(of_weight).add_(of_side)
        if returning is None:
            return of_weight, []
        of_parts = [self._part_gradient(gradient_NCDHW, kernel) for kernel in kernels]
        returning.add_to_borders(of_parts)
        return of_weight, of_parts

    def _start_with_faces(self, gradient_NCDHW: Tensor, wants_parts: bool) -> tuple[list[Tensor], Transfer | None]:
        """The gradients of the kernel's sides; those of the halo set off towards their owners."""
        of_sides = []
        outgoing: dict[Neighbour, Tensor] = {}
        for face in self.halo.faces:
            operands = face.side(gradient_NCDHW), self._plane(face), self._kernel_side(face), face.padding
            of_plane, of_side = _backward(*operands, wanted=(wants_parts, True))
            of_sides.append(of_side)
            if wants_parts:
                outgoing |= {each: of_plane.unsqueeze(face.dim)[each.place(face.margins)] for each in face.neighbours}
        return of_sides, Transfer(self.halo, outgoing) if wants_parts else None

    def _part_gradient(self, gradient_NCDHW: Tensor, kernel: Tensor) -> Tensor:
        # Only the shape and layout of the input are read, so any such tensor will do.
        shape = (self.batch, kernel.shape[1], *self.extents)
        stand_in = gradient_NCDHW if shape == gradient_NCDHW.shape else self.halo.empty(shape, like=gradient_NCDHW)
        return _input_gradient(gradient_NCDHW, stand_in, kernel, [1, 1, 1])

    def _plane(self, face: Face) -> Tensor:
        """The face as a tensor of four axes, with zeros where the volume ends."""
        received = self.borders.received
        plane = received[face.neighbours[0]]
        if any(face.margins):
            shape = self.grown_shape(face.margins)
            shape[face.dim] = 1
            plane = self.halo.empty(shape, like=plane).zero_()
            for neighbour in face.neighbours:
                plane[neighbour.place(face.margins)] = received[neighbour]
        return plane.squeeze(face.dim)

    def _kernels(self) -> list[Tensor]:
        return [
            kernel.to(self.dtype).contiguous(memory_format=self.halo.memory_format)
            for kernel in self.weight.split(self.widths, 1)
        ]

    def _kernel_side(self, face: Face) -> Tensor:
        return face.side(self.weight).to(self.dtype)


class _Padded(_Call):
    """For the deep levels, where the weight dwarfs the input: one convolution of a padded copy."""

    def convolve(self, parts: Sequence[Recipe]) -> Tensor:
        output_NCDHW = functional.conv3d(self._pad(parts), self.weight.to(self.dtype), padding=self._padding())
        return output_NCDHW.contiguous(memory_format=self.halo.memory_format)

    def gradients(self, gradient_NCDHW: Tensor, wants_parts: bool) -> tuple[Tensor, list[Tensor]]:
        operands = gradient_NCDHW, self._pad(self.parts), self.weight.to(self.dtype), self._padding()
        if not wants_parts:
            return _kernel_gradient(*operands), []
        halo = self.halo
        of_padded = _input_gradient(*operands)
        returning = Transfer(halo, {each: of_padded[each.place(halo.margins)] for each in halo.neighbours})
        of_weight = _kernel_gradient(*operands)
        of_parts = [each.clone(memory_format=halo.memory_format) for each in self._interiors(of_padded)]
        returning.add_to_borders(of_parts)
        return of_weight, of_parts

    def _pad(self, parts: Sequence[Recipe]) -> Tensor:
        values = [part() for part in parts]
        padded = self.halo.empty(self.grown_shape(self.halo.margins), like=values[0]).zero_()
        for interior, value in zip(self._interiors(padded), values, strict=True):
            interior.copy_(value)
        for neighbour, border in self.borders.received.items():
            padded[neighbour.place(self.halo.margins)] = border
        return padded

    def _interiors(self, padded: Tensor) -> Sequence[Tensor]:
        for dim, (margin, extent) in enumerate(zip(self.halo.margins, self.extents, strict=True), 2):
            padded = padded.narrow(dim, margin, extent)
        return padded.split_with_sizes(self.widths, 1)

    def _padding(self) -> list[int]:
        return [1 - margin for margin in self.halo.margins]


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, weight: Tensor, *parts_NCDHW: Tensor) -> Tensor:
        ctx.saved = call
        return call.convolve([part.detach for part in parts_NCDHW])

    @staticmethod
    def backward(ctx: Any, gradient_NCDHW: Tensor) -> tuple[Tensor | None, ...]:
        call: _Call = take_saved(ctx)
        gradient_NCDHW = gradient_NCDHW.contiguous(memory_format=call.halo.memory_format)
        wants_parts = any(ctx.needs_input_grad[2:])
        of_weight, of_parts = call.gradients(gradient_NCDHW, wants_parts)
        return (None, of_weight, *of_parts) if wants_parts else (None, of_weight, *(None for _ in call.parts))


def _input_gradient(gradient: Tensor, inputs: Tensor, kernel: Tensor, padding: list[int]) -> Tensor:
    return _backward(gradient, inputs, kernel, padding, wanted=(True, False))[0]


def _kernel_gradient(gradient: Tensor, inputs: Tensor, kernel: Tensor, padding: list[int]) -> Tensor:
    return _backward(gradient, inputs, kernel, padding, wanted=(False, True))[1]


def _backward(
    gradient: Tensor, inputs: Tensor, kernel: Tensor, padding: list[int], wanted: tuple[bool, bool]
) -> tuple[Tensor, Tensor]:
    """The gradients of a convolution's input and kernel; only the wanted ones are valid."""
    ones, zeros = [1] * len(padding), [0] * len(padding)
    of_inputs, of_kernel, _ = torch.ops.aten.convolution_backward(
        gradient, inputs, kernel, None, ones, padding, ones, False, zeros, 1, (*wanted, False)
    )
    return of_inputs, of_kernel
