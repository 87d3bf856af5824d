"""Groups and their limits across nodes."""

import json
import signal
from hashlib import sha256

from clustering import FOREVER, most_at_once, span, threads
from gate import finish_batch, pause, resume
from harness import until


def submit_lines(daemon, type, groups, payload=None):
    lines = (json.dumps({"payload": payload or group or "-", "group": group or None}) for group in groups)
    reply = daemon.post("/batches", "\n".join(lines).replace(', "group": null', ""), type=type, format="json")
    assert reply.status == 202, reply
    return reply.json


def in_state(daemon, state, **filter):
    return daemon.get("/tasks", state=state, **filter).json["tasks"]


def number_outcomes(database):
    """Instants are too coarse for tasks this short, and a short row may fill a gap in an earlier page."""
    database.sql("ALTER TABLE taskd.finished ADD place bigserial")


def results_in_order(database):
    return database.sql("SELECT encode(result, 'escape') FROM taskd.finished ORDER BY place").split()


def place_in_round(group):
    return int(sha256(group.encode()).hexdigest()[:16], 16) % 2**63


def test_turns_are_kept_among_tasks_that_are_claimed_ahead(node, database):
    daemon = node({**threads(1), "taskd.plugins.demo.isolation": "none"})
    number_outcomes(database)
    pause(daemon)
    batch = submit_lines(daemon, "echo", ["a"] * 300 + ["b"] * 200 + [""] * 100)
    resume(daemon)
    finish_batch(daemon, batch)
    order = results_in_order(database)
    assert {"".join(sorted(order[n : n + 3])) for n in range(0, 300, 3)} == {"-ab"}
    assert {"".join(sorted(order[n : n + 2])) for n in range(300, 500, 2)} == {"ab"}


def test_a_groups_concurrency_holds_across_nodes(node):
    config = {**threads(4), "taskd.tasks.sleep.per-group.concurrency": 2}
    nodes = [node(config) for _ in range(3)]
    batch = submit_lines(nodes[0], "sleep", ["a", "b", ""] * 20, payload="15")
    finish_batch(nodes[1], batch)
    records = [nodes[2].task(id) for id in batch["tasks"]]
    assert [most_at_once(records[first::3]) for first in range(3)] == [2, 2, 2]


def test_a_groups_rate_holds_across_nodes(node):
    config = {**threads(4), "taskd.tasks.noop.per-group.rate-limit": "3/h"}
    nodes = [node(config, lease="1h") for _ in range(2)]
    for daemon in nodes:
        submit_lines(daemon, "noop", [f"g{number}" for number in range(150)] * 3)
    until(lambda: len(in_state(nodes[0], "WAITING", limit=1000)) == 450)
    until(lambda: len(in_state(nodes[0], "SUCCEEDED", limit=1000)) == 450)
    assert {task["reason"] for task in in_state(nodes[1], "WAITING")} == {
        "its group is at the per-group rate limit of 3 in 1h for type noop"
    }
    assert nodes[1].run("noop", group="new")["state"] == "SUCCEEDED"

    for daemon in nodes:
        daemon.reconfigure({**config, "taskd.tasks.noop.per-group.rate-limit": "6/h"})
    until(lambda: len(in_state(nodes[0], "SUCCEEDED", limit=1000)) == 901)


def test_throttled_tasks_start_as_the_window_moves_on(node):
    daemon = node({**threads(4), "taskd.tasks.noop.per-group.rate-limit": "2/200ms"}, lease="1h")
    batch = submit_lines(daemon, "noop", ["a", "b"] * 6)
    finish_batch(daemon, batch)
    starts = sorted(span(daemon.task(id))[0] for id in batch["tasks"][::2])
    assert starts[-1] - starts[0] >= 0.3


def test_a_dead_nodes_permits_go_back_to_their_groups(node):
    config = {**threads(4), "taskd.tasks.sleep.per-group.concurrency": 1}
    first = node(config, lease="1s")
    running = first.submit("sleep", FOREVER, group="a")
    first.wait_for_state(running, "RUNNING")
    second = node(config, lease="1s")
    behind = second.submit("sleep", "1", group="a")
    assert "per-group concurrency limit of 1" in second.task(behind)["reason"]

    first.stop(signal.SIGKILL)
    until(lambda: len(second.task(running)["attempts"]) == 2)
    assert second.task(behind)["state"] == "WAITING"
    second.post(f"/tasks/{running['id']}/cancel")
    assert second.wait(behind)["state"] == "SUCCEEDED"


def test_many_small_groups_have_one_turn_in_each_round(node, database):
    daemon = node({**threads(1), "taskd.plugins.demo.isolation": "none"})
    number_outcomes(database)
    pause(daemon)
    batch = submit_lines(daemon, "echo", [f"g{number // 2}" for number in range(3000)])
    resume(daemon)
    finish_batch(daemon, batch)
    assert len(set(results_in_order(database)[:1500])) == 1500


def test_a_group_keeps_its_turn_when_its_task_is_given_back(node, database):
    daemon = node({**threads(1), "taskd.plugins.demo.isolation": "none"})
    number_outcomes(database)
    pause(daemon)
    groups = sorted((f"g{number}" for number in range(300)), key=place_in_round)
    lines = [json.dumps({"group": name, "payload": "0"}) for name in groups]
    # It stalls the thread, for which others have been claimed ahead.
    lines[200] = json.dumps({"group": groups[200], "payload": FOREVER})
    first = daemon.post("/batches", "\n".join(lines), type="sleep", format="json").json
    second = submit_lines(daemon, "sleep", groups, payload="0")
    resume(daemon)
    stalled = daemon.wait_for_state(first["tasks"][200], "RUNNING")
    until(lambda: database.sql("SELECT count(*) FROM taskd.task WHERE node <> 0") == "1")
    daemon.cancel(stalled)
    finish_batch(daemon, first)
    finish_batch(daemon, second)
    order = database.sql("SELECT batch FROM taskd.finished ORDER BY place").split()
    assert len(set(order[:300])) == 1


def test_the_count_of_a_large_backlog_serves_each_type_and_limit(node):
    daemon = node()
    pause(daemon)
    daemon.post("/batches", "x\n" * 20_001, type="noop", group="large")
    daemon.submit("echo", group="small")

    def names(**query):
        return [group["group"] for group in daemon.get("/groups", **query).json["groups"]]

    assert [names(limit=1), names(), names(limit=1)] == [["large"], ["large", "small"], ["large"]]
    assert [names(type="noop"), names(type="echo")] == [["large"], ["small"]]
