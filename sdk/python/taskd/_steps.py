"""Durable steps. taskd keeps the rules: these functions only ask it, and turn values into JSON and back."""

import inspect
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import datetime
from json.encoder import encode_basestring_ascii
from types import CoroutineType, FunctionType
from typing import Any, ParamSpec, TypeVar, overload

from . import _json
from ._attempt import Attempt, attempt_for_steps
from ._errors import GiveUp
from ._handles import decode_result, outcome_lines, result_in
from ._options import Duration, milliseconds, submit_options
from ._route import Steps
from ._task import Task

P = ParamSpec("P")
T = TypeVar("T")


def _fields_naming(name: str) -> bytes:
    return b'{"name":%b}' % encode_basestring_ascii(name).encode()


def _stored_form(name: str, value: object) -> bytes:
    if type(value) is CoroutineType:
        value.close()
        raise GiveUp(f"the function of the step {name!r} gives a coroutine: use `await taskd.astep(...)`")
    try:
        return _json.encode(value, "its value")
    except TypeError as error:
        raise GiveUp(f"the step {name!r} has run, but {error}") from None


def _value(stored: bytes, kind: str, name: str) -> Any:
    try:
        return _json.decode(stored, "its value") if stored else None
    except ValueError as error:
        raise GiveUp(f"the {kind} {name!r}: {error}") from None


def _is_async(function: Any) -> bool:
    if type(function) is FunctionType:
        return bool(function.__code__.co_flags & inspect.CO_COROUTINE)
    return inspect.iscoroutinefunction(function.function if type(function) is Task else function)


def step(name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls the function, unless its value is stored. Either way it gives what the stored JSON says."""
    value: Any
    if _is_async(function):
        value = astep(name, function, *args, **kwargs)
    elif attempt := attempt_for_steps():
        # The generators that serve other requests would double the cost of a step.
        named = _fields_naming(name)
        answer, stored = attempt._accept(attempt._request(b"step 0 %b\n" % named))
        if not answer.get("found"):
            stored = _stored_form(name, function(*args, **kwargs))
            attempt._accept(attempt._request(b"checkpoint %d %b\n%b" % (len(stored), named, stored)))
        value = _value(stored, "step", name)
    else:
        value = _value(_stored_form(name, function(*args, **kwargs)), "step", name)
    return value  # type: ignore[no-any-return]


@overload
async def astep(
    name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
) -> T: ...


@overload
async def astep(name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...


async def astep(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    import asyncio

    async def call() -> bytes:
        value = function(*args, **kwargs)
        return _stored_form(name, await value if inspect.isawaitable(value) else value)

    async def call_once(attempt: Attempt, claim: Awaitable[Any]) -> bytes:
        answer, stored = attempt._accept(await claim)
        if not answer.get("found"):
            stored, children = await call(), attempt._children()
            await children.arun(children.ask(b"checkpoint", {"name": name}, stored))
        return stored

    if not (attempt := attempt_for_steps()):
        return _value(await call(), "step", name)
    # An asyncio task of its own, so that a step still ends and is stored when a sibling suspends the attempt.
    work = asyncio.create_task(call_once(attempt, attempt._arequest(b"step 0 %b\n" % _fields_naming(name))))
    attempt._steps_under_way.add(work)
    work.add_done_callback(attempt._steps_under_way.discard)
    try:
        return _value(await asyncio.shield(work), "step", name)
    except asyncio.CancelledError:
        if not attempt._suspended:
            work.cancel()
            await asyncio.wait([work])
        raise


def _length_ms(length: Duration | datetime) -> int:
    return max(milliseconds(length.timestamp() - time.time() if isinstance(length, datetime) else length), 0)


def _sleep(attempt: Attempt, name: str, length: Duration | datetime) -> Steps[object]:
    return attempt._children().ask(b"sleep", {"name": name, "duration": f"{_length_ms(length)}ms"})


def sleep(name: str, length: Duration | datetime) -> None:
    """Suspends the task for that long, or until then. In a plain call it returns at once."""
    if attempt := attempt_for_steps():
        attempt._children().run(_sleep(attempt, name, length))


async def asleep(name: str, length: Duration | datetime) -> None:
    if attempt := attempt_for_steps():
        await attempt._children().arun(_sleep(attempt, name, length))


def _needed_attempt(what: str) -> Attempt:
    if attempt := attempt_for_steps():
        return attempt
    raise RuntimeError(f"{what} needs a running task, and this is a plain call")


def _signal(attempt: Attempt, name: str, timeout: Duration | datetime | None, raw: bool) -> Steps[Any]:
    fields = {"name": name, "timeout": None if timeout is None else f"{_length_ms(timeout)}ms"}
    answer, value = yield from attempt._children().ask(b"signal", fields)
    if answer.get("code") == "timeout":
        raise TimeoutError(f"the signal {name!r} did not come in time")
    return value if raw else _value(value, "signal", name)


def signal(name: str, timeout: Duration | datetime | None = None, *, raw: bool = False) -> Any:
    """Suspends the task until it is sent this signal, and gives its value. Raises TimeoutError."""
    attempt = _needed_attempt("taskd.signal")
    return attempt._children().run(_signal(attempt, name, timeout, raw))


async def asignal(name: str, timeout: Duration | datetime | None = None, *, raw: bool = False) -> Any:
    attempt = _needed_attempt("taskd.asignal")
    return await attempt._children().arun(_signal(attempt, name, timeout, raw))


def _map(
    attempt: Attempt, name: str, task: Task[..., Any, Any] | str, items: Sequence[Any], given: dict[str, Any]
) -> Steps[list[Any]]:
    options, children = submit_options(given), attempt._children()
    if isinstance(task, Task):
        type, options, payloads, raw = task.name, task._options | options, task._payloads(items), task._raw
    elif isinstance(task, str):
        type, payloads = task, [_json.encode_payload(item) for item in items]
        raw = any(isinstance(item, bytes) for item in items)
    else:
        raise TypeError("taskd.map takes a function with @taskd.task, or the name of a type")
    body = b"".join(b"%d\n%b" % (len(payload), payload) for payload in payloads)
    _, lines = yield from children.ask(b"map", children.fields_of(type, options) | {"name": name}, body)
    return [decode_result(result_in(line), line["id"], raw) for line in outcome_lines(lines)]


def _plain_result(name: str, task: Task[..., Any, Any], value: Any) -> Any:
    return value if task._raw else _value(_stored_form(name, value), "step", name)


def map(name: str, task: Task[..., Any, T] | str, items: Iterable[Any], **options: Any) -> list[T]:
    """Makes a child for each item, once, and suspends the task until all have ended. Raises TaskFailed."""
    if isinstance(task, Task) and not attempt_for_steps():
        return [_plain_result(name, task, task._call_with(it)) for it in task._payloads(items)]
    attempt = _needed_attempt("taskd.map of a type's name")
    return attempt._children().run(_map(attempt, name, task, list(items), options))


async def amap(name: str, task: Task[..., Any, T] | str, items: Iterable[Any], **options: Any) -> list[T]:
    if isinstance(task, Task) and not attempt_for_steps():
        values = (task._call_with(it) for it in task._payloads(items))
        return [_plain_result(name, task, await it if inspect.isawaitable(it) else it) for it in values]
    attempt = _needed_attempt("taskd.amap of a type's name")
    return await attempt._children().arun(_map(attempt, name, task, list(items), options))
