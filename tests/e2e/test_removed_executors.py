"""An executor leaves the configuration while the store fails."""

import errno
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from durability import FaultyDisk, health
from gate import LONG, hold
from harness import PATIENCE, until


@pytest.fixture
def disk(tmp_path):
    return FaultyDisk(tmp_path)


def test_task_whose_eviction_failed_outlives_its_replaced_executor(taskd, disk):
    side = {"core-size": 1, "max-size": 1, "queue-capacity": 1, "rejection-policy": "discard-oldest"}
    config = {"taskd.executors.side": side}
    daemon = taskd(config, env=disk.env)
    hold(daemon, executor="side")
    victim = daemon.submit("sleep", LONG, executor="side")

    disk.slow("flush", 2)
    flush = disk.fail("flush", errno.EIO, times=1)
    with ThreadPoolExecutor() as background:
        evicting = background.submit(daemon.post, "/tasks", type="echo", executor="side")
        until(lambda: disk.count("flush") >= flush)
        disk.slow("flush", 0)
        daemon.reconfigure({})
        daemon.reconfigure(config)
        assert evicting.result().status == 503
    until(lambda: health(daemon) == 200)
    daemon.wait_for_state(victim, "RUNNING")  # The old executor's only thread is still held.
    daemon.cancel(victim)
    assert daemon.wait(victim)["state"] == "CANCELLED"


def test_stop_ends_though_the_executor_with_the_longest_period_goes_first(taskd, disk):
    config = {
        "taskd.executors.applicationTaskExecutor.await-termination-period": "0s",
        "taskd.executors.taskScheduler.await-termination-period": "0s",
        "taskd.task-defaults.kill-after": "100ms",
    }
    leaving = {"durable": False, "await-termination-period": "2s"}
    daemon = taskd({**config, "taskd.executors.leaving": leaving}, env=disk.env)
    hold(daemon)
    last = hold(daemon, executor="leaving")
    daemon.reconfigure(config)

    flush = disk.fail("flush", errno.EIO)
    daemon.process.send_signal(signal.SIGTERM)
    until(lambda: disk.count("flush") >= flush)
    daemon.cancel(last)
    daemon.process.wait(PATIENCE)
    assert "and 1 unstored outcome" in daemon.log
