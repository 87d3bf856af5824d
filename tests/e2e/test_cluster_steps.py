"""Work that grows with a user's input goes in steps, and what many tasks share is stored once."""

import hashlib
import json
import os
import select

import pytest
from gate import batch, finish_batch, hold, listed, pause, resume
from harness import until

# Counts the rows that each transaction makes ready or final.
AUDIT = """
    CREATE TABLE taskd.audit (transaction xid8 DEFAULT pg_current_xact_id());
    CREATE FUNCTION taskd.audit() RETURNS trigger LANGUAGE plpgsql AS
        $$ BEGIN INSERT INTO taskd.audit DEFAULT VALUES; RETURN NULL; END $$;
    CREATE TRIGGER audit AFTER INSERT OR DELETE OR UPDATE OF blocked ON taskd.task
        FOR ROW EXECUTE FUNCTION taskd.audit();
"""
LARGEST_TRANSACTION = "SELECT count(*) FROM taskd.audit GROUP BY transaction ORDER BY 1 DESC LIMIT 1"


def stored_bytes(database):
    tables = "pg_class WHERE relnamespace = 'taskd'::regnamespace AND relkind = 'r'"
    return int(database.sql(f"SELECT sum(pg_total_relation_size(oid)) FROM {tables}"))


@pytest.mark.parametrize("succeeds", [True, False])
def test_many_dependents_are_stored_and_told_in_steps(node, database, succeeds):
    daemon = node({"taskd.executors.later.core-size": 1}, lease="1h")
    pause(daemon)
    pause(daemon, "later")
    parent = daemon.submit("noop" if succeeds else "fail")
    database.sql(AUDIT)
    dependents = batch(daemon, "noop", range(9000), after=parent["id"], executor="later")
    assert daemon.task(dependents["tasks"][-1])["reason"] == f"waiting for {parent['id']} to succeed"
    resume(daemon)
    expected = {"QUEUED" if succeeds else "CANCELLED": 9000}
    until(lambda: daemon.get(f"/batches/{dependents['id']}").json["states"] == expected)
    assert int(database.sql(LARGEST_TRANSACTION)) <= 5000
    assert database.sql("SELECT count(*) FROM taskd.edge") == "0"


def test_a_cancelled_chain_goes_in_steps_that_outlast_the_node(node, database):
    daemon = node(lease="1h")
    first = hold(daemon)
    last = database.sql(
        f"""
        WITH RECURSIVE chain (n, id) AS (
            SELECT 0, '{first["id"]}' UNION ALL
            SELECT n + 1, taskd.submit('noop', after => ARRAY[id]) FROM chain WHERE n < 600)
        SELECT id FROM chain WHERE n = 600
        """
    )
    until(lambda: database.sql("SELECT count(*) FROM taskd.edge") == "600")
    database.sql(AUDIT)
    daemon.cancel(first)
    daemon.wait(first)
    daemon.kill()
    assert daemon.start().wait(last)["error"].endswith("which is CANCELLED")
    assert int(database.sql(LARGEST_TRANSACTION)) < 300


def test_a_batch_that_its_node_only_stored_is_finished_by_another(node, database):
    victim = node(lease="1s")
    database.sql(
        """
        CREATE FUNCTION taskd.stall() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_sleep(600); RETURN NULL; END $$;
        CREATE TRIGGER stall AFTER DELETE ON taskd.batch_part FOR EACH ROW EXECUTE FUNCTION taskd.stall();
        """
    )
    request = victim.connect()
    request.request("POST", "/batches?type=echo", "\n".join(map(str, range(2500))))
    id = until(lambda: database.sql("SELECT taskd.id_text(id) FROM taskd.batch"))
    victim.kill()
    database.sql(
        """
        CREATE OR REPLACE FUNCTION taskd.stall() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RETURN NULL; END $$;
        SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = 'PgSleep';
        """
    )
    other = node(lease="1s")
    assert finish_batch(other, {"id": id}) == {"SUCCEEDED": 2500}
    assert other.task(listed(other, batch=id)[-1])["result"] == "2499"


def test_a_batchs_key_and_context_are_stored_once(node, database):
    daemon = node()
    key, value = os.urandom(500).hex(), os.urandom(1000).hex()
    before = stored_bytes(database)
    pause(daemon)
    tasks = batch(daemon, "echo", range(3000), key=key, headers={"X-Context-Blob": value})["tasks"]
    assert stored_bytes(database) - before < 3000 * 1000
    resume(daemon)
    for record in daemon.wait(tasks[0]), daemon.task(tasks[-1]):
        assert (record["key"], record["context"]) == (key, {"x-context-blob": value})


def test_a_large_result_is_stored_once_and_lasts_as_long_as_its_heirs(node, database):
    daemon = node({"taskd.executors.later.core-size": 4})
    pause(daemon, "later")
    large = os.urandom(1 << 20)
    before = stored_bytes(database)
    parent = daemon.run("echo", large, then="sha256")
    heirs = [daemon.submit("sha256", after=parent["id"], executor="later") for _ in range(20)]
    assert daemon.request("DELETE", f"/tasks/{parent['id']}").status == 204
    assert stored_bytes(database) - before < 6 << 20
    assert daemon.get(f"/tasks/{heirs[0]['id']}/payload").body == large

    resume(daemon, "later")
    for task in listed(daemon):
        assert daemon.wait(task)["result"] == hashlib.sha256(large).hexdigest()
        assert database.sql("SELECT count(*) FROM taskd.kept_result") == "1"
        assert daemon.request("DELETE", f"/tasks/{task['id']}").status == 204
    assert database.sql("SELECT count(*) FROM taskd.kept_result") == "0"


def test_the_children_of_a_lost_attempt_are_cancelled_in_steps(node, database):
    daemon = node(lease="1h")
    parent = hold(daemon)
    children = batch(daemon, "noop", range(3500), delay="1h")
    adoption = f"UPDATE taskd.task SET parent = taskd.id_number('{parent['id']}'), depth = 1 WHERE batch > 0"
    database.sql(f"{adoption}; {AUDIT}")
    daemon.kill()
    assert finish_batch(daemon.start(), children) == {"CANCELLED": 3500}
    assert int(database.sql(LARGEST_TRANSACTION)) <= 1000


def test_a_repeated_large_batch_leaves_no_parts_behind(node, database):
    daemon = node()
    pause(daemon)
    ids = {batch(daemon, "noop", range(900), headers={"Idempotency-Key": "once"})["id"] for _ in range(2)}
    assert len(ids) == 1
    assert database.sql("SELECT (SELECT count(*) FROM taskd.batch_part), count(*) FROM taskd.task") == "0|900"


def test_a_crowd_that_asks_for_one_batch_holds_up_no_other_read(node, database, proxy):
    daemon = node(through=proxy)
    task = daemon.run("noop")
    work = batch(daemon, "noop", range(3))
    finish_batch(daemon, work)
    crowd = [daemon.connect() for _ in range(20)]
    with proxy.holding_reply_to(int(database.sql("SELECT id FROM taskd.batch")).to_bytes(8, "big")):
        for client in crowd:
            client.request("GET", f"/batches/{work['id']}")
        assert daemon.task(task)["state"] == "SUCCEEDED"
        assert not select.select([client.sock for client in crowd], [], [], 0)[0]
    assert all(json.load(client.getresponse())["states"] == {"SUCCEEDED": 3} for client in crowd)
