"""Giving each rank its own cores, near its GPU. Ray counts cores but does not say which."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from orchestrator.common.files import try_lock


class CoreLease:
    """Cores held through lock files, so that Ray nodes and sweeps on one machine keep out of each other's way."""

    def __init__(self, lock_dir: Path, count: int, near: list[list[int]]) -> None:
        """`near` has, for each rank, the cores that it would rather have."""
        lock_dir.mkdir(exist_ok=True)
        self._lock_dir = lock_dir
        self._held: dict[int, int] = {}
        self.contested = False
        allowed = sorted(os.sched_getaffinity(0), key=lambda core: (physical_core(core), core))
        if count < len(near):
            self.by_rank = [self._take(count, [], allowed, set())] * len(near)
            return
        taken: set[int] = set()
        self.by_rank = [self._take(count // len(near), cores, allowed, taken) for cores in near]

    def release(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])

    def _take(self, count: int, near: list[int], allowed: list[int], taken: set[int]) -> list[int]:
        candidates = sorted((core for core in allowed if core not in taken), key=lambda core: core not in near)
        cores: list[int] = []
        for core in candidates:
            if len(cores) < count and self._lock(core):
                cores.append(core)
        if len(cores) < count:
            self.contested = True
            cores += [core for core in candidates if core not in cores][: count - len(cores)]
        taken.update(cores)
        return sorted(cores or allowed)

    def _lock(self, core: int) -> bool:
        descriptor = os.open(self._lock_dir / str(core), os.O_RDWR | os.O_CREAT, 0o600)
        if not try_lock(descriptor):
            os.close(descriptor)
            return False
        self._held[core] = descriptor
        return True


@cache
def physical_core(core: int) -> int:
    """The lowest number among the hardware threads that share this one's core."""
    with suppress(OSError, ValueError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
        return int(siblings.replace("-", ",").split(",")[0])
    return core
