"""An executor's figures and advice say what was measured, and no more."""

import time
from datetime import datetime

import pytest
from harness import until

IO = "/actuator/executors/io"
ONE_THREAD = {"taskd.executors.io": {"core-size": 1, "max-size": 1}}
LONG = "600000"
WAITED_MS = 300


def await_figure(daemon, name, least):
    return until(lambda: (figures := daemon.get(IO).json)[name] >= least and figures)


def test_advice_starts_afresh_at_a_new_size(taskd):
    daemon = taskd({"taskd.executors.io": {"core-size": 1, "max-size": 1, "queue-capacity": 1}})

    def run_some():
        for _ in range(5):
            daemon.run("noop", executor="io")

    run_some()
    daemon.wait_for_state(blocker := daemon.submit("sleep", LONG, executor="io"), "RUNNING")
    queued = daemon.submit("noop", executor="io")
    assert daemon.post("/tasks", type="noop", executor="io").status == 429
    before = daemon.get(IO).json
    assert before["recentRejected"] == 1 and before["advice"]["verdict"] not in ("FITS", "UNMEASURED")

    after = daemon.post(IO, '{"queueCapacity": 3}').json
    assert (after["rejected"], after["recentRejected"], after["advice"]["verdict"]) == (1, 0, "UNMEASURED")
    daemon.cancel(blocker)
    daemon.wait(queued)
    run_some()
    assert "queue-capacity" not in str(daemon.get(IO).json["advice"])


def test_a_reset_brings_back_the_configured_sizes(taskd):
    daemon = taskd(ONE_THREAD)
    daemon.post(IO, '{"coreSize": 4, "maxSize": 4, "queueCapacity": 7}')
    reset = daemon.post(f"{IO}/reset").json
    assert reset["overrides"] == {} and reset.items() >= reset["configured"].items() and reset["maxSize"] == 1
    assert daemon.post("/actuator/executors/nothing/reset").status == 404


@pytest.mark.every_store
def test_failures_and_held_tasks_are_counted(taskd):
    limited = {"handler": "sleep", "executor": "io", "concurrency": 1}
    daemon = taskd({"taskd.executors.io.core-size": 4, "taskd.tasks.limited": limited})
    for type in "fail", "fail", "noop":
        daemon.run(type, executor="io")
    daemon.post("/batches", f"{LONG}\n" * 4, type="limited")
    daemon.submit("limited", delay="1h")

    def limited_type():
        return next(type for type in daemon.get("/actuator/types").json["types"] if type["name"] == "limited")

    until(lambda: limited_type()["unfinished"] == {"ready": 1, "limit": 3, "time": 1})
    assert limited_type()["limits"] == {"concurrency": "1"}
    page = daemon.get("/actuator/executors").json
    assert {"executor": "io", "type": "limited", "cause": "limit", "tasks": 3} in page["held"]
    assert (page["executors"][1]["succeeded"], page["executors"][1]["failed"]) == (1, 2)


@pytest.mark.both_stores
@pytest.mark.parametrize("gate", ["after", "key"])
def test_time_at_a_gate_is_no_wait_after_a_restart_either(taskd, gate):
    daemon = taskd(ONE_THREAD)
    daemon.post(f"{IO}/pause")
    first = daemon.submit("noop", executor="io", key="k")
    options = {"after": first["id"], "run_if": "ended"} if gate == "after" else {"key": "k"}
    second = daemon.submit("noop", executor="io", **options)
    await_figure(daemon, "headWaitMs", WAITED_MS)
    released = time.time()
    daemon.cancel(first)
    daemon.wait_for_state(second, "QUEUED")
    daemon.stop()
    daemon.start()
    assert await_figure(daemon, "queued", 1)["headWaitMs"] <= (time.time() - released) * 1000 + WAITED_MS / 2


@pytest.mark.both_stores
def test_a_wait_outlasts_a_restart_and_a_retry_starts_a_new_one(taskd):
    daemon = taskd(ONE_THREAD)
    daemon.post(f"{IO}/pause")
    task = daemon.submit("fail", executor="io")
    waited_ms = await_figure(daemon, "headWaitMs", WAITED_MS)["headWaitMs"] - 5
    daemon.stop()
    daemon.start()
    figures = await_figure(daemon, "queued", 1)
    assert figures["headWaitMs"] >= waited_ms and figures["arrivalRate"] == 0
    daemon.post(f"{IO}/resume")
    ended = daemon.wait(task)
    first_ms = daemon.get(IO).json["waitTime"]["totalMs"]
    assert first_ms >= waited_ms

    # The second wait cannot be longer than the time between the attempts.
    daemon.post(f"/tasks/{task['id']}/retry")
    second = daemon.wait(task)["attempts"][-1]
    between = datetime.fromisoformat(second["startedAt"]) - datetime.fromisoformat(ended["finishedAt"])
    assert (
        daemon.get(IO).json["waitTime"]["totalMs"] - first_ms
        <= between.total_seconds() * 1000 + WAITED_MS / 2
    )
