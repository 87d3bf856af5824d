"""Schedules that are made at run time, or operated, over HTTP."""

from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from . import _json
from ._handles import AsyncHandle, Handle
from ._json import NO_PAYLOAD, encode_payload
from ._options import Named, submit_options
from ._remote import Remote
from ._route import Record, Steps


def list_schedules(remote: Remote) -> Steps[list[Record]]:
    schedules, cursor = [], ""
    while cursor is not None:
        page = yield from remote.get_json(f"/schedules?cursor={quote(cursor, safe='')}")
        schedules += page["schedules"]
        cursor = page["next"]
    return schedules


class BaseSchedule:
    def __init__(self, remote: Remote, name: str) -> None:
        self.name, self._remote, self._path = name, remote, f"/schedules/{quote(name, safe='')}"

    def _target(self, rest: str, options: dict[str, Any]) -> str:
        return f"{self._path}{rest}?{urlencode(submit_options(options), quote_via=quote)}"

    def _set(self, type: str | Named, payload: object, keys: dict[str, Any]) -> Steps[Record]:
        head = self._remote.head("PUT", self._target("", {"type": type, **keys}))
        body = yield from self._remote.send(head, encode_payload(payload), True)
        schedule: Record = _json.decode(body, "the answer from taskd's URL")
        return schedule

    def _delete(self) -> Steps[bytes]:
        return self._remote.send(self._remote.head("DELETE", self._path), b"", False)

    def _run(self, scheduled_for: datetime | str | None) -> Steps[Record]:
        return self._remote.post(self._target("/run", {"for": scheduled_for}), False)


class Schedule(BaseSchedule):
    """A schedule by its name, which need not exist yet."""

    def set(self, type: str | Named, payload: object = NO_PAYLOAD, **keys: Any) -> Record:
        """Makes it, or replaces all that it had. `keys` are `cron`, `zone`, `fixed_rate` and so on."""
        return self._remote.run(self._set(type, payload, keys))

    def record(self) -> Record:
        return self._remote.run(self._remote.get_json(self._path))

    def delete(self) -> None:
        self._remote.run(self._delete())

    def run(self, scheduled_for: datetime | str | None = None, *, raw: bool = False) -> Handle[Any]:
        return Handle(self._remote, self._remote.run(self._run(scheduled_for)), raw)

    def pause(self) -> Record:
        return self._remote.run(self._remote.post(f"{self._path}/pause", True))

    def resume(self) -> Record:
        return self._remote.run(self._remote.post(f"{self._path}/resume", True))


class AsyncSchedule(BaseSchedule):
    """A Schedule for asyncio."""

    async def set(self, type: str | Named, payload: object = NO_PAYLOAD, **keys: Any) -> Record:
        return await self._remote.arun(self._set(type, payload, keys))

    async def record(self) -> Record:
        return await self._remote.arun(self._remote.get_json(self._path))

    async def delete(self) -> None:
        await self._remote.arun(self._delete())

    async def run(
        self, scheduled_for: datetime | str | None = None, *, raw: bool = False
    ) -> AsyncHandle[Any]:
        return AsyncHandle(self._remote, await self._remote.arun(self._run(scheduled_for)), raw)

    async def pause(self) -> Record:
        return await self._remote.arun(self._remote.post(f"{self._path}/pause", True))

    async def resume(self) -> Record:
        return await self._remote.arun(self._remote.post(f"{self._path}/resume", True))
