"""Failures, removed types and half-done bulk retries are heard of, and lose nothing."""

import re

import pytest
from gate import LONG, batch, finish_batch, listed, pause
from harness import until

pytestmark = pytest.mark.every_store


def test_final_failures_are_logged_and_a_flood_is_counted(taskd):
    daemon = taskd({"taskd.tasks.flaky": {"handler": "fail", "retry": {"max-attempts": 2, "delay": "1ms"}}})
    task = daemon.run("flaky", "no such row\nand a backtrace")
    finish_batch(daemon, batch(daemon, "fail", ["disk is full"] * 60))
    assert daemon.stop() == 0
    warnings = [line for line in daemon.log.splitlines() if "WARN" in line]
    (line,) = (line for line in warnings if "flaky" in line)
    assert line.endswith(f"task {task['id']} of type flaky is FAILED: no such row")
    flood = [line for line in warnings if line.endswith("disk is full")]
    counts = [re.search(r"(\d+) more of type fail", line) for line in flood]
    assert sum(int(count[1]) if count else 1 for count in counts) == 60 and len(flood) < 20


def test_an_attempt_ends_under_the_rules_that_it_began_with(taskd, tmp_path):
    gate = tmp_path / "gate"
    command = ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.01; done; exit 1"]
    mail = {"handler": "exec", "settings": {"command": command}}
    types = {"alerting": mail | {"on-failure": "echo"}, "retrying": mail | {"retry.max-attempts": 2}}
    daemon = taskd({"taskd.tasks": types})
    alerting, retrying = (daemon.submit(type) for type in types)
    until(lambda: all(daemon.task(task)["attempts"] for task in (alerting, retrying)))
    daemon.reconfigure({"taskd.tasks.renamed": mail})
    gate.touch()
    assert daemon.wait(alerting)["state"] == "FAILED"
    assert len(listed(daemon, type="echo")) == 1
    until(lambda: "type retrying, which is gone" in daemon.task(retrying).get("reason", ""))


def test_a_removed_type_is_named_by_its_tasks_the_log_and_health(taskd):
    mail = {"taskd.tasks.mail.handler": "echo"}
    daemon = taskd(mail)
    pause(daemon)
    tasks = [daemon.submit("mail") for _ in range(2)]
    daemon.reconfigure({"taskd.tasks.post.handler": "echo"})
    until(lambda: "waiting for type mail, which is gone" in daemon.task(tasks[0])["reason"])
    until(lambda: "tasks wait for type mail, which is gone" in daemon.log)
    until(lambda: daemon.get("/actuator/health/plugins").json["details"].get("goneTypes") == {"mail": 2})
    daemon.reconfigure(mail)
    daemon.wait_for_state(tasks[1], "QUEUED")
    until(lambda: "goneTypes" not in daemon.get("/actuator/health/plugins").json["details"])


def test_a_bulk_retry_leaves_cancelled_tasks_alone_unless_it_names_them(taskd):
    daemon = taskd({"taskd.tasks.sleep.kill-after": "1s"})
    daemon.run("sleep", "not a number")
    daemon.run("sleep", LONG, timeout="10ms")
    cancelled = daemon.cancel(daemon.submit("sleep", "0", delay="1h"))
    assert daemon.post("/tasks/retry", type="sleep").json == {"count": 2}
    assert daemon.task(cancelled)["state"] == "CANCELLED"
    assert daemon.post("/tasks/retry", type="sleep", state="CANCELLED").json == {"count": 1}


def test_a_bulk_retry_that_meets_a_limit_says_how_far_it_got(taskd):
    daemon = taskd()
    finish_batch(daemon, batch(daemon, "fail", range(30)))
    daemon.reconfigure({"taskd.limits.pending": 10})
    pause(daemon)
    reply = daemon.post("/tasks/retry", type="fail")
    assert (reply.status, reply.json["count"]) == (200, 10)
    assert "taskd.limits.pending" in reply.json["stopped"]
    assert daemon.post("/tasks/retry", type="fail").status == 429
    assert len(listed(daemon, state="FAILED")) == 20


def test_a_refusal_for_lack_of_memory_prunes_nothing(taskd):
    in_memory = {"taskd.executors.quick.durable": False, "taskd.tasks.noop.executor": "quick"}
    daemon = taskd(in_memory | {"taskd.limits.memory": "3MB", "taskd.limits.payload-size": "2MB"})
    finished = daemon.run("noop")
    daemon.submit("noop", bytes(1_500_000), delay="1h")
    assert daemon.post("/tasks", bytes(2_000_000), type="noop").status == 429
    assert daemon.task(finished)["state"] == "SUCCEEDED"
