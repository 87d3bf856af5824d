"""Rules on which the stores once disagreed."""

import pytest
from differences import differs
from gate import batch, finish_batch, hold, listed, pause, spans
from harness import until

pytestmark = pytest.mark.every_store

POOL = "spring.task.execution.pool"
ONE_PLACE = {"core-size": 1, "max-size": 1, "queue-capacity": 1}


def fill(daemon):
    """Takes the thread and the place in the queue. Returns the running task."""
    blocker = hold(daemon)
    daemon.submit("noop")
    return blocker


@pytest.mark.parametrize("policy", ["abort", "discard", "discard-oldest", "defer"])
def test_limit_on_unfinished_tasks_gives_429_under_every_policy(taskd, policy):
    daemon = taskd({POOL: {"queue-capacity": 100, "rejection-policy": policy}, "taskd.limits.pending": 3})
    pause(daemon)
    # A cluster's count may be too high for a moment, and refuse one of these.
    tasks = [until(lambda: daemon.post("/tasks", type="noop").json.get("id")) for _ in range(3)]
    until(lambda: daemon.get("/actuator/executors").json["unfinished"]["QUEUED"] == 3)
    reply = daemon.post("/tasks", type="noop")
    assert reply.status == 429 and "taskd.limits.pending" in reply.json["detail"]
    assert [(task["id"], task["state"]) for task in listed(daemon)] == [(id, "QUEUED") for id in tasks]


def test_full_pool_refuses_tasks_whose_keys_are_free(taskd):
    daemon = taskd({POOL: ONE_PLACE})
    fill(daemon)
    assert [daemon.post("/tasks", type="echo", key=key).status for key in "abcdefgh"] == [429] * 8
    assert not listed(daemon, type="echo")


@pytest.mark.parametrize("handler", ["echo", "absent"])
def test_evicted_task_is_handed_on_with_its_priority_and_context(taskd, handler):
    daemon = taskd(
        {
            POOL: {**ONE_PLACE, "rejection-policy": "discard-oldest", "on-rejected": "spill"},
            "taskd.executors.spare.core-size": 1,
            "taskd.tasks.spill": {"handler": handler, "executor": "spare"},
        }
    )
    hold(daemon)
    victim = daemon.submit("echo", "old", priority=7, headers={"X-Request-Id": "r1"})
    daemon.submit("echo", "new", priority=7)
    assert daemon.wait(victim)["state"] == "DISCARDED"
    (handed,) = listed(daemon, type="spill")
    assert (handed["priority"], handed.get("context")) == (7, {"x-request-id": "r1"})
    assert daemon.get(f"/tasks/{handed['id']}/payload").text == "old"


def test_flood_of_successes_leaves_the_failures(taskd):
    daemon = taskd({"taskd.store.keep-at-most": 1000})
    failures = batch(daemon, "fail", range(10))
    finish_batch(daemon, failures)
    finish_batch(daemon, batch(daemon, "noop", range(3000)))
    until(lambda: len(listed(daemon)) <= 1000)
    assert [task["id"] for task in listed(daemon, state="FAILED")] == failures["tasks"]
    assert len(listed(daemon, state="SUCCEEDED")) == 990


def test_rate_limit_that_a_reload_loosens_lets_tasks_run(taskd):
    daemon = taskd({"taskd.tasks.noop.rate-limit": "1000/d"})
    finish_batch(daemon, batch(daemon, "noop", range(20)))
    daemon.reconfigure({"taskd.tasks.noop.rate-limit": "10/s"})
    assert daemon.submit("noop", wait="20s")["state"] == "SUCCEEDED"


def test_deferred_task_is_waiting(taskd, store):
    daemon = taskd({POOL: {**ONE_PLACE, "rejection-policy": "defer"}})
    blocker = fill(daemon)
    deferred = daemon.submit("echo", "later")
    record = daemon.task(deferred)
    assert differs("Answers to submissions", store) or deferred["state"] == "WAITING"
    assert record["state"] == "WAITING" and "room" in record["reason"]
    assert [task["id"] for task in listed(daemon, state="WAITING")] == [deferred["id"]]
    daemon.cancel(blocker)
    assert daemon.wait(deferred)["result"] == "later"


@pytest.mark.parametrize("durable", [True, False], ids=["turned_on", "turned_off"])
def test_key_keeps_its_order_when_a_reload_changes_durable(taskd, durable):
    daemon = taskd({POOL: {"durable": not durable}})
    first = hold(daemon, key="k")
    second = daemon.submit("sleep", "2", key="k")
    daemon.reconfigure({POOL: {"durable": durable}})
    third = daemon.submit("sleep", "2", key="k")
    # A task that was free to start would have started before this one.
    daemon.run("noop", priority=-1)
    assert [daemon.task(task)["state"] for task in (second, third)] == ["WAITING"] * 2
    daemon.cancel(first)
    times = [moment for task in (first, second, third) for moment in spans([daemon.wait(task)])[0]]
    assert times == sorted(times)
