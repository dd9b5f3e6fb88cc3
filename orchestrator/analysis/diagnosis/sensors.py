"""GPU readings taken while the timed steps ran."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from orchestrator.record.run import Run
from orchestrator.record.telemetry import GpuReading

_MINIMUM_READINGS = 5


@dataclass(frozen=True)
class GpuTrace:
    name: str
    readings: list[GpuReading]

    def median(self, field: str) -> float | None:
        values = [value for reading in self.readings if (value := getattr(reading, field)) is not None]
        return median(values) if values else None

    def thirds(self) -> tuple["GpuTrace", "GpuTrace"]:
        """The first and the last."""
        third = max(1, len(self.readings) // 3)
        return GpuTrace(self.name, self.readings[:third]), GpuTrace(self.name, self.readings[-third:])


def training_traces(run: Run) -> list[GpuTrace]:
    readings = defaultdict(list)
    for sample in run.telemetry:
        if sample.phase == "train":
            for gpu in sample.gpus:
                readings[f"GPU {gpu.gpu} on {sample.node}"].append(gpu)
    return [GpuTrace(name, trace) for name, trace in readings.items() if len(trace) >= _MINIMUM_READINGS]
