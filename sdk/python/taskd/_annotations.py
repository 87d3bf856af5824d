"""Checks JSON values against annotations. What JSON cannot express goes unchecked; nothing is converted."""

import collections.abc
import types
import typing
from collections.abc import Callable
from typing import Any

Check = Callable[[Any], bool]

_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "an integer",
    float: "a fraction",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_LISTS = (list, collections.abc.Sequence)
_OBJECTS = (dict, collections.abc.Mapping)


def kind_of(value: object) -> str:
    return _KINDS[type(value)]


def resolve(annotation: object, names: dict[str, Any]) -> Any:
    """A name that only a type checker imports leaves that one parameter unchecked."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, names)["it"]
    except Exception:
        return Any


def describe(annotation: Any) -> str:
    return annotation.__name__ if type(annotation) is type else str(annotation).replace("typing.", "")


def check_for(annotation: Any) -> Check:
    origin, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        choices = [check_for(part) for part in parts]
        return lambda value: any(fits(value) for fits in choices)
    if origin is typing.Literal:
        return lambda value: value in parts
    if origin in _LISTS:
        item_fits = check_for(parts[0] if parts else Any)
        return lambda value: type(value) is list and all(map(item_fits, value))
    if origin in _OBJECTS or typing.is_typeddict(origin):
        member_fits = check_for(parts[1] if origin in _OBJECTS and len(parts) == 2 else Any)
        return lambda value: type(value) is dict and all(map(member_fits, value.values()))
    if origin is float:
        return lambda value: type(value) in (float, int)
    if origin in (int, str, bool, type(None)):
        return lambda value: type(value) is origin
    return lambda value: True
