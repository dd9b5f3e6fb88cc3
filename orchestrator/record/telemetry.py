"""Sensor readings, with the same names and units for every vendor. Unknown is None, never 0."""

from dataclasses import dataclass, field


@dataclass
class GpuReading:
    gpu: str  # PCI address
    rank: int | None = None
    utilization_percent: float | None = None
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    temperature_celsius: float | None = None
    temperature_limit_celsius: float | None = None
    power_watts: float | None = None
    power_limit_watts: float | None = None
    clock_mhz: float | None = None
    max_clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    throttle_reasons: list[str] | None = None  # power_cap, thermal, power_brake, hardware, clock_setting, unspecified


@dataclass
class TelemetrySample:
    time: float
    node: str
    phase: str | None = None
    epoch: int | None = None
    cpu_percent: float | None = None  # of the cores that the trial may use
    memory_used_bytes: int | None = None
    memory_total_bytes: int | None = None
    disk_read_bytes_per_second: float | None = None
    disk_write_bytes_per_second: float | None = None
    network_receive_bytes_per_second: float | None = None
    network_send_bytes_per_second: float | None = None
    gpus: list[GpuReading] = field(default_factory=list)
