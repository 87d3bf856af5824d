"""No accepted task is lost: to a stop, a kill or a disk in trouble."""

import errno
import hashlib
import http.client
import random
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from durability import FaultyDisk, Load, SmallDisk, every_task, health, kill_repeatedly, sanitizer_option
from harness import until


def outcomes(record):
    return [attempt["outcome"] for attempt in record["attempts"]]


def stop_with_a_queue(taskd, **options):
    daemon = taskd({"taskd.executors.work": {"core-size": 2, **options}})
    running = [daemon.submit("sleep", "500", executor="work") for _ in range(2)]
    queued = daemon.post("/batches", "1\n" * 50, type="sleep", executor="work").json["tasks"]
    for task in running:
        until(lambda task=task: daemon.task(task)["state"] != "QUEUED")
    assert daemon.stop() == 0
    return daemon, running + queued


@pytest.mark.parametrize("await_termination", [True, False])
def test_a_graceful_stop_leaves_every_task_to_finish_exactly_once(taskd, await_termination):
    daemon, tasks = stop_with_a_queue(taskd, **{"await-termination": await_termination})
    daemon.start()
    if await_termination:
        assert daemon.meters("work")["executor.completed"] == daemon.meters("work")["executor.queued"] == 0
    assert [outcomes(daemon.wait(task)) for task in tasks] == [["SUCCEEDED"]] * 52


def test_a_graceful_stop_drains_memory_only_tasks(taskd, tmp_path):
    lines = tmp_path / "lines"
    command = ["sh", "-c", f"sleep $(cat); echo >> {lines}"]
    daemon = taskd(
        {
            "taskd.executors.work": {"core-size": 2, "durable": False},
            "taskd.tasks.mark": {"handler": "exec", "executor": "work", "settings.command": command},
        }
    )
    for seconds in ["0.5"] * 2 + ["0"] * 50:
        daemon.submit("mark", seconds)
    assert daemon.stop() == 0
    assert lines.read_text() == "\n" * 52


def test_memory_only_tasks_that_outlast_the_period_are_counted_in_the_log(taskd):
    daemon = taskd(
        {"taskd.executors.work": {"core-size": 2, "durable": False, "await-termination-period": "50ms"}}
    )
    for _ in range(52):
        daemon.submit("sleep", "60000", executor="work")
    assert daemon.stop() == 0
    assert re.search(r"\b52 .*memory", daemon.log)


def test_no_acknowledged_task_is_lost_to_kills_at_random_moments(taskd):
    load = kill_repeatedly(taskd(), kills=15, seed=20)
    assert load.verify() and load.shown_final


def test_a_kill_keeps_the_queue_in_order_and_shows_the_interrupted_attempt(taskd):
    daemon = taskd({"spring.task.execution.pool.core-size": 1})
    running = daemon.wait_for_state(daemon.submit("sleep", "60000"), "RUNNING")
    queued = [daemon.submit("sleep", "3") for _ in range(10)]
    daemon.kill()
    daemon.start()
    until(lambda: outcomes(daemon.task(running)) == ["INTERRUPTED", "RUNNING"])
    daemon.cancel(running)
    starts = [daemon.wait(task)["attempts"][0]["startedAt"] for task in queued]
    assert starts == sorted(set(starts))


def flushed_before_each_send(trace):
    """Yields each call that sends, with all that had been written to the log and flushed when it began."""
    written, flushing, flushed = "", {}, 0
    for line in trace.splitlines():
        thread, call = line.split(None, 1)
        if call.startswith("pwrite64(") and "taskd.db-wal>" in call:
            written += call
        elif re.match(r"f(data)?sync\(\d+<[^>]*taskd.db-wal>", call):
            flushing[thread] = len(written)
        elif re.match(r"(send|write)\w*\(\d+<(socket|TCP)", call):
            yield call, written[:flushed]
        if thread in flushing and re.search(r"sync.*\)\s+= 0", call):
            flushed = flushing.pop(thread)


def test_no_answer_is_sent_before_the_flush_that_covers_it(taskd, tmp_path):
    """A kill cannot show this, since what was written but not flushed survives it."""
    trace = tmp_path / "trace"
    calls = "pwrite64,fsync,fdatasync,sendto,sendmsg,write,writev"
    slow = "--inject=fdatasync,fsync:delay_enter=10000"
    daemon = taskd(
        wrapper=["strace", "-Dfqy", "-s131072", f"--trace={calls}", slow, f"-o{trace}"],
        env=sanitizer_option("detect_leaks=0"),
    )

    def submit(number):
        """Returns what the answer holds, and what must be on disk by then."""
        payload = f"[payload {number}]"
        if number % 3 == 0:
            return daemon.post("/batches", payload, type="noop").json["id"], payload
        if number % 3 == 1:
            return daemon.submit("noop", payload)["id"], payload
        digest = hashlib.sha256(payload.encode()).hexdigest()
        assert daemon.submit("sha256", payload, wait="60s")["result"] == digest
        return digest, digest

    with ThreadPoolExecutor(6) as clients:
        promises = dict(clients.map(submit, range(36)))
    assert daemon.stop() == 0
    until(lambda: re.search(rf"^{daemon.pid}\s+\+\+\+ exited", trace.read_text(), re.M))

    for sent, on_disk in flushed_before_each_send(trace.read_text()):
        for answer in [answer for answer in promises if answer in sent]:
            assert promises.pop(answer) in on_disk, sent
    assert not promises


def test_many_clients_share_each_flush(taskd, tmp_path):
    disk = FaultyDisk(tmp_path)
    daemon = taskd(env=disk.env)
    daemon.post("/actuator/executors/applicationTaskExecutor/pause")
    daemon.submit("noop")
    before = disk.count("flush")
    daemon.submit("noop")
    assert disk.count("flush") == before + 1

    disk.slow("flush", 0.1)
    with ThreadPoolExecutor(64) as clients:
        list(clients.map(lambda _: daemon.submit("noop"), range(128)))
    assert disk.count("flush") - before < 32
    disk.slow("flush", 0)


@pytest.mark.parametrize(
    "call, error, places",
    [
        ("write", errno.EIO, (1, 2, 7, 12, 25)),
        ("write", errno.ENOSPC, (3, 14)),
        ("flush", errno.EIO, (1, 2, 3)),
    ],
)
@pytest.mark.parametrize("then_killed", [True, False])
@pytest.mark.parametrize("size", [1, 2 << 20], ids=["small", "larger_than_the_cache"])
def test_the_promise_holds_whichever_call_fails(taskd, tmp_path, call, error, places, then_killed, size):
    payload = random.Random(size).randbytes(size)
    disk = FaultyDisk(tmp_path)
    daemon = taskd(env=disk.env)
    accepted = set()

    def submit():
        reply = daemon.post("/tasks", payload, type="echo")
        assert reply.status in (200, 202, 503), reply
        if reply.status != 503:
            accepted.add(reply.json["id"])
        return reply.status != 503

    for nth in places:
        failing = disk.fail(call, error, nth, times=1)
        while disk.count(call) < failing:
            submit()
        if then_killed:
            daemon.kill()
            daemon.start()
        until(submit)
    for id in accepted:
        record = daemon.wait(id)
        assert daemon.get(f"/tasks/{id}/result").body == payload
        assert then_killed or outcomes(record) == ["SUCCEEDED"]
    assert {task["id"] for task in every_task(daemon)} == accepted


def test_a_submission_that_cannot_be_settled_gets_no_answer(taskd, tmp_path):
    disk = FaultyDisk(tmp_path)
    daemon = taskd(env=disk.env)
    daemon.run("noop")
    disk.fail("flush", errno.EIO)
    with pytest.raises((http.client.RemoteDisconnected, ConnectionResetError)):
        daemon.post("/tasks", type="noop")
    assert daemon.post("/tasks", type="noop").status == health(daemon) == 503
    disk.mend()
    until(lambda: health(daemon) == 200)
    assert daemon.run("noop")["state"] == "SUCCEEDED"


def test_while_writes_fail_results_are_kept_and_no_task_starts(taskd, tmp_path):
    disk, gate = FaultyDisk(tmp_path), tmp_path / "gate"
    command = ["sh", "-c", f"until rm {gate}; do sleep 0.01; done; echo through"]
    daemon = taskd(
        {
            "spring.task.execution.pool.core-size": 1,
            "taskd.tasks.gated": {"handler": "exec", "settings.command": command},
        },
        env=disk.env,
    )
    running = daemon.wait_for_state(daemon.submit("gated"), "RUNNING")
    queued = daemon.submit("noop")
    disk.fail("write", errno.EIO)
    assert daemon.post("/tasks", type="noop").status == health(daemon) == 503
    gate.touch()
    until(lambda: not gate.exists() and daemon.meters()["executor.active"] == 0)
    assert daemon.task(running)["state"] == "RUNNING" and not daemon.task(queued).get("attempts")

    disk.mend()
    record = daemon.wait(running)
    assert record["result"] == "through\n" and outcomes(record) == outcomes(daemon.wait(queued)) == [
        "SUCCEEDED"
    ]


@pytest.fixture
def small_disk(tmp_path):
    disk = SmallDisk(tmp_path, "24m")
    if not disk.mounted:
        disk.close()
        pytest.skip("this user may not make a mount namespace")
    yield disk
    disk.close()


def test_a_full_disk_refuses_submissions_until_space_is_freed(small_disk, taskd):
    daemon = taskd({"taskd.state-dir": f"{small_disk.inside}/data"}, start=False, wrapper=small_disk.wrapper)
    daemon.state_dir = small_disk.outside / "data"
    daemon.start()
    with Load(daemon, clients=4) as load:
        until(lambda: len(load.acknowledged) > 20)
        small_disk.fill()
        until(lambda: load.refusals)
        accepted, refused = len(load.acknowledged), len(load.refusals)
        while len(load.refusals) < refused + 150:
            assert health(daemon) == 503
        assert len(load.acknowledged) <= accepted + load.clients
        assert "disk is full" in daemon.get("/actuator/health").text

        small_disk.free()
        until(lambda: len(load.acknowledged) > accepted + 50)
        assert health(daemon) == 200
    daemon.kill()
    daemon.start()
    assert set(load.refusals) == {503}
    assert len(load.verify()) == len(list(every_task(daemon)))


def test_an_outside_lock_delays_results_but_repeats_no_task(taskd):
    daemon = taskd()
    listing = threading.Event()

    def keep_listing():
        while not listing.wait(0.02):
            assert daemon.get("/tasks", state="SUCCEEDED").status == 200

    with ThreadPoolExecutor(1) as lister, Load(daemon, clients=64, pause=0.02) as load:
        listed = lister.submit(keep_listing)
        try:
            until(lambda: len(load.acknowledged) > 500)
            assert not load.refusals and "locked" not in daemon.log
            with closing(sqlite3.connect(daemon.state_dir / "taskd.db", timeout=60)) as outsider:
                outsider.execute("BEGIN IMMEDIATE")
                until(lambda: len(load.refusals) > 100)
                assert health(daemon) == 503
                accepted = len(load.acknowledged)
            until(lambda: len(load.acknowledged) > accepted + 100)
        finally:
            listing.set()
        listed.result()
    assert set(load.refusals) == {503}
    assert all(outcomes(record) == ["SUCCEEDED"] for record in load.verify())


@pytest.mark.parametrize("route", ["/tasks", "/batches"])
def test_a_submission_that_waits_gets_no_error_when_reads_fail(taskd, tmp_path, route):
    """An error would promise that it never runs."""
    disk = FaultyDisk(tmp_path)
    daemon = taskd(env=disk.env)
    with ThreadPoolExecutor(1) as client:
        before = disk.count("flush")
        waiting = client.submit(daemon.post, route, "x", type="echo", delay="1h", wait="2s")
        until(lambda: disk.count("flush") > before)
        first = disk.fail("read", errno.EIO)
        reply = waiting.result()
    assert disk.count("read") >= first
    disk.mend()
    assert reply.status == 202, reply
    assert daemon.get(f"{route}/{reply.json['id']}").status == 200
