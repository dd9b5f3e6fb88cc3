"""The small API through which a workload is measured."""

from workloads.bench.api import Bench
from workloads.bench.timeline import EpochTiming

__all__ = ["Bench", "EpochTiming"]
