"""Which source reads which vendor's GPUs."""

from collections.abc import Callable
from typing import Any

from orchestrator.telemetry.amd_smi import AmdSmi
from orchestrator.telemetry.devices import GpuSource, first_answer
from orchestrator.telemetry.nvml import Nvml
from orchestrator.telemetry.sysfs import AmdSysfs

SOURCES: dict[str, dict[str, Callable[[], GpuSource]]] = {
    "cuda": {Nvml.name: Nvml},
    "rocm": {AmdSmi.name: AmdSmi, AmdSysfs.name: AmdSysfs},
}


class NoSource(Exception):
    """The message says what each source answered."""


def open_source(vendor: str) -> tuple[GpuSource, list[tuple[str, Any]]]:
    """The vendor's first source that sees a GPU, with its handles. The caller closes it."""
    reasons = []
    for name, make in SOURCES.get(vendor, {}).items():
        source = None
        try:
            source = make()
            if handles := source.handles():
                return source, handles
            reasons.append(f"{name} sees no GPU")
        except Exception as error:
            reasons.append(f"{name}: {error}")
        if source is not None:
            first_answer(source.close)
    raise NoSource("; ".join(reasons) or f"no sensors are known for the vendor {vendor}")
