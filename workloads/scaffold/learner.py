"""The sharded network with its optimiser and schedule: all that training changes."""

from typing import Any

import torch
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts, ReduceLROnPlateau

from workloads.bench import Bench
from workloads.scaffold.data.loader import Batch
from workloads.scaffold.objective import Objective, Scores
from workloads.scaffold.settings import ScaffoldSettings
from workloads.scaffold.unet import UNet
from workloads.sharding.mesh import Mesh
from workloads.sharding.parallel import parallelize

_OPTIMIZERS = {"ADAM": torch.optim.Adam, "SGD": torch.optim.SGD, "RMSprop": torch.optim.RMSprop}
_MAX_GRADIENT_NORM = 1.0
_PLATEAU_EPOCHS = 25

Scheduler = CosineAnnealingWarmRestarts | ReduceLROnPlateau


class Learner:
    def __init__(self, bench: Bench, settings: ScaffoldSettings, mesh: Mesh, objective: Objective, seed: int) -> None:
        self._bench = bench
        self._settings = settings
        self._objective = objective
        self._seed = seed
        self.model = self._initial_model().to(bench.device)
        self._network = parallelize(
            self.model,
            mesh,
            activation_checkpointing=settings.activation_checkpointing,
            channels_last=settings.channels_last,
            compile=settings.torch_compile,
            section=bench.communication,
        )
        self._start_optimizing()

    @property
    def learning_rate(self) -> float:
        return self._optimizer.param_groups[0]["lr"]

    def train(self, batch: Batch) -> Scores:
        if not self._network.training:
            self._network.train()
        scores = self._score(batch, validating=False)
        self._scaler.scale(scores.loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_GRADIENT_NORM)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return scores

    @torch.no_grad()
    def validate(self, batch: Batch) -> Scores:
        if self._network.training:
            self._network.eval()
        return self._score(batch, validating=True)

    def adjust_rate(self, validation_dice: float) -> None:
        if isinstance(self._scheduler, ReduceLROnPlateau):
            self._scheduler.step(validation_dice)
        elif self._scheduler is not None:
            self._scheduler.step()

    def start_over(self) -> None:
        """Undo all training. The weights are drawn again, which spares warm-up from holding a copy of them."""
        self._optimizer.state.clear()  # a scheduler leaves its optimiser in a cycle, which would hold this memory
        self._start_optimizing()
        self.model.load_state_dict(self._initial_model().state_dict())

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])

    def _parts(self) -> dict[str, Any]:
        parts = {"model": self.model, "optimizer": self._optimizer, "scaler": self._scaler}
        return parts if self._scheduler is None else {**parts, "scheduler": self._scheduler}

    def _score(self, batch: Batch, *, validating: bool) -> Scores:
        batch = batch.to(self._bench.device)
        with self._bench.autocast():
            logits_NKDHW = self._network(batch.volume_NCDHW)
        return self._objective(logits_NKDHW, batch.labels_NDHW, validating=validating)

    def _initial_model(self) -> UNet:
        """Drawn on the CPU, so that one seed gives the same weights on every kind of device."""
        settings = self._settings
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self._seed)
            return UNet(
                settings.classes,
                settings.poolings,
                settings.base_channels,
                norm="batch" if settings.era == "report" else "group",
                groups=settings.group_norm_groups,
            )

    def _start_optimizing(self) -> None:
        settings = self._settings
        self._optimizer = _OPTIMIZERS[settings.optimizer](self.model.parameters(), lr=settings.starting_learning_rate)
        self._scheduler = scheduler_for(self._optimizer, settings)
        self._scaler = self._bench.grad_scaler()


def scheduler_for(optimizer: torch.optim.Optimizer, settings: ScaffoldSettings) -> Scheduler | None:
    if settings.disable_scheduler:
        return None
    if settings.era == "report":
        return ReduceLROnPlateau(optimizer, mode="max", patience=_PLATEAU_EPOCHS)
    return CosineAnnealingWarmRestarts(optimizer, settings.T_0, settings.T_mult, settings.min_learning_rate)
