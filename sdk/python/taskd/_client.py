"""Clients that submit any type by its name, over HTTP."""

from collections.abc import Iterable
from typing import Any

from ._handles import AsyncBatch, AsyncHandle, Batch, Handle
from ._json import NO_PAYLOAD, encode_payload
from ._options import Duration, milliseconds, submit_options
from ._remote import DEFAULT_PATIENCE_S, Remote, address
from ._route import Record, Steps, Submitter
from ._schedules import AsyncSchedule, Schedule, list_schedules
from ._search import act_on_all, list_tasks, summarise


class BaseClient:
    def __init__(
        self, url: str | None = None, token: str | None = None, *, patience: Duration = DEFAULT_PATIENCE_S
    ) -> None:
        """The defaults are TASKD_URL and TASKD_TOKEN. `patience` is for a taskd that is away or full."""
        self._remote = Remote(*address(url, token), milliseconds(patience) / 1000)

    def _submitter(self, type: str, options: dict[str, Any]) -> Submitter:
        return self._remote.submitter(type, submit_options(options))

    def _submit(self, type: str, payload: object, options: dict[str, Any]) -> Steps[Record]:
        return self._submitter(type, options).submit(encode_payload(payload))

    def _map(
        self, type: str, payloads: Iterable[object], options: dict[str, Any]
    ) -> Steps[tuple[tuple[str | None, list[str]], bool]]:
        payloads = list(payloads)
        raw = any(isinstance(payload, bytes) for payload in payloads)
        encoded = [encode_payload(payload) for payload in payloads]
        return (yield from self._submitter(type, options).submit_all(encoded, raw)), raw


class Client(BaseClient):
    """Payloads and results are JSON, unless the payload is bytes. Threads and forks may share a client."""

    def submit(self, type: str, payload: object = NO_PAYLOAD, **options: Any) -> Handle[Any]:
        record = self._remote.run(self._submit(type, payload, options))
        return Handle(self._remote, record, isinstance(payload, bytes))

    def map(self, type: str, payloads: Iterable[object], **options: Any) -> Batch[Any]:
        return Batch(self._remote, *self._remote.run(self._map(type, payloads, options)))

    def handle(self, id: str, *, raw: bool = False) -> Handle[Any]:
        return Handle(self._remote, {"id": id}, raw)

    def tasks(self, *, limit: int | None = 1000, **filter: Any) -> list[Record]:
        """The records, newest first. With `preview=True`, each has the start of its payload."""
        return self._remote.run(list_tasks(self._remote, filter, limit))

    def count(self, **filter: Any) -> int:
        return int(self._remote.run(summarise(self._remote, "/tasks/count", "count", filter)))

    def failures(self, **filter: Any) -> list[Record]:
        """Failed tasks by their cause, the commonest first."""
        return list(self._remote.run(summarise(self._remote, "/failures", "failures", filter)))

    def cancel_all(self, **filter: Any) -> Record:
        return self._remote.run(act_on_all(self._remote, "cancel", filter))

    def retry_all(self, **filter: Any) -> Record:
        return self._remote.run(act_on_all(self._remote, "retry", filter))

    def schedule(self, name: str) -> Schedule:
        return Schedule(self._remote, name)

    def schedules(self) -> list[Record]:
        return self._remote.run(list_schedules(self._remote))

    def close(self) -> None:
        self._remote.connections.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(BaseClient):
    """A Client for asyncio."""

    async def submit(self, type: str, payload: object = NO_PAYLOAD, **options: Any) -> AsyncHandle[Any]:
        record = await self._remote.arun(self._submit(type, payload, options))
        return AsyncHandle(self._remote, record, isinstance(payload, bytes))

    async def map(self, type: str, payloads: Iterable[object], **options: Any) -> AsyncBatch[Any]:
        return AsyncBatch(self._remote, *await self._remote.arun(self._map(type, payloads, options)))

    def handle(self, id: str, *, raw: bool = False) -> AsyncHandle[Any]:
        return AsyncHandle(self._remote, {"id": id}, raw)

    async def tasks(self, *, limit: int | None = 1000, **filter: Any) -> list[Record]:
        return await self._remote.arun(list_tasks(self._remote, filter, limit))

    async def count(self, **filter: Any) -> int:
        return int(await self._remote.arun(summarise(self._remote, "/tasks/count", "count", filter)))

    async def failures(self, **filter: Any) -> list[Record]:
        return list(await self._remote.arun(summarise(self._remote, "/failures", "failures", filter)))

    async def cancel_all(self, **filter: Any) -> Record:
        return await self._remote.arun(act_on_all(self._remote, "cancel", filter))

    async def retry_all(self, **filter: Any) -> Record:
        return await self._remote.arun(act_on_all(self._remote, "retry", filter))

    def schedule(self, name: str) -> AsyncSchedule:
        return AsyncSchedule(self._remote, name)

    async def schedules(self) -> list[Record]:
        return await self._remote.arun(list_schedules(self._remote))

    async def close(self) -> None:
        await self._remote.connections.aclose()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
