"""What a submission gives back."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from . import _json
from ._options import Duration, Named, milliseconds
from ._remote import Remote, default_remote, task_path
from ._route import Record, Route, Steps

R = TypeVar("R", covariant=True)


def _deadline(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + milliseconds(timeout) / 1000


class _Handle(Named):
    __slots__ = ("_known", "_raw", "_route", "id")

    def __init__(self, route: Route, known: Record, raw: bool) -> None:
        self._route, self._known, self._raw = route, known, raw
        self.id: str = known["id"]

    def __repr__(self) -> str:
        return f"<taskd task {self.id}>"

    def _reference(self) -> str:
        return self.id

    @property
    def _remote(self) -> Remote:
        return self._route if isinstance(self._route, Remote) else default_remote()

    def _result(self, deadline: float | None) -> Steps[Any]:
        # What the submission's answer showed holds only once: the task may be retried by hand.
        known, self._known = self._known, {"id": self.id}
        result = yield from self._route.result(known, deadline)
        if self._raw:
            return result
        return _json.decode(result, f"the result of task {self.id}") if result else None

    def _record(self) -> Steps[Record]:
        return self._remote.get_json(task_path(self.id))

    def _log(self) -> Steps[str]:
        return (yield from self._remote.get(f"{task_path(self.id)}/log")).decode(errors="replace")

    def _cancel(self) -> Steps[Record]:
        return self._remote.post(f"{task_path(self.id)}/cancel", repeatable=True)

    def _retry(self) -> Steps[Record]:
        self._known = {"id": self.id}
        return self._remote.post(f"{task_path(self.id)}/retry", repeatable=False)


class Handle(_Handle, Generic[R]):
    """A stored task."""

    __slots__ = ()

    def result(self, timeout: Duration | None = None) -> R:
        """Waits for it. Raises TaskFailed, or TimeoutError while the task goes on."""
        result: R = self._route.run(self._result(_deadline(timeout)))
        return result

    def record(self) -> Record:
        return self._remote.run(self._record())

    def log(self) -> str:
        return self._remote.run(self._log())

    def cancel(self) -> Record:
        return self._remote.run(self._cancel())

    def retry(self) -> Record:
        return self._remote.run(self._retry())


class AsyncHandle(_Handle, Generic[R]):
    """A Handle whose methods are awaited."""

    __slots__ = ()

    async def result(self, timeout: Duration | None = None) -> R:
        result: R = await self._route.arun(self._result(_deadline(timeout)))
        return result

    async def record(self) -> Record:
        return await self._remote.arun(self._record())

    async def log(self) -> str:
        return await self._remote.arun(self._log())

    async def cancel(self) -> Record:
        return await self._remote.arun(self._cancel())

    async def retry(self) -> Record:
        return await self._remote.arun(self._retry())


class _Batch(Named):
    def __init__(self, route: Route, accepted: tuple[str | None, Sequence[str]], raw: bool) -> None:
        self._route, self._raw = route, raw
        # An empty batch has no id, nor have a task's children.
        self.id, self.task_ids = accepted

    def __len__(self) -> int:
        return len(self.task_ids)

    def _reference(self) -> str:
        return self.id or ",".join(self.task_ids)

    def _results(self, deadline: float | None) -> Steps[list[Any]]:
        results = []
        for id in self.task_ids:
            results.append((yield from _Handle(self._route, {"id": id}, self._raw)._result(deadline)))
        return results


class Batch(_Batch, Generic[R]):
    """The tasks of one `map`. Iterating gives their handles."""

    def __iter__(self) -> Iterator[Handle[R]]:
        return (Handle(self._route, {"id": id}, self._raw) for id in self.task_ids)

    def results(self, timeout: Duration | None = None) -> list[R]:
        """In the order of the items. Raises TaskFailed for the first that did not succeed."""
        return self._route.run(self._results(_deadline(timeout)))


class AsyncBatch(_Batch, Generic[R]):
    """A Batch whose results are awaited."""

    def __iter__(self) -> Iterator[AsyncHandle[R]]:
        return (AsyncHandle(self._route, {"id": id}, self._raw) for id in self.task_ids)

    async def results(self, timeout: Duration | None = None) -> list[R]:
        return await self._route.arun(self._results(_deadline(timeout)))
