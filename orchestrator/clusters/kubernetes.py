"""cluster=kubernetes: a KubeRay RayJob. The sweep's folder is on a volume that this machine and the pods share."""

import getpass
import json
import os
import re
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from orchestrator.clusters.batch import JOB_VARIABLE, BatchCluster
from orchestrator.clusters.following import JobState
from orchestrator.clusters.programs import ask
from orchestrator.clusters.request import JobRequest, own_options
from orchestrator.clusters.submission import JobPlace
from orchestrator.common.errors import UserError
from orchestrator.journal.folder import SweepFolder
from orchestrator.plan.schema import TrialConfig
from orchestrator.schedule import quiet_ray
from orchestrator.schedule.connection import existing_ray
from orchestrator.schedule.control import Control

_OURS = {"app.kubernetes.io/managed-by": "sweepbench"}
_WORKER = {"sweepbench/worker": "true"}
_QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_GPU_RESOURCES = {"cuda": "nvidia.com/gpu", "rocm": "amd.com/gpu"}
_DIRECTIVES = ("--cpu", "--memory", "--service-account", "--image-pull-secret", "--toleration")
_ENDED_STATES = ("Complete", "Failed", "ValidationFailed")
_HEAD_RESOURCES = {"requests": {"cpu": "2", "memory": "4Gi"}}

Manifest = dict[str, Any]


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        """kubectl would read y and n as booleans, and 1e3 as a number."""
        misread = tag.endswith(":str") and re.fullmatch(r"[yYnN]|[-+.\d].*", value)
        return super().represent_scalar(tag, value, '"' if misread else style)


class KubernetesCluster(BatchCluster):
    script_name = "job.yaml"

    def __init__(self) -> None:
        self._started_at = time.monotonic()

    def check(self, configs: Mapping[str, TrialConfig], out: Path | None) -> None:
        volume = next(iter(configs.values())).cluster.volume_path
        if volume and not (out or Path.cwd()).resolve().is_relative_to(volume):
            raise UserError(
                f"the sweep's folder must be on the shared volume, under cluster.volume_path={volume}. "
                "Work in a folder there, or name one with --out."
            )
        super().check(configs, out)

    def script(self, request: JobRequest, place: JobPlace) -> str:
        _require_complete(request)
        return yaml.dump(_ray_job(request, place), Dumper=_Dumper, sort_keys=False, explicit_start=True, width=120)

    def rehearse(self, request: JobRequest, place: JobPlace) -> None:
        ask("kubectl", "create", "--dry-run=server", "--filename=-", text=self.script(request, place))

    def submit(self, request: JobRequest, place: JobPlace, script: str) -> str:
        """The secrets go in a Secret that the job owns, so that deleting the job deletes them."""
        job = json.loads(ask("kubectl", "create", "--filename=-", "--output=json", text=script))
        if secrets := request.secrets():
            owner = {key: job[key] for key in ("apiVersion", "kind")}
            owner |= {"name": place.name, "uid": job["metadata"]["uid"]}
            metadata = {
                "name": _secret_name(place),
                "namespace": job["metadata"]["namespace"],
                "ownerReferences": [owner],
            }
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": secrets}
            ask("kubectl", "create", "--filename=-", text=json.dumps(secret))
        return place.name

    def states(self, names: list[str], folder: SweepFolder) -> dict[str, JobState]:
        selector = "--selector=" + ",".join(f"{key}={value}" for key, value in _OURS.items())
        listed = json.loads(ask("kubectl", "get", "rayjobs.ray.io", selector, "--output=json", *_namespace(folder)))
        states = {}
        for job in listed["items"]:
            name, status = job["metadata"]["name"], job.get("status", {})
            stage = status.get("jobDeploymentStatus") or "New"
            ended = stage in _ENDED_STATES
            text = stage.lower() + (f": {status['message'][:500]}" if ended and status.get("message") else "")
            states[name] = JobState(name, not ended, text)
        return {name: states[name] for name in names if name in states}

    def cancel(self, state: JobState, folder: SweepFolder) -> None:
        # In the foreground, the job stays listed until its pods are gone.
        options = ["--cascade=foreground", "--wait=false", "--ignore-not-found", *_namespace(folder)]
        ask("kubectl", "delete", "rayjobs.ray.io", state.id, *options)

    def seconds_left(self, asked_seconds: int | None) -> float | None:
        return None if asked_seconds is None else asked_seconds - (time.monotonic() - self._started_at)

    def connect(self, labels: dict[str, str], control: Control) -> AbstractContextManager[None]:
        """KubeRay has started Ray, from one image on every node."""
        return existing_ray(os.environ.get("RAY_ADDRESS") or "auto", ship_code=False)


def _namespace(folder: SweepFolder) -> list[str]:
    namespace = folder.trials[0].config["cluster"].get("namespace")
    return [f"--namespace={namespace}"] if namespace else []


def _secret_name(place: JobPlace) -> str:
    return f"{place.name}-variables"


def _require_complete(request: JobRequest) -> None:
    cluster, settings, vendor = request.cluster, request.settings, request.target.vendor
    if not settings.image:
        raise UserError("cluster=kubernetes needs cluster.image: a container image that has sweepbench and torch.")
    if not cluster.volume_claim or not Path(cluster.volume_path or "").is_absolute():
        raise UserError(
            "cluster=kubernetes needs cluster.volume_claim and an absolute cluster.volume_path: a ReadWriteMany "
            "volume for the sweep's folder, and where it is mounted on this machine."
        )
    if settings.account or settings.modules:
        raise UserError("cluster.account and cluster.modules have no meaning on Kubernetes. Leave them out.")
    gpus = request.gpus(None)
    if gpus is None and vendor in _GPU_RESOURCES:
        raise UserError("gpus=auto cannot be asked of Kubernetes. Set gpus=N.")
    if gpus and vendor not in _GPU_RESOURCES:
        raise UserError(f"gpus={gpus} on Kubernetes needs the vendor. Add target=cuda or target=rocm.")
    for name, value in own_options(settings, {}, ""):
        if name not in _DIRECTIVES or not value:
            raise UserError(f"cluster.directives: Kubernetes takes {', '.join(_DIRECTIVES)}, each with a value.")


def _ray_job(request: JobRequest, place: JobPlace) -> Manifest:
    cluster, queue = request.cluster, request.settings.partition
    metadata = {"name": place.name, "labels": _OURS | ({_QUEUE_LABEL: queue} if queue else {})}
    store = {"object-store-memory": str(quiet_ray.OBJECT_STORE_BYTES)}
    workers = {
        "groupName": "workers",
        **dict.fromkeys(("replicas", "minReplicas", "maxReplicas"), request.nodes),
        **({"labels": dict(request.target.labels)} if request.target.labels else {}),
        "rayStartParams": store,
        "template": _worker_pod(request),
    }
    head = {"rayStartParams": store | {"num-cpus": "0", "num-gpus": "0"}, "template": _head_pod(request, place)}
    spec = {
        "entrypoint": "python -u -m orchestrator.clusters.job",
        "shutdownAfterJobFinishes": True,
        # The driver keeps the time limit itself. KubeRay's clock also runs while the pods wait for nodes.
        **({"activeDeadlineSeconds": request.seconds + int(cluster.wait_seconds)} if request.seconds else {}),
        "rayClusterSpec": {
            "rayVersion": version("ray"),
            "authOptions": {"mode": "token"},
            "headGroupSpec": head,
            "workerGroupSpecs": [workers],
        },
    }
    metadata |= {"namespace": cluster.namespace} if cluster.namespace else {}
    return {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": metadata, "spec": spec}


def _head_pod(request: JobRequest, place: JobPlace) -> Manifest:
    container: Manifest = {"resources": _HEAD_RESOURCES}
    if request.secrets():
        container["envFrom"] = [{"secretRef": {"name": _secret_name(place)}}]
    return {"spec": _pod(request, container, {JOB_VARIABLE: str(place.path)})}


def _worker_pod(request: JobRequest) -> Manifest:
    limits = {name: values[-1] for name in ("cpu", "memory") if (values := _values(request, f"--{name}"))}
    if gpus := request.gpus(None):
        limits[_GPU_RESOURCES[request.target.vendor]] = str(gpus)
    pod = _pod(request, {"resources": {"limits": limits}} if limits else {}, {})
    # A trial's nodes must be distinct machines, and no other sweep's.
    apart = {"labelSelector": {"matchLabels": dict(_WORKER)}, "topologyKey": "kubernetes.io/hostname"}
    pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    pod |= {"nodeSelector": dict(request.target.labels)} if request.target.labels else {}
    return {"metadata": {"labels": dict(_WORKER)}, "spec": pod}


def _pod(request: JobRequest, container: Manifest, variables: dict[str, str]) -> Manifest:
    """It runs as the submitter, so that each can write what the other made. That user may be unknown to the image."""
    variables = (
        variables | quiet_ray.CLIENT_VARIABLES | {"RAY_memory_monitor_refresh_ms": "0", "USER": getpass.getuser()}
    )
    common = {
        "name": "ray",
        "image": request.settings.image,
        # Kubernetes expands $(NAME) in a value, and reads $$ as one dollar sign.
        "env": [{"name": name, "value": value.replace("$", "$$")} for name, value in variables.items()],
        "volumeMounts": [{"name": "sweeps", "mountPath": request.cluster.volume_path}],
    }
    pod = {
        "securityContext": {"runAsUser": os.getuid(), "runAsGroup": os.getgid()},
        "serviceAccountName": next(reversed(_values(request, "--service-account")), None),
        "imagePullSecrets": [{"name": name} for name in _values(request, "--image-pull-secret")],
        "tolerations": [{"key": key, "operator": "Exists"} for key in _values(request, "--toleration")],
        "containers": [common | container],
        "volumes": [{"name": "sweeps", "persistentVolumeClaim": {"claimName": request.cluster.volume_claim}}],
    }
    return {key: value for key, value in pod.items() if value}


def _values(request: JobRequest, directive: str) -> list[str]:
    return [value for name, value in own_options(request.settings, {}, "") if name == directive and value]
