"""taskd.limits.threads binds all executors together."""

import pytest
from harness import until
from plugin_kit import result


@pytest.mark.parametrize("wanted", [15, 16, 1_000_000])
def test_threads_stop_at_the_limit_and_every_task_still_runs(taskd, wanted):
    greedy = {"core-size": wanted, "prestart": True, "durable": False}
    daemon = taskd({"taskd.limits.threads": 16, "taskd.executors.greedy": greedy})
    allowed = min(wanted, 16)
    tasks = [daemon.submit("sleep", "3600000", executor="greedy") for _ in range(20)]
    until(lambda: daemon.meters("greedy")["executor.active"] == allowed)
    meters = daemon.meters("greedy")
    assert (meters["executor.pool.largest"], meters["executor.queued"]) == (allowed, 20 - allowed)
    assert ("taskd.limits.threads" in daemon.log) == (wanted > 16)
    assert result(daemon, "echo", "each may have one") == "each may have one"

    for task in tasks[:allowed]:
        daemon.cancel(task)
    for task in tasks[allowed:]:
        daemon.wait_for_state(task, "RUNNING")
