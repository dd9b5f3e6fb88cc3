"""What a rule is given."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from orchestrator.analysis.commands import is_log, setting_of, workload_of
from orchestrator.analysis.diagnosis.steps import Steps, steps_of
from orchestrator.record.run import Finding, Run, WarningCount
from orchestrator.warnings.catalogue import Catalogue

_MICROBENCHMARKS = ("ops", "collectives")
_ROCM_WARNINGS = ("miopen-", "ck-", "rocblas-", "hip", "hsa-", "kfd-", "amdgpu-", "rccl-")


@dataclass
class Case:
    run: Run
    catalogue: Catalogue
    found: dict[str, Finding] = field(default_factory=dict)  # by the rules before this one

    @cached_property
    def epochs(self) -> list[Steps]:
        """Empty for workloads whose steps differ by design."""
        if workload_of(self.run) in _MICROBENCHMARKS:
            return []
        return [steps for steps in map(steps_of, self.run.epochs) if steps]

    @cached_property
    def step_seconds(self) -> float | None:
        return float(np.median(np.concatenate([steps.seconds for steps in self.epochs]))) if self.epochs else None

    @cached_property
    def timed_seconds(self) -> float:
        return sum(steps.total_seconds for steps in self.epochs)

    @property
    def is_log(self) -> bool:
        return is_log(self.run)

    @property
    def is_microbenchmark(self) -> bool:
        return workload_of(self.run) in _MICROBENCHMARKS

    @property
    def loader_only(self) -> bool:
        return workload_of(self.run) == "imagenet" and setting_of(self.run, "workload.mode") == "loader"

    @property
    def on_cpu(self) -> bool:
        """Steps on a CPU suffer from whatever else the machine does, so rules ask more of them."""
        return not self.is_log and self.run.environment.vendor not in ("cuda", "rocm")

    @property
    def on_rocm(self) -> bool:
        vendor = self.run.environment.vendor
        return vendor == "rocm" if vendor else any(seen.id.startswith(_ROCM_WARNINGS) for seen in self.run.warnings)

    def seen(self, *ids: str) -> list[WarningCount]:
        return [warning for warning in self.run.warnings if warning.id in ids]

    def explained_by(self, *causes: str) -> bool:
        return any(cause in self.found for cause in causes)
