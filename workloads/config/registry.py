"""The built-in workloads. A new one takes one line here."""

from importlib import import_module
from typing import Any

from workloads.config.settings import WorkloadSettings

WORKLOADS = {
    "scaffold": "workloads.scaffold.settings:ScaffoldSettings",
    "imagenet": "workloads.imagenet.settings:ImagenetSettings",
    "ops": "workloads.ops.settings:OpsSettings",
    "collectives": "workloads.collectives.settings:CollectivesSettings",
    "command": "workloads.command.settings:CommandSettings",
    "python": "workloads.python.settings:PythonSettings",
    "selftest": "workloads.selftest.settings:SelftestSettings",
}


def load_object(reference: str) -> Any:
    """Import `module:name`."""
    module, _, name = reference.partition(":")
    return getattr(import_module(module), name)


def settings_class(name: str) -> type[WorkloadSettings]:
    return load_object(WORKLOADS[name])
