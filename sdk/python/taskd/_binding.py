"""Turns a call's arguments into a payload, and a payload into arguments."""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from typing import Any

from . import _annotations, _json
from ._errors import GiveUp
from ._route import FINAL

Arguments = tuple[Sequence[Any], dict[str, Any]]

_TASK_ID = re.compile(r"[0-7][0-9A-HJKMNP-TV-Z]{12}")
_GATHERED_MEMBERS = {"id", "state", "result", "resultBase64", "error", "pruned"}


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        import annotationlib

        return inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    return inspect.signature(function)


def _is_gathered(line: Any) -> bool:
    """Strict, since a user's own object may well have an id and a state, and end in a line feed."""
    if type(line) is not dict or not line.keys() <= _GATHERED_MEMBERS:
        return False
    has_ended = line.get("state") in FINAL or line.get("pruned") is True
    return has_ended and type(line.get("id")) is str and bool(_TASK_ID.fullmatch(line["id"]))


def _gathered(payload: bytes) -> list[Any] | None:
    """What `gather` makes: a line for each task, with its id and how it ended."""
    lines = []
    for text in payload.splitlines():
        try:
            line = _json.decode(text, "a line")
        except ValueError:
            return None
        if not _is_gathered(line):
            return None
        lines.append(line)
    return lines


class Binding:
    """`*args` travels as a list under its own name, and `**kwargs` as further members."""

    def __init__(self, function: Callable[..., Any], name: str, skip: int = 0) -> None:
        signature = _signature(function)
        parameters = list(signature.parameters.values())[skip:]
        self.name, self._function = name, function
        self._signature = signature.replace(parameters=parameters)
        self._named = {it.name: it for it in parameters if it.kind != it.VAR_KEYWORD}
        self._rest = next((it.name for it in parameters if it.kind == it.VAR_POSITIONAL), None)
        self._extra = next((it.name for it in parameters if it.kind == it.VAR_KEYWORD), None)
        self._positional = [it.name for it in parameters if it.kind <= it.POSITIONAL_OR_KEYWORD]
        self._required = {it.name for it in self._named.values() if it.default is it.empty} - {self._rest}
        self._only = parameters[0].name if len(parameters) == 1 and not (self._rest or self._extra) else None
        self._by_keyword = not self._rest and all(it.kind != it.POSITIONAL_ONLY for it in parameters)

    def payload(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        members = dict(zip(self._positional, args))
        if kwargs or len(members) != len(args) or not members.keys() >= self._required:
            members = self._members_of_call(args, kwargs)
        if self._only and not members:
            return b""  # An empty object would be taken for the argument.
        return _json.encode(members, f"an argument of {self.name}")

    def follow_up_payload(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        """With `after`, taskd puts what the parents give in place of an empty payload."""
        takes_result = self._required or self._only
        return b"" if takes_result and not (args or kwargs) else self.payload(args, kwargs)

    def item_payload(self, item: object) -> bytes:
        """With the item as the first argument."""
        if self._positional or self._rest or not self._named:
            return self.payload((item,), {})
        return self.payload((), {next(iter(self._named)): item})

    def _members_of_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            members = dict(self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}(): {error}") from None
        extra = members.pop(self._extra, {}) if self._extra else {}
        if clashes := extra.keys() & self._named.keys():
            raise TypeError(f"{self.name}(): the keyword {min(clashes)!r} is also the name of a parameter")
        return members | extra

    def arguments(self, payload: bytes, positional: int = 0) -> Arguments:
        """The first `positional` are given by position, and others only where the function needs that."""
        members = self._members_of_payload(payload)
        checks = self._checks
        for name, value in members.items():
            if name in checks:
                if not checks[name][0](value):
                    wanted, kind = checks[name][1], _annotations.kind_of(value)
                    raise self._misfit(f"the argument {name!r} is {kind} that does not match {wanted}")
            elif not self._extra:
                raise self._misfit(f"it has no parameter {name[:64]!r}")
        if not members.keys() >= self._required:
            missing = next(name for name in self._named if name in self._required and name not in members)
            raise self._misfit(f"the argument {missing!r} is missing")
        if self._by_keyword and not positional:
            return (), members
        leading = self._positional[:positional] if self._by_keyword else self._positional
        args = [members.pop(name, self._named[name].default) for name in leading]
        return args + (members.pop(self._rest, []) if self._rest else []), members

    def _members_of_payload(self, payload: bytes) -> dict[str, Any]:
        if not payload:
            return {}
        try:
            value = (payload[-1:] == b"\n" and _gathered(payload)) or _json.decode(payload, "the payload")
        except ValueError as error:
            raise GiveUp(f"{error}; {self.name} would get the bytes with raw=True") from None
        if type(value) is dict and (not self._only or (len(value) == 1 and self._only in value)):
            return value
        if not self._named:
            if value is None:  # As `then` passes on from a function that returns nothing.
                return {}
            raise self._misfit(f"it has no parameter to take {_annotations.kind_of(value)}")
        first = next(iter(self._named))
        return {first: [value] if first == self._rest else value}

    @functools.cached_property
    def _checks(self) -> dict[str, tuple[_annotations.Check, str]]:
        """Made at the first task, when the names in annotations have all been defined."""
        names = getattr(inspect.unwrap(self._function), "__globals__", {})
        checks = {}
        for name, parameter in self._named.items():
            wanted = _annotations.resolve(parameter.annotation, names)
            if parameter.kind == Parameter.VAR_POSITIONAL:
                wanted = list[wanted]  # type: ignore[valid-type]
            fits = _annotations.check_for(wanted)
            checks[name] = (
                _or_none(fits) if parameter.default is None else fits,
                _annotations.describe(wanted),
            )
        return checks

    def _misfit(self, cause: str) -> GiveUp:
        return GiveUp(f"the payload does not fit {self.name}: {cause}")


def _or_none(fits: _annotations.Check) -> _annotations.Check:
    return lambda value: value is None or fits(value)


class RawBinding(Binding):
    """The payload is the first argument, as it is."""

    def payload(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        values = list(self._members_of_call(args, kwargs).values()) or [b""]
        if len(values) > 1 or not isinstance(values[0], bytes | bytearray | memoryview):
            raise TypeError(f"{self.name} has raw=True, so it is submitted with one argument, of bytes")
        return bytes(values[0])

    def arguments(self, payload: bytes, positional: int = 0) -> Arguments:
        return (payload,) if self._named else (), {}
