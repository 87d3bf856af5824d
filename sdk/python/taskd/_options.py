"""Turns Python's spellings of keys and options into taskd's. Whether they are valid is for taskd to say."""

import math
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any

from . import _json

Duration = float | timedelta | str

_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h|d)")
# Under these names a bare number means seconds, as everywhere in Python.
_DURATION_NAME = re.compile(r".*(timeout|delay|period)|wait|expires|kill-after|fixed-rate|keep-.*")
_SHORT_KEYS = {"max-attempts", "multiplier", "max-delay"}
_KEY_GROUP = re.compile(r"^(retry|per-group)-")


def milliseconds(duration: Duration) -> int:
    if isinstance(duration, timedelta):
        return math.ceil(duration / timedelta(milliseconds=1))
    if not isinstance(duration, str):
        return math.ceil(round(duration * 1000, 6))
    if not duration or _DURATION_PART.sub("", duration):
        raise ValueError(f"{duration!r} is not a duration such as 500ms, 1.5s or 1h30m")
    return math.ceil(sum(float(count) * _UNIT_MS[unit] for count, unit in _DURATION_PART.findall(duration)))


class Named:
    """Something that an option can refer to: a task's function by its type, a handle by its id."""

    __slots__ = ()

    def _reference(self) -> str:
        raise NotImplementedError


def option_text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, timedelta) or (isinstance(value, int | float) and _DURATION_NAME.fullmatch(name)):
        return f"{milliseconds(value)}ms"
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Named):
        return value._reference()
    if isinstance(value, list | tuple):
        return ",".join(option_text(name, item) for item in value)
    return str(value)


def submit_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Under their names in the query, but for the context's fields, which get `context.` before theirs."""
    spelt = {}
    for name, value in options.items():
        if name == "context" and value is not None:
            spelt.update({f"context.{field.lower()}": str(text) for field, text in value.items()})
        elif name == "after" and not isinstance(value, str | None):
            # An empty list or batch leaves nothing to wait for.
            if ids := ",".join(filter(None, option_text(name, value).split(","))):
                spelt[name] = ids
        elif value is not None:
            name = name.replace("_", "-")
            spelt[name] = option_text(name, value)
    return spelt


def _settings(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, member in value.items():
            yield from _settings(f"{name}.{key}", member)
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _settings(f"{name}[{index}]", item)
    elif value is not None:
        yield name, option_text("", value)


def type_keys(keys: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in keys.items():
        name = prefix + name.replace("_", "-")
        name = f"retry.{name}" if name in _SHORT_KEYS else _KEY_GROUP.sub(r"\1.", name)
        if name == "settings":
            flat.update(_settings(name, value))
        elif name == "payload" and not isinstance(value, str | None):
            flat[name] = _json.encode(value, "a schedule's payload").decode()
        elif isinstance(value, Mapping):
            flat.update(type_keys(value, f"{name}."))
        elif value is not None:
            flat[name] = option_text(name, value)
    return flat
