"""Sums gradients over shards and averages them over replicas, while backward still runs.

Large gradients are reduced where they lie, so there is no second copy of them in buckets, and no
bucket view whose strides could differ from theirs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn

from workloads.sharding.halo import Section, flat_view
from workloads.sharding.mesh import Mesh

# Smaller gradients travel together, since a collective's latency would outweigh copying them.
_MESSAGE_BYTES = 2**21


@dataclass(frozen=True)
class _Message:
    request: dist.Work
    values: Tensor
    copied_from: Sequence[Tensor]


class GradientReducer:
    """Every rank runs the same graph, so gradients come, and are sent, in the same order on all."""

    def __init__(self, model: nn.Module, mesh: Mesh, section: Section) -> None:
        self.enabled = True
        self._model = model
        self._mesh = mesh
        self._section = section
        self._in_backward = False
        self._holds_totals = False
        self._small: list[Tensor] = []
        self._messages: list[_Message] = []
        self._parameters = [each for each in model.parameters() if each.requires_grad]
        for parameter in self._parameters:
            parameter.register_post_accumulate_grad_hook(self._on_gradient)

    def watch(self, output: Tensor) -> None:
        """Reduce the gradients of the backward pass that comes through `output`."""
        self._in_backward, self._small, self._messages = False, [], []
        if output.requires_grad:
            output.register_hook(self._begin)

    def _begin(self, _: Tensor) -> None:
        if self._in_backward:
            return
        self._in_backward = True
        torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        if self._holds_totals:
            # Every shard holds the earlier passes' total, which the next sum must count once.
            for parameter in self._parameters:
                if parameter.grad is not None:
                    parameter.grad.div_(self._mesh.shard_count)
            self._holds_totals = False

    def _on_gradient(self, parameter: Tensor) -> None:
        if not (self.enabled and self._in_backward) or parameter.grad is None:
            return
        gradient = flat_view(parameter.grad)
        if gradient.nbytes >= _MESSAGE_BYTES:
            self._send(gradient, copied_from=())
            return
        self._small.append(gradient)
        if sum(each.nbytes for each in self._small) >= _MESSAGE_BYTES:
            self._send_small()

    def _send_small(self) -> None:
        small, self._small = self._small, []
        if small:
            self._send(torch.cat(small), copied_from=small)

    def _send(self, values: Tensor, copied_from: Sequence[Tensor]) -> None:
        if self._mesh.replicas > 1:
            values.div_(self._mesh.replicas)
        self._messages.append(_Message(dist.all_reduce(values, async_op=True), values, copied_from))

    def _finish(self) -> None:
        self._in_backward = False
        if not self.enabled:
            return
        self._send_small()
        messages, self._messages = self._messages, []
        with self._section("gradient_reduction"):
            for message in messages:
                message.request.wait()
            if self._mesh.replicas > 1:
                # Running statistics drift apart between replicas, and a checkpoint holds rank 0's.
                copy_from_first_rank(list(self._model.buffers()))
        for message in messages:
            _scatter(message.values, message.copied_from)
        self._holds_totals = True


def copy_from_first_rank(tensors: Sequence[Tensor]) -> None:
    """Give dense tensors the values that they have on rank 0."""
    small: dict[torch.dtype, list[Tensor]] = {}
    for row in (flat_view(tensor.detach()) for tensor in tensors):
        if row.nbytes >= _MESSAGE_BYTES:
            dist.broadcast(row, 0)
        else:
            small.setdefault(row.dtype, []).append(row)
    for rows in small.values():
        values = torch.cat(rows)
        dist.broadcast(values, 0)
        _scatter(values, rows)


def _scatter(values: Tensor, rows: Sequence[Tensor]) -> None:
    if rows:
        torch._foreach_copy_(list(rows), values.split([len(row) for row in rows]))
