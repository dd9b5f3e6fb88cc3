"""Runs a one-device network on shards of its input, with data-parallel replicas on top."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn

from workloads.sharding.gradients import GradientReducer, copy_from_first_rank
from workloads.sharding.halo import Halo, Section
from workloads.sharding.kernels import make_kernels
from workloads.sharding.mesh import Mesh
from workloads.sharding.recompute import saving_recipes
from workloads.sharding.rewrite import Rewriter


class ShardedNetwork(nn.Module):
    """Maps this rank's shard of the input to its shard of the output. Made by `parallelize`."""

    def __init__(self, rewriter: Rewriter) -> None:
        super().__init__()
        self.module = rewriter.model
        self._memory_format = rewriter.halo.memory_format
        # The bound method alone, so that parameters are not listed a second time.
        self._run = rewriter.rewrite().forward
        self._reducer = None
        if rewriter.mesh.ranks > 1:
            self._reducer = GradientReducer(self.module, rewriter.mesh, rewriter.halo.section)

    def forward(self, shard_NCDHW: Tensor) -> Tensor:
        device = shard_NCDHW.device.type
        # The layers compute in the precision of their input, so one cast does autocast's work.
        if torch.is_autocast_enabled(device):
            shard_NCDHW = shard_NCDHW.to(torch.get_autocast_dtype(device))
        with torch.autocast(device, enabled=False), saving_recipes():
            output: Tensor = self._run(shard_NCDHW.contiguous(memory_format=self._memory_format))
        if self._reducer is not None:
            self._reducer.watch(output)
        return output

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes inside only accumulate. The first one after it reduces them all."""
        if self._reducer is None:
            yield
            return
        was_enabled, self._reducer.enabled = self._reducer.enabled, False
        try:
            yield
        finally:
            self._reducer.enabled = was_enabled


def parallelize(
    model: nn.Module,
    mesh: Mesh,
    *,
    activation_checkpointing: bool = False,
    channels_last: bool = True,
    compile: bool = False,
    section: Section | None = None,
) -> ShardedNetwork:
    """Shard `model`, which must be on its device already. Every rank must call this.

    The result shares the model's parameters and buffers, which take rank 0's values. When backward
    returns, their gradients are summed over shards and averaged over replicas.

    `section(name)` is entered around each wait for other ranks, with the name "halo",
    "norm_statistics" or "gradient_reduction".
    """
    memory_format = torch.channels_last_3d if channels_last else torch.contiguous_format
    for parameter in model.parameters():
        if parameter.dim() == 5:
            parameter.data = parameter.data.to(memory_format=memory_format)
    halo = Halo(mesh, memory_format, section or nullcontext)
    kernels = make_kernels(compiled=compile)
    network = ShardedNetwork(Rewriter(model, mesh, halo, kernels, activation_checkpointing))
    if mesh.ranks > 1:
        copy_from_first_rank([*model.parameters(), *model.buffers()])
    return network
