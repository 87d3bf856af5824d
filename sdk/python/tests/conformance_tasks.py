"""What the conformance suite asks of every SDK."""

import asyncio
import logging
import os
import time
from pathlib import Path
from typing import Any

import taskd

hoarded: list[bytes] = []


@taskd.task(raw=True, timeout="30s")
def shout(payload: bytes) -> bytes:
    if not payload:
        raise ValueError("there is nothing to shout")
    print("attempt", taskd.current().number)
    return payload.upper() + b"!"


@taskd.task
def echo(value: Any) -> Any:
    return value


@taskd.task
def add(a: int, b: int) -> int:
    return a + b


@taskd.task
def describe() -> dict[str, Any]:
    attempt = taskd.current()
    return {
        "id": attempt.id,
        "type": attempt.type,
        "attempt": attempt.number,
        "key": attempt.key,
        "settings": attempt.settings,
        "pluginSettings": attempt.plugin_settings,
        "context": attempt.context,
        "pid": os.getpid(),
        "cwd": os.getcwd(),
        "env": os.environ.get("CONFORMANCE"),
    }


@taskd.task(timeout="7s", max_attempts=2, retry_delay="10ms", settings={"width": 160})
def declared() -> None:
    raise RuntimeError("declared to fail")


@taskd.task
def fail(message: str) -> None:
    raise RuntimeError(message)


@taskd.task(name="give-up")
def give_up(message: str) -> None:
    raise taskd.GiveUp(message)


@taskd.task(name="retry-in")
def retry_in(ms: int) -> int:
    if (number := taskd.current().number) == 1:
        raise taskd.RetryIn(ms / 1000)
    return number


@taskd.task
def unencodable() -> object:
    return object()


@taskd.task
def chatter(text: str) -> None:
    print(text)
    logging.getLogger(__name__).info("logged %s", text)


@taskd.task
def gate(path: str) -> int:
    attempt = taskd.current()
    attempt.set_progress(0.5)
    attempt.set_reason("waiting for the gate")
    print("at the gate")
    while not os.path.exists(path) and not attempt.stopping:
        time.sleep(0.01)
    return os.getpid()


@taskd.task
def spin(path: str) -> None:
    while True:
        try:
            Path(path).write_text(str(os.getpid()))
            while True:
                pass
        except taskd.Stopped:
            path = os.devnull


@taskd.task
def crash() -> None:
    os._exit(3)


@taskd.task
def hoard(megabytes: int) -> int:
    hoarded.append(b"x" * (megabytes << 20))
    return os.getpid()


@taskd.task
def fib(n: int) -> int:
    return n if n < 2 else sum(fib.map([n - 1, n - 2]).results())


@taskd.task
def delegate(type: str, payload: Any = None, options: dict[str, Any] | None = None) -> dict[str, Any]:
    attempt = taskd.current()
    attempt.set_context("x-context-via", "delegate")
    child = attempt.submit(type, payload, **(options or {}))
    return {"id": child.id, "result": "duplicate" if child.duplicate else child.result()}


@taskd.task
def bulk(bytes: int) -> str:
    return "x" * bytes


@taskd.task
def double(n: int) -> int:
    if n < 0:
        raise taskd.GiveUp("it is negative")
    return 2 * n


def charge(cents: int) -> dict[str, Any]:
    print("charging")
    return {"cents": (cents, None), "text": "é\n"}


def fail_once(timeout: int) -> None:
    if timeout and taskd.current().number == 1:
        raise RuntimeError("the first attempt fails at its end")


@taskd.task
def workflow(items: list[int], timeout: int) -> list[Any]:
    print("receipt", receipt := taskd.step("charge", charge, 17))
    taskd.step("nothing", print, "doing nothing")
    doubles = taskd.map("doubles", double, items)
    taskd.sleep("pause", "20ms")
    try:
        answer = taskd.signal("approved", timeout=timeout / 1000)
    except TimeoutError:
        answer = "late"
    fail_once(timeout)
    return [receipt, doubles, answer]


async def charge_slowly(cents: int) -> dict[str, Any]:
    await asyncio.sleep(0.01)
    return charge(cents)


@taskd.task(name="workflow-async")
async def workflow_async(items: list[int], timeout: int) -> list[Any]:
    print("receipt", receipt := await taskd.step("charge", charge_slowly, 17))
    await taskd.astep("nothing", print, "doing nothing")
    doubles = await taskd.amap("doubles", double, items)
    await taskd.asleep("pause", "20ms")
    try:
        answer = await taskd.asignal("approved", timeout=timeout / 1000)
    except TimeoutError:
        answer = "late"
    fail_once(timeout)
    return [receipt, doubles, answer]


@taskd.task(name="side-by-side")
async def side_by_side() -> list[Any]:
    async def work() -> int:
        print("charging")
        await asyncio.sleep(0.1)
        return 1

    return list(await asyncio.gather(taskd.astep("charge", work), taskd.asignal("approved")))


@taskd.task
def resume() -> str:
    attempt = taskd.current()
    if (saved := attempt.recall("place")) is not None:
        return saved.decode()
    attempt.checkpoint("place", b"first")
    attempt.checkpoint("place", b"second")
    raise RuntimeError("cut short")


@taskd.task
def misstep(how: str) -> Any:
    if how == "twice":
        return [taskd.step("same", int) for _ in range(2)]
    if how == "unencodable":
        return taskd.step("odd", object)
    if how == "missing-type":
        return taskd.map("children", "missing", [1])
    try:
        return taskd.signal("approved")
    except BaseException:
        return "swallowed"
