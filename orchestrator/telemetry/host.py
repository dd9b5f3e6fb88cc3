"""A node's CPU, memory, disk and network."""

import time

import psutil

from orchestrator.record.telemetry import TelemetrySample
from orchestrator.telemetry.devices import first_answer

Pair = tuple[float, float]


class HostSensors:
    """Rates cover the time since the previous reading."""

    def __init__(self, cores: list[int]) -> None:
        self._cores = cores
        self._time, self._counters = time.monotonic(), self._read_counters()

    def fill(self, sample: TelemetrySample) -> None:
        now, counters = time.monotonic(), self._read_counters()
        cpu, disk, network = map(_growth, self._counters, counters)
        seconds = now - self._time
        self._time, self._counters = now, counters
        if cpu and sum(cpu):
            sample.cpu_percent = round(100 * cpu[0] / sum(cpu), 1)
        if disk and seconds:
            sample.disk_read_bytes_per_second, sample.disk_write_bytes_per_second = _rates(disk, seconds)
        if network and seconds:
            sample.network_receive_bytes_per_second, sample.network_send_bytes_per_second = _rates(network, seconds)
        if memory := first_answer(psutil.virtual_memory):
            sample.memory_used_bytes, sample.memory_total_bytes = memory.total - memory.available, memory.total

    def _read_counters(self) -> list[Pair | None]:
        return [first_answer(read) for read in (self._busy_and_idle_seconds, _disk_bytes, _network_bytes)]

    def _busy_and_idle_seconds(self) -> Pair:
        every_core = psutil.cpu_times(percpu=True)
        cores = [every_core[core] for core in self._cores] or every_core
        idle = sum(core.idle + getattr(core, "iowait", 0) for core in cores)
        counted_twice = sum(getattr(core, "guest", 0) + getattr(core, "guest_nice", 0) for core in cores)
        return round(sum(map(sum, cores)) - counted_twice - idle, 3), round(idle, 3)


def _disk_bytes() -> Pair | None:
    disks = psutil.disk_io_counters(nowrap=False)
    return None if disks is None else (disks.read_bytes, disks.write_bytes)


def _network_bytes() -> Pair:
    cards = [card for name, card in psutil.net_io_counters(pernic=True, nowrap=False).items() if name != "lo"]
    return sum(card.bytes_recv for card in cards), sum(card.bytes_sent for card in cards)


def _growth(before: Pair | None, after: Pair | None) -> Pair | None:
    """None also where a counter went back, as when a device is removed."""
    if before is None or after is None or after[0] < before[0] or after[1] < before[1]:
        return None
    return after[0] - before[0], after[1] - before[1]


def _rates(growth: Pair, seconds: float) -> Pair:
    return round(growth[0] / seconds, 0), round(growth[1] / seconds, 0)
