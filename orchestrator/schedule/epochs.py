"""Merging epochs: of a node's ranks on the node, then of the nodes on the driver."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import fields
from itertools import zip_longest
from statistics import fmean, median
from typing import Any, TypeVar

from orchestrator.record.run import Epoch, RankTimes, Warmup

Number = TypeVar("Number", int, float)


def rank_epoch(rank: int, message: dict[str, Any], warnings: dict[str, int]) -> Epoch:
    """One rank's `epoch` message, as an epoch of one rank."""
    steps, waits = message["step_seconds"], message["step_wait_seconds"]
    exchanges = message["step_communication_seconds"]
    total, waited, communicated = sum(steps), sum(waits), sum(exchanges)
    own = [step - exchange for step, exchange in zip(steps, exchanges, strict=True)]
    return Epoch(
        epoch=message["epoch"],
        epoch_seconds=message["epoch_seconds"],
        step_seconds=steps,
        step_wait_seconds=waits,
        samples=message["samples"],
        data_wait_seconds=waited,
        compute_seconds=max(total - waited - communicated, 0.0),
        communication_seconds=communicated,
        communication=message["communication"],
        phases=message["phases"],
        metrics=message["metrics"],
        warnings=warnings,
        ranks=RankTimes([rank], [total], [waited], [communicated], [median(own or [0.0])], [sum(warnings.values())]),
        peak_memory_bytes=message["peak_memory_bytes"],
        started_at=message["started_at"],
        ended_at=message["ended_at"],
    )


def merge_epochs(parts: list[Epoch]) -> Epoch:
    """The parts stand for equally many ranks, so means of means are means."""
    if len(parts) == 1:
        return parts[0]
    parts = sorted(parts, key=lambda part: part.ranks.rank)
    warnings: Counter[str] = Counter()
    for part in parts:
        warnings.update(part.warnings)
    columns = (column.name for column in fields(RankTimes))
    return Epoch(
        epoch=parts[0].epoch,
        epoch_seconds=_of_known(max, (part.epoch_seconds for part in parts)),
        step_seconds=_slowest(part.step_seconds for part in parts),
        step_wait_seconds=_slowest(part.step_wait_seconds for part in parts),
        samples=_of_known(sum, (part.samples for part in parts)),
        data_wait_seconds=_of_known(fmean, (part.data_wait_seconds for part in parts)),
        compute_seconds=_of_known(fmean, (part.compute_seconds for part in parts)),
        communication_seconds=_of_known(fmean, (part.communication_seconds for part in parts)),
        communication=_means(part.communication for part in parts),
        phases=_means(part.phases for part in parts),
        metrics=_means(part.metrics for part in parts),
        warnings=dict(warnings),
        ranks=RankTimes(*([value for part in parts for value in getattr(part.ranks, name)] for name in columns)),
        peak_memory_bytes=_of_known(max, (part.peak_memory_bytes for part in parts)),
        started_at=_of_known(min, (part.started_at for part in parts)),
        ended_at=_of_known(max, (part.ended_at for part in parts)),
    )


def merge_warmups(parts: list[Warmup]) -> Warmup:
    return Warmup(max(part.seconds for part in parts), _slowest(part.step_seconds for part in parts))


class EpochGatherer:
    """Holds each epoch's parts until all have come."""

    def __init__(self, parts: int) -> None:
        self._parts = parts
        self._waiting: dict[int, list[Epoch]] = {}

    def add(self, part: Epoch) -> Epoch | None:
        parts = self._waiting.setdefault(part.epoch, [])
        parts.append(part)
        return merge_epochs(self._waiting.pop(part.epoch)) if len(parts) == self._parts else None

    def rest(self) -> list[Epoch]:
        """Epochs that only some ranks ran."""
        return [merge_epochs(self._waiting.pop(number)) for number in sorted(self._waiting)]


def _of_known(combine: Callable[[list[Number]], Any], values: Iterable[Number | None]) -> Any:
    known = [value for value in values if value is not None]
    return combine(known) if known else None


def _slowest(series: Iterable[list[float]]) -> list[float]:
    return [max(step) for step in zip_longest(*series, fillvalue=0.0)]


def _means(mappings: Iterable[dict[str, float]]) -> dict[str, float]:
    values: dict[str, list[float]] = {}
    for mapping in mappings:
        for name, value in mapping.items():
            values.setdefault(name, []).append(value)
    # Ranks that agree keep their exact value, and infinities of both signs give NaN instead of an error.
    return {name: seen[0] if len(set(seen)) == 1 else sum(seen) / len(seen) for name, seen in values.items()}
