"""The plan's result."""

from dataclasses import dataclass, field
from typing import Any

from workloads.config.settings import Preview, Shards


@dataclass(frozen=True)
class NodeShape:
    """A node as one target sees it. None: not known yet."""

    name: str
    cores: int | None
    gpus: int | None
    vendor: str | None = None  # cpu, cuda or rocm
    device_model: str | None = None
    device_memory_bytes: int | None = None
    memory_bytes: int | None = None
    precisions: tuple[str, ...] | None = None  # that its GPUs support
    labels: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Layout:
    """How a trial lies on one kind of node."""

    nodes: int
    gpus_per_node: int
    ranks_per_node: int
    shards: Shards

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


@dataclass(frozen=True)
class Fit:
    """A layout, and nodes that may carry it together: any `layout.nodes` of them."""

    layout: Layout
    node_names: tuple[str, ...]
    preview: Preview


@dataclass
class Trial:
    id: str  # t1, t2, ... padded to one width, in running order
    repeat: int  # from 0
    params: dict[str, Any]  # swept key: value; for a group, the option's name
    choices: dict[str, str]  # option chosen in each group
    config: dict[str, Any]  # resolved and checked, with every default filled in
    skip_reason: str | None = None
    layout: Layout | None = None  # None until the nodes are known
    preview: Preview = field(default_factory=Preview)
    links: dict[str, str] = field(default_factory=dict)


@dataclass
class Plan:
    name: str  # the experiment's, else the workload's
    overrides: list[str]
    trials: list[Trial]
    files_recorded: bool = False  # its trials take the user's files from the record that it was planned from
