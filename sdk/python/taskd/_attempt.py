"""The running attempt, as its handler sees it."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ._children import Children
from ._errors import Refused, Stopped, Suspended
from ._handles import AsyncHandle, Handle
from ._json import NO_PAYLOAD, encode_payload
from ._options import submit_options
from ._protocol import Fields, Message, pack, text_body
from ._remote import context_header
from ._route import T

if TYPE_CHECKING:
    import asyncio

    from ._own_process import SoleWorker
    from ._worker import Worker

STOP_MESSAGE = "the task was asked to stop"

# In a shared process the attempt follows the context. Elsewhere every thread has it, but for background ones.
in_context: ContextVar[Attempt | None] = ContextVar("taskd_attempt", default=None)
sole_worker: SoleWorker | None = None
is_shared_process = False


def current_or_none() -> Attempt | None:
    if sole_worker:
        return None if sole_worker.is_on_background_thread() else sole_worker.attempt
    attempt = in_context.get()
    return None if attempt is None or attempt._ended else attempt


def current() -> Attempt:
    """The attempt that is running this code."""
    if attempt := current_or_none():
        return attempt
    raise RuntimeError("taskd.current() needs a running task, and this is a plain call")


def attempt_for_steps() -> Attempt | None:
    """None in a plain call. A coroutine that has outlived its attempt gets that one, which refuses it."""
    attempt = in_context.get() or current_or_none()
    if not attempt and is_shared_process:
        raise RuntimeError("this thread belongs to no task: start it with asyncio.to_thread or copy_context")
    return attempt


def _leave_to_parent() -> None:
    """A process that a handler forks must not speak on the worker's connection."""
    global sole_worker
    if attempt := current_or_none():
        attempt._ended = True
        attempt._worker.is_fork = True
        attempt._worker.connection.close()
    sole_worker = None


os.register_at_fork(after_in_child=_leave_to_parent)


class Attempt:
    # Defaults are the class's, so that a plain task sets next to nothing.
    _ended = False
    _interruptible = False  # Whether a stop may raise Stopped in the handler's thread right now.
    _knows_of_stop = False  # Whether the handler may have cut its work short.
    _interrupted = False
    _cancel: Callable[[], object] | None = None  # Stops an async handler, from any thread.
    _unfinished_line = b""
    _suspended = False

    def __init__(self, worker: Worker, run: Fields) -> None:
        self._worker, self._run = worker, run

    @property
    def id(self) -> str:
        return str(self._run["id"])

    @property
    def type(self) -> str:
        return str(self._run["type"])

    @property
    def number(self) -> int:
        """1 for the first."""
        return int(self._run["attempt"])

    @property
    def key(self) -> str | None:
        return self._run.get("key")

    @property
    def settings(self) -> Mapping[str, str]:
        """The type's, flat: `db.user`, `hosts[0]`."""
        return self._run.get("settings") or {}

    @property
    def plugin_settings(self) -> Mapping[str, str]:
        return self._worker.plugin.settings

    @property
    def context(self) -> Mapping[str, str]:
        """By the headers' names in lower case: `traceparent`, `x-request-id`, `x-context-tenant`."""
        return self._run.get("context") or {}

    @property
    def stopping(self) -> bool:
        """Whether a cancel, a time-out or a shutdown has asked the task to stop."""
        if asked := self._is_asked_to_stop():
            self._knows_of_stop = True
        return asked

    def set_progress(self, fraction: float) -> None:
        """From 0 to 1."""
        self._send(pack(b"progress", {"fraction": min(1.0, max(0.0, fraction))}))

    def set_reason(self, text: str | None) -> None:
        """Shows in the record what the task is waiting for. None takes that back."""
        self._send(pack(b"reason", None, text_body(text or "")))

    def set_context(self, name: str, value: str) -> None:
        """For this attempt and its later children."""
        name = context_header(name)
        children = self._children()
        children.run(children.set_context(name, value))
        self._run["context"] = {**self.context, name: value}

    def checkpoint(self, name: str, value: bytes) -> None:
        """Stores the value for later attempts, in place of any earlier one of that name."""
        self._accept(self._request(pack(b"checkpoint", {"name": name}, value)))

    def recall(self, name: str) -> bytes | None:
        """What was stored under that name, by this attempt or an earlier one."""
        answer, value = self._accept(self._request(pack(b"recall", {"name": name})))
        return value if answer.get("found") else None

    def submit(self, type: str, payload: object = NO_PAYLOAD, **options: Any) -> Handle[Any]:
        """Makes a child of any type, as Client.submit makes a task."""
        children = self._children()
        steps = children.submitter(type, submit_options(options)).submit(encode_payload(payload))
        return Handle(children, children.run(steps), isinstance(payload, bytes))

    async def asubmit(self, type: str, payload: object = NO_PAYLOAD, **options: Any) -> AsyncHandle[Any]:
        children = self._children()
        steps = children.submitter(type, submit_options(options)).submit(encode_payload(payload))
        return AsyncHandle(children, await children.arun(steps), isinstance(payload, bytes))

    @functools.cached_property
    def _steps_under_way(self) -> set[asyncio.Task[bytes]]:
        return set()

    def _children(self) -> Children:
        return Children(self)

    def _is_asked_to_stop(self) -> bool:
        return bool(self._worker.stopped_run[0] == self._run["run"])

    def _interrupt(self) -> None:
        """Acts on a stop, once. Raising is only for the handler's own thread."""
        if self._interrupted or not self._is_asked_to_stop():
            return
        if cancel := self._cancel:
            self._interrupted = self._knows_of_stop = True
            cancel()
        elif self._interruptible:
            self._interrupted = self._knows_of_stop = True
            raise Stopped(STOP_MESSAGE)

    def _uninterrupted(self, transfer: Callable[[bytes], T], message: bytes) -> T:
        """Stopped must not cut a message in two."""
        if not self._interruptible or threading.get_ident() != self._worker.thread:
            return transfer(message)
        self._interruptible = False
        try:
            answer = transfer(message)
        finally:
            self._interruptible = True
        self._interrupt()
        return answer

    def _send(self, message: bytes) -> None:
        self._uninterrupted(self._write, message)

    def _request(self, message: bytes) -> Message:
        return self._uninterrupted(self._exchange, message)

    def _write(self, message: bytes) -> None:
        with self._worker.write_lock:
            if not self._ended:
                self._worker.connection.send(message)

    def _exchange(self, message: bytes) -> Message:
        with self._worker.request_lock:
            if self._ended:
                raise RuntimeError(
                    f"the attempt of task {self.id} has ended: it takes no more steps, "
                    "and its children are followed with a Client"
                )
            self._write(message)
            if answer := self._worker.connection.receive():
                return answer
        raise Stopped("taskd has gone")

    def _arequest(self, message: bytes) -> asyncio.Future[Message]:
        """Requests are sent in the order of these calls."""
        import asyncio

        return asyncio.wrap_future(self._worker.request_thread.submit(self._request, message))

    def _accept(self, answer: Message) -> tuple[Fields, bytes]:
        """Leaves a time-out, or a child's failure, for the caller to find in the fields."""
        verdict, fields, body = answer
        if verdict == b"ok" or (code := fields.get("code")) in ("timeout", "failed"):
            return fields, body
        message = body.decode(errors="replace")
        if code == "stopped":
            self._knows_of_stop = self._interrupted = True
            raise Stopped(message)
        if code == "suspended":
            self._suspended = True
            raise Suspended(message)
        raise Refused(message, fields.get("status", 400))

    def _log(self, data: bytes) -> None:
        """In whole lines, since print writes each of its arguments by itself."""
        with self._worker.write_lock:
            data = self._unfinished_line + data
            end = len(data) if len(data) > 4096 else data.rfind(b"\n") + 1
            self._unfinished_line = data[end:]
            if end:
                self._send(pack(b"log", None, data[:end]))
