"""`unique`, `expires` and held keys across nodes, and against transactions that call taskd.submit."""

import contextlib
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import release_0_1
from clustering import FOREVER, gated, holder, starts, threads
from durability import every_task
from gate import pause, resume
from harness import FINAL, TASKD, until


@pytest.fixture
def nodes(node):
    """With this lease, nothing but a notification can wake them in time."""
    return [node(threads(2), lease="1h") for _ in range(2)]


def submit(database, arguments):
    return database.sql(f"SELECT taskd.submit({arguments})")


@contextlib.contextmanager
def transaction(database, arguments):
    """Gives the id, and commits at the end."""
    with subprocess.Popen(database.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        print(f"BEGIN; SELECT taskd.submit({arguments});", file=session.stdin, flush=True)
        yield session.stdout.readline().strip()
        session.communicate("COMMIT;")


def unfinished(daemon):
    return [task for task in every_task(daemon) if task["state"] not in FINAL]


def race(calls):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(lambda call: call(), calls))


def test_racing_twins_make_one_task(nodes):
    pause(nodes[0])
    replies = race(
        lambda n=n: nodes[n % 2].post("/tasks", type="noop", unique=f"v{n // 16}") for n in range(160)
    )
    for first in range(0, 160, 16):
        twins = replies[first : first + 16]
        assert sorted(reply.status for reply in twins) == [200] * 15 + [202]
        assert len({reply.json["id"] for reply in twins}) == 1
    assert len(list(every_task(nodes[1]))) == 10


def test_twins_that_race_for_a_full_queue_are_all_refused(node):
    daemon = node(threads(1, queue_capacity=1))
    pause(daemon)
    daemon.submit("noop")
    replies = race(lambda: daemon.post("/tasks", type="noop", unique="v") for _ in range(48))
    assert {reply.status for reply in replies} == {429}


@pytest.mark.parametrize("on_conflict", ["keep", "replace"])
def test_one_task_is_left_of_a_race_between_sql_and_http(nodes, database, on_conflict):
    def send(n):
        if n % 4 == 0:
            return submit(database, f"""'noop', "unique" => 'v{n // 8}', on_conflict => '{on_conflict}'""")
        return nodes[n % 2].post("/tasks", type="noop", unique=f"v{n // 8}", **{"on-conflict": on_conflict})

    pause(nodes[0])
    race(lambda n=n: send(n) for n in range(48))
    until(lambda: len(unfinished(nodes[0])) == 6)
    resume(nodes[0])
    until(lambda: not unfinished(nodes[0]))
    ran = [task["unique"] for task in every_task(nodes[0]) if task["attempts"]]
    assert sorted(ran) == [f"v{n}" for n in range(6)]


def test_a_transaction_waits_for_its_twin_in_another(nodes, database):
    arguments = """'noop', "unique" => 'v', delay => '1h'"""
    with ThreadPoolExecutor(1) as pool:
        with transaction(database, arguments) as first:
            second = pool.submit(submit, database, arguments)
            until(lambda: database.sql("SELECT count(*) FROM pg_locks WHERE NOT granted") != "0")
        assert second.result() == first
    assert nodes[0].post("/tasks", type="noop", unique="v").json["id"] == first


def test_an_open_transaction_holds_up_no_twin_and_then_gives_way(nodes, database):
    with transaction(database, """'noop', "unique" => 'v'""") as late:
        first = nodes[0].submit("noop", unique="v", delay="1h")
    record = nodes[1].wait(late)
    assert (record["state"], record["attempts"]) == ("DISCARDED", [])
    assert first["id"] in record["error"]


def test_a_replacement_takes_effect_when_it_commits(nodes, database):
    arguments = """'noop', "unique" => 'v', on_conflict => 'replace', delay => '1h'"""
    first = nodes[0].submit("noop", unique="v", delay="1h")
    database.sql(f"BEGIN; SELECT taskd.submit({arguments}); ROLLBACK")
    with transaction(database, arguments) as second:
        assert nodes[1].task(first)["state"] == "SCHEDULED"
    assert second in nodes[1].wait(first)["error"]

    last = database.sql(f"SELECT taskd.submit({arguments}) FROM generate_series(1, 900)").split()[-1]
    until(lambda: database.sql("SELECT count(*) FROM taskd.task") == "1")
    assert nodes[0].task(last)["state"] == "SCHEDULED"


def test_a_twin_has_started_though_its_node_is_lost(node, tmp_path):
    gate = tmp_path / "gate"
    nodes = [node({"taskd.tasks.job": gated(gate)}, lease="1s") for _ in range(2)]
    first = nodes[0].submit("job", unique="v", expires="2s")
    busy, other = holder(nodes, first)
    until(lambda: starts(gate) == 1)
    pause(other)
    busy.stop(signal.SIGKILL)
    other.wait_for_state(first, "QUEUED")

    second = other.submit("job", unique="v", **{"on-conflict": "replace"})
    assert first["id"] in other.task(second)["reason"]
    assert other.wait(other.submit("job", expires="1s"))["state"] == "DISCARDED"
    gate.touch()
    resume(other)
    assert [other.wait(task)["state"] for task in (first, second)] == ["SUCCEEDED"] * 2


def test_a_key_is_held_for_every_node_and_for_sql(node, database):
    nodes = [node({"taskd.tasks.fail.key-on-failure": "hold"}, lease="1h") for _ in range(2)]
    failed = nodes[0].run("fail", key="k")
    behind = submit(database, "'fail', key => 'k'")
    until(lambda: f"held by task {failed['id']}" in nodes[1].task(behind)["reason"])
    assert nodes[1].post(f"/tasks/{failed['id']}/cancel").json["state"] == "FAILED"
    assert nodes[0].wait(behind)["state"] == "FAILED"


def test_the_options_in_sql_are_those_of_http(nodes, database):
    pause(nodes[0])
    parent = nodes[0].submit("sleep", FOREVER, group="zażółć")
    record = nodes[1].task(
        submit(
            database,
            f"""'sleep', "unique" => 'v', on_conflict => 'replace', "group" => 'zażółć', run_if => 'ended',
                expires_at => '2100-01-01 00:00Z', after => '{{{parent["id"]}}}', gather => true""",
        )
    )
    expected = {"unique": "v", "onConflict": "replace", "group": "zażółć", "runIf": "ended", "gather": True}
    assert {name: record[name] for name in expected} == expected
    assert record["expiresAt"].startswith("2100-01-01T00:00:00")
    assert nodes[1].get("/groups").json["groups"] == [
        {"type": "sleep", "group": "zażółć", "waiting": 2, "running": 0}
    ]
    for expiry in "expires => '50ms'", "expires_at => '-infinity'":
        assert "expired" in nodes[0].wait(submit(database, f"'noop', {expiry}"))["error"]


def test_options_in_sql_that_make_no_sense_are_refused(nodes, database):
    refusals = {
        "on_conflict => 'replace'": 'needs "unique"',
        """"unique" => 'v', on_conflict => 'merge'""": "keep or replace",
        """"unique" => ''""": "from 1 to 1024 bytes",
        """"group" => repeat('x', 1025)""": "from 1 to 1024 bytes",
        "expires => '0'": "above zero",
        "expires_at => 'infinity'": "100 years",
        "expires => '1h', expires_at => now()": "not both",
        "expires => '1h', delay => '1h'": "before it is due",
        "run_if => 'maybe'": "succeeded, ended or failed",
        "run_if => 'ended'": "need after",
        "'x', after => '{0}', gather => true": "give none",
    }
    for arguments, words in refusals.items():
        assert words in database.attempt(f"SELECT taskd.submit('noop', {arguments})").stderr
    assert not list(every_task(nodes[0]))


def test_flow_control_goes_on_in_a_copied_store(taskd, node, database):
    config = {
        "taskd.tasks.fail.key-on-failure": "hold",
        "taskd.tasks.again": {"handler": "fail", "retry": {"max-attempts": 2, "delay": "1h"}},
    }
    alone = taskd(config)
    failed = alone.run("fail", key="k")
    held = alone.submit("fail", key="k")
    started = alone.submit("again", unique="v")
    alone.wait_for_state(started, "SCHEDULED")
    replacement = alone.submit("again", unique="v", **{"on-conflict": "replace"})
    expired = alone.run("noop", expires="2020-01-01T00:00:00Z")
    pause(alone)
    assert alone.post(f"/tasks/{expired['id']}/retry").status == 200
    stale = alone.submit("noop", expires="1s", group="g")
    kept = alone.submit("noop", group="g")
    before = [alone.task(task) for task in (failed, held, replacement)]
    alone.stop()
    subprocess.run([TASKD, "store", "copy", database.url], cwd=alone.folder, check=True)

    daemon = node(config)
    assert [daemon.task(task) for task in (failed, held, replacement)] == before
    assert daemon.post("/tasks", type="again", unique="v").json["id"] == started["id"]
    assert daemon.wait(stale)["state"] == "DISCARDED"
    assert daemon.get("/groups").json["groups"] == [
        {"type": "noop", "group": "g", "waiting": 1, "running": 0}
    ]
    resume(daemon)
    assert [daemon.wait(task)["state"] for task in (expired, kept)] == ["SUCCEEDED"] * 2
    for task in failed, started:
        daemon.post(f"/tasks/{task['id']}/cancel")
    assert daemon.wait(held)["state"] == "FAILED"
    until(lambda: daemon.task(replacement)["attempts"])


def test_a_view_that_is_bound_to_the_old_function_outlasts_the_upgrade(node, database):
    release_0_1.restore_postgresql(database)
    database.sql("CREATE OR REPLACE VIEW public.order_task AS SELECT taskd.submit('echo', 'bound'::text)")
    daemon = node()
    assert daemon.wait(database.sql("SELECT * FROM order_task; DROP VIEW order_task"))["result"] == "bound"
