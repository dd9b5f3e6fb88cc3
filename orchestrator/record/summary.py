"""The figures that every view derives from a run. Each is defined here and nowhere else."""

from dataclasses import dataclass
from statistics import median

from orchestrator.record.run import Epoch, Run


@dataclass(frozen=True)
class Summary:
    step_seconds: float | None
    samples_per_second: float | None
    warmup_seconds: float | None
    peak_memory_bytes: int | None
    epoch_seconds: float | None
    steps: int


def samples_per_second(epochs: list[Epoch]) -> float | None:
    """Samples over the time of the steps that handled them, so stalls count and validation does not."""
    counted = [epoch for epoch in epochs if epoch.samples and epoch.step_seconds]
    seconds = sum(training_seconds(epoch) for epoch in counted)
    return sum(epoch.samples or 0 for epoch in counted) / seconds if seconds else None


def training_seconds(epoch: Epoch) -> float:
    """The slowest rank's total. Adding up each step's slowest would count one stall twice where ranks drift."""
    return max(epoch.ranks.step_seconds, default=sum(epoch.step_seconds))


def summarize(run: Run) -> Summary:
    steps = [seconds for epoch in run.epochs for seconds in epoch.step_seconds]
    durations = [epoch.epoch_seconds for epoch in run.epochs if epoch.complete and epoch.epoch_seconds is not None]
    peaks = [epoch.peak_memory_bytes for epoch in run.epochs if epoch.peak_memory_bytes is not None]
    return Summary(
        step_seconds=median(steps) if steps else None,
        samples_per_second=run.metrics.get("samples_per_second", samples_per_second(run.epochs)),
        warmup_seconds=run.warmups[0].seconds if run.warmups else None,
        peak_memory_bytes=max(peaks, default=None),
        epoch_seconds=median(durations) if durations else None,
        steps=len(steps) + sum(len(epoch.step_rates) for epoch in run.epochs),
    )


def epoch_metrics(epoch: Epoch) -> dict[str, float | None]:
    """An epoch under the names that JSON and MLflow share."""
    return {
        "loss": None,
        **epoch.metrics,
        **{f"{name}_seconds": seconds for name, seconds in (epoch.phases | epoch.communication).items()},
        "epoch_seconds": epoch.epoch_seconds,
        "step_seconds": median(epoch.step_seconds) if epoch.step_seconds else None,
        "samples_per_second": epoch.metrics.get("samples_per_second", samples_per_second([epoch])),
        "data_wait_seconds": epoch.data_wait_seconds,
        "compute_seconds": epoch.compute_seconds,
        "communication_seconds": epoch.communication_seconds,
        "peak_memory_bytes": epoch.peak_memory_bytes,
        "warnings": sum(epoch.warnings.values()),
    }
