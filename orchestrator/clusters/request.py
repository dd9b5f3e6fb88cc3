"""What a sweep asks of a batch system: one job for each target, sized to its largest trial."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields

from orchestrator.common.errors import UserError
from orchestrator.common.secrets import secret_variables
from orchestrator.common.text import counted, number
from orchestrator.plan.config import plain_config
from orchestrator.plan.schema import ClusterSettings, SlurmSettings, TargetSettings, TrialConfig

_TIME = re.compile(r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_OPTION = re.compile(r"(--[A-Za-z][\w-]*)(?:[= ](.*))?|(-[A-Za-z]) *(.+)?", re.ASCII)


@dataclass(frozen=True)
class JobRequest:
    configs: dict[str, TrialConfig]  # by trial id
    target: TargetSettings
    cluster: ClusterSettings
    settings: SlurmSettings  # the target's over the cluster's
    nodes: int

    @property
    def seconds(self) -> int | None:
        return time_seconds(self.settings.time)

    def gpus(self, present: int | None) -> int | None:
        """To ask for on each node, where `present` is what gpus=auto would take. None: all, however many that is."""
        if not self.cluster.request_gpus or self.target.vendor == "cpu":
            return 0
        counts = [present if config.gpus == "auto" else config.gpus for config in self.configs.values()]
        most = max((count for count in counts if count is not None), default=0)
        return None if None in counts and not most else most

    def secrets(self) -> dict[str, str]:
        """The variables from which the job fills in what the sweep's folder does not store."""
        variables: dict[str, str] = {}
        for config in {id(config): config for config in self.configs.values()}.values():
            for name, value in secret_variables(plain_config(config) | {"tracking": {}}).items():
                if variables.setdefault(name, value) != value:
                    raise UserError(
                        f"the secret {name} differs between trials, and a job can carry one value of it. "
                        "Run one sweep for each value."
                    )
        return variables


def job_requests(configs: Mapping[str, TrialConfig]) -> list[JobRequest]:
    groups: dict[str, dict[str, TrialConfig]] = defaultdict(dict)
    for trial_id, config in configs.items():
        target = config.target
        groups[repr((target.name, target.vendor, target.labels, target.slurm))][trial_id] = config
    requests = []
    for group in groups.values():
        first = next(iter(group.values()))
        settings = job_settings(first)
        nodes = max(settings.nodes or 1, *(config.nodes for config in group.values()))
        requests.append(JobRequest(group, first.target, first.cluster, settings, nodes))
    return requests


def job_settings(config: TrialConfig) -> SlurmSettings:
    return merged_settings(config.cluster, config.target)


def merged_settings(cluster: ClusterSettings, target: TargetSettings) -> SlurmSettings:
    """`target.slurm.*` over `cluster.*`, checked. A list replaces the other list."""
    values = {}
    for field in fields(SlurmSettings):
        own = getattr(target.slurm, field.name)
        values[field.name] = value = own or getattr(cluster, field.name)
        for text in value if isinstance(value, list) else [value]:
            if isinstance(text, str):
                _check_text(f"{'target.slurm' if own else 'cluster'}.{field.name}", text)
    return SlurmSettings(**values)


def _check_text(key: str, text: str) -> None:
    if not text.isprintable():
        raise UserError(f"{key}: {text!r} must be one line of printable text.")
    if key.endswith(".time") and not time_seconds(text):
        raise UserError(
            f"{key}={text} is not a time limit. Write minutes (90), H:M:S (1:30:00) or D-H:M:S (1-12:00:00)."
        )
    if key.endswith(".directives") and not _OPTION.fullmatch(text):
        raise UserError(f"{key}: {text!r} is not an option. Write one in each entry, such as --constraint=mi300a.")
    if key.endswith(".modules") and text[:1] in ("", "-"):
        raise UserError(f"{key}: {text!r} is not the name of a module. Write one in each entry, such as rocm/6.4.")


def time_seconds(text: str | None) -> int | None:
    """Slurm's spellings: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. None for anything else, such as `infinite`."""
    if not (match := _TIME.fullmatch(text or "")):
        return None
    days, parts = match[1], [int(part) for part in match.groups()[1:] if part]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def own_options(settings: SlurmSettings, with_keys: Mapping[str, str], ours: str) -> list[tuple[str, str | None]]:
    """Each directive's name and value. Refuses options that have a key, and those that sweepbench relies on."""
    matches = filter(None, map(_OPTION.fullmatch, settings.directives))
    options = [(match[1], match[2]) if match[1] else (match[3], match[4]) for match in matches]
    keys = {name: key for names, key in with_keys.items() for name in names.split()}
    for name, _ in options:
        if name in keys:
            raise UserError(
                f"cluster.directives: set cluster.{keys[name]} instead of {name}, so that the plan knows it."
            )
        if name in ours.split():
            raise UserError(f"cluster.directives: leave {name} out. It would keep sweepbench from following the job.")
    return options


def request_line(request: JobRequest, gpus: int | None, seconds: int | None) -> str:
    size = counted(request.nodes, "node") + (f" x {counted(gpus, 'GPU')}" if gpus else "")
    place = f" in {request.settings.partition}" if request.settings.partition else ""
    cost = f"{number(seconds / 60)} min, {node_hours(request.nodes * seconds)}" if seconds else "no time limit stated"
    return f"target={request.target.name}: {counted(len(request.configs), 'trial')} on {size}{place}, {cost}"


def node_hours(node_seconds: float) -> str:
    return f"{number(node_seconds / 3600)} node-hours"
