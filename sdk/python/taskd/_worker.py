"""Serves one worker connection: reads a run, calls its handler and answers."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
import threading
import traceback
from collections.abc import Coroutine
from dataclasses import dataclass
from types import CoroutineType
from typing import TYPE_CHECKING, Any, NoReturn

from . import _json
from ._attempt import STOP_MESSAGE, Attempt, in_context
from ._errors import GiveUp, RetryIn, Stopped
from ._handlers import Handler
from ._protocol import Connection, Fields, pack, text_body

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

# What a coroutine returned, or else raised.
Outcome = tuple[Any, BaseException | None]

_NOT_THE_APPLICATION = (os.path.dirname(__file__) + os.sep, importlib.__file__, "<frozen importlib")


@dataclass(frozen=True)
class Plugin:
    handlers: dict[str, Handler]
    settings: dict[str, str]


def run_number_cell(memory: Any = None) -> memoryview:
    """Holds the number of the latest run that was asked to stop."""
    return memoryview(bytearray(8) if memory is None else memory).cast("q")


class Worker:
    """A subclass says where coroutines run, and what begins and ends an attempt."""

    may_interrupt = False
    is_fork = False

    def __init__(self, plugin: Plugin, connection: Connection, stopped_run: memoryview) -> None:
        self.plugin, self.connection, self.stopped_run = plugin, connection, stopped_run
        self.attempt: Attempt | None = None
        self.thread = threading.get_ident()  # If it may interrupt, it is made on the thread that serves.
        # Taken in this order. The first is held from a request until its answer.
        self.request_lock, self.write_lock = threading.Lock(), threading.RLock()

    @functools.cached_property
    def request_thread(self) -> ThreadPoolExecutor:
        """Makes the requests of coroutines."""
        from concurrent.futures import ThreadPoolExecutor

        return ThreadPoolExecutor(1, "taskd-requests")

    def is_on_shared_loop(self) -> bool:
        return False

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Outcome]) -> Outcome:
        raise NotImplementedError

    def begin(self, attempt: Attempt) -> None:
        pass

    def finish(self, attempt: Attempt) -> bool:
        """Gets the attempt's output on its way. Returns whether the process is spent."""
        raise NotImplementedError

    def serve(self) -> None:
        receive, send, handlers = self.connection.receive, self.connection.send, self.plugin.handlers
        while message := receive():
            _, run, payload = message
            attempt = self.attempt = Attempt(self, run)
            self.begin(attempt)
            fields: Fields = {}
            try:
                verb, body = b"done", self._call(handlers[run["handler"]], attempt, payload)
            except BaseException as error:
                if self.is_fork:
                    _end_fork(error)
                verb, (fields, body) = b"fail", ({}, b"suspended") if attempt._suspended else _failure(error)
            if self.is_fork:
                _end_fork(SystemExit())
            if self.finish(attempt):
                fields["spent"] = True
            if self.stopped_run[0] == run["run"] and not attempt._knows_of_stop:
                fields["complete"] = True
            try:
                with self.request_lock, self.write_lock:
                    attempt._ended, self.attempt = True, None
                    send(pack(verb, fields, body))
            except ConnectionError:
                return
            # Otherwise an idle worker would hold them.
            del message, payload, body

    def _call(self, handler: Handler, attempt: Attempt, payload: bytes) -> bytes:
        try:
            attempt._interruptible = self.may_interrupt and not handler.is_async
            if self.stopped_run[0] == attempt._run["run"]:
                raise Stopped(STOP_MESSAGE)
            value = handler.call(payload)
        finally:
            attempt._interruptible = False
        # A decorator may hide that a function is async.
        if type(value) is CoroutineType:
            value, error = self.run_coroutine(_supervised(value, attempt))
            if error:
                raise error
        if not handler.raw:
            try:
                return _json.encode(value, "the result")
            except TypeError as error:
                raise GiveUp(str(error)) from None
        if value is None or isinstance(value, bytes | bytearray | memoryview):
            return bytes(value or b"")
        raise GiveUp(f"{handler.name} has raw=True, so it must return bytes, not {type(value).__qualname__}")


async def _supervised(coroutine: Coroutine[Any, Any, Any], attempt: Attempt) -> Outcome:
    """Lets nothing escape, since SystemExit would end the event loop."""
    import asyncio

    task = asyncio.current_task()
    assert task
    attempt._cancel = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, task.cancel)
    in_context.set(attempt)
    try:
        attempt._interrupt()
        try:
            return await coroutine, None
        finally:
            await _end_steps(attempt)
    except BaseException as error:
        if isinstance(error, asyncio.CancelledError) and attempt._interrupted:
            return None, Stopped(STOP_MESSAGE).with_traceback(error.__traceback__)
        return None, error
    finally:
        attempt._cancel = None


async def _end_steps(attempt: Attempt) -> None:
    """A step that is under way when its handler ends is stored, or the next run would repeat it."""
    import asyncio

    while under_way := [step for step in attempt._steps_under_way if not step.done()]:
        try:
            if not attempt._interrupted:
                await asyncio.wait(under_way)
        finally:
            for step in under_way:
                step.cancel()
            await asyncio.wait(under_way)


def describe(error: BaseException) -> str:
    """As a traceback's last line has it."""
    kind = type(error)
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    try:
        return f"{name}: {text}" if (text := str(error)) else name
    except Exception:
        return name


def format_traceback(error: BaseException) -> str:
    """From the application's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(_NOT_THE_APPLICATION):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def print_traceback(error: BaseException) -> None:
    with contextlib.suppress(OSError, ValueError):  # The handler may have closed the stream.
        print(format_traceback(error), end="", file=sys.__stderr__)


def _end_fork(error: BaseException) -> NoReturn:
    """A process that a handler has forked ends with the handler, as a script would."""
    code = error.code if isinstance(error, SystemExit) else error
    try:
        if not isinstance(code, int | None):
            print_traceback(error)
        sys.stdout.flush()
    finally:
        os._exit(code if isinstance(code, int) else int(code is not None))


def _failure(error: BaseException) -> tuple[Fields, bytes]:
    print_traceback(error)
    if isinstance(error, GiveUp):
        return {"giveUp": True}, text_body(str(error) or "the handler gave up")
    if isinstance(error, RetryIn):
        return {"retryInMs": max(error.delay_ms, 0)}, text_body(str(error))
    return {}, text_body(describe(error))
