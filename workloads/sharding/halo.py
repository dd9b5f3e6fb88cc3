"""Exchange of the one-voxel shell around a shard, in a single round with all neighbours.

The shell is put together as at most six planes, the faces. An edge or a corner joins the face of
the first axis on which it lies outside the shard, so each voxel of the shell is in exactly one.
"""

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
class Piece:
    """What is swapped with one neighbour. Both indices are for tensors of five axes."""

    rank: int
    in_shard: Index
    in_face: Index


@dataclass(frozen=True)
class Face:
    """The plane just outside one side of the shard."""

    dim: int
    is_low: bool
    margins: Triple  # 1 along each axis on which the plane is longer, to hold edges and corners
    pieces: tuple[Piece, ...]

    @property
    def padding(self) -> list[int]:
        """What a 3x3 convolution of the plane needs to come out as large as the shard's side."""
        return [1 - margin for dim, margin in enumerate(self.margins, 2) if dim != self.dim]

    def side(self, tensor: Tensor) -> Tensor:
        """The outermost plane on this side, of a shard or of a 3x3x3 kernel."""
        return tensor.select(self.dim, 0 if self.is_low else -1)


class Halo:
    """The faces of one rank's shard, and the transfers that fill them."""

    def __init__(self, mesh: Mesh, memory_format: torch.memory_format, section: Section) -> None:
        self.memory_format = memory_format
        self.section = section
        self.group = mesh.group
        self.faces = _faces(mesh)
        self.pieces = [piece for face in self.faces for piece in face.pieces]

    def send_borders(self, parts_NCDHW: Sequence[Tensor]) -> Transfer:
        """Start to swap the borders of a shard, whose channels may lie in several tensors."""
        parts = [part.detach() for part in parts_NCDHW]
        borders = [torch.cat([part[piece.in_shard] for part in parts], 1) for piece in self.pieces]
        return Transfer(self, borders)

    def assemble(self, transfer: Transfer, extents: Sequence[int]) -> list[Tensor]:
        """The faces as tensors of four axes, with zeros where the volume ends."""
        arrived = iter(transfer.received)
        planes = []
        for face in self.faces:
            pieces = [next(arrived) for _ in face.pieces]
            plane = pieces[0]
            if any(face.margins):
                shape = [*plane.shape[:2]]
                shape += [size + 2 * m for size, m in zip(extents, face.margins, strict=True)]
                shape[face.dim] = 1
                plane = self.empty(shape, like=plane).zero_()
                for piece, values in zip(face.pieces, pieces, strict=True):
                    plane[piece.in_face] = values
            planes.append(plane.squeeze(face.dim))
        return planes

    def send_back(self, face_gradients: Sequence[Tensor]) -> Transfer:
        """Start to return the faces' gradients to the ranks that own those voxels."""
        outgoing = [
            gradient.unsqueeze(face.dim)[piece.in_face]
            for face, gradient in zip(self.faces, face_gradients, strict=True)
            for piece in face.pieces
        ]
        return Transfer(self, outgoing)

    def add_returned(self, transfer: Transfer, gradients_NCDHW: Sequence[Tensor]) -> None:
        """Add what the neighbours sent back to the borders of this shard's gradient."""
        widths = [gradient.shape[1] for gradient in gradients_NCDHW]
        for piece, returned in zip(self.pieces, transfer.received, strict=True):
            for gradient, share in zip(gradients_NCDHW, returned.split(widths, 1), strict=True):
                gradient[piece.in_shard].add_(share)

    def empty(self, shape: Sequence[int], like: Tensor) -> Tensor:
        return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=self.memory_format)


class Transfer:
    """One message to and from each neighbour, under way from the moment that it is made.

    NCCL has no tags and matches messages by order. That is safe here: a pair of ranks swaps one
    message per transfer, and every rank of the group starts the same transfers in the same order.
    """

    def __init__(self, halo: Halo, outgoing: Sequence[Tensor]) -> None:
        self._section = halo.section
        self._sent = [tensor.contiguous(memory_format=halo.memory_format) for tensor in outgoing]
        self._inbox = [halo.empty(tensor.shape, like=tensor) for tensor in outgoing]
        operations = []
        for piece, sent, inbox in zip(halo.pieces, self._sent, self._inbox, strict=True):
            operations += [
                dist.P2POp(dist.irecv, flat_view(inbox), piece.rank, halo.group),
                dist.P2POp(dist.isend, flat_view(sent), piece.rank, halo.group),
            ]
        self._requests = dist.batch_isend_irecv(operations) if operations else []

    @cached_property
    def received(self) -> list[Tensor]:
        """Waits for the messages. On a GPU it is the stream that waits, not the host."""
        if self._requests:
            with self._section("halo"):
                for request in self._requests:
                    request.wait()
        self._sent, self._requests = [], []
        return self._inbox


def flat_view(dense: Tensor) -> Tensor:
    """A tensor's memory as one contiguous row, which every back end accepts."""
    return dense.as_strided((dense.numel(),), (1,))


def _faces(mesh: Mesh) -> list[Face]:
    neighbours = mesh.neighbours()
    faces = []
    for axis in range(3):
        depth, height, width = (int(a > axis and mesh.shards[a] > 1) for a in range(3))
        margins = (depth, height, width)
        for direction in (-1, 1):
            pieces = tuple(
                _piece(rank, offset, margins)
                for offset, rank in neighbours.items()
                if offset[axis] == direction and not any(offset[:axis])
            )
            if pieces:
                faces.append(Face(axis + 2, direction < 0, margins, pieces))
    return faces


def _piece(rank: int, offset: Triple, margins: Triple) -> Piece:
    in_face = (
        slice(1, -1) if margin and not step else _BORDER[step] for step, margin in zip(offset, margins, strict=True)
    )
    return Piece(rank, (_ALL, _ALL, *(_BORDER[step] for step in offset)), (_ALL, _ALL, *in_face))
