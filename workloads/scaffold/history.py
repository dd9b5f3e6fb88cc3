"""Each epoch's figures, and what follows from them: train_stats.csv and the run's results."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from workloads.scaffold.data.spec import Era

_COLUMNS = (
    *("epoch", "epoch_loss", "overall_loss", "val_loss_epoch", "val_loss_avg"),
    *("train_dice", "val_dice", "epoch_duration"),
)
_CURRENT_COLUMNS = (*_COLUMNS, "optimizer_steps", "total_optimizer_steps")


@dataclass
class EpochRecord:
    """Its fields are stored in checkpoints."""

    epoch: int
    loss_sum: float
    loss: float
    train_dice: float
    val_loss_sum: float
    val_loss: float
    val_dice: float
    optimizer_steps: int
    seconds: float = 0.0
    minibatch_seconds: float | None = None


def minibatch_median(seconds_by_rank: Sequence[Sequence[float]]) -> float | None:
    """The median over batches of the slowest rank's time."""
    slowest = [max(batch) for batch in zip(*seconds_by_rank, strict=True)]
    return median(slowest) if slowest else None


def results(history: Sequence[EpochRecord], era: Era, target_dice: float) -> dict[str, float]:
    """There is a figure of merit only if the target was reached."""
    total_seconds = sum(record.seconds for record in history)
    found = {"total_train_seconds": total_seconds, "final_val_dice": history[-1].val_dice}
    if medians := [record.minibatch_seconds for record in history if record.minibatch_seconds is not None]:
        found["median_minibatch_seconds"] = median(medians)
    if history[-1].val_dice >= target_dice:
        found["epochs_to_target"] = history[-1].epoch
        if era == "current":
            found["fom_per_megasecond"] = 1e6 / total_seconds
    return found


def write_train_stats(path: Path, history: Sequence[EpochRecord], era: Era) -> None:
    """ScaFFold's columns. In the report era, `train_dice` is the Dice loss."""
    columns = _COLUMNS if era == "report" else _CURRENT_COLUMNS
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    with partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        total_steps = 0
        for each in history:
            total_steps += each.optimizer_steps
            train_dice = 1 - each.train_dice if era == "report" else each.train_dice
            losses = [each.loss_sum, each.loss, each.val_loss_sum, each.val_loss]
            row = [each.epoch, *losses, train_dice, each.val_dice, each.seconds, each.optimizer_steps, total_steps]
            writer.writerow(row[: len(columns)])
    partial.replace(path)
