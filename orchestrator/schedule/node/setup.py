"""Everything that a node makes ready for one attempt: folders, cores, variables and each rank's request."""

import hashlib
import json
import os
import shutil
import socket
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from orchestrator.common.files import inside
from orchestrator.common.provenance import files_digest
from orchestrator.common.secrets import Scrubber
from orchestrator.common.text import size
from orchestrator.record.run import Environment, RankPlace
from orchestrator.schedule.messages import Order, Prepared
from orchestrator.schedule.node import environment
from orchestrator.schedule.node.cores import CoreLease, physical_core
from orchestrator.schedule.node.python import python_command
from orchestrator.schedule.node.scratch import Scratch, user_dir
from orchestrator.telemetry.inventory import DriverGpu, driver_view
from workloads.config.protocol import RankSpec

LOOPBACK = "127.0.0.1"


class Setup:
    def __init__(self, order: Order, scratch: Scratch, node_variables: dict[str, str]) -> None:
        self.order, self._scratch = order, scratch
        self.folder = scratch.path / order.key
        self.files_dir = self.folder / "files"
        self.files_dir.mkdir(parents=True)
        for name, content in order.files.items():
            path = inside(self.files_dir, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            path.chmod(0o700)
        # Not the sweep's folder itself: one such as /tmp, or a home, is on every node without being shared.
        self.sees_sweep = os.access(Path(order.attempt_dir).parents[1], os.W_OK)
        self.output_dir = Path(order.attempt_dir) if self.sees_sweep else self.folder / "output"
        self.output_dir.mkdir(parents=True, exist_ok=True)
        self.cwd = Path(order.working_dir) if os.access(order.working_dir, os.X_OK) else self.files_dir
        self.program = order.config.workload.program(order.point, self.files_dir)
        once = self.program is not None and self.program.once_per_node
        self.ranks = order.ranks[:1] if once else order.ranks
        self._gpus = self._driver_gpus()
        near = [gpu.near_cores if gpu else [] for gpu in self._gpus] + [[]] * order.ranks_per_node
        self._lease = CoreLease(user_dir() / f"cores-{socket.gethostname()}", order.cores, near[: order.ranks_per_node])
        self.cores = sorted({core for cores in self._lease.by_rank for core in cores})
        self._cores_by_rank = [self.cores] if once else self._lease.by_rank
        self._own_variables = self._trial_variables(node_variables)
        self.variables = node_variables | self._own_variables
        self.scrubber = Scrubber([self.variables, asdict(order.config), os.environ, {"secret": order.secrets}])
        self._kernel_cache = self._kernel_cache_dir()

    @property
    def launcher_command(self) -> list[str]:
        config = self.order.config
        forks = config.cluster.launch == "fork" and not self.program and not environment.pins_threads(self.variables)
        preload = ["--preload"] if forks else []
        return python_command(config.target.python, self._scratch.code, "server") + preload

    @property
    def launcher_cwd(self) -> Path:
        return self._scratch.path if self.cwd == self.files_dir else self.cwd

    def prepared(self) -> Prepared:
        order, probe = self.order, self.order.probe
        device = probe.devices[order.gpus[0]] if order.gpus else None
        known = Environment(
            vendor=probe.vendor if device else "cpu",
            device_model=device.model if device else None,
            device_memory_bytes=device.memory_bytes if device else None,
            driver=probe.driver.driver if device else None,
            runtime=probe.runtime if device else None,
            variables=self.scrubber.value(environment.recorded_variables(self.variables, order.config)),
            cores_per_rank=len(self.cores) / order.ranks_per_node,
            oversubscribed=len(self.cores) < order.ranks_per_node,
            shared_node=order.config.cluster.share_nodes or self._lease.contested,
        )
        places = [
            RankPlace(rank, order.node, f"cuda:{local}" if device else "cpu", self._lease.by_rank[local])
            for local, rank in enumerate(order.ranks)
        ]
        with socket.socket() as unused:
            unused.bind(("", 0))  # the rendezvous needs its port on every address
            return Prepared(places, known, self._notes(), unused.getsockname()[1])

    def output_pipe(self, rank: int) -> Path:
        return self.folder / f"rank-{rank}.pipe"

    def request(self, rank: int, master_address: str, master_port: int) -> dict[str, Any]:
        local = rank - self.ranks[0]
        variables = self._own_variables | self._torchrun_variables(local, master_address, master_port)
        if self._kernel_cache:
            caches = environment.kernel_cache_variables(self._kernel_cache / f"rank-{local}")
            variables = caches | variables
        cores = self._cores_by_rank[local]
        request = {"rank": rank, "output": str(self.output_pipe(rank)), "variables": variables, "cores": cores}
        request["cwd"] = str(self.cwd)
        return request | ({"argv": self.program.argv} if self.program else {"spec": self._write_spec(rank, cores)})

    def release(self, succeeded: bool) -> None:
        """All but the output, which may still have to be brought home."""
        self._lease.release()
        if succeeded and self._kernel_cache:
            with suppress(OSError):  # what a cold trial compiled is the warm cache, unless there is one
                self._kernel_cache.rename(self._warm_cache_dir())

    def remove(self, trial_succeeded: bool) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if trial_succeeded and (self.order.checkpoint_each_epoch or self.order.resume_after_epoch):
            shutil.rmtree(self._state_dir, ignore_errors=True)  # tens of GiB at scale 8, and nothing will continue

    @property
    def _state_dir(self) -> Path:
        if self.sees_sweep:
            return Path(self.order.state_dir)
        return user_dir() / "state" / hashlib.sha256(self.order.state_dir.encode()).hexdigest()[:16]

    def _driver_gpus(self) -> list[DriverGpu | None]:
        by_address = {gpu.pci_address: gpu for gpu in driver_view().gpus} if self.order.gpus else {}
        return [by_address.get(self.order.probe.devices[gpu].pci_address or "") for gpu in self.order.gpus]

    def _trial_variables(self, node_variables: dict[str, str]) -> dict[str, str]:
        order, config = self.order, self.order.config
        threads = min(len({physical_core(core) for core in cores}) for cores in self._cores_by_rank)
        defaults = {"OMP_NUM_THREADS": str(1 if len(self.cores) < len(self.ranks) else threads)}
        address = order.address if order.point.nodes > 1 else LOOPBACK
        network = environment.interface_variables(address, config.cluster.interface)
        # The node's own choice of interface stands, unless the trial has no need to listen beyond loopback.
        forced = network if config.cluster.interface or order.point.nodes == 1 else {}
        defaults = {name: value for name, value in (defaults | network).items() if name not in node_variables}
        names = environment.gpu_names(node_variables | config.target.env, order.probe.vendor)
        chosen = [names[gpu] if names else str(gpu) for gpu in order.gpus]
        configured = environment.configured_variables(config)
        return (
            defaults
            | forced
            | {"PYTHONUNBUFFERED": "1"}
            | configured
            | environment.visibility(chosen, order.probe.vendor)
        )

    def _torchrun_variables(self, local: int, master_address: str, master_port: int) -> dict[str, str]:
        order, per_node = self.order, len(self.ranks)
        rank, world = order.node_rank * per_node + local, order.point.nodes * per_node
        values = {
            **{"RANK": rank, "ROLE_RANK": rank, "LOCAL_RANK": local, "GROUP_RANK": order.node_rank},
            **{"WORLD_SIZE": world, "ROLE_WORLD_SIZE": world, "LOCAL_WORLD_SIZE": per_node},
            **{"GROUP_WORLD_SIZE": order.point.nodes, "NODE_RANK": order.node_rank, "ROLE_NAME": "default"},
            **{"MASTER_ADDR": master_address, "MASTER_PORT": master_port, "TORCHELASTIC_RUN_ID": order.key},
            **{"TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_MAX_RESTARTS": 0, "SWEEPBENCH_NODE": order.node},
        }
        return {name: str(value) for name, value in values.items()}

    def _write_spec(self, rank: int, cores: list[int]) -> str:
        order, config = self.order, self.order.config
        spec = RankSpec(
            workload=asdict(config.workload),
            output_dir=str(self.output_dir),
            files_dir=str(self.files_dir),
            state_dir=str(self._state_dir),
            on_gpu=bool(order.gpus),
            precision=config.precision,
            shards=order.point.shards,
            epochs=config.epochs,
            seed=config.seed,
            warmup_steps=config.warmup_steps,
            profile=config.profile,
            checkpoint_each_epoch=order.checkpoint_each_epoch,
            resume_after_epoch=order.resume_after_epoch,
            # Our own limits come first: they say which rank is missing, and torch's timeout does not.
            collective_timeout_seconds=max(config.limits.stall_seconds, config.limits.warmup_seconds) + 600,
            cores=cores,
        )
        path = self.folder / f"rank-{rank}.json"
        path.write_text(json.dumps(asdict(spec)))
        return str(path)

    def _warm_cache_dir(self) -> Path:
        """One for each point. Another point's kernels would make a cache look warm that is not."""
        order, config = self.order, self.order.config
        build = [config.target.python, order.probe.torch, environment.configured_variables(config)]
        conditions = [*build, asdict(config.workload), files_digest(order.files), config.precision, order.point.shards]
        digest = hashlib.sha256(json.dumps(conditions, sort_keys=True).encode()).hexdigest()[:16]
        return user_dir() / f"kernels-{digest}"

    def _kernel_cache_dir(self) -> Path | None:
        choice = self.order.config.kernel_cache
        return {"cold": self.folder / "kernels", "warm": self._warm_cache_dir()}.get(choice)

    def _notes(self) -> list[str]:
        order, notes = self.order, []
        if self._lease.contested:
            notes.append(f"Another sweep or Ray node on {order.node} was using some of this trial's cores.")
        if order.config.kernel_cache == "warm" and not self._warm_cache_dir().exists():
            notes.append(f"The warm kernel cache on {order.node} was still empty, so this warm-up was a cold one.")
        wants_gpus = order.config.gpus == "auto" and order.config.target.vendor != "cpu"
        if wants_gpus and order.probe.driver.gpus and not order.probe.devices:
            notes.append(f"The driver on {order.node} sees GPUs and torch does not. See: sweepbench nodes")
        notes += [
            f"GPU {gpu.pci_address} on {order.node} already had another process, holding {size(gpu.memory_used_bytes)}."
            for gpu in self._gpus
            if gpu and gpu.process_ids
        ]
        return notes
