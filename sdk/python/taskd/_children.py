"""Child tasks, over the attempt's own connection."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._errors import TaskFailed
from ._options import milliseconds
from ._protocol import Fields, Message, pack
from ._route import Record, Route, Steps

if TYPE_CHECKING:
    from ._attempt import Attempt

# A request cannot be taken back, so a coroutine waits in slices: it may be cancelled, or have siblings.
_ASYNC_WAIT_MS = 500


class Children(Route):
    """Its steps are a request's verb, fields and body."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def _perform(self, step: Message) -> Message:
        if step[0] == b"await" and self._attempt._worker.is_on_shared_loop():
            raise RuntimeError(
                "waiting here would block the event loop that the child needs: "
                "use `handle = await child.asubmit(...)` and `await handle.result()`"
            )
        return self._attempt._request(pack(*step))

    def _aperform(self, step: Message) -> Any:
        verb, fields, body = step
        if verb == b"await":
            fields = fields | {"timeoutMs": min(fields.get("timeoutMs", _ASYNC_WAIT_MS), _ASYNC_WAIT_MS)}
        return self._attempt._arequest(pack(verb, fields, body))

    def ask(self, verb: bytes, fields: Fields, body: bytes = b"") -> Steps[tuple[Fields, bytes]]:
        return self._attempt._accept((yield verb, fields, body))

    def set_context(self, name: str, value: str) -> Steps[object]:
        return self.ask(b"context", {"name": name, "value": value})

    def fields_of(self, type: str, options: dict[str, str]) -> Fields:
        if any(name == "idempotency-key" or name.startswith("context.") for name in options):
            raise TypeError(
                "a child task takes neither idempotency_key nor context: use taskd.current().set_context, "
                "or submit a task of its own with options(client=...)"
            )
        return {name: it for name, it in options.items() if name != "wait"} | {"type": type}

    def submitter(self, type: str, options: dict[str, str]) -> _Submitter:
        return _Submitter(self, self.fields_of(type, options))

    def result(self, known: Record, deadline: float | None) -> Steps[bytes]:
        while True:
            fields = {"id": known["id"]}
            if deadline is not None:
                fields["timeoutMs"] = max(milliseconds(deadline - time.monotonic()), 0)
            answer, result = yield from self.ask(b"await", fields)
            if answer.get("code") == "failed":
                raise TaskFailed(known["id"], answer.get("state", "FAILED"), result.decode(errors="replace"))
            if answer.get("code") != "timeout":
                return result
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"task {known['id']} is not final yet")


class _Submitter:
    def __init__(self, children: Children, fields: Fields) -> None:
        self._children, self._fields = children, fields

    def submit(self, payload: bytes) -> Steps[Record]:
        answer, _ = yield from self._children.ask(b"submit", self._fields, payload)
        return answer

    def submit_all(self, payloads: Sequence[bytes], raw: bool) -> Steps[tuple[str | None, list[str]]]:
        ids = []
        for payload in payloads:
            ids.append((yield from self.submit(payload))["id"])
        return None, ids
