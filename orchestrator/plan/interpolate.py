"""`${...}` resolved by OmegaConf, at a small cost per trial."""

import re
from collections.abc import Iterator
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from orchestrator.common.errors import UserError
from orchestrator.plan.trees import Tree

MAX_REFERENCES = 1000  # followed for one configuration
_OPENING = re.compile(r"(\\*)\$\{")
_REFERRED_NAME = re.compile(r"([\w-]+)['\"\]\s]*[},]")


def literal(value: Any) -> Any:
    """Escape finished values, so that resolving gives them back as they are."""
    if isinstance(value, dict):
        return {name: literal(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [literal(item) for item in value]
    return _OPENING.sub(lambda match: match[1] * 2 + "\\${", value) if isinstance(value, str) else value


class Interpolator:
    """Building an OmegaConf tree is what takes time, so one is kept and only what differs is replaced."""

    def __init__(self) -> None:
        setup_globals()  # Hydra's resolvers, such as ${now:%H}
        self._node = OmegaConf.create()
        self._held: Tree = {}

    def resolve(self, tree: Tree) -> Tree:
        if "${" not in repr(tree):
            return tree
        _require_bounded(dict(_templates(tree, ())))
        try:
            _update(self._node, self._held, tree)
            self._held = tree
            return _resolved(self._node, tree)
        except OmegaConfBaseException as error:
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"cannot resolve ${{...}} in {error.full_key}: {cause}. For the characters themselves, write \\${{."
            ) from None
        except RecursionError:
            raise UserError("a ${...} refers to itself, or is nested too deeply. Break the loop.") from None


def _resolved(node: DictConfig, tree: Tree) -> Tree:
    """Ask OmegaConf only for the values that need it."""
    result = dict(tree)
    for name, value in tree.items():
        if "${" not in repr(value):
            continue
        found = node[name]
        if isinstance(value, dict):
            result[name] = _resolved(found, value)
        else:
            result[name] = OmegaConf.to_container(found, resolve=True) if OmegaConf.is_config(found) else found
    return result


def _update(node: DictConfig, held: Tree, wanted: Tree) -> None:
    for name in held.keys() - wanted.keys():
        del node[name]
    for name, value in wanted.items():
        before = held.get(name, ...)
        if isinstance(before, dict) and isinstance(value, dict):
            _update(node[name], before, value)
        elif before is not value and repr(before) != repr(value):  # by repr, since 1 == 1.0 == True
            if before is not ...:
                del node[name]
            node[name] = value


def _templates(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _templates(item, (*path, str(name)))
    elif isinstance(value, str) and "${" in value:
        yield path, value


def _require_bounded(templates: dict[tuple[str, ...], str]) -> None:
    """References that each name the next one twice would take for ever. Names stand in for keys, which errs high."""
    remaining = MAX_REFERENCES

    def follow(path: tuple[str, ...], trail: frozenset[tuple[str, ...]]) -> None:
        nonlocal remaining
        remaining -= templates[path].count("${")
        if remaining < 0 or len(trail) > 100:
            raise UserError(
                f"{'.'.join(path)}: more than the limit of {MAX_REFERENCES:,} ${{...}} references, or 100 in a chain. "
                "Write the values out."
            )
        for name in _REFERRED_NAME.findall(templates[path]):
            for other in templates:
                if name in other and other not in trail:
                    follow(other, trail | {other})

    for path in templates:
        follow(path, frozenset([path]))
