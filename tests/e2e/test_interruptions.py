"""What an attempt that is cut short costs, and that it is never taken for a success."""

import pytest
from durability import FaultyDisk, kill_beside_side_effects, starts_config
from gate import LONG, ms
from harness import until
from plugin_kit import outcomes, start

NO_GRACE = {"spring.task.execution.shutdown.await-termination-period": "0s"}
ONCE = {
    "taskd.tasks.charge": {"handler": "sleep", "on-interrupt": "fail", "on-failure": "echo"},
    "taskd.store.lease": "2s",
}


def probe(taskd, config=None):
    return start(taskd, "probe", "worker", config)


def running(daemon, type, payload=LONG):
    """A cluster shows a task as running from its claim on, before its handler has begun."""
    task = daemon.submit(type, payload)
    return until(lambda: any("thread" in attempt for attempt in daemon.task(task)["attempts"]) and task)


@pytest.mark.both_stores
@pytest.mark.parametrize("end", ["kill", "stop"])
def test_on_interrupt_fail_ends_a_task_of_one_attempt(taskd, end):
    daemon = taskd(ONCE | NO_GRACE)
    task = running(daemon, "charge")
    getattr(daemon, end)()
    record = daemon.start().wait(task)
    assert (record["state"], outcomes(record)) == ("FAILED", ["INTERRUPTED"])
    assert "on-interrupt: fail" in record["error"]
    (follow_up,) = daemon.get("/tasks", type="echo").json["tasks"]
    assert task["id"] in daemon.wait(follow_up)["result"]


@pytest.mark.both_stores
def test_on_interrupt_fail_retries_while_attempts_are_left(taskd):
    daemon = taskd(ONCE | {"taskd.tasks.charge.retry": {"max-attempts": 2, "delay": "1ms"}})
    task = running(daemon, "charge")
    daemon.kill()
    daemon.start()
    until(
        lambda: outcomes(record := daemon.task(task)) == ["INTERRUPTED", "RUNNING"] and "progress" in record
    )
    daemon.kill()
    record = daemon.start().wait(task)
    assert (record["state"], outcomes(record)) == ("FAILED", ["INTERRUPTED"] * 2)


def test_a_start_under_on_interrupt_fail_outlasts_a_power_cut_and_an_edit(taskd):
    daemon = taskd(ONCE)
    task = running(daemon, "charge")
    daemon.kill()
    (daemon.state_dir / "running").unlink()  # It is never flushed.
    daemon.write_config({"taskd.tasks.charge.handler": "sleep"})
    record = daemon.start().wait(task)
    assert (record["state"], outcomes(record)) == ("FAILED", ["INTERRUPTED"])
    assert daemon.post(f"/tasks/{task['id']}/retry").status == 200
    daemon.wait_for_state(task, "RUNNING")


def test_under_on_interrupt_fail_nothing_starts_until_its_start_is_stored(taskd, tmp_path):
    disk, starts = FaultyDisk(tmp_path), tmp_path / "starts"
    daemon = taskd(starts_config(starts), env=disk.env)
    task = daemon.submit("note", delay="300ms")
    disk.fail("flush", 5)
    until(lambda: daemon.get("/actuator/health").status == 503)
    assert not starts.exists()
    disk.mend()
    assert daemon.wait(task)["state"] == "SUCCEEDED"
    assert starts.read_text().split() == [task["id"]]


def test_kills_start_no_task_twice_under_on_interrupt_fail(taskd, tmp_path):
    daemon = taskd(starts_config(tmp_path / "starts"))
    kill_beside_side_effects(daemon, tmp_path / "starts", kills=10, seed=1)


@pytest.mark.both_stores
@pytest.mark.parametrize(
    "payload, expected", [("", ["INTERRUPTED", "SUCCEEDED"]), ("complete", ["SUCCEEDED"])]
)
def test_success_after_a_stop_counts_only_if_the_handler_vouches_for_it(taskd, payload, expected):
    daemon = probe(taskd, NO_GRACE)
    task = running(daemon, "outlast", payload)
    assert daemon.stop() == 0
    assert outcomes(daemon.start().wait(task)) == expected


@pytest.mark.every_store
def test_a_handler_names_the_least_wait_before_its_retry(taskd):
    retry = {"max-attempts": 2, "delay": "1ms", "max-delay": "1s"}
    daemon = probe(taskd, {"taskd.tasks.retry-in.retry": retry})
    record = daemon.wait_for_state(daemon.submit("retry-in", "3600000"), "SCHEDULED")
    assert ms(record["dueAt"]) - ms(record["attempts"][0]["finishedAt"]) == 3_600_000
    assert outcomes(daemon.run("retry-in", "1")) == ["FAILED", "SUCCEEDED"]
    daemon.reconfigure({})
    assert daemon.run("retry-in", "1")["state"] == "FAILED"


@pytest.mark.every_store
def test_a_handler_says_why_it_runs_on_and_when_its_time_is_up(taskd, tmp_path):
    daemon = probe(taskd)
    task = daemon.submit("explain", str(tmp_path / "gate"))
    until(lambda: daemon.task(task).get("reason") == "waiting for the gate")
    (tmp_path / "gate").touch()
    assert "reason" not in daemon.wait(task)
    assert daemon.run("time-out")["state"] == "TIMED_OUT"
    assert daemon.run("key", key="order-7")["result"] == "order-7"
