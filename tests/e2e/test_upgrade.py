"""What release 0.1 stored, and a plugin built for it, under the present build."""

import hashlib
import sqlite3
from contextlib import closing

import pytest
import release_0_1
from gate import finish_batch, listed, ms, resume
from harness import FINAL
from release_0_1 import summary

pytestmark = pytest.mark.both_stores

# These go on by themselves once a daemon is back.
MOVING = {
    "delayed",
    "awaits a retry",
    "behind a retry",
    "neighbour of a crash",
    "running",
    "awaits its child",
}


@pytest.fixture
def old(store):
    return release_0_1.answers(store)


@pytest.fixture
def upgraded(taskd, store, request):
    """upgraded(sql) starts a daemon on the old store, after running `sql` on that."""

    def start(sql=None):
        if store == "sqlite":
            daemon = taskd(release_0_1.CONFIG, start=False)
            release_0_1.restore_sqlite(daemon.state_dir)
            if sql:
                with closing(sqlite3.connect(daemon.state_dir / "taskd.db")) as file:
                    file.executescript(sql)
        else:
            database = request.getfixturevalue("database")
            release_0_1.restore_postgresql(database)
            database.sql(f"SET search_path = taskd; {sql or ''}")
            daemon = taskd(release_0_1.CONFIG, start=False, store_url=database.url)
        release_0_1.install_plugin(daemon)
        return daemon.start()

    return start


def as_far_as(old, new):
    """`new` without the members that have been added since `old`."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: as_far_as(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [as_far_as(*pair) for pair in zip(old, new)]
    return new


def records(old):
    return [reply for reply in old["replies"].values() if isinstance(reply, dict) and "attempts" in reply]


def without(record, *names):
    return {name: value for name, value in record.items() if name not in names}


def test_every_record_shows_as_it_did(upgraded, old):
    daemon, replies = upgraded(), old["replies"]
    assert {record["state"] for record in records(old)} == {
        *FINAL,
        "SCHEDULED",
        "WAITING",
        "QUEUED",
        "RUNNING",
    }
    for record in records(old):
        path, now = f"/tasks/{record['id']}", daemon.task(record)
        parts = ["payload", "result", "log"]
        if record["state"] == "RUNNING" or record["id"] in {old["ids"][name] for name in MOVING}:
            record = without(record, "state", "reason", "dueAt", "attempts", "progress", "error")
            parts = ["payload"]
        elif record["state"] not in FINAL:
            assert now["state"] not in FINAL
            record = without(record, "state", "reason")
        assert as_far_as(record, now) == record
        for part in parts:
            assert summary(daemon.get(f"{path}/{part}")) == replies[f"{path}/{part}"], (part, record)

    assert {record["id"] for record in records(old)} <= {task["id"] for task in listed(daemon)}
    assert daemon.get(f"/tasks/{old['ids']['erased']}").status == 404
    for path in (path for path in replies if path.startswith("/batches/")):
        then, now = replies[path], daemon.get(path).json
        assert (now["total"], now["done"]) == (then["total"], then["done"])
        assert all(now["states"].get(state) == then["states"].get(state) for state in FINAL)


def test_unfinished_tasks_finish_in_their_order_and_no_others_run(upgraded, old):
    daemon, ids = upgraded(), old["ids"]
    resume(daemon, "paused")

    def digest(data):
        return hashlib.sha256(data).hexdigest()

    results = {
        "delayed": "due",
        "after several": "own",
        "urgent": "first",
        "first of its key": "1",
        "second of its key": "2",
        "will inherit": digest(b"a\0\xff\n"),
        "has inherited": digest(b"0123456789" * 30000),
        **dict.fromkeys(["reopened", *MOVING - {"delayed"}], "done"),
    }
    ended = {name: daemon.wait(ids[name]) for name in [*results, "queued"]}
    assert {name: ended[name].get("result") for name in results} == results
    assert finish_batch(daemon, {"id": ids["open batch"]}) == {"SUCCEEDED": 2, "CANCELLED": 1}
    for name in "whole batch", "blocked batch":
        assert finish_batch(daemon, {"id": ids[name]}) == {"SUCCEEDED": 2}

    def last(name, instant):
        return ms(ended[name]["attempts"][-1][instant])

    for first, second in [
        ("urgent", "queued"),
        ("queued", "reopened"),
        ("first of its key", "second of its key"),
        ("awaits a retry", "behind a retry"),
    ]:
        assert last(first, "finishedAt") <= last(second, "startedAt")
    assert [attempt["outcome"] for attempt in ended["running"]["attempts"]] == ["INTERRUPTED", "SUCCEEDED"]
    assert daemon.get(f"/tasks/{ids['awaits a retry']}/log").text.count("attempt ") >= 2

    follow_up = daemon.wait(listed(daemon, type="sha256")[-1])
    assert (follow_up["result"], follow_up["owner"]) == (digest(b"a\0\xff\n"), "ops")
    assert daemon.task(ids["distant"])["state"] == "SCHEDULED"
    assert not daemon.task(ids["over its rate"])["attempts"]
    assert len(listed(daemon, type="centennial")) == 1


def test_a_schedule_keeps_its_next_and_last_run(upgraded, old):
    (then,) = old["replies"]["/actuator/scheduledtasks"]["fixedRate"]
    (now,) = upgraded().get("/actuator/scheduledtasks").json["fixedRate"]
    assert (now["lastSuccess"], now["lastExecution"]["task"]) == (
        then["lastSuccess"],
        then["lastExecution"]["task"],
    )
    assert ms(now["nextExecution"]["time"]) == pytest.approx(ms(then["nextExecution"]["time"]), abs=10_000)


def test_idempotency_keys_still_match_their_requests(upgraded, old):
    daemon = upgraded("UPDATE idempotency SET expires_at = 4700000000000")
    for name, request in old["requests"].items():
        path, body, options = (
            request["path"],
            request["body"].encode("latin-1"),
            without(request, "path", "body"),
        )
        assert daemon.post(path, body, **options).json.get("id") == old["ids"][name], name
        assert daemon.post(path, body + b"x", **options).status == 422, name


@pytest.mark.sqlite_only
@pytest.mark.parametrize("isolation", ["worker", "plugin", "none"])
def test_a_plugin_built_with_the_old_header_runs(taskd, isolation):
    daemon = taskd(release_0_1.CONFIG, start=False, args=[f"--taskd.plugins.legacy.isolation={isolation}"])
    release_0_1.install_plugin(daemon)
    described = daemon.start().run("describe", "it", headers={"X-Context-Tenant": "acme"})
    assert described["result"] == "hello;describe;green;acme;it;"
    parent = daemon.run("family", "1")
    (child,) = listed(daemon, type="stall")
    options = {"priority": 3, "executor": "io", "key": parent["id"], "timeoutMs": 900000}
    assert parent["result"] == "done" and as_far_as(options, child) == options
