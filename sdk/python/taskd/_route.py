"""The two ways to taskd have one interface: HTTP, and a running task's own connection.

An operation is a generator that yields what it wants sent and is given the answer. It is thus written once,
and `run` and `arun` carry it out with and without blocking.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Generator, Sequence
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")
Steps = Generator[Any, Any, T]
Record = dict[str, Any]
FINAL = ("SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED")


class Submitter(Protocol):
    """One type with its options."""

    def submit(self, payload: bytes) -> Steps[Record]: ...

    def submit_all(self, payloads: Sequence[bytes], raw: bool) -> Steps[tuple[str | None, list[str]]]:
        """Gives the batch's id, if there is one, and the tasks'."""


class Route(ABC):
    @abstractmethod
    def submitter(self, type: str, options: dict[str, str]) -> Submitter: ...

    @abstractmethod
    def result(self, known: Record, deadline: float | None) -> Steps[bytes]:
        """`known` has the task's id, and may be its whole record. The deadline is on time.monotonic."""

    @abstractmethod
    def _perform(self, step: Any) -> Any: ...

    @abstractmethod
    def _aperform(self, step: Any) -> Awaitable[Any]: ...

    def run(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                step = steps.send(self._perform(step))
        except StopIteration as end:
            return cast("T", end.value)

    async def arun(self, steps: Steps[T]) -> T:
        try:
            step = next(steps)
            while True:
                step = steps.send(await self._aperform(step))
        except StopIteration as end:
            return cast("T", end.value)
