"""Gathering and cascading retries across nodes, and from SQL."""

import json

import pytest
from flow_kit import SHOP, TOKENS, retry
from gate import batch, finish_batch, pause, resume
from harness import until


def test_tasks_from_sql_gather_once_whichever_node_looks(node, database):
    nodes = [node(lease="1h") for _ in range(3)]
    pause(nodes[0])
    work = batch(nodes[0], "echo", range(30))
    failure = database.sql("SELECT taskd.submit('fail', 'no')")
    after = f"after => ARRAY['{failure}', '{work['id']}'], gather => true"
    gatherers = database.sql(
        f"SELECT taskd.submit('echo', run_if => 'ended', {after}) FROM generate_series(1, 20)"
    ).split()
    doomed = database.sql(f"SELECT taskd.submit('echo', {after})")
    resume(nodes[0])
    for number, task in enumerate(gatherers):
        record = nodes[number % 3].wait(task)
        lines = [json.loads(line) for line in record["result"].splitlines()]
        assert [line.get("result") or line["error"] for line in lines] == ["no", *map(str, range(30))]
        assert len(record["attempts"]) == 1
    assert nodes[1].wait(doomed)["state"] == "CANCELLED"

    late = database.sql(f"SELECT taskd.submit('echo', after => ARRAY['{work['id']}'], gather => true)")
    assert len(nodes[2].wait(late)["result"].splitlines()) == 30


def test_too_much_to_gather_fails_once_on_several_nodes(node, database):
    nodes = [node({"taskd.limits.payload-size": "1KB"}, lease="1h") for _ in range(2)]
    work = batch(nodes[0], "echo", range(30))
    task = database.sql(
        f"SELECT taskd.submit('echo', after => ARRAY['{work['id']}'], gather => true, on_failure => 'noop')"
    )
    assert f"/batches/{work['id']}/results" in nodes[1].wait(task)["error"]
    assert len(nodes[0].get("/tasks", type="noop").json["tasks"]) == 1


@pytest.mark.parametrize(("caller", "outcome"), [({}, "SUCCEEDED"), (SHOP, "CANCELLED")])
def test_another_node_finishes_a_cascade_with_its_callers_rights(node, database, caller, outcome):
    first, second = node(TOKENS), node(TOKENS, lease="3s")
    root = first.submit("echo", delay="1h", headers=SHOP)
    work = batch(first, "noop", range(300), after=root["id"], headers=SHOP)
    first.cancel(root)
    finish_batch(first, work)
    pause(first)
    for daemon in first, second:
        daemon.reconfigure(TOKENS | {"taskd.limits.pending": 2})
    until(lambda: retry(first, root, cascade="true", headers=caller).status == 200)
    first.kill()

    # The stored plan lacks this one, as it does any that a spreading failure reaches late.
    late = database.sql(f"SELECT taskd.submit('noop', after => ARRAY['{work['tasks'][-1]}'])")
    assert second.wait(late)["state"] == "CANCELLED"
    second.reconfigure(TOKENS)
    resume(second)
    until(lambda: database.sql("SELECT count(*) FROM taskd.note WHERE name LIKE 'cascade/%'") == "0")
    assert finish_batch(second, work) == {"SUCCEEDED": 300}
    assert second.wait(late)["state"] == outcome
