"""Tasks that wait for or follow others, at size and across kills, stops and pruning."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from durability import FaultyDisk
from fake_clock import FakeClock
from gate import batch, finish_batch, hold, listed, pause, resume
from harness import FINAL, PATIENCE, until

pytestmark = pytest.mark.every_store

CHAIN = int(os.environ.get("TASKD_CHAIN", "500"))
ONE_THREAD = {"core-size": 1, "max-size": 1}


def pool(**keys):
    return {"spring.task.execution.pool": {**ONE_THREAD, **keys}}


def resident_mib(daemon):
    with open(f"/proc/{daemon.pid}/statm") as sizes:
        return int(sizes.read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20


def end_of_chain(daemon, last):
    patience = PATIENCE + CHAIN / 100
    return until(lambda: (task := daemon.task(last, wait="30s"))["state"] in FINAL and task, patience)


def test_long_chain_is_cancelled_retried_and_run(taskd):
    daemon = taskd(pool())
    pause(daemon)
    first = last = daemon.submit("echo", "baton")
    for _ in range(CHAIN - 1):
        last = daemon.submit("echo", after=last["id"])
    daemon.cancel(first)
    assert end_of_chain(daemon, last)["state"] == "CANCELLED"
    assert daemon.post("/tasks/retry", type="echo", state="CANCELLED").json == {"count": CHAIN}
    assert not listed(daemon, state="CANCELLED")
    resume(daemon)
    assert end_of_chain(daemon, last)["result"] == "baton"


def test_retry_by_filter_keeps_the_order_of_a_key(taskd):
    daemon = taskd(pool())
    pause(daemon)
    work = batch(daemon, "echo", range(1500), key="k")
    daemon.post("/tasks/cancel", type="echo")
    daemon.reconfigure({**pool(), "taskd.tasks": {"echo.then": "mark", "mark.handler": "echo"}})
    daemon.post("/tasks/retry", batch=work["id"], state="CANCELLED")
    resume(daemon)
    finish_batch(daemon, work)
    marks = listed(daemon, type="mark")
    daemon.wait(marks[-1])
    assert [int(daemon.task(mark)["result"]) for mark in marks] == list(range(1500))


def test_batch_after_a_finished_task_runs_in_order(taskd):
    daemon = taskd({**pool(), "taskd.tasks": {"echo.then": "mark", "mark.handler": "echo"}})
    finish_batch(daemon, batch(daemon, "echo", range(3000), after=daemon.run("noop")["id"]))
    marks = listed(daemon, type="mark")
    daemon.wait(marks[-1])
    assert [int(daemon.task(mark)["result"]) for mark in marks] == list(range(3000))


def test_batch_with_many_parents_waits_for_each_only_once(taskd, store):
    size = 200 if store == "postgresql" else 10000  # The daemon of a cluster holds none of them.
    daemon = taskd()
    pause(daemon)
    parents = batch(daemon, "noop", range(100))["tasks"]
    before = resident_mib(daemon)
    work = batch(daemon, "noop", range(size), after=",".join(parents))
    assert resident_mib(daemon) - before < 100
    daemon.cancel({"id": work["tasks"][0]})
    resume(daemon)
    assert finish_batch(daemon, work) == {"SUCCEEDED": size - 1, "CANCELLED": 1}


def test_graceful_stop_drains_a_memory_only_chain(taskd):
    daemon = taskd(pool(durable=False))
    last = daemon.submit("sleep", "300")
    for _ in range(5):
        last = daemon.submit("noop", after=last["id"])
    assert daemon.stop() == 0
    assert "lost" not in daemon.log


@pytest.mark.both_stores
def test_each_outcome_has_one_follow_up_whenever_the_daemon_is_killed(taskd):
    daemon = taskd({"taskd.tasks": {"echo": {"then": "mark", "concurrency": 2}, "mark.handler": "echo"}})
    work = batch(daemon, "echo", range(1000))
    for done in 1, 200, 400, 600:
        until(
            lambda done=done: daemon.get(f"/batches/{work['id']}").json["states"].get("SUCCEEDED", 0) >= done
        )
        daemon.kill()
        daemon.start()
    assert finish_batch(daemon, work) == {"SUCCEEDED": 1000}
    assert sorted(int(daemon.wait(mark)["result"]) for mark in listed(daemon, type="mark")) == list(
        range(1000)
    )


def test_retention_keeps_a_parent_for_its_waiting_child(taskd, store):
    daemon = taskd({"taskd.store.keep-at-most": 4, "taskd.executors.slow": ONE_THREAD})
    pause(daemon, "slow")
    early, late = daemon.run("echo"), daemon.submit("echo", executor="slow")
    child = daemon.submit("echo", "own", after=f"{early['id']},{late['id']}")
    unneeded = daemon.run("echo")
    finish_batch(daemon, batch(daemon, "noop", range(50)))
    until(lambda: daemon.get(f"/tasks/{unneeded['id']}").status == 404)
    if store != "memory":
        daemon.kill()
        daemon.start()
    resume(daemon, "slow")
    assert daemon.wait(child)["result"] == "own"
    finish_batch(daemon, batch(daemon, "noop", range(50)))
    until(lambda: daemon.get(f"/tasks/{early['id']}").status == 404)


@pytest.mark.parametrize("clock_goes_back", [False, True])
@pytest.mark.both_stores
def test_task_that_is_running_at_every_death_of_the_daemon_is_given_up(taskd, tmp_path, clock_goes_back):
    clock = FakeClock(tmp_path) if clock_goes_back else None
    daemon = taskd(
        {"taskd.tasks": {"sleep.on-failure": "page", "page.handler": "echo"}}, env=clock and clock.env
    )
    task = daemon.submit("sleep", "600000")
    for _ in range(10):
        daemon.wait_for_state(task, "RUNNING")
        daemon.kill()
        if clock:
            clock.set(-3600)
        daemon.start()
    record = daemon.wait(task)
    assert record["state"] == "FAILED" and "10 interruptions" in record["error"]
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["INTERRUPTED"] * 10
    assert [task["type"] for task in listed(daemon)] == ["sleep", "page"]


@pytest.mark.differs("Counts")
def test_rejected_payloads_cannot_outgrow_the_store(taskd):
    daemon = taskd(
        {
            **pool(**{"queue-capacity": 1, "on-rejected": "spill"}),
            "taskd.executors.spare": ONE_THREAD,
            "taskd.tasks.spill": {"handler": "noop", "executor": "spare"},
            "taskd.store.max-size": "16MB",
            "taskd.limits": {"payload-size": "1MB", "result-size": "1MB", "memory": "16MB"},
        }
    )
    pause(daemon)
    pause(daemon, "spare")
    assert [daemon.post("/tasks", b"x" * 1_000_000, type="noop").status for _ in range(40)][2:] == [429] * 38
    pause(daemon)
    assert 1 <= len(listed(daemon, type="spill")) <= 16


def test_retries_count_against_the_limit_on_unfinished_tasks(taskd):
    daemon = taskd({**pool(), "taskd.limits.pending": 10})
    pause(daemon)
    for _ in range(3):
        batch(daemon, "noop", range(10))
        daemon.post("/tasks/cancel", type="noop")
    reply = daemon.post("/tasks/retry", type="noop", state="CANCELLED")
    assert reply.json["count"] == 10 and "taskd.limits.pending" in reply.json["stopped"]
    assert len(listed(daemon, state="QUEUED")) == 10


@pytest.mark.sqlite_only
def test_task_is_not_accepted_after_its_parent_has_gone_during_the_flush(taskd, tmp_path):
    disk = FaultyDisk(tmp_path)
    daemon = taskd(env=disk.env)
    parent = daemon.run("echo", "needed")
    flushes = disk.count("flush")
    disk.slow("flush", 1)
    with ThreadPoolExecutor(1) as other:
        erasing = other.submit(daemon.request, "DELETE", f"/tasks/{parent['id']}")
        until(lambda: disk.count("flush") > flushes)
        reply = daemon.post("/tasks", type="echo", after=parent["id"])
    disk.slow("flush", 0)
    assert (erasing.result().status, reply.status) == (204, 404)
    assert not listed(daemon)


@pytest.mark.both_stores
def test_interrupted_start_counts_against_the_rate_after_any_number_of_restarts(taskd):
    daemon = taskd({"taskd.tasks.sleep.rate-limit": "1/h"})
    task = hold(daemon)
    for _ in range(2):
        daemon.kill()
        daemon.start().run("noop")
        assert "rate limit" in daemon.task(task)["reason"]


def test_names_that_lead_to_no_handler_are_warned_of_once(taskd):
    config = {
        "taskd.tasks": {"a.handler": "exce", "sha265.timeout": "1s", "pager.handler": "echo"},
        "taskd.tasks.echo": {"then": "noop", "on-failure": "pagre"},
        "taskd.executors.io.on-rejected": "nosuch",
    }
    daemon = taskd(config)
    daemon.reconfigure({**config, "taskd.tasks.sleep.then": "ecko"})
    for key, hint in [
        ("tasks.a:", "did you mean exec?"),
        ("tasks.sha265:", "did you mean sha256?"),
        ("tasks.echo.on-failure:", "did you mean pager?"),
        ("tasks.sleep.then:", "did you mean echo?"),
        ("executors.io.on-rejected:", "no type nosuch"),
    ]:
        (line,) = (line for line in daemon.log.splitlines() if f"taskd.{key}" in line)
        assert hint in line
    assert "echo.then" not in daemon.log and "tasks.pager" not in daemon.log


def test_parents_are_named_in_the_order_given(taskd):
    daemon = taskd()
    done, later = daemon.run("echo"), daemon.submit("echo", delay="1h")
    waiting = daemon.submit("echo", after=f"{done['id']},{later['id']}")
    assert done["id"] not in waiting.get("reason", "")
    assert later["id"] in until(lambda: daemon.task(waiting).get("reason"))

    # A batch takes longer to look up than a task.
    failures = daemon.post("/batches", "x", type="fail", wait="60s").json
    ids = [failures["id"], *(daemon.run("fail")["id"] for _ in range(3))]
    for order in ids, ids[::-1]:
        assert order[0] in daemon.run("echo", after=",".join(order))["error"]
