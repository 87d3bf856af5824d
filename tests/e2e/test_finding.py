"""Filters, counts, previews and failures by cause."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import pytest
import release_0_1
from fake_clock import FakeClock
from harness import until
from terminal import command, text

pytestmark = pytest.mark.every_store

HOSTILE = 'a\'; DROP TABLE tasks; -- %_\\ "é" \x1b[31m'
SECRETS = {name: name * 32 for name in "abr"}
TOKENS = {
    "taskd.security.trust-local": True,
    "taskd.security.tokens": {
        name: {"role": role, "secret": SECRETS[name]} for name, role in zip("abr", ("app", "app", "read"))
    },
}


def bearer(name):
    return {"Authorization": f"Bearer {SECRETS[name]}"}


def found(daemon, headers=None, **query):
    """The ids that match, oldest first, from pages of three. The count must agree."""
    ids, cursor = [], ""
    while cursor is not None:
        page = daemon.get("/tasks", headers=headers, limit=3, cursor=cursor, **query).json
        ids += [task["id"] for task in page["tasks"]]
        cursor = page["next"]
    assert daemon.get("/tasks/count", headers=headers, **query).json == {"count": len(ids)}
    return ids[::-1]


def failures(daemon, headers=None, **query):
    return daemon.get("/failures", headers=headers, **query).json["failures"]


def shifted(instant, **delta):
    return (datetime.fromisoformat(instant) + timedelta(**delta)).isoformat()


def test_any_filters_together_find_what_a_model_does(taskd):
    daemon, roll, model = taskd(), random.Random(17), {}
    names = ["one", "on", HOSTILE]
    for _ in range(40):
        facts = {name: roll.choice(names) for name in ("group", "context.order") if roll.random() < 0.7}
        waits = roll.random() < 0.4
        if roll.random() < 0.6:
            facts["key"] = roll.choice(names) + "w" * waits
        facts["type"] = roll.choice(["echo", "fail"])
        options = {name: value for name, value in facts.items() if name != "context.order"}
        if "context.order" in facts:
            facts["context.order"] = facts["context.order"].replace("\x1b", "")
            options["headers"] = {
                "X-Context-Order": facts["context.order"].encode(),
                "X-Context-Other": "one",
            }
        options |= {"delay": "1h"} if waits else {}
        if roll.random() < 0.3:
            ids = daemon.post("/batches", "x\n" * 4, **options).json["tasks"]
        else:
            ids = [daemon.post("/tasks", "x", **options).json["id"]]
        for task in ids:
            model[task] = facts | {"state": "SCHEDULED" if waits else daemon.wait(task)["state"]}

    for _ in range(40):
        facts = roll.choice(list(model.values()))
        query = dict(roll.sample(sorted(facts.items()), roll.randint(1, 2)))
        assert found(daemon, **query) == sorted(
            task for task in model if query.items() <= model[task].items()
        )
    assert found(daemon, key="o") == found(daemon, **{"context.other": "on"}) == []
    both = {"context.ORDER": "on", "context.Other": "one"}
    assert found(daemon, **both) == found(daemon, **{"context.order": "on"}) != []


def test_running_tasks_are_found_by_their_records(taskd):
    daemon = taskd()
    first, second, other = (daemon.submit("sleep", "600000", key=key)["id"] for key in "aab")
    until(lambda: daemon.get("/tasks/count", state="RUNNING").json["count"] == 2)
    assert found(daemon, key="a", state="RUNNING") == [first]
    assert found(daemon, key="a", state="WAITING") == [second]
    assert daemon.post("/tasks/cancel", key="a").json == {"count": 2}
    assert daemon.task(other)["state"] == "RUNNING"


def test_a_schedules_runs(taskd):
    daemon = taskd(
        {f"taskd.tasks.{name}": {"handler": "echo", "cron": "0 0 0 1 1 *"} for name in ("a", "ab")}
    )
    runs = [daemon.wait(daemon.post(f"/schedules/{name}/run").json)["id"] for name in ("a", "ab", "a")]
    assert found(daemon, schedule="a") == [runs[0], runs[2]]


def test_since_and_until_are_inclusive_to_the_millisecond(taskd):
    daemon = taskd()
    tasks = [daemon.run("fail", "x"), daemon.submit("echo", delay="1h"), daemon.run("echo")]
    for task in tasks:
        for at in (shifted(task["submittedAt"], milliseconds=n) for n in (-1500, -1, 0, 1, 1500)):
            offsets = {
                it["id"]: datetime.fromisoformat(it["submittedAt"]) - datetime.fromisoformat(at)
                for it in tasks
            }
            assert found(daemon, since=at) == [it for it in offsets if offsets[it] >= timedelta()]
            assert found(daemon, until=at) == [it for it in offsets if offsets[it] <= timedelta()]
    assert len(found(daemon, since="1h", until="2100-01-01T00:00:00Z")) == 3
    assert found(daemon, until="1h") == found(daemon, until="1970-01-01T00:00:00Z") == []
    assert [it["count"] for it in failures(daemon, since="1h", until="2100-01-01T00:00:00Z")] == [1]


@pytest.mark.sqlite_only
def test_since_and_until_hold_after_the_clock_was_set_back(taskd, tmp_path):
    clock = FakeClock(tmp_path)
    clock.set(86400)
    daemon = taskd(env=clock.env)
    ahead = daemon.run("echo")["id"]
    clock.set(0)
    task = daemon.run("echo")
    assert found(daemon, until=task["submittedAt"]) == [task["id"]]
    assert found(daemon, since=shifted(task["submittedAt"], hours=1)) == [ahead]


def test_a_search_that_runs_out_of_time_says_so_but_a_change_goes_on(taskd):
    daemon, many = taskd({"taskd.limits.search-time": "0s"}), 9000
    shop = {"X-Context-Shop": "s"}
    oldest = daemon.run("fail", "x", group="rare", headers=shop)["id"]
    waiting = daemon.submit("fail", delay="1h", group="rare", headers=shop)["id"]
    daemon.post("/batches", "x\n" * many, type="noop", delay="1h", group="g", headers=shop)
    wide = {"context.shop": "s", "group": "rare"}  # The stores follow the index of the context.

    page = daemon.get("/tasks", **wide).json
    assert page["partial"] and page["next"] and waiting not in str(page)
    listed = json.loads(text(daemon, "list", "--context=shop=s", "--group=rare", "--all", "--json"))
    assert [task["id"] for task in listed["tasks"]] == [waiting, oldest]
    count = daemon.get("/tasks/count", group="g").json
    assert count["partial"] and 0 < count["count"] < many
    assert b"more may match" in command(daemon, "count", "--group=g", status=1).stderr
    assert daemon.get("/tasks/count", type="noop").json == {"count": many}
    assert daemon.post("/tasks/cancel", **wide).json == {"count": 1}
    assert daemon.post("/tasks/retry", **wide).json == {"count": 1}


@pytest.mark.sqlite_only
def test_a_plain_task_is_in_no_index_of_terms(taskd):
    daemon = taskd()

    def indexed():
        with closing(sqlite3.connect(f"file:{daemon.state_dir}/taskd.db?mode=ro", uri=True)) as db:
            return db.execute("SELECT count(*) FROM recent_terms").fetchone()[0]

    daemon.post("/batches", "x\nx", type="echo", wait="1m", headers={"X-Request-Id": "r"})
    daemon.run("fail")
    assert indexed() == 0
    daemon.run("echo", key="k")
    assert indexed() == 1


def test_a_count_takes_each_task_once_while_they_end(taskd):
    daemon = taskd()
    batch = daemon.post("/batches", "x\n" * 3000, type="noop").json["id"]
    until(lambda: daemon.get("/tasks/count").json["count"] >= 3000)
    while not daemon.get(f"/batches/{batch}").json["done"]:
        assert daemon.get("/tasks/count", type="noop").json["count"] == 3000
        assert daemon.get("/tasks/count", batch=batch).json["count"] == 3000


def test_failures_are_grouped_and_follow_retries_and_erasures(taskd):
    daemon = taskd()
    orders = [daemon.run("fail", f"order {n} is gone", key="k") for n in (7, 1234, 56)]
    hostile = daemon.run("fail", HOSTILE)
    daemon.run("echo", "order 1 is gone")
    daemon.cancel(daemon.submit("fail", "order 2 is gone", delay="1h"))

    large, small = failures(daemon)
    assert large | {"cause": None} == {
        "type": "fail",
        "error": orders[2]["error"],
        "count": 3,
        "lastAt": orders[2]["finishedAt"],
        "example": orders[2]["id"],
        "cause": None,
    }
    assert (small["count"], small["error"]) == (1, hostile["error"])
    assert daemon.get("/failures", limit=1).json == {"failures": [large], "total": 4}
    assert failures(daemon, key="k") == failures(daemon, cause=large["cause"]) == [large]
    assert failures(daemon, type="echo") == failures(daemon, state="TIMED_OUT") == []
    assert found(daemon, cause=large["cause"]) == [task["id"] for task in orders]
    assert found(daemon, error="1234 is") == [orders[1]["id"]]
    assert found(daemon, error="%_\\") == found(daemon, error=HOSTILE) == [hostile["id"]]
    assert found(daemon, error="order%gone") == []

    assert daemon.request("DELETE", f"/tasks/{orders[2]['id']}").status == 204
    assert [failures(daemon)[0][name] for name in ("count", "example")] == [2, orders[1]["id"]]
    daemon.post("/actuator/executors/applicationTaskExecutor/pause")
    assert daemon.post("/tasks/retry", cause=large["cause"]).json == {"count": 2}
    assert failures(daemon) == [small]
    assert found(daemon, key="k") == [task["id"] for task in orders[:2]]


def test_counts_follow_pruning(taskd):
    daemon = taskd({"taskd.store.keep-at-most": 10})
    batch = daemon.post("/batches", "row 1\n" * 30, type="fail", headers={"X-Context-Job": "j"}).json
    daemon.get(f"/batches/{batch['id']}", wait="1m")
    until(lambda: daemon.get("/tasks/count").json["count"] == 5)
    assert [it["count"] for it in failures(daemon)] == [len(found(daemon, **{"context.job": "j"}))] == [5]


def test_previews(taskd):
    daemon = taskd()
    payloads = [b"", b"short", b"x" + "é".encode() * 200, b"\xff\x00a", b"big" * 100_000]
    for payload in payloads:
        daemon.run("noop", payload)
    daemon.submit("echo", "later", delay="1h")
    tasks = daemon.get("/tasks", preview="true").json["tasks"][::-1]
    assert [(task["preview"], task.get("previewTruncated", False)) for task in tasks] == [
        ("", False),
        ("short", False),
        ("x" + "é" * 99, True),
        ("\ufffd\ufffda", False),
        (("big" * 67)[:200], True),
        ("later", False),
    ]
    assert "preview" not in daemon.get("/tasks").text


def test_tokens_find_only_what_they_may_see(taskd):
    daemon = taskd(TOKENS)
    own = {}
    for name in "ab":
        headers = bearer(name) | {"X-Context-Shop": "s"}
        own[name] = daemon.wait(
            daemon.post("/tasks", f"card {ord(name)}", type="fail", key="k", headers=headers).json
        )
    cause = failures(daemon)[0]["cause"]
    for query in (
        {},
        {"key": "k"},
        {"error": "card"},
        {"cause": cause},
        {"context.shop": "s"},
        {"since": "1h"},
    ):
        assert found(daemon, bearer("a"), **query) == [own["a"]["id"]]
        assert [(it["count"], it["error"]) for it in failures(daemon, bearer("a"), **query)] == [
            (1, own["a"]["error"])
        ]
        assert len(found(daemon, bearer("r"), **query)) == 2
    assert found(daemon, bearer("a"), error="98") == []
    assert daemon.post("/tasks/retry", headers=bearer("a"), error="98").json == {"count": 0}
    assert daemon.get("/tasks", headers=bearer("a"), preview="true").json["tasks"][0]["preview"] == "card 97"
    assert "preview" not in daemon.get("/tasks", headers=bearer("r"), preview="true").text


def test_no_faulty_filter_widens_a_change(taskd):
    daemon = taskd()
    waiting = daemon.submit("echo", delay="1h")
    empty = [
        f"{name}=" for name in ("key", "group", "parent", "schedule", "since", "until", "error", "cause")
    ]
    faulty = ["context.a=", "context.=x", "context=x", "context.a=x%0Ay", "kee=x", "parent=x", "since=then"]
    for query in [*empty, *faulty, "limit=1", "preview=true", "key=a&key=b"]:
        for action in ("cancel", "retry"):
            assert daemon.post(f"/tasks/{action}?type=echo&{query}").status == 400, query
    for query in ("until=1970-01-01T00:00:00Z", "until=36000d", "error=x", "key=+", "context.a=b"):
        assert daemon.post(f"/tasks/cancel?{query}").json == {"count": 0}, query
    assert daemon.task(waiting)["state"] == "SCHEDULED"


def test_a_follow_ups_parent_is_its_cause(taskd):
    daemon = taskd()
    causes = [daemon.run("echo", then="noop"), daemon.run("fail", on_failure="noop")]
    for cause in causes:
        (follow_up,) = until(lambda: daemon.get("/tasks", parent=cause["id"]).json["tasks"])  # noqa: B023
        assert (follow_up["type"], follow_up["parent"]) == ("noop", cause["id"])
        assert found(daemon, parent=cause["id"]) == [follow_up["id"]]


@pytest.mark.both_stores
def test_every_store_groups_errors_alike(taskd):
    """A memory-only task's cause comes from the daemon, and in a cluster a stored one's from SQL."""
    daemon, roll = taskd({"taskd.executors.light.durable": False}), random.Random(4)
    pieces = [*"-.,:#_ \néxXzG", "0x", "7", "42", "a", "bE", "face", "20270102", "Error", "KX3M", "١"]
    errors = ["!" + "".join(roll.choices(pieces, k=roll.randint(1, 12))) + "!" for _ in range(400)]
    lines = "\n".join(json.dumps({"payload": error}) for error in errors)
    causes = []
    for executor in ("light", "applicationTaskExecutor"):
        daemon.post("/batches", lines, format="json", type="fail", executor=executor, wait="1m")
        causes.append({it["cause"]: it["count"] for it in failures(daemon, executor=executor, limit=1000)})
    assert causes[0] == causes[1] and sum(causes[0].values()) == len(errors)
    assert {it["cause"]: it["count"] / 2 for it in failures(daemon, limit=1000)} == causes[0]


@pytest.mark.both_stores
def test_what_release_0_1_stored_is_found(taskd, store, request):
    if store == "sqlite":
        daemon = taskd(release_0_1.CONFIG, start=False)
        release_0_1.restore_sqlite(daemon.state_dir)
    else:
        release_0_1.restore_postgresql(database := request.getfixturevalue("database"))
        daemon = taskd(release_0_1.CONFIG, start=False, store_url=database.url)
    daemon.start()
    until(lambda: not daemon.get("/tasks", state="RUNNING").json["tasks"])
    daemon.post("/tasks/cancel", state="SCHEDULED,WAITING,QUEUED")
    tasks = until(
        lambda: (it := daemon.get("/tasks").json["tasks"]) == daemon.get("/tasks").json["tasks"] and it
    )
    tasks.reverse()

    def having(get, value):
        return [task["id"] for task in tasks if get(task) == value] or "some"

    assert len(found(daemon)) == len(tasks)
    for name in ("key", "parent"):
        for value in {task[name] for task in tasks if name in task} or [None]:
            assert found(daemon, **{name: value}) == having(lambda task, name=name: task.get(name), value)
    tenants = having(lambda task: task.get("context", {}).get("x-context-tenant"), "acme")
    assert found(daemon, **{"context.tenant": "acme"}) == tenants
    by_cause = sorted(task for it in failures(daemon) for task in found(daemon, cause=it["cause"]))
    assert by_cause == having(lambda task: task["state"] in ("FAILED", "TIMED_OUT"), True)
