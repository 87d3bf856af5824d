"""`expires`."""

import pytest
from flow_kit import bounded, restart, retry, states
from gate import batch, finish_batch, hold, listed, ms, pause, resume
from harness import until

pytestmark = pytest.mark.every_store


def assert_expired(daemon, task):
    record = daemon.wait(task)
    assert (record["state"], record["attempts"]) == ("DISCARDED", [])
    assert "expired" in record["error"]
    assert ms(record["finishedAt"]) >= ms(record["expiresAt"])


def test_a_task_expires_wherever_it_waits(taskd):
    limited = {"handler": "sleep", "per-group.concurrency": 1, "on-failure": "noop"}
    daemon = taskd({**bounded(5), "taskd.tasks.limited": limited})
    busy = hold(daemon, key="k", unique="u")
    daemon.submit("limited", "0")
    waits = [
        ("echo", {}),
        ("echo", {"after": busy["id"]}),
        ("sleep", {"key": "k"}),
        ("sleep", {"unique": "u", "on_conflict": "replace"}),
        ("limited", {}),
    ]
    tasks = [daemon.submit(name, "0", expires="200ms", **options) for name, options in waits]
    members = batch(daemon, "echo", range(3), expires="200ms")
    dependent = daemon.submit("echo", after=members["id"])
    patient = daemon.submit("echo", expires="1h")
    assert ms(patient["expiresAt"]) - ms(patient["submittedAt"]) == 3_600_000
    for task in tasks:
        assert_expired(daemon, task)
    assert finish_batch(daemon, members) == {"DISCARDED": 3}
    assert daemon.wait(dependent)["state"] == "CANCELLED"
    daemon.cancel(busy)
    assert daemon.wait(patient)["state"] == "SUCCEEDED"
    assert listed(daemon, type="noop") == []


def test_an_instant_that_has_passed_evicts_nobody_and_a_retry_lifts_it(taskd):
    daemon = taskd(bounded(1, rejection_policy="discard-oldest"))
    busy = hold(daemon)
    queued = daemon.submit("echo")
    late = daemon.submit("echo", "late", expires="2020-01-01T00:00:00Z")
    assert_expired(daemon, late)
    assert states(daemon, queued) == ["QUEUED"]
    daemon.cancel(busy)
    assert retry(daemon, late).status == 200
    assert daemon.wait(late)["result"] == "late"


def test_a_task_that_has_started_does_not_expire(taskd):
    daemon = taskd({"taskd.tasks.fail.retry": {"max-attempts": 2, "delay": "1h"}})
    daemon.run("noop")
    running = hold(daemon, expires="1s")
    retrying = daemon.wait_for_state(daemon.submit("fail", expires="1s"), "SCHEDULED")
    assert_expired(daemon, daemon.submit("echo", after=running["id"], expires="1s"))
    assert states(daemon, running, retrying) == ["RUNNING", "SCHEDULED"]


@pytest.mark.both_stores
def test_an_expiry_outlasts_a_crash(taskd):
    daemon = taskd()
    pause(daemon)
    soon, late = (daemon.submit("echo", expires=limit) for limit in ("300ms", "1h"))
    restart(daemon)
    assert_expired(daemon, soon)
    resume(daemon)
    until(lambda: states(daemon, late) == ["SUCCEEDED"])


def test_a_task_that_arrives_expired_is_answered_so_and_lets_go_of_its_parent(taskd):
    daemon = taskd()
    parent = daemon.run("noop")
    reply = daemon.post("/tasks", type="noop", after=parent["id"], expires="2020-01-01T00:00:00Z")
    assert (reply.status, reply.json["state"]) == (200, "DISCARDED")
    assert daemon.request("DELETE", f"/tasks/{parent['id']}").status == 204
