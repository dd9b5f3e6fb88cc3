"""Groups and defaults lists, composed by Hydra from files that our own reader has checked."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.defaults_list import create_defaults_list
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override, OverrideType, ValueType
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from orchestrator.common.errors import UserError
from orchestrator.plan.keys import holds_text
from orchestrator.plan.schema import TrialConfig
from orchestrator.plan.sweep import SWEEP_SECTIONS
from orchestrator.plan.trees import Tree, merged, nested
from workloads.config.parse import declared, suggestion
from workloads.config.registry import WORKLOADS
from workloads.config.textfile import read_text
from workloads.config.yamlfile import MAX_BYTES, parse_yaml

GROUPS = ("workload", "target", "cluster", "tracking", "env", "experiment")
_PRIMARY = "config"
_SUFFIXES = (".yaml", ".yml")
_GLOBAL = "_global_"
_PACKAGE_HEADER = re.compile(r"(?:[ \t]*(?:#[^\n]*|---)?\n)*?[ \t]*#[ \t]*@package[ \t]+(\S+)")
_SWEEP_PREFIX = re.compile(r"^(sweep\.(grid|zip|exclude)|hydra\.sweeper\.params)\.\+*")


@dataclass(frozen=True)
class Composition:
    values: Tree  # what the files say
    choices: dict[str, str]  # the option in force in each group
    chosen: frozenset[str]  # groups whose option an override or an experiment named


def builtin_conf_dir() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


class Composer:
    """Each file is read once, and each set of choices is composed once.

    With `only_chosen`, the groups' default options are left out, as a recorded trial stands in for them.
    """

    def __init__(self, config_dirs: list[Path], *, only_chosen: bool = False) -> None:
        self._files = _Files([_config_dir(Path(folder)) for folder in config_dirs])
        self._only_chosen = only_chosen
        self._composed: dict[str, Composition] = {}

    def is_group(self, key: str) -> bool:
        return self._files.group_exists(key)

    def options(self, group: str) -> list[str]:
        return self._files.get_group_options(group)

    def compose(self, choices: dict[str, Any]) -> Composition:
        identity = repr(choices)
        if identity not in self._composed:
            self._composed[identity] = self._compose(choices)
        return self._composed[identity]

    def _compose(self, choices: dict[str, Any]) -> Composition:
        overrides = [self._override(group, option) for group, option in choices.items() if option is not None]
        try:
            listed = create_defaults_list(self._files, _PRIMARY, overrides, prepend_hydra=False, skip_missing=False)
        except MissingConfigException as error:
            raise UserError(self._missing_message(error.missing_cfg_file or "")) from None
        except RecursionError:
            raise UserError(f"{self._files.last_read}: its defaults list includes itself. Break the loop.") from None
        except (HydraException, ValueError, OmegaConfBaseException) as error:
            raise UserError(f"cannot compose the configuration: {' '.join(str(error).split())}") from None
        in_force = {group: option for group, option in listed.overrides.known_choices.items() if option is not None}
        chosen = {*choices, *listed.overrides.override_choices}
        skipped = set(GROUPS) - chosen if self._only_chosen else set()
        layers = [
            nested({entry.package: values}) if entry.package else values
            for entry in listed.defaults
            if entry.config_path and entry.config_path.partition("/")[0] not in skipped
            for values in [self._files.values[entry.config_path]]
        ]
        in_force = {group: option for group, option in in_force.items() if group not in skipped}
        return Composition(merged(*layers), in_force, frozenset(chosen))

    def _override(self, group: str, option: Any) -> Override:
        if isinstance(option, list | dict):
            raise UserError(f"{group} takes one option, not {option}. To sweep it, write {group}=a,b.")
        if "://" in str(option):
            raise UserError(f"{group} takes an option's name, not an address. Use tracking.uri or cluster.address.")
        if re.match(r"\.{0,2}/|~|(.*/)?" + re.escape(group) + "/", str(option)):
            raise UserError(
                f"{group} takes a name, not a path. For DIR/{group}/NAME.yaml, write --config-dir DIR {group}=NAME."
            )
        kind = OverrideType.CHANGE if group in GROUPS else OverrideType.ADD
        return Override(kind, group, ValueType.ELEMENT, re.sub(r"\.ya?ml$", "", str(option)))

    def _missing_message(self, config_path: str) -> str:
        group, _, option = config_path.rpartition("/")
        if not (options := self.options(group)):
            return f"a defaults list names {config_path}, and there is no such file. Groups: {', '.join(GROUPS)}."
        own = f"Your own goes in DIR/{group}/NAME.yaml, with --config-dir DIR."
        return f"{group} has no option {option!r}. {suggestion(option, options, f'{group}=')} {own}"


def _config_dir(folder: Path) -> Path:
    folder = folder.expanduser()
    if not folder.is_dir():
        raise UserError(f"--config-dir {folder} is not a folder. Name the one that holds experiment/ or workload/.")
    if folder.name in GROUPS and not any(entry.is_dir() for entry in folder.iterdir()):
        raise UserError(f"--config-dir {folder} is one group's folder. Name the one above it: {folder.parent}")
    return folder


class _Files(ConfigRepository):
    """What Hydra asks of its search path. The user's folders come before ours, so that their options win."""

    def __init__(self, user_dirs: list[Path]) -> None:
        self.sources = []
        self.values: dict[str, Tree] = {}
        self.last_read = ""
        self._folders = [*user_dirs, builtin_conf_dir()]
        self._loaded: dict[str, ConfigResult | None] = {}
        # A folder that happens to be called profile or notes must not take over that key.
        subfolders = {entry.name for folder in self._folders for entry in folder.iterdir() if entry.is_dir()}
        self._groups = set(GROUPS) | (subfolders - {*declared(TrialConfig), *SWEEP_SECTIONS})

    def group_exists(self, config_path: str) -> bool:
        return config_path in self._groups

    def config_exists(self, config_path: str) -> bool:
        return self.load_config(config_path) is not None

    def get_group_options(self, group_name: str, results_filter: ObjectType | None = None) -> list[str]:
        files = (
            file
            for folder in self._folders
            for suffix in _SUFFIXES
            for file in (folder / group_name).glob(f"*{suffix}")
        )
        return sorted({file.stem for file in files} | set(WORKLOADS if group_name == "workload" else ()))

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._loaded:
            self._loaded[config_path] = self._load(config_path)
        return self._loaded[config_path]

    def _find(self, config_path: str) -> Path | None:
        folders = self._folders[-1:] if config_path == _PRIMARY else self._folders
        names = [config_path] if config_path.endswith(_SUFFIXES) else [config_path + suffix for suffix in _SUFFIXES]
        try:
            return next((folder / name for folder in folders for name in names if (folder / name).is_file()), None)
        except OSError as error:
            raise UserError(f"cannot look for {config_path[:200]}: {error.strerror}.") from None

    def _load(self, config_path: str) -> ConfigResult | None:
        group, _, option = config_path.rpartition("/")
        file = self._find(config_path)
        registered = group == "workload" and option in WORKLOADS
        if file is None and not registered:
            return None
        self.last_read = str(file)
        text = read_text(file, MAX_BYTES) if file else ""
        if group == "experiment" and not text.strip():
            raise UserError(f"{file} is empty. Check that it was saved.")
        header = _PACKAGE_HEADER.match(text)
        package = header[1] if header else _GLOBAL if group.partition("/")[0] == "experiment" else None
        prefix = "" if package == _GLOBAL or not group else f"{package or group}."
        values = parse_yaml(text, str(file), lambda key: holds_text(prefix + _SWEEP_PREFIX.sub("", key)))
        defaults = values.pop("defaults", None) or []
        if not isinstance(defaults, list):
            raise UserError(f"{file}: defaults must be a list, with lines such as `- override /workload: ops`.")
        if package == _GLOBAL:
            picks = [name for name in GROUPS if isinstance(values.get(name), str) and "${" not in values[name]]
            defaults += [{f"override /{name}": values.pop(name)} for name in picks]
        elif package is None and (registered or group in ("target", "env")):
            values.setdefault("name", option)
        self.values[config_path] = nested(values)
        result = ConfigResult("sweepbench", str(file), OmegaConf.create(), {"package": package})
        result.defaults_list = self._create_defaults_list(config_path, OmegaConf.create(defaults))
        return result
