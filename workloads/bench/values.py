"""What a workload logs, turned into plain numbers and JSON."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


class Metrics:
    """Values by name. Those on a GPU stay there until `means`, because reading one waits for the device."""

    def __init__(self) -> None:
        self._numbers: dict[str, list[float]] = defaultdict(list)
        self._tensors: dict[tuple[str, torch.device], list[torch.Tensor]] = defaultdict(list)

    def add(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if isinstance(value, torch.Tensor) and not value.is_cpu and value.numel() == 1:
                # A copy, since the workload may update its tensor in place.
                self._tensors[name, value.device].append(value.detach().reshape(()).clone())
            elif value is not None:
                self._numbers[name].append(_number(name, value))

    def means(self) -> dict[str, float]:
        for (name, _), tensors in self._tensors.items():
            self._numbers[name] += torch.stack(tensors).tolist()
        self._tensors.clear()
        return {name: sum(numbers) / len(numbers) for name, numbers in self._numbers.items() if numbers}


def _number(name: str, value: Any) -> float:
    is_array = isinstance(value, torch.Tensor | np.ndarray)
    try:
        return float(value.item() if is_array else value)
    except (TypeError, ValueError, RuntimeError):
        got = f"shape {tuple(value.shape)}" if is_array else f"a {type(value).__name__}"
        raise TypeError(f"bench.log({name}=...) takes one number, not {got}. Use bench.fact for others.") from None


def plain(value: Any) -> Any:
    """A value as JSON can hold it. What has no such form becomes its text."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return plain(value.tolist())
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value)
