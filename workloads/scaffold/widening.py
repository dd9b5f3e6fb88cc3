"""Convolutions in 16 bits on a CPU that has no instructions for them, as most laptops' have not.

torch then falls back to a plain loop, and a step of the demo takes many seconds. So the operands are widened to fp32
and the result is rounded, which is the arithmetic of a 16-bit convolution that accumulates in fp32.
"""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_CONVOLUTIONS = (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default)
_HALF_TYPES = (torch.bfloat16, torch.float16)
_FAULTY_DEPTH = 2


def lacks_convolutions(device: torch.device, precision: str, smallest_edge: int) -> bool:
    """Say whether the device is a CPU on which oneDNN cannot convolve such volumes in this precision.

    With AVX-512, its bf16 gradient of a padded convolution's weight is garbage if the volume is two voxels deep.
    """
    if device.type != "cpu" or precision not in ("bf16", "fp16"):
        return False
    if smallest_edge <= _FAULTY_DEPTH or not torch.backends.mkldnn.is_available():
        return True
    return not getattr(torch.ops.mkldnn, f"_is_mkldnn_{precision}_supported")()


class WidenedConvolutions(TorchDispatchMode):
    """While this is entered, each 16-bit convolution and its backward are computed in fp32 and rounded."""

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        if operator not in _CONVOLUTIONS or arguments[0].dtype not in _HALF_TYPES:
            return operator(*arguments, **options or {})
        dtype = arguments[0].dtype
        widened = operator(*(each.float() if isinstance(each, torch.Tensor) else each for each in arguments))
        if isinstance(widened, torch.Tensor):
            return widened.to(dtype)
        return tuple(None if gradient is None else gradient.to(dtype) for gradient in widened)
