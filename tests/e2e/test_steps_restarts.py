"""Workflows across restarts, kills, nodes and a copy of the store, and signals from SQL."""

import errno
import subprocess

import pytest
from clustering import freeze, outcomes, thaw
from durability import FaultyDisk
from harness import TASKD, until
from workflows import asleep, children, notes, send, serve_workflows, steps_of, value


def begin_workflows(daemon):
    """One that waits in each way, one that is woken but has not run, and one that has failed."""
    tasks = {
        "signal": asleep(daemon, daemon.submit("order"), "signal approved"),
        "sleep": asleep(daemon, daemon.submit("nap", '"1h"'), "sleeping"),
        "map": asleep(daemon, daemon.submit("patron"), "children"),
        "woken": asleep(daemon, daemon.submit("wait")),
        "failed": daemon.run("fan_out"),
    }
    for child in children(daemon, tasks["map"]):
        asleep(daemon, child)
    daemon.post("/actuator/executors/applicationTaskExecutor/pause")
    send(daemon, tasks["woken"], "go", "5")
    return tasks


def finish_workflows(daemon, tasks, first):
    for name in "signal", "sleep", "map", "failed":
        assert daemon.task(tasks[name]) == tasks[name]
    daemon.post("/actuator/executors/applicationTaskExecutor/resume")
    assert outcomes(daemon.wait(tasks["woken"])) == ["SUCCEEDED"]
    send(daemon, tasks["signal"], "approved", "1")
    assert value(daemon.wait(tasks["signal"])) == ["charge", [2, 4, 6], 1]
    for child in children(daemon, tasks["map"]):
        send(daemon, child, "go", "8")
    assert value(daemon.wait(tasks["map"])) == [8, 8]
    (first.folder / "mended").touch()
    daemon.post(f"/tasks/{tasks['failed']['id']}/retry")
    assert value(daemon.wait(tasks["failed"])) == [0, 1, 2]
    assert [notes(first, text) for text in ("charge", "first", "picky", "wait")] == [1, 1, 4, 8]


@pytest.mark.both_stores
def test_suspended_tasks_outlast_a_kill_and_are_not_interrupted(taskd):
    daemon = serve_workflows(taskd, {"taskd.task-defaults.on-interrupt": "fail"})
    tasks = begin_workflows(daemon)
    daemon.kill()
    finish_workflows(daemon.start(), tasks, daemon)


def test_a_copy_of_the_store_has_steps_signals_and_suspensions(taskd, node, database):
    alone = serve_workflows(taskd)
    tasks = begin_workflows(alone)
    assert alone.stop() == 0
    subprocess.run([TASKD, "store", "copy", database.url], cwd=alone.folder, check=True)
    finish_workflows(serve_workflows(node, notes_in=alone), tasks, alone)


@pytest.mark.both_stores
def test_a_step_that_is_cut_short_runs_again_and_a_stored_one_keeps_its_child(taskd):
    daemon = serve_workflows(taskd)
    task = daemon.submit("cut_short")
    until((daemon.folder / "blocked").exists)
    assert steps_of(daemon.task(task)) == ["stored"]
    daemon.kill()
    assert outcomes(daemon.start().wait(task)) == ["INTERRUPTED", "SUCCEEDED"]
    assert (notes(daemon, "stored"), notes(daemon, "cut")) == (1, 2)
    kept, orphan, _ = children(daemon, task)
    assert daemon.wait(orphan)["state"] == "CANCELLED"
    asleep(daemon, kept)


def test_a_node_that_has_lost_its_claim_cannot_store_a_step(node):
    first = serve_workflows(node, lease="1s")
    task = first.submit("fenced")
    until((first.folder / "inside").exists)
    freeze(first)
    second = serve_workflows(node, lease="1s")
    (second.folder / "proceed").touch()
    asleep(second, task)
    (first.folder / "proceed").touch()
    until((first.folder / "leaving").exists)
    thaw(first)
    until(lambda: "another node has claimed" in first.log)
    send(first, task, "go")
    assert value(first.wait(task)) == second.folder.name


@pytest.mark.both_stores
def test_steps_and_maps_wait_out_an_outage_of_the_store(taskd, store, tmp_path, request):
    if store == "sqlite":
        disk = FaultyDisk(tmp_path)
        daemon = serve_workflows(taskd, env=disk.env)
        fail, mend = lambda: disk.fail("write", errno.EIO), disk.mend
    else:
        proxy, database = map(request.getfixturevalue, ["proxy", "database"])
        daemon = serve_workflows(taskd, store_url=database.url_through(proxy))
        fail, mend = proxy.cut, proxy.restore
    task = daemon.submit("staged")
    send(daemon, task, "go", "7")
    until(lambda: notes(daemon, "staged"))
    for stage in "first", "second":
        fail()
        (daemon.folder / stage).touch()
        until(lambda stage=stage: notes(daemon, stage) and daemon.get("/actuator/health").status == 503)
        send(daemon, task, stage, status=503)
        mend()
        until(lambda: daemon.get("/actuator/health").status == 200)
        until(lambda: "first" in steps_of(daemon.task(task)))
    done = daemon.wait(task)
    assert value(done) == [[2, 4], 7] and outcomes(done) == ["SUCCEEDED"]
    assert (notes(daemon, "first"), notes(daemon, "double")) == (1, 2)


def test_a_signal_from_sql_counts_once_its_transaction_commits(node, database):
    daemon = serve_workflows(node, lease="1h")
    task = asleep(daemon, daemon.submit("wait"))
    signal = f"SELECT taskd.signal('{task['id']}', 'go', %s)"
    database.sql(f"BEGIN; {signal % 1}; ROLLBACK")
    with subprocess.Popen(database.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        print(f"BEGIN; {signal % 2}; SELECT 'sent';", file=session.stdin, flush=True)
        until(lambda: "sent" in session.stdout.readline())
        assert "still open" in send(daemon, task, "go", "3", 503).text
        assert daemon.run("noop", key="k")["state"] == "SUCCEEDED" and asleep(daemon, task)
        session.communicate("COMMIT;")
    assert value(daemon.wait(task)) == 2
    early = signal.replace(task["id"], daemon.submit("noop", delay="1h")["id"])
    database.sql(f"{early % 2}; {early % 2}")
    for call, cause in {
        early % 3: "another value",
        signal % 2: "has ended",
        signal.replace("'go'", "'new'") % 3: "has ended",
        signal.replace("'go'", r"E'a\nb'") % 3: "control characters",
        "SELECT taskd.signal('nonsense', 'go')": "no task",
    }.items():
        assert cause in database.attempt(call).stderr

    assert daemon.request("DELETE", f"/tasks/{task['id']}").status == 204
    assert database.sql("SELECT (SELECT count(*) FROM taskd.inbox) + count(*) FROM taskd.checkpoint") == "1"
