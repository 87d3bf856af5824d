"""What the conformance suite asks of every SDK."""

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
    return {"id": child.id, "result": child.result()}


@taskd.task
def bulk(bytes: int) -> str:
    return "x" * bytes
