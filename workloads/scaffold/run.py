"""The scaffold workload on one rank: get the data, warm up, and train until the target or the last epoch."""

import time
from contextlib import closing
from math import isnan, prod
from pathlib import Path

import torch

from workloads.bench import Bench
from workloads.config.errors import SettingError
from workloads.scaffold.data.dataset import Dataset
from workloads.scaffold.data.obtain import obtain
from workloads.scaffold.preview import check_batch, check_layout
from workloads.scaffold.restart import Checkpoints
from workloads.scaffold.settings import ScaffoldSettings
from workloads.scaffold.trainer import EpochRecord, Trainer, results, write_train_stats
from workloads.scaffold.widening import WidenedConvolutions, lacks_convolutions


def run(bench: Bench, settings: ScaffoldSettings) -> None:
    # torch.compile would leave everything uncompiled under a dispatch mode.
    if settings.torch_compile or not lacks_convolutions(bench.device, bench.precision, settings.bottleneck_edge):
        _run(bench, settings)
        return
    bench.note(f"This CPU has no {bench.precision} convolutions for this model, so they were run in fp32 and rounded.")
    with WidenedConvolutions():
        _run(bench, settings)


def _run(bench: Bench, settings: ScaffoldSettings) -> None:
    check_layout(settings, bench.shards, bench.world_size)
    torch.backends.cudnn.benchmark = settings.autotunes
    if settings.more_determinism:
        torch.use_deterministic_algorithms(True, warn_only=True)
    dataset = _dataset(bench, settings)
    trainer = Trainer(bench, settings, dataset)
    with closing(trainer.learner):
        _train_and_report(bench, settings, trainer, dataset)


def _train_and_report(bench: Bench, settings: ScaffoldSettings, trainer: Trainer, dataset: Dataset) -> None:
    bench.fact(parameters=sum(each.numel() for each in trainer.learner.model.parameters()), training_seed=trainer.seed)
    trainer.warm_up()

    checkpoints = Checkpoints(bench, settings, trainer.learner, dataset.fingerprint)
    history = checkpoints.restore()
    if history:
        _catch_up(bench, trainer, history)
    restored_epochs = len(history)
    if not _reached_target(history, settings):
        _train(bench, settings, trainer, checkpoints, history)
    if not history:
        return
    if len(history) == restored_epochs and not bench.resume_after_epoch:
        raise SettingError(
            f"the checkpoint in {checkpoints.folder} leaves nothing to do: it is at epoch {len(history)}, with a Dice "
            f"of {history[-1].val_dice:.3f}. Raise epochs or workload.target_dice, or set workload.train_from_scratch=1"
        )
    if bench.stopped_by:  # its last epoch may be a part of one, which no total or checkpoint may count as whole
        return
    checkpoints.at_end(history)
    _write_stats(bench, settings, history)
    bench.log(**results(history, settings.era, settings.target_dice))
    if _reached_target(history, settings):
        bench.note(f"Training stopped at epoch {len(history)}, where validation Dice reached {settings.target_dice:g}.")


def _dataset(bench: Bench, settings: ScaffoldSettings) -> Dataset:
    with bench.phase("dataset", timed=False):
        obtained = obtain(
            settings.dataset,
            Path(settings.dataset_dir).expanduser() if settings.dataset_dir else bench.cache_dir / "scaffold",
            bench.progress,
            library=Path(settings.fract_base_dir).expanduser() if settings.fract_base_dir else None,
            from_scratch=settings.datagen_from_scratch,
        )
    dataset = obtained.dataset
    check_batch(settings, bench.world_size // prod(bench.shards), len(dataset.training), len(dataset.validation))
    bench.fact(
        dataset_fingerprint=dataset.fingerprint,
        dataset_bytes=dataset.stored_bytes,
        training_volumes=len(dataset.training),
        validation_volumes=len(dataset.validation),
    )
    for note in obtained.notes:
        bench.note(note)
    return dataset


def _catch_up(bench: Bench, trainer: Trainer, history: list[EpochRecord]) -> None:
    """Repeat, unrecorded, the epochs that are in the record but not in the checkpoint."""
    for epoch in range(len(history) + 1, bench.resume_after_epoch + 1):
        with bench.phase("replay", timed=False):
            started = time.perf_counter()
            history.append(trainer.run_epoch(epoch))
            history[-1].seconds = time.perf_counter() - started


def _train(
    bench: Bench, settings: ScaffoldSettings, trainer: Trainer, checkpoints: Checkpoints, history: list[EpochRecord]
) -> None:
    for epoch in bench.epochs(start=len(history) + 1):
        learning_rate = trainer.learner.learning_rate
        record = trainer.run_epoch(epoch)
        rates = trainer.add_timing(record, bench.end_epoch())
        history.append(record)
        bench.log(
            loss=record.loss,
            train_dice=record.train_dice,
            val_loss=record.val_loss,
            val_dice=record.val_dice,
            learning_rate=learning_rate,
            minibatch_seconds=record.minibatch_seconds,
            **rates,
        )
        if bench.stopped_by:
            break
        _write_stats(bench, settings, history)
        if settings.era == "current" and isnan(record.val_loss):
            raise FloatingPointError(
                f"the validation loss of epoch {epoch} is NaN. Lower workload.starting_learning_rate, "
                "or try another precision"
            )
        checkpoints.after_epoch(history)
        if _reached_target(history, settings):
            break


def _reached_target(history: list[EpochRecord], settings: ScaffoldSettings) -> bool:
    return bool(history) and history[-1].val_dice >= settings.target_dice


def _write_stats(bench: Bench, settings: ScaffoldSettings, history: list[EpochRecord]) -> None:
    if bench.rank == 0:
        write_train_stats(bench.output_dir / "train_stats.csv", history, settings.era)
