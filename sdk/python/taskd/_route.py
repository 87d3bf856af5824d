"""The two ways to taskd have one interface: HTTP, and a running task's own connection.

An operation is a generator that yields what it wants sent and is given the answer. It is thus written once,
and `run` and `arun` carry it out with and without blocking.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Steps = Generator[Any, Any, T]
Record = dict[str, Any]
FINAL = ("SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED")


class Submitter(Protocol):
    """One type with its options."""

    def submit(self, payload: bytes) -> Steps[Record]: ...

    def submit_all(self, payloads: Sequence[bytes], raw: bool) -> Steps[tuple[str | None, list[str]]]:
        """Gives the batch's id, if there is one, and the tasks'."""


class Route(Protocol):
    def submitter(self, type: str, options: dict[str, str]) -> Submitter: ...

    def result(self, known: Record, deadline: float | None) -> Steps[bytes]:
        """`known` has the task's id, and may be its whole record. The deadline is on time.monotonic."""

    def run(self, steps: Steps[T]) -> T: ...

    async def arun(self, steps: Steps[T]) -> T: ...


def drive(steps: Steps[T], perform: Callable[[Any], Any]) -> T:
    answer = None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        answer = perform(step)


async def adrive(steps: Steps[T], perform: Callable[[Any], Any]) -> T:
    answer = None
    while True:
        try:
            step = steps.send(answer)
        except StopIteration as end:
            result: T = end.value
            return result
        answer = await perform(step)
