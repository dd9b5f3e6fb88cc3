"""A rank's messages as lines for a person, when there is no agent to read them."""

import json
from statistics import median
from typing import Any, TextIO

import torch.distributed as dist

from workloads.bench.group import poll
from workloads.bench.reporter import Message

_PEER_SECONDS = 10.0
_TABLE_ROWS = 80


class Console:
    """Rank 0 prints, and keeps everything in `document`. The others pass it their epochs through the group's store."""

    def __init__(self, rank: int, world_size: int, output: TextIO) -> None:
        self._rank, self._world_size = rank, world_size
        self._output = output
        self._label: str | None = None
        self._patience_seconds = _PEER_SECONDS
        self.document: dict[str, Any] = {"schema": 1, "status": "succeeded", "reason": None, "ranks": world_size}
        self.document |= {"warmup": None, "epochs": [], "metrics": {}, "facts": {}, "notes": [], "tables": {}}

    def send(self, message: Message) -> None:
        kind, content = message["type"], {key: value for key, value in message.items() if key != "type"}
        if self._rank == 0:
            getattr(self, f"_{kind}")(content)
        elif kind == "epoch" and dist.is_initialized():
            _store().set(_key(content["epoch"], self._rank), json.dumps(content))

    def finish(self) -> None:
        for name, value in {**self.document["facts"], **self.document["metrics"]}.items():
            self._print(f"{name}: {_text(value)}")
        for name, rows in self.document["tables"].items():
            self._print(f"\n{name}\n{_table(rows)}")
        for note in self.document["notes"]:
            self._print(f"Note: {note}")

    def _hello(self, hello: Message) -> None:
        self.document |= hello
        environment, device = hello["environment"], hello["device"]
        self._print(
            f"{self._world_size} x {device['model'] or device['name']}, torch {environment['packages']['torch']}, "
            f"{environment['collectives']}"
        )

    def _progress(self, progress: Message) -> None:
        if progress["label"] not in (None, self._label):
            self._label = progress["label"]
            self._print(f"{self._label} ...")

    def _warmup(self, warmup: Message) -> None:
        self.document["warmup"] = warmup
        self._print(f"warm-up: {warmup['seconds']:.4g} s")

    def _epoch(self, own: Message) -> None:
        ranks = [own, *self._peers(own["epoch"])]
        epoch = _combined(ranks)
        self.document["epochs"].append(epoch)
        parts = [f"{epoch['epoch_seconds']:.4g} s"]
        if steps := epoch["step_seconds"]:
            parts.append(f"{len(steps)} x {median(steps) * 1000:.4g} ms")
            parts.append(f"data wait {epoch['data_wait_seconds']:.3g} s")
        if epoch["samples_per_second"]:
            parts.append(f"{epoch['samples_per_second']:.4g} samples/s")
        parts += [f"{name} {_text(value)}" for name, value in epoch["metrics"].items()]
        partial = f" (from {len(ranks)} of {self._world_size} ranks)" if len(ranks) < self._world_size else ""
        self._print(f"epoch {own['epoch']}{partial}: {', '.join(parts)}")

    def _result(self, result: Message) -> None:
        for part in ("metrics", "facts", "tables"):
            self.document[part] |= result.get(part, {})
        self.document["notes"] += [note for note in result.get("notes", []) if note not in self.document["notes"]]

    def _error(self, error: Message) -> None:
        self.document |= {"status": "skipped" if error["kind"] == "unsupported" else "failed"}
        self.document["reason"] = error["message"]
        self._patience_seconds = 0.0

    def _peers(self, epoch: int) -> list[Message]:
        keys = [_key(epoch, rank) for rank in range(1, self._world_size)]
        if not keys or not dist.is_initialized():
            return []
        store = _store()
        poll(lambda: store.check(keys), self._patience_seconds)
        present = [key for key in keys if store.check([key])]
        found = [json.loads(store.get(key)) for key in present]
        for key in present:
            store.delete_key(key)
        return found

    def _print(self, line: str) -> None:
        print(line, file=self._output, flush=True)


def _store() -> dist.Store:
    return dist.distributed_c10d._get_default_store()


def _key(epoch: int, rank: int) -> str:
    return f"sweepbench/epoch/{epoch}/{rank}"


def _combined(ranks: list[Message]) -> Message:
    """As in a sweep's record: the slowest rank's times, the sum of samples, and the mean of the rest."""
    count = max(len(rank["step_seconds"]) for rank in ranks)
    steps = [max(times[step] for r in ranks if step < len(times := r["step_seconds"])) for step in range(count)]
    counted = [rank["samples"] for rank in ranks if rank["samples"] is not None]
    samples = sum(counted) if counted else None
    return {
        "epoch": ranks[0]["epoch"],
        "ranks": len(ranks),
        "epoch_seconds": max(rank["epoch_seconds"] for rank in ranks),
        "step_seconds": steps,
        "samples": samples,
        "samples_per_second": samples / sum(steps) if samples and sum(steps) else None,
        "data_wait_seconds": sum(sum(rank["step_wait_seconds"]) for rank in ranks) / len(ranks),
        "communication_seconds": sum(sum(rank["step_communication_seconds"]) for rank in ranks) / len(ranks),
        "peak_memory_bytes": max(rank["peak_memory_bytes"] for rank in ranks),
        "phases": _means([rank["phases"] for rank in ranks]),
        "metrics": _means([rank["metrics"] for rank in ranks]),
    }


def _means(by_rank: list[dict[str, float]]) -> dict[str, float]:
    values = {name: [other[name] for other in by_rank if name in other] for rank in by_rank for name in rank}
    return {name: sum(numbers) / len(numbers) for name, numbers in values.items()}


def _table(rows: list[dict[str, Any]]) -> str:
    """Columns of several lines, such as scripts, and the rows past the limit are only in the JSON document."""
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if not any("\n" in str(row.get(name)) for row in rows)]
    cells = [columns, *([_text(row.get(name)) for name in columns] for row in rows[:_TABLE_ROWS])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]
    more = [f"and {len(rows) - _TABLE_ROWS} more rows, which --json gives"] if len(rows) > _TABLE_ROWS else []
    return "\n".join(lines + more)


def _text(value: Any) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else str(value)
