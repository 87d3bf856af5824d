"""In a shared host, a task that will not stop is killed without its neighbours if that can be done."""

import pytest
from fake_clock import FakeClock
from harness import until
from plugin_kit import begin, exists, host_of, outcomes, result, start

CONFIG = {f"taskd.tasks.{type}.kill-after": "10ms" for type in ["stubborn", "excuse"]}


def await_reason(daemon, task, words):
    until(lambda: words in daemon.task(task).get("reason", ""))
    assert daemon.task(task)["state"] == "RUNNING"


def cancel_stubborn(daemon, marks):
    task = daemon.cancel(begin(daemon, "stubborn", marks))
    await_reason(daemon, task, "its host takes no more tasks")
    return task


def pass_time(daemon, clock, seconds):
    daemon.connections.kept = None  # it is about to have been idle too long
    clock.set(seconds)
    result(daemon, "pid")


@pytest.fixture
def clock(tmp_path):
    clock = FakeClock(tmp_path)
    clock.env["FAKETIME_DONT_FAKE_MONOTONIC"] = "0"
    return clock


@pytest.mark.every_store
def test_the_host_takes_no_more_tasks_and_is_killed_when_only_such_tasks_are_left(taskd, tmp_path):
    daemon = start(taskd, "rogue", "plugin", CONFIG)
    neighbour = begin(daemon, "bystander", tmp_path / "gate")
    host = host_of(daemon, neighbour)
    other = begin(daemon, "stubborn", tmp_path / "marks")
    stuck = [cancel_stubborn(daemon, tmp_path / "marks"), daemon.cancel(other)]
    assert int(result(daemon, "pid")) != host and exists(host)
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(neighbour)) == ["SUCCEEDED"]
    assert [outcomes(daemon.wait(task)) for task in stuck] == [["CANCELLED"]] * 2
    assert not exists(host)


def test_the_host_is_killed_after_a_minute_at_most(taskd, clock, tmp_path):
    daemon = start(taskd, "rogue", "plugin", CONFIG, env=clock.env)
    neighbour = begin(daemon, "bystander", tmp_path / "gate")
    stuck = cancel_stubborn(daemon, tmp_path / "marks")
    pass_time(daemon, clock, 40)
    assert daemon.task(stuck)["state"] == "RUNNING"
    pass_time(daemon, clock, 60)
    until(lambda: daemon.task(stuck)["state"] == "CANCELLED", patience=20)
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(neighbour)) == ["INTERRUPTED", "SUCCEEDED"]


def test_a_task_that_stops_late_has_nobody_killed(taskd, clock, tmp_path):
    daemon = start(taskd, "rogue", "plugin", CONFIG, env=clock.env)
    neighbour = begin(daemon, "bystander", tmp_path / "gate")
    late = cancel_stubborn(daemon, tmp_path / "marks")
    (tmp_path / "marks.end").touch()
    daemon.wait(late)
    pass_time(daemon, clock, 120)
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(neighbour)) == ["SUCCEEDED"]


def test_a_task_that_says_why_it_cannot_stop_never_has_a_neighbour_killed(taskd, clock, tmp_path):
    daemon = start(taskd, "rogue", "plugin", CONFIG, env=clock.env)
    neighbour = begin(daemon, "bystander", tmp_path / "gate")
    stuck = daemon.cancel(begin(daemon, "excuse"))
    await_reason(daemon, stuck, "the tape is rewinding")
    until(lambda: int(result(daemon, "pid")) != host_of(daemon, neighbour))
    pass_time(daemon, clock, 200)
    await_reason(daemon, stuck, "the tape is rewinding")
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(neighbour)) == ["SUCCEEDED"]
    assert outcomes(daemon.wait(stuck)) == ["CANCELLED"]
