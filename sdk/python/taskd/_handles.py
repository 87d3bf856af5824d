"""What a submission gives back."""

import base64
import time
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from . import _json
from ._errors import TaskFailed
from ._json import NO_PAYLOAD, encode_payload
from ._options import Duration, Named, milliseconds
from ._remote import Remote, default_remote, task_path
from ._route import FINAL, Record, Route, Steps

R = TypeVar("R", covariant=True)


def _deadline(timeout: Duration | None) -> float | None:
    return None if timeout is None else time.monotonic() + milliseconds(timeout) / 1000


def outcome_lines(body: bytes) -> Iterator[Record]:
    return (_json.decode(line, "an outcome from taskd") for line in body.splitlines())


def result_in(line: Record) -> bytes:
    if line.get("state") != "SUCCEEDED":
        raise TaskFailed(line["id"], line.get("state", "gone"), line.get("error", ""))
    if "resultBase64" in line:
        return base64.b64decode(line["resultBase64"])
    return str(line.get("result", "")).encode()


def decode_result(result: bytes, id: str, raw: bool) -> Any:
    if raw:
        return result
    return _json.decode(result, f"the result of task {id}") if result else None


class _Handle(Named):
    __slots__ = ("_known", "_raw", "_route", "duplicate", "id")

    def __init__(self, route: Route, known: Record, raw: bool) -> None:
        self._route, self._known, self._raw = route, known, raw
        self.id: str = known["id"]
        # Whether the submission found an unfinished task with its `unique`, which this then stands for.
        self.duplicate: bool = known.get("duplicate", False)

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
        return decode_result((yield from self._route.result(known, deadline)), self.id, self._raw)

    def _record(self) -> Steps[Record]:
        return self._remote.get_json(task_path(self.id))

    def _log(self) -> Steps[str]:
        return (yield from self._remote.get(f"{task_path(self.id)}/log")).decode(errors="replace")

    def _cancel(self) -> Steps[Record]:
        return self._remote.post(f"{task_path(self.id)}/cancel", repeatable=True)

    def _retry(self, cascade: bool) -> Steps[Record]:
        self._known = {"id": self.id}
        return self._remote.post(f"{task_path(self.id)}/retry{'?cascade=true' * cascade}", repeatable=False)

    def _signal(self, name: str, value: object) -> Steps[bytes]:
        head = self._remote.head("POST", f"{task_path(self.id)}/signals/{quote(name, safe='')}")
        return self._remote.send(head, encode_payload(value, "the signal's value"), repeatable=True)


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

    def retry(self, *, cascade: bool = False) -> Record:
        """With `cascade`, it also revives the tasks that its failure cancelled."""
        return self._remote.run(self._retry(cascade))

    def signal(self, name: str, value: object = NO_PAYLOAD) -> None:
        """Returns once the signal is stored. The value is JSON, unless it is bytes."""
        self._remote.run(self._signal(name, value))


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

    async def retry(self, *, cascade: bool = False) -> Record:
        return await self._remote.arun(self._retry(cascade))

    async def signal(self, name: str, value: object = NO_PAYLOAD) -> None:
        await self._remote.arun(self._signal(name, value))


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
        route, results, ended = self._route, [], {}
        if self.id and isinstance(route, Remote):
            lines = outcome_lines((yield from route.outcomes(self.id, deadline)))
            ended = {it["id"]: it for it in lines if it.get("state") in FINAL and "pruned" not in it}
        for id in self.task_ids:
            result = result_in(ended[id]) if id in ended else (yield from route.result({"id": id}, deadline))
            results.append(decode_result(result, id, self._raw))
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
