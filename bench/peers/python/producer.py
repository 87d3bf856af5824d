"""One producer, for any contestant: producer.py MODULE. Each line is a job, and gets a line of figures."""

import asyncio
import importlib
import inspect
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

TEXT = "x" * 100
contestant = importlib.import_module(sys.argv[1])


async def repeat(
    call: Callable[[str], Awaitable[None] | None], count: float, seconds: float
) -> dict[str, float]:
    is_async, latencies = inspect.iscoroutinefunction(call), []
    cpu = time.process_time()
    began = now = time.monotonic()
    while len(latencies) < count and now < began + seconds:
        await call(TEXT) if is_async else call(TEXT)
        before, now = now, time.monotonic()
        latencies.append(now - before)
    return {
        "accepted": len(latencies),
        "began": began,
        "p50_ms": statistics.median(latencies) * 1000,
        "producer_cpu_us": (time.process_time() - cpu) / len(latencies) * 1e6,
    }


async def main() -> None:
    if start := getattr(contestant, "start", None):
        await start()
    for line in sys.stdin:
        name, count, seconds = line.split()
        print(json.dumps(await repeat(getattr(contestant, name), float(count), float(seconds))), flush=True)


asyncio.run(main())
