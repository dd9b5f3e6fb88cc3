"""Exchange of the one-voxel shell around a shard, in a single round with all neighbours."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.distributed as dist
from torch import Tensor

from workloads.sharding.mesh import Mesh, Triple

Section = Callable[[str], AbstractContextManager[object]]
Index = tuple[slice, ...]

_ALL = slice(None)
_BORDER = {-1: slice(0, 1), 0: _ALL, 1: slice(-1, None)}


@dataclass(frozen=True)
class Neighbour:
    rank: int
    offset: Triple

    def place(self, margins: Triple = (0, 0, 0)) -> Index:
        """The outermost voxels towards this neighbour, in a tensor grown by `margins` on both ends."""
        spatial = (
            slice(1, -1) if margin and not step else _BORDER[step]
            for step, margin in zip(self.offset, margins, strict=True)
        )
        return (_ALL, _ALL, *spatial)


@dataclass(frozen=True)
class Face:
    """The plane just outside one side of the shard.

    An edge or a corner joins the face of the first axis on which it lies outside the shard, so
    each voxel of the shell is in exactly one face.
    """

    dim: int
    is_low: bool
    margins: Triple  # 1 along each axis on which the plane is longer, to hold edges and corners
    neighbours: tuple[Neighbour, ...]

    @property
    def padding(self) -> list[int]:
        """What a 3x3 convolution of the plane needs to come out as large as the shard's side."""
        return [1 - margin for dim, margin in enumerate(self.margins, 2) if dim != self.dim]

    def side(self, tensor: Tensor) -> Tensor:
        """The outermost plane on this side, of a shard or of a 3x3x3 kernel."""
        return tensor.select(self.dim, 0 if self.is_low else -1)


class Halo:
    """Who holds the voxels around this rank's shard, and the transfers that fetch them."""

    def __init__(self, mesh: Mesh, memory_format: torch.memory_format, section: Section) -> None:
        self.memory_format = memory_format
        self.section = section
        self.group = mesh.group
        self.neighbours = [Neighbour(rank, offset) for offset, rank in mesh.neighbours().items()]
        self.margins = _margins(mesh, first_axis=0)
        self.faces = _faces(mesh, self.neighbours)

    def send_borders(self, parts_NCDHW: Sequence[Tensor]) -> Transfer:
        """Start to swap the borders of a shard, whose channels may lie in several tensors."""
        parts = [part.detach() for part in parts_NCDHW]
        borders = {each: torch.cat([part[each.place()] for part in parts], 1) for each in self.neighbours}
        return Transfer(self, borders)

    def empty(self, shape: Sequence[int], like: Tensor) -> Tensor:
        return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=self.memory_format)


class Transfer:
    """One message to and from each neighbour, under way from the moment that it is made.

    NCCL has no tags and matches messages by order. That is safe here: a pair of ranks swaps one
    message per transfer, and every rank of the group starts the same transfers in the same order.
    """

    def __init__(self, halo: Halo, outgoing: dict[Neighbour, Tensor]) -> None:
        self._section = halo.section
        self._sent = {each: values.contiguous(memory_format=halo.memory_format) for each, values in outgoing.items()}
        self._inbox = {each: halo.empty(values.shape, like=values) for each, values in outgoing.items()}
        operations = [
            dist.P2POp(operation, flat_view(buffers[each]), each.rank, halo.group)
            for each in halo.neighbours
            for operation, buffers in ((dist.irecv, self._inbox), (dist.isend, self._sent))
        ]
        self._requests = dist.batch_isend_irecv(operations) if operations else []

    @cached_property
    def received(self) -> dict[Neighbour, Tensor]:
        """Waits for the messages. On a GPU it is the stream that waits, not the host."""
        if self._requests:
            with self._section("halo"):
                for request in self._requests:
                    request.wait()
        self._sent, self._requests = {}, []
        return self._inbox

    def add_to_borders(self, parts_NCDHW: Sequence[Tensor]) -> None:
        """Add what the neighbours sent to the voxels next to them: the reverse of `send_borders`."""
        widths = [part.shape[1] for part in parts_NCDHW]
        for neighbour, values in self.received.items():
            for part, share in zip(parts_NCDHW, values.split(widths, 1), strict=True):
                part[neighbour.place()].add_(share)


def flat_view(dense: Tensor) -> Tensor:
    """A tensor's memory as one contiguous row, which every back end accepts."""
    return dense.as_strided((dense.numel(),), (1,))


def _margins(mesh: Mesh, first_axis: int) -> Triple:
    depth, height, width = (int(axis >= first_axis and count > 1) for axis, count in enumerate(mesh.shards))
    return depth, height, width


def _faces(mesh: Mesh, neighbours: list[Neighbour]) -> list[Face]:
    faces = []
    for axis in range(3):
        for step in (-1, 1):
            holders = tuple(each for each in neighbours if each.offset[axis] == step and not any(each.offset[:axis]))
            if holders:
                faces.append(Face(axis + 2, step < 0, _margins(mesh, first_axis=axis + 1), holders))
    return faces
