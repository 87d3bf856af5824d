"""`unique` and `on-conflict`."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from flow_kit import BLOG, SHOP, TOKENS, bounded, json_batch, restart, retry, states, unfinished
from gate import LONG, finish_batch, hold, listed
from harness import until
from operating import run_taskd
from wire import problem

pytestmark = pytest.mark.every_store

REPLACE = {"unique": "u", "on_conflict": "replace"}


def test_a_twin_gets_the_first_task_while_that_is_unfinished(taskd):
    daemon = taskd(TOKENS)
    first = daemon.submit("echo", "first", unique="u", delay="1h")
    assert first["unique"] == "u" and "duplicate" not in first
    twin = daemon.post("/tasks", "second", type="echo", unique="u")
    assert twin.status == 200 and twin.headers["Location"] == f"/tasks/{first['id']}"
    assert twin.json == {**daemon.task(first), "duplicate": True}

    others = [
        daemon.submit("echo", unique="v", delay="1h"),
        daemon.submit("noop", unique="u", delay="1h"),
        daemon.submit("echo", unique="u", delay="1h", headers=SHOP),
        daemon.submit("echo", unique="u", delay="1h", headers=BLOG),
    ]
    assert not any("duplicate" in task for task in others)
    assert daemon.submit("echo", unique="u", headers=SHOP)["id"] == others[2]["id"]

    keyed = {"unique": "u", "headers": {"Idempotency-Key": "once"}}
    assert daemon.submit("echo", **keyed)["id"] == first["id"]
    daemon.cancel(first)
    assert daemon.submit("echo", **keyed)["id"] == first["id"]
    assert daemon.run("echo", "third", unique="u")["result"] == "third"


def test_a_twin_is_answered_when_nothing_new_would_be_taken(taskd):
    daemon = taskd({"taskd.limits.pending": 1})
    first = hold(daemon, unique="u")
    problem(daemon.post("/tasks", type="sleep", unique="v"), 429)
    assert daemon.submit("sleep", unique="u")["id"] == first["id"]
    done = run_taskd("submit", "sleep", "1", "--unique", "u", env={"TASKD_URL": daemon.url})
    assert (done.returncode, done.stdout.split()) == (0, [first["id"]])
    assert "no new one was made" in done.stderr


@pytest.mark.parametrize("on_conflict", ["keep", "replace"])
def test_racing_twins_leave_one_task(taskd, on_conflict):
    daemon = taskd()

    def submit(number):
        return daemon.submit("echo", unique=f"u{number // 12}", on_conflict=on_conflict, delay="1h")

    with ThreadPoolExecutor(12) as clients:
        replies = list(clients.map(submit, range(120)))
    left = unfinished(daemon)
    assert sorted(task["unique"] for task in left) == [f"u{number}" for number in range(10)]
    assert len({reply["id"] for reply in replies}) == (10 if on_conflict == "keep" else 120)


def test_a_replacement_cancels_a_twin_that_has_not_started(taskd):
    daemon = taskd(bounded(5))
    busy = hold(daemon)
    tasks = []
    for options in ({"delay": "1h"}, {"after": busy["id"]}, {}, {}):
        tasks.append(daemon.submit("echo", str(len(tasks)), **REPLACE, **options))
        assert [task["id"] for task in unfinished(daemon, type="echo")] == [tasks[-1]["id"]]
    daemon.cancel(busy)
    assert daemon.wait(tasks[-1])["result"] == "3"
    for old, new in zip(tasks, tasks[1:]):
        record = daemon.task(old)
        assert (record["state"], record["attempts"]) == ("CANCELLED", [])
        assert record["error"].startswith(f"replaced by task {new['id']}")


def test_a_replacement_waits_for_a_twin_that_has_started(taskd):
    daemon = taskd({"taskd.tasks.fail.retry": {"max-attempts": 2, "delay": "1h"}})
    between_attempts = daemon.submit("fail", unique="u")
    until(lambda: daemon.task(between_attempts)["state"] == "SCHEDULED")
    for first in (hold(daemon, unique="u"), between_attempts):
        second, third = (daemon.submit(first["type"], "0", **REPLACE) for _ in range(2))
        assert states(daemon, second, third) == ["CANCELLED", "WAITING"]
        assert f"task {first['id']}, which has the same unique value" in daemon.task(third)["reason"]
        assert daemon.submit(first["type"], unique="u")["id"] == first["id"]
        daemon.cancel(first)
        until(lambda task=third: daemon.task(task)["attempts"])


@pytest.mark.parametrize("policy", ["abort", "discard"])
def test_a_refused_replacement_cancels_nothing(taskd, policy):
    daemon = taskd(bounded(1, rejection_policy=policy))
    hold(daemon)
    daemon.submit("noop")
    first = daemon.submit("echo", unique="u", delay="1h")
    reply = daemon.post("/tasks", type="echo", **REPLACE)
    assert reply.status == 429 if policy == "abort" else reply.json["state"] == "DISCARDED"
    assert states(daemon, first) == ["SCHEDULED"]
    assert daemon.submit("echo", unique="u")["id"] == first["id"]


def test_a_retry_beside_a_twin_is_refused(taskd):
    daemon = taskd()
    old = [daemon.submit("sleep", LONG, delay="1h", **REPLACE) for _ in range(3)]
    assert old[2]["id"] in problem(retry(daemon, old[0]), 409)
    daemon.cancel(old[2])
    assert daemon.post("/tasks/retry", state="CANCELLED").json["count"] == 1
    assert daemon.submit("sleep", unique="u")["id"] == old[0]["id"]


def test_lines_of_a_batch_meet_their_twins_in_order(taskd):
    daemon = taskd()
    kept, replaced = (daemon.submit("echo", unique=value, delay="1h") for value in "ab")
    lines = [
        {"unique": "a"},
        {"unique": "b", "on-conflict": "replace"},
        {"unique": "c"},
        {"unique": "c"},
        {"unique": "d", "on-conflict": "replace"},
        {"unique": "d", "on-conflict": "replace"},
    ]
    work = json_batch(daemon, lines, type="echo")
    assert (work["states"]["DISCARDED"], work["states"]["CANCELLED"]) == (2, 1)
    assert states(daemon, kept, replaced) == ["SCHEDULED", "CANCELLED"]
    assert daemon.task(work["tasks"][0])["error"].startswith(f"a duplicate of task {kept['id']}")
    assert finish_batch(daemon, work) == {"SUCCEEDED": 3, "DISCARDED": 2, "CANCELLED": 1}
    assert [task["state"][0] for task in listed(daemon, batch=work["id"])] == list("DSSDCS")


@pytest.mark.both_stores
def test_twins_outlast_a_crash(taskd):
    daemon = taskd({"taskd.tasks.fail.retry": {"max-attempts": 2, "delay": "1h"}})
    first = daemon.wait_for_state(daemon.submit("fail", unique="u"), "SCHEDULED")
    second = daemon.submit("fail", **REPLACE)
    restart(daemon)
    assert daemon.submit("fail", unique="u")["id"] == first["id"]
    assert states(daemon, first, second) == ["SCHEDULED", "WAITING"]


@pytest.mark.sqlite_only
def test_bad_options_are_refused(taskd):
    daemon = taskd()
    for options, words in [
        ({"on_conflict": "replace"}, "on-conflict needs unique"),
        ({"unique": "u", "on_conflict": "merge"}, "choose among keep, replace"),
        ({"unique": "u" * 1025}, '"unique" is longer than 1024'),
        ({"group": "g" * 1025}, '"group" is longer than 1024'),
        ({"group": ""}, '"group" is empty'),
        ({"expires": "0"}, "a duration above zero"),
        ({"expires": "soon"}, "or an instant"),
        ({"expires": "2030-01-31 18:00"}, "with an offset"),
        ({"expires": "1m", "delay": "1m"}, "expire before it is due"),
        ({"expires": "1h", "at": "2200-01-01T00:00:00Z"}, "later than at"),
    ]:
        for route in ("/tasks", "/batches"):
            assert words in problem(daemon.post(route, "a", type="echo", **options), 400)
    assert "format=json" in problem(daemon.post("/batches", "a\nb", type="echo", unique="u"), 400)
    lines = '{"unique":"u"}\n{"on-conflict":"replace"}'
    assert "line 2: on-conflict" in problem(daemon.post("/batches", lines, type="echo", format="json"), 400)
    assert listed(daemon) == []


def test_a_task_that_was_discarded_and_retried_is_a_twin_like_any(taskd):
    daemon = taskd(bounded(1, rejection_policy="discard"))
    hold(daemon)
    daemon.submit("echo")
    first = daemon.submit("echo", unique="u")
    assert first["state"] == "DISCARDED" and retry(daemon, first).status == 200
    assert json_batch(daemon, [{"unique": "u"}], type="echo")["states"] == {"DISCARDED": 1}


def test_no_task_gives_way_to_one_that_could_never_run(taskd):
    daemon = taskd()
    first = daemon.submit("echo", unique="u", delay="1h")
    replacing, past = {"unique": "u", "on_conflict": "replace"}, "2020-01-01T00:00:00Z"
    assert daemon.run("echo", expires=past, **replacing)["state"] == "DISCARDED"
    reply = daemon.post("/tasks", type="echo", after=first["id"], **replacing)
    assert reply.status == 400 and "would replace" in reply.text
    assert states(daemon, first) == ["SCHEDULED"]
    work = json_batch(daemon, [{"expires": past}, {}], type="echo", unique="v")
    assert finish_batch(daemon, work) == {"DISCARDED": 1, "SUCCEEDED": 1}
