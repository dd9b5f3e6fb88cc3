"""Waiting for Ray calls, without ever waiting for ever."""

import time
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from orchestrator.schedule.control import Control

_GLANCE_SECONDS = 0.2


def results(calls: list[Any], limit_seconds: float, control: Control | None = None) -> list[Any]:
    """Each call's value, or else its error. With `control`, raises Stopped when the sweep is stopped."""
    deadline, pending = time.monotonic() + limit_seconds, calls
    while pending and time.monotonic() < deadline:
        if control:
            control.check()
        pending = ray.wait(pending, num_returns=len(pending), timeout=_GLANCE_SECONDS)[1]
    late = set(pending)
    return [TimeoutError(f"no answer in {limit_seconds:g} s") if call in late else result(call) for call in calls]


def is_silence(answer: Any) -> bool:
    """Whether the agent is gone. An error that its own code raised shows that it is not."""
    return isinstance(answer, BaseException) and not isinstance(answer, RayTaskError)


def result(call: Any) -> Any:
    try:
        return ray.get(call)
    except RayError as error:
        return error
