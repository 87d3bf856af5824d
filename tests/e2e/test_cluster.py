"""Several nodes on one database are one service."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from clustering import (
    FOREVER,
    answer_or_none,
    gated,
    holder,
    most_at_once,
    name_of,
    outcomes,
    peers,
    seconds,
    span,
    starts,
    threads,
)
from durability import every_task
from gate import finish_batch, pause, resume
from harness import TASKD, until
from plugin_kit import build, put
from postgres import PASSWORD

POOL = "/actuator/executors/applicationTaskExecutor"


def test_nodes_that_start_together_share_one_schema_and_see_each_other(node, database):
    nodes = [node(start=False) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda daemon: daemon.start(), nodes))

    assert database.sql("SELECT count(*) FROM taskd.version") == "1"
    assert database.sql("SELECT count(DISTINCT number) FROM taskd.node") == "3"
    until(lambda: [peer["alive"] for peer in peers(nodes[0])] == [True] * 3)
    assert name_of(nodes[2]) in nodes[0].get("/actuator/health").text
    nodes[1].stop()
    until(lambda: len(peers(nodes[0])) == 2)


def test_a_schema_from_a_newer_release_is_left_alone(node, database):
    node().stop()
    database.sql("INSERT INTO taskd.version VALUES (999)")
    with pytest.raises(AssertionError, match="version 999.*upgrade taskd"):
        node()


def test_any_node_shows_cancels_and_retries_any_task(node):
    nodes = [node(), node()]
    task = nodes[0].submit("sleep", FOREVER)
    busy, other = holder(nodes, task)

    shown = other.task(task)
    assert (shown["state"], shown["attempts"][0]["node"]) == ("RUNNING", name_of(busy))
    assert [record["id"] for record in every_task(other, state="RUNNING")] == [task["id"]]
    shown = until(lambda: "progress" in (record := other.task(task)) and record)
    assert shown["attempts"][0]["thread"] == busy.task(task)["attempts"][0]["thread"]
    other.cancel(task)
    assert outcomes(other.wait(task)) == ["CANCELLED"]

    assert other.post(f"/tasks/{task['id']}/retry").status == 200
    holder(nodes, task)[1].cancel(task)
    assert outcomes(busy.wait(task)) == ["CANCELLED", "CANCELLED"]


def test_a_node_claims_only_what_it_has_threads_for_and_grows_to_its_maximum(node, tmp_path):
    gate = tmp_path / "gate"
    types = {"taskd.tasks.gated": gated(gate)}
    small, large = node({**threads(1), **types}), node({**threads(1, max_size=3), **types})
    batch = small.post("/batches", "x\n" * 6, type="gated").json

    until(lambda: starts(gate) == 4)
    assert (small.meters()["executor.active"], large.meters()["executor.active"]) == (1, 3)
    states = large.get(f"/batches/{batch['id']}").json["states"]
    assert (states["RUNNING"], states["QUEUED"]) == (4, 2)
    until(lambda: small.meters()["executor.queued"] == 2)
    gate.touch()
    assert large.get(f"/batches/{batch['id']}", wait="60s").json["states"]["SUCCEEDED"] == 6


def test_without_a_maximum_a_node_keeps_to_its_core_size(node):
    daemon = node()
    batch = daemon.post("/batches", "20\n" * 50, type="sleep").json
    assert daemon.get(f"/batches/{batch['id']}", wait="60s").json["done"]
    assert daemon.meters()["executor.pool.largest"] == 8


def test_tasks_claimed_ahead_go_back_when_their_node_stalls(node):
    first = node(threads(1))
    pause(first)
    first.post("/batches", "0\n" * 600, type="sleep")
    first.submit("sleep", FOREVER)
    batch = first.post("/batches", "0\n" * 50, type="sleep").json
    resume(first)

    until(lambda: len(list(every_task(first, state="SUCCEEDED"))) == 600)
    second = node(threads(1))
    assert second.get(f"/batches/{batch['id']}", wait="60s").json["states"]["SUCCEEDED"] == 50
    assert all(outcomes(record) == ["SUCCEEDED"] for record in every_task(second, batch=batch["id"]))


def test_tasks_that_go_back_keep_their_turn(node, database):
    daemon = node(threads(1))
    database.sql(
        """
        CREATE FUNCTION taskd.dawdle() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_sleep(0.8); RETURN NULL; END $$;
        CREATE TRIGGER dawdle AFTER UPDATE OF attempts ON taskd.task EXECUTE FUNCTION taskd.dawdle();
        """
    )
    finish_batch(daemon, daemon.post("/batches", "0\n" * 300 + "600\n" + "0\n" * 2000, type="sleep").json)
    ends = [record["finishedAt"] for record in every_task(daemon)]
    assert ends == sorted(ends, reverse=True)


def test_a_slow_database_makes_claims_larger_not_smaller(node, database):
    daemon = node(lease="1h")
    database.sql(
        """
        CREATE SEQUENCE taskd.claims;
        CREATE FUNCTION taskd.dawdle() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM nextval('taskd.claims'), pg_sleep(0.06); RETURN NULL; END $$;
        CREATE TRIGGER dawdle AFTER UPDATE OF claimed_at ON taskd.task EXECUTE FUNCTION taskd.dawdle();
        """
    )
    finish_batch(daemon, daemon.post("/batches", "x\n" * 3000, type="noop").json)
    assert int(database.sql("SELECT last_value FROM taskd.claims")) < 100


def test_a_pause_holds_on_every_node(node):
    first, second = node(), node()
    assert first.post(f"{POOL}/pause").status == 200
    task = second.submit("noop")

    until(lambda: second.get(POOL).json["paused"])
    shown = first.task(task, wait="200ms")
    assert shown["state"] == "QUEUED" and "paused" in shown["reason"]
    resume(second)
    assert first.wait(task)["state"] == "SUCCEEDED"


def test_the_queue_capacity_is_the_whole_clusters(node):
    nodes = [node(threads(1, queue_capacity=2)) for _ in range(2)]
    statuses = [nodes[i % 2].post("/tasks", FOREVER, type="sleep").status for i in range(6)]
    assert statuses == [202] * 4 + [429] * 2
    assert nodes[0].post("/batches", "1\n2", type="sleep").status == 202


def test_discard_oldest_hands_its_victim_to_the_custom_policy(node):
    config = {
        **threads(1, queue_capacity=1, rejection_policy="discard-oldest", on_rejected="spill"),
        "taskd.executors.other.core-size": 1,
        "taskd.tasks.spill": {"handler": "echo", "executor": "other"},
    }
    daemon = node(config)
    daemon.wait_for_state(daemon.submit("sleep", FOREVER), "RUNNING")
    old, new = daemon.submit("echo", "old"), daemon.submit("echo", "new")

    assert (daemon.wait(old)["state"], daemon.task(new)["state"]) == ("DISCARDED", "QUEUED")
    assert [daemon.wait(task)["result"] for task in every_task(daemon, type="spill")] == ["old"]
    assert daemon.meters()["executor.rejected"] == 1


def test_discard_oldest_spares_what_no_policy_judged(node, database):
    other = {"taskd.executors.other.core-size": 1}
    daemon = node({**threads(1, queue_capacity=1, rejection_policy="discard-oldest"), **other})
    pause(daemon)
    daemon.run("noop", executor="other", then="echo")
    database.sql("SELECT taskd.submit('echo')")
    old, new = daemon.submit("noop"), daemon.submit("noop")

    assert (daemon.task(old)["state"], daemon.task(new)["state"]) == ("DISCARDED", "QUEUED")
    assert [record["state"] for record in every_task(daemon, type="echo")] == ["WAITING"] * 2


def test_refused_cancelled_and_retried_tasks_count_rightly_against_the_pending_limit(node):
    daemon = node({**threads(1, queue_capacity=2), "taskd.limits.pending": 5}, lease="1h")
    pause(daemon)
    assert [daemon.post("/tasks", type="noop").status for _ in range(9)] == [202] * 2 + [429] * 7
    daemon.post("/tasks/cancel", type="noop")
    # A count that was under way during a commit is put right by the next.
    until(lambda: daemon.post("/batches", "x\n" * 5, type="echo").status == 202)
    until(lambda: daemon.meters()["executor.deferred"] == 5)
    assert daemon.post("/tasks/retry", type="noop", state="CANCELLED").status == 429


def test_tasks_of_a_removed_executor_move_when_they_are_retried(node, tmp_path):
    gate = tmp_path / "gate"
    types = {"taskd.tasks.gated": gated(gate, timeout="1s", retry={"max-attempts": 99, "delay": "1ms"})}
    daemon = node({"taskd.executors.io.core-size": 1, **types})
    failed = daemon.run("fail", executor="io")
    running = daemon.submit("gated", executor="io")
    until(lambda: starts(gate))
    daemon.reconfigure(types)
    until(lambda: daemon.task(running)["executor"] == "applicationTaskExecutor")
    gate.touch()
    assert daemon.wait(running)["state"] == "SUCCEEDED"
    daemon.post(f"/tasks/{failed['id']}/retry")
    assert outcomes(daemon.wait(failed)) == ["FAILED", "FAILED"]


def test_a_type_at_its_limit_does_not_stall_a_backlog_of_brief_tasks(node):
    """With this lease, no renewal comes to the rescue."""
    daemon = node({**threads(2), "taskd.tasks.sleep.concurrency": 1}, lease="1h")
    holder([daemon], daemon.submit("sleep", FOREVER))
    daemon.submit("sleep", FOREVER)
    assert finish_batch(daemon, daemon.post("/batches", "x\n" * 3000, type="noop").json)["SUCCEEDED"] == 3000


def test_a_notification_alone_cancels_nothing(node, database):
    daemon = node()
    task = daemon.submit("sleep", FOREVER)
    holder([daemon], task)
    database.sql("NOTIFY taskd, 'cancel'; SELECT pg_notify('taskd', 'cancel ' || id) FROM taskd.task")
    daemon.wait(database.sql("SELECT taskd.submit('noop')"))
    assert daemon.task(task, wait="200ms")["state"] == "RUNNING"


def test_concurrency_holds_across_nodes(node):
    nodes = [node({"taskd.tasks.sleep.concurrency": 2}) for _ in range(2)]
    tasks = [nodes[i % 2].submit("sleep", "40") for i in range(12)]
    assert most_at_once([nodes[0].wait(task) for task in tasks]) == 2


def test_a_rate_limit_holds_across_nodes(node):
    nodes = [node({"taskd.tasks.noop.rate-limit": "4/s"}) for _ in range(2)]
    tasks = [nodes[i % 2].submit("noop") for i in range(6)]
    began = sorted(span(nodes[0].wait(task))[0] for task in tasks)
    # On a busy machine a start can trail its claim by more than the limit's margin.
    assert min(began[4] - began[0], began[5] - began[1]) > 0.7


def test_a_key_keeps_its_order_across_nodes(node):
    nodes = [node(), node()]
    tasks = [nodes[i % 2].submit("sleep", "5", key="account 7") for i in range(20)]
    spans = [span(nodes[1].wait(task)) for task in tasks]
    assert all(earlier[1] <= later[0] for earlier, later in zip(spans, spans[1:]))


def test_dependents_follow_parents_that_end_on_any_node(node):
    nodes = [node(), node()]

    def chain(number):
        task = nodes[number % 2].submit("echo" if number % 4 else "fail", f"chain {number}")
        for link in range(5):
            task = nodes[link % 2].submit("echo", after=task["id"])
        record = nodes[0].wait(task)
        return record.get("result", record["state"])

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(chain, range(24))) == [f"chain {n}" if n % 4 else "CANCELLED" for n in range(24)]


def test_a_batch_with_too_many_dependencies_is_refused(node):
    daemon = node()
    parents = daemon.post("/batches", "x\n" * 101, type="noop").json["tasks"]
    reply = daemon.post("/batches", "x\n" * 10000, type="echo", after=",".join(parents))
    assert reply.status == 413 and "1010000" in reply.json["detail"]


def test_parents_that_await_children_deadlock_neither_a_pool_nor_a_limit(node):
    config = {**threads(1), "taskd.tasks.recurse.concurrency": 1, "taskd.limits.threads": 2}
    nodes = [node(config, start=False) for _ in range(2)]
    for daemon in nodes:
        put(daemon.plugins, "probe", build("probe.c"))
        daemon.start()
    tasks = [nodes[i % 2].submit("recurse", "4") for i in range(4)]
    assert [nodes[0].wait(task)["result"] for task in tasks] == ["4 3 2 1 0"] * 4


def test_a_memory_only_executor_stays_local(node):
    config = {"taskd.executors.quick.durable": False}
    first, second = node(config), node(config)
    task = first.run("echo", "here", executor="quick")
    assert task["result"] == "here"
    assert second.get(f"/tasks/{task['id']}").status == 404


def test_one_idempotency_key_makes_one_task_although_a_node_dies(node):
    survivor, victim = node(lease="1s"), node(lease="1s")

    def send(daemon):
        return daemon.post("/tasks", "once", type="echo", headers={"Idempotency-Key": "order-1"})

    def client(number):
        if number == 11:
            victim.kill()
        reply = answer_or_none(lambda: send(victim if number % 2 else survivor)) or send(survivor)
        assert reply.status in (200, 202), reply
        return reply.json["id"]

    with ThreadPoolExecutor(50) as pool:
        ids = set(pool.map(client, range(50)))
    assert [record["id"] for record in every_task(survivor)] == list(ids)
    assert survivor.wait(ids.pop())["result"] == "once"


def test_tasks_wait_for_the_one_node_that_has_their_plugin(node):
    without, equipped = node(), node(threads(1), start=False)
    put(equipped.plugins, "probe", build("probe.c"))
    assert without.post("/tasks", type="nap").status == 404
    equipped.start()
    batch = until(
        lambda: (reply := without.post("/batches", "15\n" * 40, type="nap")).status == 202 and reply.json
    )
    without.wait(batch["tasks"][0])
    equipped.stop()

    last = without.submit("nap", "0")
    shown = without.task(last)
    assert (shown["state"], shown["attempts"]) == ("WAITING", []) and "plugin" in shown["reason"]
    equipped.start()
    without.wait(last)
    records = list(every_task(without))
    assert len(records) == 41 and all(outcomes(record) == ["SUCCEEDED"] for record in records)
    assert without.meters()["executor.completed"] == 0


def test_a_schedule_fires_once_however_many_nodes_come_and_go(node):
    nodes = [node({"taskd.tasks.noop.cron": "* * * * * *"}, lease="1s") for _ in range(3)]

    def ticks():
        return [int(seconds(record["submittedAt"])) for record in every_task(nodes[0])]

    for daemon in nodes[1:]:
        wanted = len(ticks()) + 1
        until(lambda wanted=wanted: len(ticks()) >= wanted)
        daemon.kill()
        daemon.start()
    until(lambda: len(ticks()) >= 4)
    fired = ticks()
    assert len(fired) == len(set(fired))


def test_retention_counts_the_tasks_of_all_nodes(node):
    nodes = [node({"taskd.store.keep-at-most": 10}) for _ in range(2)]
    for number in range(30):
        last = nodes[number % 2].run("noop")
    until(lambda: len(list(every_task(nodes[1]))) == 10)
    assert nodes[0].task(last)["state"] == "SUCCEEDED"


def test_finished_records_give_way_to_accepted_tasks_and_not_to_refused_ones(node):
    daemon = node({"taskd.store.max-size": "16MB"})
    megabyte = bytes(range(256)) * 4096
    done = daemon.run("echo", megabyte * 2)
    pause(daemon)
    daemon.submit("noop", megabyte * 9)
    refusal = daemon.post("/tasks", megabyte * 8, type="noop")
    assert refusal.status == 429 and refusal.json["detail"].endswith("raise taskd.store.max-size")
    assert daemon.get(f"/tasks/{done['id']}/result").body == megabyte * 2
    assert len(list(every_task(daemon))) == 2

    daemon.submit("noop", megabyte * 6)
    until(lambda: daemon.get(f"/tasks/{done['id']}").status == 404)
    resume(daemon)
    until(lambda: daemon.post("/tasks", megabyte * 8, type="noop").status == 202)


def test_a_copied_store_goes_on_where_it_stopped(taskd, node, database):
    alone = taskd()
    once = {"Idempotency-Key": "order-1"}
    done = alone.run("echo", b"\0\xff", headers=once)
    failed = alone.run("fail", "no good")
    pause(alone)
    batch = alone.post("/batches", "a\nb", type="echo").json
    keyed = [alone.submit("sleep", "5", key="k") for _ in range(3)]
    heir = alone.submit("echo", after=batch["tasks"][1])

    def copy():
        command = [TASKD, "store", "copy", database.url]
        return subprocess.run(command, cwd=alone.folder, capture_output=True, text=True, check=False)

    assert "stopped" in copy().stderr
    alone.stop()
    assert "Copied 8 tasks" in copy().stdout
    assert "already" in copy().stderr
    shutil.rmtree(alone.state_dir)

    daemon = node()
    assert (daemon.task(done), daemon.task(failed)) == (done, failed)
    assert daemon.get(f"/tasks/{done['id']}/result").body == b"\0\xff"
    assert daemon.submit("echo", b"\0\xff", headers=once)["id"] == done["id"]
    assert "paused" in daemon.task(keyed[0])["reason"]
    resume(daemon)
    assert daemon.wait(heir)["result"] == "b"
    assert daemon.get(f"/batches/{batch['id']}", wait="60s").json["states"]["SUCCEEDED"] == 2
    spans = [span(daemon.wait(task)) for task in keyed]
    assert spans[0][1] <= spans[1][0] and spans[1][1] <= spans[2][0]


@pytest.mark.parametrize("password", ["hush@{}@", "hush/{}@", "{}%zz@", "wrong-{}@", "{}/"])
def test_a_password_that_does_not_work_is_not_quoted(taskd, database, password):
    url = database.url.replace(f"{PASSWORD}@", password.format(PASSWORD))
    daemon = taskd(store_url=url, start=False)
    with pytest.raises(AssertionError, match="URL|password authentication failed"):
        daemon.start()
    assert "hush" not in daemon.log
