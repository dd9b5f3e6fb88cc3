"""Clocks that note a moment without waiting, and are read later."""

import time
from typing import Any, Protocol

import torch

Mark = Any


class Clock(Protocol):
    def mark(self) -> Mark:
        """Note the moment at which the device reaches this point of the program."""

    def stream(self) -> object:
        """Where a mark would be queued now. Only marks on one stream follow each other."""

    def wait(self) -> None:
        """Wait until all marks can be read."""

    def seconds(self, start: Mark, end: Mark) -> float: ...

    def recycle(self) -> None:
        """Forget all marks."""


class HostClock:
    def mark(self) -> float:
        return time.perf_counter()

    def stream(self) -> None:
        return None

    def wait(self) -> None:
        pass

    def seconds(self, start: float, end: float) -> float:
        return end - start

    def recycle(self) -> None:
        pass


class EventClock:
    """Marks are device events. Host time that passes behind queued kernels does not show between two of them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._free: list[torch.cuda.Event] = []
        self._used: list[torch.cuda.Event] = []

    def mark(self) -> torch.cuda.Event:
        event = self._free.pop() if self._free else torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        self._used.append(event)
        return event

    def stream(self) -> object:
        return torch.cuda.current_stream(self._device)

    def wait(self) -> None:
        torch.cuda.synchronize(self._device)

    def seconds(self, start: torch.cuda.Event, end: torch.cuda.Event) -> float:
        return start.elapsed_time(end) / 1000

    def recycle(self) -> None:
        self._free += self._used
        self._used.clear()


def clock_for(device: torch.device) -> Clock:
    return EventClock(device) if device.type == "cuda" else HostClock()
