"""Records to and from JSON values. Unknown fields are passed over, so that formats can grow."""

import math
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

T = TypeVar("T")
Decoder = Callable[[Any], Any]


def encode(value: Any, not_finite: Callable[[float], Any] = str) -> Any:
    """Plain lists and dicts. JSON has no NaN or infinity, so those are spelt as text."""
    if isinstance(value, float):
        return value if math.isfinite(value) else not_finite(value)
    if isinstance(value, dict):
        return {key: encode(item, not_finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encode(item, not_finite) for item in value]
    if is_dataclass(value):
        return {field.name: encode(getattr(value, field.name), not_finite) for field in fields(value)}
    return value


def decode(kind: type[T], value: Any) -> T:
    """Raises ValueError where `value` does not have the shape of `kind`."""
    try:
        return _decoder(kind)(value)  # type: ignore[arg-type]
    except (TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"not a valid {kind.__name__}: {error}") from error


@cache
def _decoder(kind: Any) -> Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind in (int, float):
        return kind
    if origin is Literal:
        return _checked(str)
    if origin in (Union, UnionType):
        present = [argument for argument in arguments if argument is not NoneType]
        inner = _decoder(present[0] if len(present) == 1 else Any)
        return lambda value: None if value is None else inner(value)
    if origin in (list, tuple):
        item, sequence = _decoder(arguments[0]), _checked(list)
        return lambda value: origin(map(item, sequence(value)))
    if origin is dict:
        key, item = _decoder(arguments[0]), _decoder(arguments[1])
        return lambda value: {key(name): item(entry) for name, entry in value.items()}
    return _dataclass_decoder(kind) if is_dataclass(kind) else _checked(kind)


def _dataclass_decoder(kind: Any) -> Decoder:
    hints = get_type_hints(kind)
    parts = {field.name: _decoder(hints[field.name]) for field in fields(kind)}
    return lambda value: kind(**{name: parts[name](item) for name, item in value.items() if name in parts})


def _checked(kind: type) -> Decoder:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
        return value

    return check
