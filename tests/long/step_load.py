"""target-wait under a real step in load. It needs idle CPU, so it is no part of `make test`."""

import os
import time

import pytest
from harness import Daemon, until

TARGET_MS = 200
CONFIG = {"taskd.executors.io": {"core-size": 1, "max-size": 200, "target-wait": f"{TARGET_MS}ms"}}
CORES = len(os.sched_getaffinity(0))


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path, CONFIG).start()
    yield daemon
    assert daemon.finish() == 0


def step(daemon, type, per_second, seconds=8):
    """Submits tasks of 100 ms at a steady rate. Gives the executor as it stood after each second."""
    history, start = [], time.monotonic()
    for number in range(1, per_second * seconds + 1):
        time.sleep(max(start + number / per_second - time.monotonic(), 0))
        daemon.submit(type, "100", executor="io")
        if number % per_second == 0:
            io = daemon.get("/actuator/executors/io").json
            print(
                f"{type}: {io['poolSize']} threads, {io['queued']} queued, waiting {io['headWaitMs']:.0f} ms"
            )
            history.append(io)
    print(io["advice"])
    return history


def test_sleeping_tasks_get_threads_until_waits_are_under_the_target(daemon):
    history = step(daemon, "sleep", per_second=200)
    assert all(io["headWaitMs"] <= TARGET_MS for io in history[-3:])
    assert 20 <= history[-1]["poolSize"] < 200


def test_threads_do_not_pile_up_for_spinning_tasks(daemon):
    last = step(daemon, "spin", per_second=30 * CORES)[-1]
    assert last["headWaitMs"] > TARGET_MS and CORES <= last["largestPoolSize"] <= CORES + 1
    assert last["advice"]["verdict"] == "CPU_LIMITED"


def test_added_threads_leave_by_keep_alive(daemon):
    daemon.reconfigure({**CONFIG, "taskd.executors.io.keep-alive": "1s"})
    assert step(daemon, "sleep", per_second=200, seconds=2)[-1]["poolSize"] > 1
    until(lambda: daemon.meters("io")["executor.pool.size"] == 0)
