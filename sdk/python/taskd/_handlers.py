"""The handlers that importing has declared."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Handler:
    name: str
    keys: dict[str, str]
    function: Callable[..., Any]
    # Takes the payload, and gives the result, or if `is_async` a coroutine.
    call: Callable[[bytes], Any]
    is_async: bool = False
    raw: bool = False

    @property
    def origin(self) -> str:
        return f"{self.function.__module__}.{self.function.__qualname__}"


declared: dict[tuple[str, str], Handler] = {}


def declare(handler: Handler) -> None:
    """A module that is imported again replaces its own. Other clashes matter only to a plugin."""
    declared[handler.name, handler.origin] = handler
