"""How long another client's task takes beside the largest inputs. stalls.py [DEPENDENTS]"""

import contextlib
import json
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from gate import batch, pause
from harness import Daemon, until
from postgres import Database, Server

BATCH = 100_000
CONFIG = {"taskd.executors.held.core-size": 1, "taskd.executors.other.core-size": 1}
Work = Callable[[], object]


def seldom(condition: Work) -> None:
    until(lambda: time.sleep(0.5) or condition(), patience=1800)


def while_probing(daemon: Daemon, work: Work) -> dict[str, float]:
    done, took = threading.Event(), []

    def probe() -> None:
        while not done.wait(0.02):
            began = time.monotonic()
            assert daemon.submit("noop", executor="other", wait="60s")["state"] == "SUCCEEDED"
            took.append(time.monotonic() - began)

    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        probing = pool.submit(probe)
        try:
            work()
            seconds = time.monotonic() - began
            time.sleep(0.1)
        finally:
            done.set()
        probing.result()
    took.sort()
    return {
        "seconds": round(seconds, 1),
        "medianMs": round(took[len(took) // 2] * 1000),
        "p99Ms": round(took[len(took) * 99 // 100] * 1000),
        "slowestMs": round(took[-1] * 1000),
    }


def cases(daemon: Daemon, database: Database, dependents: int) -> dict[str, Work]:
    gate, head = (daemon.submit("noop", executor="gate")["id"], daemon.submit("noop", delay="1d")["id"])
    chain = f"""WITH RECURSIVE chain (n, id) AS (SELECT 0, '{head}' UNION ALL
        SELECT n + 1, taskd.submit('noop', after => ARRAY[id]) FROM chain WHERE n < 10000)
        SELECT id FROM chain WHERE n = 10000"""
    last = database.sql(chain)
    seldom(lambda: database.sql("SELECT count(*) FROM taskd.edge") == "10000")

    parent = daemon.run("echo", os.urandom(16_000_000))

    def cancel_chain() -> None:
        daemon.cancel({"id": head})
        seldom(lambda: daemon.task(last)["state"] == "CANCELLED")

    def long_key_and_context() -> None:
        headers = {"X-Context-Blob": os.urandom(2000).hex()}
        accepted = batch(daemon, "noop", "x" * BATCH, key=os.urandom(500).hex(), headers=headers, delay="1d")
        assert daemon.task(accepted["tasks"][-1])["state"] == "SCHEDULED"

    def heirs() -> None:
        tasks = [daemon.submit("noop", after=parent["id"]) for _ in range(150)]
        assert all(daemon.wait(task)["state"] == "SUCCEEDED" for task in tasks)

    def submit_dependents() -> None:
        for _ in range(dependents // BATCH):
            batch(daemon, "noop", "x" * BATCH, after=gate, executor="held")

    def free_dependents() -> None:
        daemon.post("/actuator/executors/gate/resume")
        daemon.wait(gate)
        seldom(lambda: database.sql("SELECT count(*) FROM taskd.ended_parent") == "0")

    return {
        work.__name__.replace("_", " "): work
        for work in (cancel_chain, long_key_and_context, heirs, submit_dependents, free_dependents)
    }


def main(dependents: int) -> None:
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="taskd-bench-"))
        server = stack.enter_context(
            contextlib.closing(Server(fsync="on", shared_buffers="512MB", max_wal_size="4GB"))
        )
        database = server.create_database()
        limits = {"taskd.limits.pending": dependents + 2 * BATCH, "taskd.executors.gate.core-size": 1}
        daemon = Daemon(folder, CONFIG | limits, store_url=database.url).start()
        stack.callback(daemon.finish)
        pause(daemon, "held")
        pause(daemon, "gate")
        for name, work in cases(daemon, database, dependents).items():
            figures = while_probing(daemon, work)
            megabytes = int(database.sql("SELECT pg_database_size(current_database()) >> 20"))
            print(json.dumps({"case": name, **figures, "databaseMB": megabytes}), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_900_000)
