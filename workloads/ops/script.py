"""Writes the program that shows one row of the table to someone who has only torch."""

import os
from dataclasses import dataclass

import torch

from workloads.ops.call import Call, Operand

# Switches that choose kernels. Paths are left out, since they mean nothing on another machine.
_KERNEL_VARIABLES = ("MIOPEN_FIND_", "MIOPEN_DEBUG_", "PYTORCH_MIOPEN_", "TORCH_CUDNN_", "TORCH_BLAS_")


@dataclass(frozen=True)
class Conditions:
    device: torch.device
    dtype: torch.dtype
    channels_last: bool
    autotune: bool
    tf32: bool


def write_script(call: Call, direction: str, conditions: Conditions, *, with_gradients: bool) -> str:
    """It prints the seconds of three calls, of which the first includes any search for a kernel."""
    on_gpu = conditions.device.type == "cuda"
    variables = {name: value for name, value in sorted(os.environ.items()) if name.startswith(_KERNEL_VARIABLES)}
    lines = ["import os", f"os.environ.update({variables!r})"] if variables else []
    lines.append("import time, torch")
    if on_gpu:
        lines.append(f"torch.backends.cudnn.benchmark = {conditions.autotune}")
        lines.append(f"torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = {conditions.tf32}")
    else:
        lines.append(f"torch.set_num_threads({torch.get_num_threads()})")
    lines += [_declare(operand, call, conditions, with_gradients) for operand in call.operands]

    arguments = [f"{operand.name}={operand.name}" for operand in call.operands]
    arguments += [f"{name}={value!r}" for name, value in call.keywords.items()]
    timed = f"torch.{call.function}({', '.join(arguments)})"
    if direction == "backward":
        lines += [f"output = {timed}", "gradient = torch.randn_like(output)"]
        learning = ", ".join(operand.name for operand in call.operands if operand.learns)
        timed = f"torch.autograd.grad(output, [{learning}], gradient, retain_graph=True)"
    wait = "torch.cuda.synchronize(); " if on_gpu else ""
    lines += [
        "for _ in range(3):",
        f"    {wait}start = time.perf_counter()",
        f"    {timed}",
        f"    {wait}print(time.perf_counter() - start, 'seconds')",
    ]
    return "\n".join(lines) + "\n"


def _declare(operand: Operand, call: Call, conditions: Conditions, with_gradients: bool) -> str:
    dtype = torch.float32 if operand.always_fp32 else conditions.dtype
    line = f"{operand.name} = torch.randn({operand.shape}, device='{conditions.device.type}', dtype={dtype})"
    if conditions.channels_last and call.is_spatial and len(operand.shape) >= 4:
        line += f".to(memory_format=torch.channels_last{'_3d' if len(operand.shape) == 5 else ''})"
    return line + (".requires_grad_()" if with_gradients and operand.learns else "")
