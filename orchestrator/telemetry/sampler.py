"""Readings of one trial's share of a node."""

import time
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.record.telemetry import GpuReading, TelemetrySample
from orchestrator.telemetry.devices import GpuSource, first_answer, pci_address
from orchestrator.telemetry.host import HostSensors
from orchestrator.telemetry.sources import NoSource, open_source

NO_SUCH_GPU = "has no GPU at that address"


class Sampler:
    """Never raises. `gpus` maps PCI addresses to ranks, and `notes` says why a GPU has no telemetry."""

    def __init__(self, node: str, vendor: str, gpus: dict[str, int], cores: list[int]) -> None:
        self.notes: list[str] = []
        self._node = node
        self._host = HostSensors(cores)
        self._source: GpuSource | None = None
        self._watched: list[tuple[str, Any, int]] = []
        if gpus:
            self._watch(vendor, gpus)

    def _watch(self, vendor: str, gpus: dict[str, int]) -> None:
        try:
            source, handles = open_source(vendor)
        except NoSource as error:
            self.notes.append(f"No GPU telemetry on {self._node}: {error}.")
            return
        self._source = source
        for spelling, rank in gpus.items():
            address = first_answer(partial(pci_address, spelling))
            matches = [handle for known, handle in handles if known == address]
            lacking = f"No telemetry for GPU {spelling} on {self._node}"
            if not matches:
                self.notes.append(f"{lacking}: {source.name} {NO_SUCH_GPU}.")
            elif len(matches) > 1 or first_answer(partial(source.is_partitioned, matches[0])):
                self.notes.append(f"{lacking}: it is a partition, and the sensors cover the whole card.")
            else:
                self._watched.append((address, matches[0], rank))

    def sample(self) -> TelemetrySample:
        sample = TelemetrySample(time=time.time(), node=self._node)
        self._host.fill(sample)
        if source := self._source:
            for address, handle, rank in self._watched:
                reading = first_answer(partial(source.read, address, handle)) or GpuReading(address)
                sample.gpus.append(replace(reading, rank=rank))
        return sample

    def close(self) -> None:
        source, self._source = self._source, None
        if source:
            first_answer(source.close)
