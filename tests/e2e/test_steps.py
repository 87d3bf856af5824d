"""What steps, suspension and signals promise. test_program_steps.py has how each language asks for them."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from clustering import outcomes
from harness import TASKD, until
from python_kit import log_of
from workflows import asleep, children, notes, send, serve_workflows, steps_of, value

pytestmark = pytest.mark.every_store


def test_an_order_is_charged_once_waits_for_approval_and_ships(taskd):
    daemon = serve_workflows(taskd)
    task = daemon.submit("order")
    waiting = asleep(daemon, task, "signal approved")
    assert waiting["awaitsSignal"] == "approved" and steps_of(waiting) == ["charge", "labels", "cool-off"]
    assert daemon.get("/tasks", state="WAITING").json["tasks"][0]["reason"] == waiting["reason"]
    assert "steps" not in daemon.get("/tasks", type="order").json["tasks"][0]

    send(daemon, task, "other", "1")
    send(daemon, task, "approved", '"yes"')
    done = daemon.wait(task)
    assert value(done) == ["charge", [2, 4, 6], "yes"] and outcomes(done) == ["SUCCEEDED"]
    assert [step["kind"] for step in done["steps"]] == ["step", "map", "sleep", "signal"]
    assert all(step["finishedAt"] for step in done["steps"]) and "awaitsSignal" not in done
    assert done["attempts"][0]["startedAt"] == waiting["attempts"][0]["startedAt"]
    assert daemon.task(task) == done and log_of(daemon, task) == "top\n" * 4
    assert notes(daemon, "charge") == 1 and notes(daemon, "double") == 3
    assert [child["parent"] for child in children(daemon, task)] == [task["id"]] * 3

    def step(name):
        return daemon.get(f"/tasks/{task['id']}/steps/{name}")

    assert (step("charge").body, step("approved").body, step("absent").status) == (b'"charge"', b'"yes"', 404)
    assert [json.loads(line)["result"] for line in step("labels").body.splitlines()] == ["2", "4", "6"]

    def command(*words):
        return subprocess.run([TASKD, *words], cwd=daemon.folder, capture_output=True, text=True, check=False)

    assert "cool-off" in command("show", task["id"]).stdout
    assert command("show", task["id"], "--step", "charge").stdout == '"charge"'
    assert "no more signals" in command("signal", task["id"], "late").stderr
    other = daemon.submit("wait")
    assert command("signal", other["id"], "go", "[1]").returncode == 0 and value(daemon.wait(other)) == [1]


def test_a_signal_is_kept_and_sent_once_and_has_limits(taskd):
    daemon = serve_workflows(taskd, {"taskd.limits.payload-size": "1KB"})
    daemon.post("/actuator/executors/applicationTaskExecutor/pause")
    task = daemon.submit("wait")
    for name, body, status in [
        ("go", "1", 204),
        ("go", "1", 204),
        ("go", "2", 409),
        ("empty", "", 204),
        ("empty", "", 204),
        ("%C5%BC%20%27x", "", 204),
        ("x" * 201, "", 400),
        ("a%0Ab", "", 400),
        ("large", "x" * 1025, 413),
    ]:
        send(daemon, task, name, body, status)
    with ThreadPoolExecutor(8) as senders:
        list(senders.map(lambda number: send(daemon, task, number), range(997)))
    assert "1000 signals" in send(daemon, task, "more", status=413).text
    daemon.post("/actuator/executors/applicationTaskExecutor/resume")
    assert value(daemon.wait(task)) == 1 and notes(daemon, "wait") == 1
    assert send(daemon, task, "go", "1", 409).json["duplicate"]
    assert (
        "duplicate" not in send(daemon, task, "go", "2", 409).json | send(daemon, task, "new", "1", 409).json
    )
    assert daemon.request("DELETE", f"/tasks/{task['id']}").status == 204
    send(daemon, task, "go", "1", 404)


def test_no_signal_is_lost_in_a_race_with_the_suspension(taskd):
    daemon = serve_workflows(taskd)

    def play(_):
        task = daemon.submit("relay", "10")
        for number in range(10):
            send(daemon, task, f"go{number}", str(number))
        return value(daemon.wait(task))

    with ThreadPoolExecutor(4) as players:
        assert list(players.map(play, range(24))) == [45] * 24


def test_giving_up_on_a_signal_is_stored_and_its_deadline_is_fixed(taskd):
    daemon = serve_workflows(taskd)
    task = daemon.submit("impatient")
    assert asleep(daemon, task, "signal finish")["steps"][0]["timedOut"]
    send(daemon, task, "late", "1")
    send(daemon, task, "finish")
    assert value(daemon.wait(task)) == "gave up"


def test_a_suspended_task_keeps_its_key_and_unique_but_no_permit_and_resuming_is_no_start(taskd):
    limits = {"concurrency": 1, "rate-limit": "2/1h", "on-interrupt": "fail"}
    limits |= {"per-group.concurrency": 1, "per-group.rate-limit": "2/1h"}
    daemon = serve_workflows(taskd, {"taskd.tasks.wait": limits})
    first = daemon.submit("wait", key="k", unique="u", group="g")
    asleep(daemon, first)
    behind, second = daemon.submit("wait", key="k"), daemon.submit("wait", group="g")
    asleep(daemon, second)
    assert first["id"] in daemon.task(behind)["reason"]
    assert daemon.submit("wait", unique="u")["id"] == first["id"]
    held = daemon.submit("wait", unique="u", on_conflict="replace")
    assert first["id"] in until(lambda: "unique" in (why := daemon.task(held)["reason"]) and why)
    held = daemon.submit("wait")
    until(lambda: "rate limit" in daemon.task(held)["reason"])
    for task in second, first:
        send(daemon, task, "go", "1")
        assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]
    assert notes(daemon, "wait") == 4


def test_expires_and_timeout_do_not_count_a_suspension(taskd):
    daemon = serve_workflows(taskd)
    assert value(daemon.run("nap", '"10ms"')) == "rested"
    task = daemon.submit("nap", '"2100ms"', expires="2s", timeout="2s")
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]


def test_misuse_fails_for_good_and_swallowing_a_suspension_does_not_succeed(taskd):
    daemon = serve_workflows(taskd, {"taskd.limits.result-size": "1KB"})
    for how, cause in {
        "twice": "used twice",
        "changed": "stored as a sleep and is now a step",
        "resized": "had 1 items and now has 2",
        "name": "1 to 200 bytes",
        "surrogate": "bytes of UTF-8",
        "large": "result-size",
        "wide": "10000 items",
    }.items():
        task = daemon.run("misuse", json.dumps(how))
        assert outcomes(task) == ["FAILED"] and cause in task["error"], task
    task = asleep(daemon, daemon.submit("swallow"))
    assert daemon.cancel(task)["state"] == "CANCELLED"


def test_a_wide_map_keeps_its_order_and_limits_hold_for_maps_and_values(taskd):
    daemon = serve_workflows(taskd, {"taskd.limits.pending": 600})
    assert value(daemon.run("wide", "450")) and value(daemon.run("wide", "0"))
    refused = daemon.run("wide", "601")
    assert "taskd.limits.pending" in refused["error"] and not children(daemon, refused)
    hoarder = daemon.run("hoard")
    assert "64 MiB together" in hoarder["error"] and steps_of(hoarder) == list("0123")


def test_children_outlast_attempts_and_retention_and_a_retry_revives_those_that_failed(taskd):
    keep = {"taskd.tasks.picky.keep-succeeded": "1ms", "taskd.tasks.noop.keep-succeeded": "1ms"}
    daemon = serve_workflows(taskd, keep)
    task = daemon.run("fan_out")
    assert outcomes(task) == ["FAILED"] * 2 and notes(daemon, "picky") == 3
    witness = daemon.submit("noop")
    until(lambda: daemon.get(f"/tasks/{witness['id']}").status == 404)
    made = children(daemon, task)
    assert [child["state"] for child in made] == ["SUCCEEDED", "FAILED", "SUCCEEDED"]
    assert daemon.request("DELETE", f"/tasks/{made[0]['id']}").status == 409

    (daemon.folder / "mended").touch()
    assert daemon.post(f"/tasks/{task['id']}/retry").status == 200
    assert value(daemon.wait(task)) == [0, 1, 2]
    assert (notes(daemon, "first"), notes(daemon, "picky")) == (1, 4)
    until(lambda: not children(daemon, task))


def test_children_are_cancelled_with_their_task_and_released_when_it_is_erased(taskd):
    daemon = serve_workflows(taskd)
    task = asleep(daemon, daemon.submit("patron"), "children of step waits")

    def all_are(state):
        return until(lambda: [child["state"] for child in children(daemon, task)] == [state] * 3)

    for _ in range(2):
        until(lambda: [child.get("awaitsSignal") for child in children(daemon, task)] == ["go"] * 3)
        asleep(daemon, task, "children")
        assert daemon.cancel(task)["state"] == "CANCELLED"
        all_are("CANCELLED")
        assert daemon.post(f"/tasks/{task['id']}/retry").status == 200
    all_are("WAITING")
    daemon.cancel(asleep(daemon, task, "children"))
    all_are("CANCELLED")
    made = children(daemon, task)
    for erased in task, *made:
        assert daemon.request("DELETE", f"/tasks/{erased['id']}").status == 204


def test_a_retry_revives_a_child_that_was_still_stopping(taskd):
    daemon = serve_workflows(taskd, {"taskd.tasks.slow_to_stop.kill-after": "1h"})
    task = asleep(daemon, daemon.submit("guardian"))
    until(lambda: notes(daemon, "slow"))
    (child,) = children(daemon, task)
    daemon.cancel(task)
    until(lambda: "cancelled" in daemon.task(child).get("reason", ""))
    assert daemon.post(f"/tasks/{task['id']}/retry").status == 200
    until(lambda: notes(daemon, "guardian") == 2)
    assert daemon.task(task, wait="200ms")["state"] == "RUNNING"
    (daemon.folder / "proceed").touch()
    asleep(daemon, task)
    assert outcomes(daemon.wait(child)) == ["CANCELLED", "SUCCEEDED"]


def test_no_child_waits_behind_a_suspended_ancestor(taskd):
    daemon = serve_workflows(taskd)
    for how, cause in {
        "map": "same type and key",
        "key": "same type and key",
        "unique": "unique value",
    }.items():
        assert cause in daemon.run("keyed", json.dumps(how), key="k", unique="k")["error"]


@pytest.mark.sqlite_only
def test_a_task_has_ten_thousand_steps_at_most(taskd):
    task = serve_workflows(taskd, in_memory=True).run("endless")
    assert "10000 steps" in task["error"] and len(task["steps"]) == 10_000


def test_only_its_owner_signals_a_task_and_only_readers_of_payloads_see_values(taskd):
    roles = {"shop": "app", "rival": "app", "sender": "submit", "viewer": "read"}
    tokens = {name: {"role": role, "secret": name * 8} for name, role in roles.items()}
    daemon = serve_workflows(taskd)
    daemon.reconfigure({"taskd.security.tokens": tokens})
    bearer = {name: {"Authorization": f"Bearer {name * 8}"} for name in roles}
    task = daemon.submit("wait", headers=bearer["shop"])
    for name, status in {"rival": 404, "sender": 403, "viewer": 403, "shop": 204}.items():
        send(daemon, task, "go", "7", status, headers=bearer[name])
    assert value(daemon.task(task, wait="60s", headers=bearer["shop"])) == 7
    for name, status in {"rival": 404, "viewer": 403, "shop": 200}.items():
        assert daemon.get(f"/tasks/{task['id']}/steps/go", headers=bearer[name]).status == status
