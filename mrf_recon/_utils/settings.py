"""Build frozen dataclasses from what users write in TOML files and mappings."""

import dataclasses
import difflib
import math
import numbers
import typing
from collections.abc import Iterable, Mapping
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar

import numpy as np

from mrf_recon.errors import InputError

T = TypeVar("T")


def unknown(what: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a misspelt name, listing the valid ones."""
    names = sorted(valid)
    close = difflib.get_close_matches(str(name).lower(), names, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return InputError(f"unknown {what} {name!r}{hint}; valid: {', '.join(names)}")


def from_mapping(cls: type[T], values: Mapping[str, Any], what: str) -> T:
    """Make dataclass `cls` from `values`, checking every name and type, nested tables included."""
    hints = typing.get_type_hints(cls)
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    for name in values:
        if name not in names:
            raise unknown(what, name, names)
    return cls(**{k: _convert(v, hints[k], f"{what} {k}") for k, v in values.items()})


def require(settings: object, low: float, high: float = math.inf, /, *names: str) -> None:
    """Check that the named attributes are None or lie between `low` and `high`, inclusive."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            span = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
            raise InputError(f"{name} must be {span}, not {value}")


def _convert(value: Any, hint: Any, what: str) -> Any:
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (UnionType, typing.Union):
        if value is None and NoneType in args:
            return None
        return _convert(value, args[0], what) if len(set(args) - {NoneType}) == 1 else value
    if origin is Literal:
        name = value.lower() if isinstance(value, str) else value
        if name not in args:
            raise unknown(what, value, args)
        return name
    if origin is tuple and isinstance(value, list | tuple):
        if args[-1] is not ... and len(value) != len(args):
            raise InputError(f"{what} must have {len(args)} values, not {value!r}")
        return tuple(_convert(item, args[0], what) for item in value)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, Mapping):
        return from_mapping(hint, value, what)
    kinds: dict[Any, tuple[Any, str]] = {
        bool: (bool | np.bool_, "true or false"),
        int: (numbers.Integral, "a whole number"),
        float: (numbers.Real, "a number"),
        str: (str, "text"),
    }
    if hint in kinds:
        kind, expected = kinds[hint]
        if isinstance(value, kind) and (hint is bool or not isinstance(value, bool)):
            return hint(value)
    elif hint is Any or isinstance(value, origin or hint):
        return value
    else:
        expected = "a list" if origin is tuple else "a table"
    raise InputError(f"{what} must be {expected}, not {value!r}")
