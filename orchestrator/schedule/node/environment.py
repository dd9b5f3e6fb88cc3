"""The environment variables of a node's ranks."""

import ipaddress
import json
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.common.secrets import redact
from orchestrator.plan.schema import TrialConfig

# Whoever changes the environment for Ray's sake leaves the old values here, as JSON.
ORIGINALS_VARIABLE = "SWEEPBENCH_ORIGINAL_VARIABLES"

_CUDA, _HIP, _ROCR = VISIBILITY = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_BEARS_ON_SPEED = (
    *("CUDA_", "CUDNN_", "CUBLAS", "NVIDIA_TF32", "HIP_", "HIPBLAS", "ROCR_", "ROCM_", "ROCBLAS_", "HSA_", "MIOPEN_"),
    *("AMD_", "GPU_", "NCCL_", "RCCL_", "GLOO_", "FI_", "UCX_", "TORCH", "PYTORCH_", "TRITON_", "XLA_", "SCAFFOLD_"),
    *("OMP_", "KMP_", "MKL_", "OPENBLAS_", "ONEDNN_", "DNNL_", "MALLOC_", "LD_PRELOAD", "LD_LIBRARY_PATH"),
)
_THREAD_PINNING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_KERNEL_CACHES = {
    "MIOPEN_USER_DB_PATH": "miopen-db",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "CUDA_CACHE_PATH": "cuda",
    "PYTORCH_KERNEL_CACHE_PATH": "torch",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
}


def node_environment() -> dict[str, str]:
    """As it was when Ray was started here. A worker's own has had its GPUs hidden and its threads set to one."""
    variables = dict(os.environ)
    with suppress(psutil.Error, StopIteration):
        variables = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet").environ()
    variables |= json.loads(variables.pop(ORIGINALS_VARIABLE, "{}"))
    if "/ray/core/libjemalloc" in (variables.get("LD_PRELOAD") or ""):
        del variables["LD_PRELOAD"]
    return {name: value for name, value in variables.items() if value is not None and not name.startswith("RAY_")}


def configured_variables(config: TrialConfig) -> dict[str, str]:
    return config.target.env | config.env.preset | config.env.vars


def gpu_names(variables: Mapping[str, str], vendor: str | None) -> list[str] | None:
    """The GPUs that these variables leave, as the lowest layer of the driver names them. None: all."""
    if vendor == "cuda":
        return _listed(variables.get(_CUDA))
    outer, inner = _listed(variables.get(_ROCR)), _listed(variables.get(_HIP, variables.get(_CUDA)))
    # HIP's list indexes what ROCR's leaves, but Slurm sets both to the same physical numbers.
    if outer is None or inner is None or outer == inner:
        return inner if outer is None else outer
    return [outer[int(entry)] for entry in inner if entry.isdecimal() and int(entry) < len(outer)]


def visibility(names: list[str], vendor: str | None) -> dict[str, str]:
    """Values of all three variables under which a process sees exactly these GPUs."""
    physical = ",".join(names)
    if vendor != "rocm":
        return dict.fromkeys(VISIBILITY, physical)
    in_order = ",".join(map(str, range(len(names))))
    return {_ROCR: physical, _HIP: in_order, _CUDA: in_order}


def consistent_visibility(variables: Mapping[str, str], vendor: str | None) -> dict[str, str]:
    """These variables, with the three that hide GPUs respelt so that every library reads them as they were meant."""
    vendor = vendor or ("rocm" if _ROCR in variables else None)
    names = gpu_names(variables, vendor)
    return dict(variables) | ({} if names is None else visibility(names, vendor))


def pins_threads(variables: Mapping[str, str]) -> bool:
    """OpenMP picks its threads' cores when it is loaded, so forked ranks would all pick their parent's."""
    return any(variables.get(name, "").lower() not in ("", "false", "none", "disabled") for name in _THREAD_PINNING)


def interface_variables(address: str, chosen: str | None) -> dict[str, str]:
    """Left alone, gloo and NCCL take the interface of the host name, which is often loopback or a container bridge."""
    interface = chosen or _interface_of(address)
    return {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"} if interface else {}


def kernel_cache_variables(folder: Path) -> dict[str, str]:
    for name in _KERNEL_CACHES.values():
        (folder / name).mkdir(parents=True, exist_ok=True)
    return {variable: str(folder / name) for variable, name in _KERNEL_CACHES.items()}


def recorded_variables(variables: Mapping[str, str], config: TrialConfig) -> dict[str, str]:
    configured = configured_variables(config)
    return redact(
        {name: variables[name] for name in sorted(variables) if name in configured or name.startswith(_BEARS_ON_SPEED)}
    )


def _listed(listing: str | None) -> list[str] | None:
    return None if listing is None else [entry.strip() for entry in listing.split(",") if entry.strip()]


def _interface_of(address: str) -> str | None:
    with suppress(OSError, ValueError):
        wanted = ipaddress.ip_address(socket.getaddrinfo(address, None)[0][4][0])
        if wanted.is_loopback:
            return "lo"
        for interface, entries in psutil.net_if_addrs().items():
            if any(entry.address.partition("%")[0] == str(wanted) for entry in entries):
                return interface
    return None
