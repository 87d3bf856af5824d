"""JSON that refuses what it cannot carry unchanged. No message quotes a value, which may be a secret."""

import json
import math
import re
from typing import Any

# How the encoder spells a key that was not a string. Only a match makes it worth walking the value.
_CONVERTED_KEY = re.compile(r'"(?:-?\d[\d.e+-]*|true|false|null)":')
NO_PAYLOAD: Any = object()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("it holds a number that is not finite")
    return number


def _refuse(value: object) -> None:
    raise TypeError(f"it holds a {type(value).__qualname__}")


_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_refuse)
_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def _check_keys(value: object) -> None:
    if isinstance(value, dict):
        for key, member in value.items():
            if not isinstance(key, str):
                raise TypeError(f"it holds a dictionary with a key of type {type(key).__qualname__}, not str")
            _check_keys(member)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_keys(item)


def encode(value: object, what: str) -> bytes:
    if value is None:
        return b"null"
    try:
        if type(value) is int:
            return b"%d" % value
        text = _encoder.encode(value)
        if "{" in text and _CONVERTED_KEY.search(text):
            _check_keys(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{what} cannot be encoded as JSON: {error}") from None
    # A lone surrogate becomes its JSON escape.
    return text.encode("utf-8", "backslashreplace")


def encode_payload(payload: object, what: str = "the payload") -> bytes:
    if isinstance(payload, bytes):
        return payload
    return b"" if payload is NO_PAYLOAD else encode(payload, what)


def decode(data: bytes, what: str) -> Any:
    try:
        text = data.decode()
        # raw_decode takes half the time, but allows no space around the value.
        if text[:1] > " ":
            value, end = _decoder.raw_decode(text)
            if end == len(text):
                return value
        return _decoder.decode(text)
    except UnicodeDecodeError:
        cause = "it is not UTF-8"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise ValueError(f"{what} is not JSON: {cause}")
