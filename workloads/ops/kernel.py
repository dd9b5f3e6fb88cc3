"""Runs a call on a device, with operands that cost nothing to make."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from workloads.ops.call import Call
from workloads.ops.operation import Shape

_ALIGNMENT = 256  # elements; libraries pick slower kernels for operands that are not aligned


class Arena:
    """One stretch of random numbers, of which all operands are views.

    A step can then pass over every operation without filling tensors, in the memory of the largest alone.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.values = torch.empty(0, device=device, dtype=dtype)

    def reserve(self, shapes: Sequence[Shape]) -> None:
        count = arena_elements(shapes)
        if count > len(self.values):
            self.release()
            self.values = self.values.new_empty(count).uniform_(-1, 1)

    def release(self) -> None:
        self.values = self.values.new_empty(0)

    def views(self, shapes: Sequence[Shape], channels_last: bool) -> list[Tensor]:
        self.reserve(shapes)
        views, start = [], 0
        for shape in shapes:
            flat = self.values[start : start + prod(shape)]
            if channels_last and len(shape) >= 4:
                views.append(flat.view(shape[0], *shape[2:], shape[1]).movedim(-1, 1))
            else:
                views.append(flat.view(shape))
            start += _aligned(shape)
        return views


def arena_shapes(call: Call, backward: bool) -> list[Shape]:
    """The operands, and then the result's gradient if backward runs."""
    return [operand.shape for operand in call.operands] + [call.output] * backward


def arena_elements(shapes: Sequence[Shape]) -> int:
    return sum(_aligned(shape) for shape in shapes)


def _aligned(shape: Shape) -> int:
    return -(-prod(shape) // _ALIGNMENT) * _ALIGNMENT


@dataclass(frozen=True)
class Kernel:
    call: Call
    function: Callable[..., Tensor]
    operands: dict[str, Tensor]
    gradient: Tensor | None  # of the result; None where backward is not run

    @classmethod
    def bind(cls, call: Call, arena: Arena, *, channels_last: bool, backward: bool) -> "Kernel":
        views = arena.views(arena_shapes(call, backward), channels_last and call.is_spatial)
        operands = {
            operand.name: (view.float() if operand.always_fp32 else view).requires_grad_(backward and operand.learns)
            for operand, view in zip(call.operands, views, strict=False)
        }
        return cls(call, attrgetter(call.function)(torch), operands, views[-1] if backward else None)

    def forward(self, **changed: Any) -> Tensor:
        return self.function(**self.operands, **{**self.call.keywords, **changed})

    def backward(self, output: Tensor, gradient: Tensor | None) -> tuple[Tensor, ...]:
        """The gradients of the operands that learn, in their order."""
        return torch.autograd.grad(output, [each for each in self.operands.values() if each.requires_grad], gradient)
