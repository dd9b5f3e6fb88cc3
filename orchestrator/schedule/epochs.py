"""Merging epochs: of a node's ranks on the node, then of the nodes on the driver."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from itertools import zip_longest
from statistics import median
from typing import Any, TypeVar

from orchestrator.record.codec import decode
from orchestrator.record.run import Epoch, RankTimes, Warmup

Number = TypeVar("Number", int, float)
UNEQUAL_EPOCHS = "The ranks ran unequal numbers of epochs. The later ones hold only the ranks that ran them."


@dataclass
class _EpochMessage:
    epoch: int
    epoch_seconds: float
    step_seconds: list[float]
    step_wait_seconds: list[float]
    step_communication_seconds: list[float]
    samples: float | None
    communication: dict[str, float]
    phases: dict[str, float]
    metrics: dict[str, float]
    peak_memory_bytes: int | None
    started_at: float
    ended_at: float


def rank_epoch(rank: int, message: dict[str, Any], warnings: dict[str, int]) -> Epoch:
    """One rank's `epoch` message, as an epoch of one rank. Raises ValueError if it is malformed."""
    said = decode(_EpochMessage, message)
    steps, waits, exchanges = said.step_seconds, said.step_wait_seconds, said.step_communication_seconds
    total, waited, communicated = sum(steps), sum(waits), sum(exchanges)
    own = [step - exchange for step, exchange in zip(steps, exchanges, strict=True)]
    return Epoch(
        epoch=said.epoch,
        epoch_seconds=said.epoch_seconds,
        step_seconds=steps,
        step_wait_seconds=waits,
        samples=said.samples,  # type: ignore[arg-type]  # rounded once all ranks are added up
        data_wait_seconds=waited,
        compute_seconds=max(total - waited - communicated, 0.0),
        communication_seconds=communicated,
        communication=said.communication,
        phases=said.phases,
        metrics=said.metrics,
        warnings=warnings,
        ranks=RankTimes([rank], [total], [waited], [communicated], [median(own or [0.0])], [sum(warnings.values())]),
        peak_memory_bytes=said.peak_memory_bytes,
        started_at=said.started_at,
        ended_at=said.ended_at,
    )


def merge_epochs(parts: list[Epoch]) -> Epoch:
    if len(parts) == 1:
        return parts[0]
    parts = sorted(parts, key=lambda part: part.ranks.rank)
    warnings: Counter[str] = Counter()
    for part in parts:
        warnings.update(part.warnings)
    weights = [len(part.ranks.rank) or 1 for part in parts]

    def mean_seconds(name: str) -> float | None:
        return _means(({name: getattr(part, name)} for part in parts), weights).get(name)

    columns = (column.name for column in fields(RankTimes))
    return Epoch(
        epoch=parts[0].epoch,
        epoch_seconds=_of_known(max, (part.epoch_seconds for part in parts)),
        step_seconds=_slowest(part.step_seconds for part in parts),
        step_wait_seconds=_slowest(part.step_wait_seconds for part in parts),
        samples=_of_known(sum, (part.samples for part in parts)),
        data_wait_seconds=mean_seconds("data_wait_seconds"),
        compute_seconds=mean_seconds("compute_seconds"),
        communication_seconds=mean_seconds("communication_seconds"),
        communication=_means((part.communication for part in parts), weights),
        phases=_means((part.phases for part in parts), weights),
        metrics=_means((part.metrics for part in parts), weights),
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

    def rest(self, *, cut_short: bool = False) -> list[Epoch]:
        """Epochs that only some ranks ran. If `cut_short`, the others may have been about to finish the last."""
        numbers = sorted(self._waiting)[: -1 if cut_short else None]
        return [merge_epochs(self._waiting.pop(number)) for number in numbers]


def _of_known(combine: Callable[[list[Number]], Any], values: Iterable[Number | None]) -> Any:
    known = [value for value in values if value is not None]
    return combine(known) if known else None


def _slowest(series: Iterable[list[float]]) -> list[float]:
    return [max(step) for step in zip_longest(*series, fillvalue=0.0)]


def _means(mappings: Iterable[dict[str, float]], weights: list[int]) -> dict[str, float]:
    weighted: dict[str, list[tuple[float, int]]] = {}
    for mapping, weight in zip(mappings, weights, strict=True):
        for name, value in mapping.items():
            if value is not None:
                weighted.setdefault(name, []).append((value, weight))
    return {name: _mean(seen) for name, seen in weighted.items()}


def _mean(weighted: list[tuple[float, int]]) -> float:
    """Ranks that agree keep their exact value, and infinities of both signs give NaN instead of an error."""
    if len({value for value, _ in weighted}) == 1:
        return weighted[0][0]
    return sum(value * weight for value, weight in weighted) / sum(weight for _, weight in weighted)
