"""The nodes of a Ray cluster, each with our agent on it."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.common.errors import UserError
from orchestrator.common.secrets import redact_text
from orchestrator.plan.schema import TargetSettings
from orchestrator.plan.trial import NodeShape
from orchestrator.schedule.control import Control
from orchestrator.schedule.messages import Probe
from orchestrator.schedule.node.agent import NodeAgent
from orchestrator.schedule.waiting import results
from workloads.config.errors import Unsupported

_AGENT_CALLS = 1024  # at once: each running trial keeps one open
_PROBE_SECONDS = 900
_CLOSE_SECONDS = 10


@dataclass(eq=False)
class Node:
    id: str
    name: str
    address: str
    cpus: int
    gpus: int
    labels: dict[str, str]
    agent: Any = None
    probes: dict[str, Probe] = field(default_factory=dict)

    def probe(self, target: TargetSettings) -> Probe:
        return self.probes[_view_of(target)]

    def cores(self, target: TargetSettings) -> int:
        return min(self.cpus, self.probe(target).cores)


class Inventory:
    def __init__(self, working_dir: str, control: Control, *, always_ask_torch: bool = False) -> None:
        self._working_dir, self._control, self._always_ask_torch = working_dir, control, always_ask_torch
        self._agent_class = ray.remote(NodeAgent)
        self._failed_probes: Counter[str] = Counter()
        self.nodes: dict[str, Node] = {}  # by name
        self.refresh()

    def refresh(self) -> bool:
        """Whether nodes have come or gone. One without CPUs, as a head often is, takes no trials."""
        alive = {
            entry["NodeID"]: entry for entry in ray.nodes() if entry["Alive"] and entry["Resources"].get("CPU", 0) >= 1
        }
        known = {node.id: node for node in self.nodes.values() if node.id in alive}
        if len(known) == len(self.nodes) == len(alive):
            return False
        self.nodes = {node.name: node for node in known.values()}
        hosts = Counter(entry["NodeManagerHostname"] for entry in alive.values())
        for node_id in sorted(alive.keys() - known.keys(), key=lambda node_id: alive[node_id]["NodeManagerAddress"]):
            entry = alive[node_id]
            host, address, resources = entry["NodeManagerHostname"], entry["NodeManagerAddress"], entry["Resources"]
            name = host if hosts[host] == 1 else address
            name += f"-{node_id[:6]}" if name in self.nodes else ""
            labels = dict(entry.get("Labels") or {})
            self.nodes[name] = Node(node_id, name, address, int(resources["CPU"]), int(resources.get("GPU", 0)), labels)
        return True

    def replace_agent(self, node: Node) -> None:
        """Its agent is gone. If the node is not, it gets a new one when it is next probed."""
        if node.agent is not None:
            ray.kill(node.agent)
        node.agent, node.probes = None, {}

    def probed(self, target: TargetSettings) -> list[Node]:
        """The nodes with the target's labels, each probed through its Python."""
        view = _view_of(target)
        nodes = [node for node in self.nodes.values() if target.labels.items() <= node.labels.items()]
        unprobed = [node for node in nodes if view not in node.probes]
        calls = [
            self._agent(node).probe.remote(target, self._working_dir, self._ask_torch(node, target))
            for node in unprobed
        ]
        for node, answer in zip(unprobed, results(calls, _PROBE_SECONDS, self._control), strict=True):
            if isinstance(answer, Probe):
                node.probes[view] = answer
            else:
                self._probe_failed(node, answer)
        return [node for node in nodes if view in node.probes and node.name in self.nodes]

    def shapes(self, target: TargetSettings) -> list[NodeShape]:
        """What the plan needs to know. Raises Unsupported if the target's Python works on no node."""
        probed = self.probed(target)
        usable = [node for node in probed if not node.probe(target).problem]
        if probed and not usable:
            python = redact_text(target.python or "Ray's Python")
            raise Unsupported(
                f"target={target.name}: {python} fails on {probed[0].name}: {probed[0].probe(target).problem}"
            )
        unlabelled = (node for node in self.nodes.values() if not target.labels.items() <= node.labels.items())
        return [
            *(_shape(node, target) for node in usable),
            *(NodeShape(node.name, node.cpus, node.gpus, labels=node.labels) for node in unlabelled),
        ]

    def close(self) -> None:
        agents = [node.agent for node in self.nodes.values() if node.agent is not None]
        with suppress(RayError):
            results([agent.close.remote() for agent in agents], _CLOSE_SECONDS)
            for agent in agents:
                ray.kill(agent)

    def _ask_torch(self, node: Node, target: TargetSettings) -> bool:
        """Loading torch takes seconds, and on a node without GPUs it has nothing to tell."""
        return self._always_ask_torch or (node.gpus > 0 and target.vendor != "cpu")

    def _agent(self, node: Node) -> Any:
        if node.agent is None:
            here = NodeAffinitySchedulingStrategy(node.id, soft=False)
            node.agent = self._agent_class.options(
                num_cpus=0, max_concurrency=_AGENT_CALLS, scheduling_strategy=here
            ).remote()
        return node.agent

    def _probe_failed(self, node: Node, error: BaseException) -> None:
        self.replace_agent(node)
        self._failed_probes[node.id] += 1
        if "in its creation task" in str(error) or isinstance(error, ray.exceptions.RayTaskError):
            raise UserError(f"sweepbench cannot run on node {node.name}: {str(error).strip().splitlines()[-1]}")
        if self._failed_probes[node.id] == 1:
            self._control.notify(f"Node {node.name} does not answer, and is left out.")


def _view_of(target: TargetSettings) -> str:
    return repr((target.python, sorted(target.env.items()), target.vendor == "cpu"))


def _shape(node: Node, target: TargetSettings) -> NodeShape:
    probe = node.probe(target)
    devices = probe.devices[: node.gpus]
    sizes = [device.memory_bytes for device in devices if device.memory_bytes]
    known = [set(device.precisions) for device in devices if device.precisions is not None]
    return NodeShape(
        name=node.name,
        cores=node.cores(target),
        gpus=len(devices),
        vendor=probe.vendor if devices else "cpu",
        device_model=" + ".join(sorted({device.model for device in devices if device.model})) or None,
        device_memory_bytes=min(sizes, default=None),
        memory_bytes=probe.memory_bytes,
        precisions=tuple(sorted(set.intersection(*known))) if known else None,
        labels=node.labels,
    )
