"""Nodes that die, freeze or lose their database."""

import hashlib
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from clustering import (
    FOREVER,
    answer_or_none,
    freeze,
    gated,
    holder,
    name_of,
    outcomes,
    peers,
    readiness,
    seconds,
    span,
    starts,
    thaw,
)
from durability import Load, every_task
from harness import PATIENCE, until
from plugin_kit import build, put
from postgres import PASSWORD


@pytest.fixture
def gate(tmp_path):
    yield tmp_path / "gate"
    (tmp_path / "gate").touch()


@pytest.fixture
def config(gate):
    return {"taskd.tasks.gated": gated(gate)}


def test_a_delay_longer_than_the_lease_runs_once_and_on_time(node):
    first, second = node(lease="1s"), node(lease="1s")
    task = first.submit("noop", delay="2s")
    first.kill()
    first.start()

    record = second.wait(task)
    assert outcomes(record) == ["SUCCEEDED"]
    assert span(record)[0] >= seconds(task["submittedAt"]) + 2


def test_a_slow_task_keeps_its_lease(node):
    first, second = node(lease="2s"), node(lease="2s")
    assert outcomes(second.wait(first.submit("spin", "3000"))) == ["SUCCEEDED"]


def test_a_dead_nodes_task_moves(node, config, gate):
    nodes = [node(config, lease="1s") for _ in range(2)]
    task = nodes[0].submit("gated", "moved")
    victim, survivor = holder(nodes, task)
    names = [name_of(victim), name_of(survivor)]
    victim.kill()
    gate.touch()

    record = survivor.wait(task)
    assert (record["result"], outcomes(record)) == ("moved", ["INTERRUPTED", "SUCCEEDED"])
    assert [attempt["node"] for attempt in record["attempts"]] == names
    until(lambda: sorted(peer["alive"] for peer in peers(survivor)) == [False, True])


def test_a_restarted_node_takes_up_its_tasks_without_waiting_for_the_lease(node, config, gate):
    daemon = node(config, lease="1h")
    task = daemon.submit("gated")
    holder([daemon], task)
    daemon.kill()
    gate.touch()
    assert outcomes(daemon.start().wait(task)) == ["INTERRUPTED", "SUCCEEDED"]


def test_a_task_that_crashes_its_node_pays_for_it_and_its_neighbour_does_not(node, config, gate):
    daemon = node({**config, "taskd.plugins.rogue.isolation": "none"}, start=False)
    put(daemon.plugins, "rogue", build("rogue.c"))
    neighbour = daemon.start().submit("gated")
    holder([daemon], neighbour)
    culprit = daemon.submit("crash", "abort", delay="100ms")
    daemon.process.wait(PATIENCE)
    gate.touch()

    record = daemon.start().wait(culprit)
    assert outcomes(record) == ["FAILED"] and "SIGABRT" in record["error"]
    assert outcomes(daemon.wait(neighbour)) == ["INTERRUPTED", "SUCCEEDED"]


def test_a_stopping_node_still_runs_the_children_that_its_tasks_await(node):
    daemon = node(start=False)
    put(daemon.plugins, "probe", build("probe.c"))
    task = daemon.start().submit("recurse", "60")
    until(lambda: daemon.task(task)["attempts"])
    assert daemon.stop() == 0
    assert outcomes(daemon.start().task(task)) == ["SUCCEEDED"]


def test_a_frozen_nodes_late_result_is_refused(node, config, gate):
    nodes = [node(config, lease="1s") for _ in range(2)]
    task = nodes[0].submit("gated")
    frozen, other = holder(nodes, task)
    freeze(frozen)
    gate.touch()
    record = other.wait(task)
    thaw(frozen)

    until(lambda: task["id"] in frozen.log)
    assert record["attempts"][-1]["node"] == name_of(other)
    until(lambda: readiness(frozen) == 200)
    assert frozen.task(task) == record
    other.stop()
    assert frozen.run("noop")["state"] == "SUCCEEDED"


def test_a_node_stops_work_that_another_has_claimed(node, proxy):
    cut_off = node(lease="1s", through=proxy)
    task = cut_off.submit("sleep", FOREVER)
    holder([cut_off], task)
    other = node(lease="1s")
    proxy.cut()
    holder([other], task)
    assert cut_off.meters()["executor.active"] == 1

    proxy.restore()
    until(lambda: cut_off.meters()["executor.active"] == 0)
    assert outcomes(other.task(task)) == ["INTERRUPTED", "RUNNING"]


def test_a_parent_whose_lease_ran_out_is_not_failed_by_the_loss_of_its_child(node, proxy, config, gate):
    cut_off = node(config, lease="1s", through=proxy, start=False)
    put(cut_off.plugins, "probe", build("probe.c"))
    task = cut_off.start().submit("call", "gated at last")
    until(lambda: starts(gate))
    other = node()
    proxy.cut()
    until(lambda: other.task(task)["state"] != "RUNNING")
    proxy.restore()
    until(lambda: starts(gate) == 2)
    gate.touch()
    record = cut_off.wait(task)
    assert (outcomes(record), record["result"]) == (["INTERRUPTED", "SUCCEEDED"], "at last")


def test_a_node_that_misses_the_news_of_its_own_lapse_claims_again(node, proxy, database):
    daemon = node(lease="3001ms", through=proxy)
    daemon.run("noop")
    renewal = struct.pack(">iq", 8, 3001)
    freeze(daemon)
    database.sql("SELECT taskd.release_node(id) FROM taskd.node")
    proxy.drop_at(renewal, delivered=True)
    thaw(daemon)
    until(lambda: proxy.trap is None)
    assert daemon.run("noop")["state"] == "SUCCEEDED"


def test_a_node_with_anothers_host_name_and_path_is_not_taken_for_its_restart(node, proxy):
    cut_off = node(lease="1h", through=proxy)
    task = cut_off.submit("sleep", FOREVER)
    holder([cut_off], task)
    proxy.cut()
    until(lambda: readiness(cut_off) == 503)
    cut_off.state_dir.rename(cut_off.folder / "elsewhere")
    namesake = node(args=[f"--taskd.state-dir={cut_off.state_dir}"], start=False)
    namesake.state_dir = cut_off.state_dir
    assert outcomes(namesake.start().task(task)) == ["RUNNING"]
    cut_off.kill()


def test_an_outage_longer_than_the_lease_repeats_nothing(node, postgres, config, gate):
    nodes = [node({**config, "spring.task.execution.pool.core-size": 2}, lease="2s") for _ in range(2)]
    tasks = [nodes[0].submit("gated", "kept") for _ in range(4)]
    until(lambda: starts(gate) == 4)
    postgres.stop("immediate")

    for daemon in nodes:
        until(lambda daemon=daemon: readiness(daemon) == 503)
        assert daemon.post("/tasks", type="noop").status == 503
        assert daemon.get("/actuator/health/liveness").status == 200
    gate.touch()
    until(lambda: seconds(peers(nodes[0])[0]["seenAt"]) + 2.5 < time.time())
    shown = [
        nodes[0].get(f"/actuator/{page}").text for page in ("health", "env", "configprops", "prometheus")
    ]
    postgres.start()

    until(lambda: readiness(nodes[0]) == readiness(nodes[1]) == 200)
    assert [outcomes(nodes[1].wait(task)) for task in tasks] == [["SUCCEEDED"]] * 4
    assert len(list(every_task(nodes[0]))) == starts(gate) == 4
    assert PASSWORD not in "".join(shown) + nodes[0].log


def test_a_client_that_waits_is_never_told_that_its_accepted_task_failed(node, proxy):
    daemon = node(through=proxy)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(daemon.post, "/tasks", type="noop", delay="1h", wait="1s")
        until(lambda: list(every_task(daemon)))
        daemon.submit("noop")  # commits are in order, so the first is no longer in flight
        proxy.cut()
        assert (reply.result().status, reply.result().json["state"]) == (202, "SCHEDULED")


def test_a_wait_outlasts_an_outage(node, proxy):
    daemon = node(through=proxy)
    task = daemon.submit("noop", delay="300ms")
    proxy.cut()
    until(lambda: readiness(daemon) == 503)
    threading.Timer(0.2, proxy.restore).start()
    assert daemon.wait(task)["state"] == "SUCCEEDED"


def test_a_node_listens_again_after_the_database_restarts(node, postgres, database):
    """With this lease, nothing but a notification can wake it in time."""
    daemon = node(lease="1h")
    postgres.stop()
    until(lambda: readiness(daemon) == 503)
    postgres.start()
    until(lambda: readiness(daemon) == 200)
    for _ in range(3):
        assert daemon.wait(database.sql("SELECT taskd.submit('noop')"))["state"] == "SUCCEEDED"


def test_a_cancel_sent_while_a_node_is_cut_off_takes_effect_on_its_return(node, proxy):
    cut_off = node(through=proxy)
    task = cut_off.submit("sleep", FOREVER)
    holder([cut_off], task)
    other = node()
    proxy.cut()
    until(lambda: cut_off.get("/actuator/health").status == 503)

    assert other.cancel(task)["state"] == "RUNNING"
    proxy.restore()
    assert outcomes(other.wait(task)) == ["CANCELLED"]


@pytest.mark.parametrize("committed", [True, False])
def test_a_commit_without_a_reply_is_settled_before_the_answer(node, proxy, committed):
    daemon = node(through=proxy)
    proxy.drop_at(b"in doubt", delivered=committed)
    task = daemon.submit("echo", "in doubt")

    assert proxy.trap is None
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]
    assert len(list(every_task(daemon))) == 1


def test_a_commit_that_cannot_be_settled_gets_no_answer(node, proxy):
    daemon = node(through=proxy)
    proxy.drop_at(b"in doubt", delivered=True, stay_cut=True)
    assert answer_or_none(lambda: daemon.post("/tasks", "in doubt", type="echo")) is None

    proxy.restore()
    until(lambda: readiness(daemon) == 200)
    assert [daemon.wait(task)["result"] for task in every_task(daemon)] == ["in doubt"]


@pytest.mark.parametrize("committed", [True, False])
def test_an_outcome_in_doubt_is_stored_once_with_its_follow_up(node, proxy, committed):
    daemon = node(through=proxy)
    digest_of_nothing = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    proxy.drop_at(digest_of_nothing.encode(), delivered=committed, stay_cut=True)
    task = daemon.submit("sha256", then="echo")
    until(lambda: proxy.is_cut and readiness(daemon) == 503)
    proxy.restore()
    until(lambda: readiness(daemon) == 200)

    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]
    assert [daemon.wait(task)["result"] for task in every_task(daemon, type="echo")] == [digest_of_nothing]
    assert task["id"] not in daemon.log


def test_a_task_has_its_result_once_its_batch_has_ended(node, proxy):
    daemon = node(through=proxy)
    digest = hashlib.sha256(b"late").hexdigest()
    with proxy.holding_reply_to(digest.encode()):
        batch = daemon.post("/batches", "late", type="sha256").json
        until(lambda: daemon.get(f"/batches/{batch['id']}").json["done"])
        assert daemon.task(batch["tasks"][0])["result"] == digest


def test_a_claim_whose_reply_is_lost_is_made_again(node, proxy):
    daemon = node(lease="1h", through=proxy)
    proxy.drop_reply_with(b"claimed twice")
    record = daemon.run("echo", "claimed twice")
    assert proxy.reply_trap is None and outcomes(record) == ["SUCCEEDED"]


def test_a_rolling_restart_loses_and_repeats_nothing(node):
    front, *others = (node() for _ in range(3))
    with Load(front, clients=4, pause=0.005) as load:
        for daemon in others:
            assert daemon.stop() == 0
            daemon.start()
    assert not load.refusals
    assert {tuple(outcomes(record)) for record in load.verify()} == {("SUCCEEDED",)}
