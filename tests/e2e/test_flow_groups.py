"""Groups: their turns, their own limits, and GET /groups."""

import plugin_kit
import pytest
from differences import differs
from flow_kit import ONE_THREAD, SHOP, TOKENS, Journal, bounded, json_batch, restart, states
from gate import LONG, batch, finish_batch, hold, keeps_rate, listed, pause, resume
from harness import until
from terminal import command, text
from wire import problem

pytestmark = pytest.mark.every_store

QUEUES = {"unbounded": ONE_THREAD, "bounded": bounded(2), "defer": bounded(1, rejection_policy="defer")}


def note(daemon, letters, **options):
    """A task for each letter, in the group of that name; an underscore has none."""
    lines = [{"payload": letter} | ({"group": letter} if letter != "_" else {}) for letter in letters]
    return json_batch(daemon, lines, type="note", **options)


def groups(daemon, **query):
    found = daemon.get("/groups", **query).json["groups"]
    return [(row["type"], row["group"], row["waiting"], row["running"]) for row in found]


def running_groups(daemon):
    return sorted(task.get("group", "-") for task in listed(daemon, state="RUNNING"))


@pytest.mark.parametrize("config", QUEUES.values(), ids=QUEUES)
def test_groups_take_turns_also_behind_tasks_without_one(taskd, tmp_path, config):
    journal = Journal(tmp_path)
    daemon = taskd(config | journal.type())
    busy = hold(daemon)
    batches = [note(daemon, "_" * 12), note(daemon, "a" * 12 + "bbbcc"), note(daemon, "UU", priority=1)]
    daemon.cancel(busy)
    for each in batches:
        finish_batch(daemon, each)
    assert journal.text.index("UU") <= 1
    # A queue with one place has let one task in before the groups came.
    order = journal.text.replace("U", "")
    assert order.rindex("c") <= 8 and order.rindex("b") <= 11, order
    assert "aa" not in order[:-4] and "__" not in order[2:-4], order


@pytest.mark.parametrize(("backlog", "in_batch"), [("a", True), ("_", True), ("a", False)])
def test_batches_and_single_submissions_share_the_turns(taskd, tmp_path, backlog, in_batch):
    def submit(letters, as_batch):
        if as_batch:
            return note(daemon, letters)["tasks"]
        return [daemon.submit("note", letter, group=letter) for letter in letters]

    journal = Journal(tmp_path)
    daemon = taskd(ONE_THREAD | journal.type())
    busy = hold(daemon)
    tasks = submit(backlog * 8, in_batch) + submit("bb", not in_batch)
    daemon.cancel(busy)
    for task in tasks:
        daemon.wait(task)
    assert journal.text.rindex("b") <= 3, journal.text


def test_turns_decide_who_gets_the_types_concurrency(taskd, tmp_path):
    journal = Journal(tmp_path)
    daemon = taskd(journal.type(concurrency=1))
    pause(daemon)
    work = note(daemon, "a" * 8 + "bb__")
    resume(daemon)
    finish_batch(daemon, work)
    assert journal.text.endswith("aaaaa") and journal.text.count("a", 0, 4) <= 2, journal.text


def test_another_type_keeps_its_place_among_the_turns(taskd, store):
    daemon = taskd(ONE_THREAD)
    busy = hold(daemon)
    batch(daemon, "echo", range(3), group="a")
    middle = daemon.submit("sleep", LONG)
    batch(daemon, "echo", range(20), group="b")
    daemon.cancel(busy)
    daemon.wait_for_state(middle, "RUNNING")
    until(lambda: len(listed(daemon, type="echo", state="SUCCEEDED")) >= 3)
    assert len(listed(daemon, type="echo", state="SUCCEEDED")) <= (6 if differs("Turns", store) else 3)


@pytest.mark.parametrize("policy", ["abort", "discard-oldest"])
def test_grouped_tasks_count_against_the_queue_and_are_rejected_as_any(taskd, policy):
    daemon = taskd(bounded(4, rejection_policy=policy))
    hold(daemon)
    queued = [daemon.submit("echo"), *(daemon.submit("echo", group=group) for group in "aba")]
    assert states(daemon, *queued) == ["QUEUED"] * 4
    for count in range(1, 4):
        reply = daemon.post("/tasks", type="echo", group="c")
        assert reply.status == (429 if policy == "abort" else 202)
        evicted = 0 if policy == "abort" else count
        assert states(daemon, *queued) == ["DISCARDED"] * evicted + ["QUEUED"] * (4 - evicted)


def test_each_group_has_its_own_concurrency_which_a_reload_changes(taskd):
    def limit(count):
        return {"spring.task.execution.pool.core-size": 12} | (
            {"taskd.tasks.sleep.per-group.concurrency": count} if count else {}
        )

    daemon = taskd(limit(0))
    first = hold(daemon, group="a")
    daemon.reconfigure(limit(1))
    waiting = [batch(daemon, "sleep", [LONG] * 3, **group) for group in ({"group": "a"}, {"group": "b"}, {})]
    until(lambda: running_groups(daemon) == ["-", "a", "b"])
    held = daemon.task(waiting[0]["tasks"][0])
    assert held["state"] == "WAITING" and "per-group concurrency limit of 1" in held["reason"]
    until(lambda: groups(daemon) == [("sleep", "a", 3, 1), ("sleep", "b", 2, 1)])

    daemon.cancel(first)
    daemon.wait_for_state(held, "RUNNING")
    daemon.reconfigure(limit(2))
    until(lambda: running_groups(daemon) == list("--aabb"))
    daemon.reconfigure(limit(0))
    until(lambda: running_groups(daemon) == list("---aaabbb"))


def test_a_groups_limit_and_the_types_hold_together(taskd):
    daemon = taskd({"taskd.tasks.sleep": {"concurrency": 3, "per-group.concurrency": 2}})
    batch(daemon, "sleep", [LONG] * 4, group="a")
    until(lambda: running_groups(daemon) == list("aa"))
    second = batch(daemon, "sleep", [LONG] * 2, group="b")["tasks"][1]
    until(lambda: running_groups(daemon) == list("aab"))
    assert "type sleep is at its concurrency limit of 3" in daemon.task(second)["reason"]
    assert daemon.post("/tasks/cancel", group="a").json["count"] == 4
    until(lambda: running_groups(daemon) == list("bb"))


def test_each_group_has_its_own_rate(taskd, store):
    daemon = taskd({"taskd.tasks.echo.per-group.rate-limit": "2/200ms"})
    for work in [batch(daemon, "echo", range(5), group=group) for group in "ab"]:
        finish_batch(daemon, work)
        assert keeps_rate(listed(daemon, batch=work["id"]), 2, 200, store)


@pytest.mark.both_stores
def test_a_groups_rate_outlasts_its_tasks_and_a_crash(taskd):
    daemon = taskd({"taskd.tasks.echo.per-group.rate-limit": "1/h"})
    daemon.run("echo", group="a")
    daemon.run("echo")
    restart(daemon)
    held = [daemon.submit("echo", group="a"), daemon.submit("echo")]
    assert daemon.run("echo", group="b")["state"] == "SUCCEEDED"
    for task in held:
        assert "per-group rate limit of 1 in 1h" in daemon.task(task)["reason"]
    daemon.reconfigure({})
    assert [daemon.wait(task)["state"] for task in held] == ["SUCCEEDED"] * 2


def test_groups_are_listed_by_their_waiting_tasks(taskd):
    daemon = taskd(TOKENS)
    odd = 'é"<b>\n'
    for name, group, count in [("echo", "b", 2), ("noop", "a", 2), ("echo", odd, 3), ("echo", "a", 1)]:
        batch(daemon, name, range(count), group=group, delay="1h")
    daemon.submit("echo", delay="1h")
    everything = [("echo", odd, 3, 0), ("echo", "b", 2, 0), ("noop", "a", 2, 0), ("echo", "a", 1, 0)]
    until(lambda: groups(daemon) == everything)
    assert groups(daemon, limit=2) == everything[:2]
    assert groups(daemon, type="noop") == everything[2:3]
    assert groups(daemon, type="no-such-type") == []
    problem(daemon.get("/groups", limit=0), 400)
    problem(daemon.get("/groups", headers=SHOP), 403)
    daemon.post("/tasks/cancel", state="SCHEDULED")
    until(lambda: groups(daemon) == [])


def test_a_schedule_gives_its_runs_its_group(taskd):
    daemon = taskd(TOKENS)
    made = daemon.request("PUT", "/schedules/s", headers=SHOP, type="echo", cron="0 0 1 1 *", group="g")
    assert made.json["group"] == "g"
    assert daemon.post("/schedules/s/run", headers=SHOP).json["group"] == "g"


def test_a_parent_gives_up_its_groups_permit_to_its_child(taskd):
    daemon = plugin_kit.start(taskd, "flow", config={"taskd.tasks.spawn.per-group.concurrency": 1})
    parents = [daemon.submit("spawn", "spawn bad a - 0 0 await", group="a") for _ in range(3)]
    assert [daemon.wait(parent)["error"] for parent in parents] == ["bad payload"] * 3


@pytest.mark.sqlite_only
def test_the_command_line_lists_groups(taskd):
    daemon = taskd()
    assert b"No group" in command(daemon, "groups").stderr
    hold(daemon, group="\x1b[2J")
    batch(daemon, "echo", "abc", group="acme", delay="1h")
    rows = [line.split() for line in text(daemon, "groups").splitlines()]
    assert rows[1:] == [["3", "0", "echo", "acme"], ["0", "1", "sleep", r"\x1b[2J"]]
    assert len(text(daemon, "groups", "--type=sleep").splitlines()) == 2
    assert text(daemon, "groups", "--limit=1", "--json").count('"group"') == 1
    command(daemon, "groups", "--limit=0", status=2)
