"""Tasks that no policy judges, beside single submissions in a bounded pool."""

import pytest
from gate import LONG, batch, finish_batch, hold, listed
from harness import until

pytestmark = pytest.mark.every_store


def pool(core, most, capacity, **more):
    sizes = {"core-size": core, "max-size": most, "queue-capacity": capacity}
    return {"spring.task.execution.pool": sizes, **more}


def test_a_batch_leaves_the_queue_to_single_submissions(taskd):
    daemon = taskd(pool(1, 1, 3))
    hold(daemon)
    members = batch(daemon, "echo", range(50))
    assert [daemon.post("/tasks", type="echo").status for _ in range(4)] == [202, 202, 202, 429]
    waiting = listed(daemon, batch=members["id"])
    assert {(task["state"], task["reason"]) for task in waiting} == {
        ("WAITING", "waiting for room in executor applicationTaskExecutor")
    }


def test_batch_members_and_single_submissions_take_turns(taskd, tmp_path):
    order = tmp_path / "order"
    note = {"handler": "exec", "settings": {"command": ["sh", "-c", f"cat >> {order}"]}}
    daemon = taskd(pool(1, 1, 3, **{"taskd.tasks.note": note}))
    first = hold(daemon)
    members = batch(daemon, "note", "bbbbbb")
    singles = [daemon.submit("note", "s") for _ in range(3)]
    batch(daemon, "note", "UU", priority=1)
    daemon.cancel(first)
    finish_batch(daemon, members)
    for task in singles:
        daemon.wait(task)
    assert order.read_text() in ("UUsbsbsbbbb", "UUbsbsbsbbb")


def test_tasks_that_wait_for_room_grow_the_pool(taskd):
    daemon = taskd(pool(1, 3, 2))
    batch(daemon, "sleep", [LONG] * 10)
    until(lambda: len(listed(daemon, state="RUNNING")) == 3)
