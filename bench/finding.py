"""Fills a store, times searches in it, and prints their medians in milliseconds as JSON.

Every task has a key, one of 1,000 groups and its batch's context. Of finished ones half have failed, for
twenty causes.
"""

import argparse
import contextlib
import json
import statistics
import string
import tempfile
import time

from harness import Daemon, until
from postgres import Server

BATCH = 1000
REPEATS = 15
PATIENCE_S = 3600
POOL = "/actuator/executors/applicationTaskExecutor"


def line(number: int) -> str:
    error = f"order {number} has no {string.ascii_lowercase[number // 2 % 20]}"
    task = {"type": "fail" if number % 2 else "noop", "key": str(number), "group": str(number % 1000)}
    return json.dumps(task | {"payload": error})


def fill(daemon: Daemon, records: int, waiting: bool) -> str:
    """Returns the id of a task that has a follow-up."""
    parent = daemon.run("noop", then="noop")["id"]
    if waiting:
        daemon.post(f"{POOL}/pause")
    batches = []
    for first in range(0, records, BATCH):
        lines = "\n".join(map(line, range(first, first + BATCH)))
        reply = daemon.post("/batches", lines, format="json", headers={"X-Context-Import": str(first)})
        assert reply.status in (200, 202), reply
        batches.append(reply.json["id"])
        if not waiting and len(batches) > 10:
            daemon.get(f"/batches/{batches[-10]}", wait="1m")
    state = {"state": "QUEUED" if waiting else "SUCCEEDED,FAILED"}
    until(lambda: daemon.get("/tasks/count", **state).json["count"] >= records, PATIENCE_S)
    return parent


def median_ms(daemon: Daemon, target: str) -> float:
    times = []
    for _ in range(REPEATS):
        began = time.monotonic()
        reply = daemon.get(target)
        times.append((time.monotonic() - began) * 1000)
        assert reply.status == 200 and "partial" not in reply.json and reply.json.get("tasks") != [], reply
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", choices=["sqlite", "postgresql"])
    parser.add_argument("tasks", choices=["finished", "waiting"])
    parser.add_argument("--records", type=int, default=1_000_000)
    options = parser.parse_args()
    waiting = options.tasks == "waiting"
    with contextlib.ExitStack() as stack:
        url = None
        if options.store == "postgresql":
            url = stack.enter_context(contextlib.closing(Server())).create_database().url
        config = {"taskd.store.keep-at-most": 2 * options.records + 2 * BATCH}
        daemon = Daemon(stack.enter_context(tempfile.TemporaryDirectory()), config, store_url=url)
        stack.callback(daemon.finish)
        parent = fill(daemon.start(), options.records, waiting)
        targets = {
            "key": "/tasks?limit=50&key=7",
            "group": "/tasks?limit=50&group=7",
            "parent": f"/tasks?limit=50&parent={parent}",
            "context": "/tasks?limit=50&context.import=0",
            "count": f"/tasks/count?type=fail&state={'QUEUED' if waiting else 'FAILED'}",
            "failures": "/failures",
        }
        print(json.dumps({name: median_ms(daemon, target) for name, target in targets.items()}))


if __name__ == "__main__":
    main()
