"""Nodes of different releases on one database."""

import re
import subprocess

import pytest
import release_0_1
from clustering import outcomes
from durability import Load
from gate import batch, finish_batch, pause, resume
from harness import until
from postgres import PASSWORD, Database

DUMP_OF_STATE = "SELECT t FROM taskd.task t ORDER BY id; SELECT count(*) FROM taskd.finished"


def test_the_upgrade_from_0_1_waits_for_its_nodes_to_stop(node, database):
    release_0_1.restore_postgresql(database)
    name, number = database.sql("SELECT name, id FROM taskd.node WHERE alive").split("|")
    with subprocess.Popen(
        database.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as old_node:
        print(
            f"SET application_name = 'taskd node {number} listener'; SELECT 1;",
            file=old_node.stdin,
            flush=True,
        )
        old_node.stdout.readline()
        with pytest.raises(
            AssertionError, match=rf"taskd 0\.1 still use this database \({name}\); stop them"
        ):
            node()
        assert database.sql("TABLE taskd.version") == "1"
        old_node.communicate("SET application_name = ''")
    assert node().run("noop")["state"] == "SUCCEEDED"


def test_a_node_of_0_1_that_returns_after_the_upgrade_can_change_nothing(node, database):
    release_0_1.restore_postgresql(database)
    node().stop()
    before = database.sql(DUMP_OF_STATE)
    assert "upgrade this node" in database.attempt("SELECT taskd.renew(1, 30000, true)").stderr
    calls = [
        "claim(1, 'paused', 1, 0, NULL::bigint[])",
        "write(1, 9, true, '{}', '{}', '{}', '{}')",
        "publish(1, '{}'::taskd.pool[], '{}'::taskd.offer[])",
        "reconcile(1, '{}', '{}')",
        "trade_places(1, '{}', '{}', '{}')",
        "prune(0, 0, 9, 9)",
    ]
    for call in calls:
        assert "does not exist" in database.attempt(f"SELECT taskd.{call}").stderr
    # This is what it reads at its start, and refuses.
    assert int(database.sql("SELECT max(number) FROM taskd.version")) > 1
    assert database.sql(DUMP_OF_STATE) == before


def test_the_right_to_submit_outlasts_the_upgrade(node, database, postgres):
    release_0_1.restore_postgresql(database)
    role = f"shop_{database.name}"
    postgres.admin.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    database.sql(f"GRANT EXECUTE ON FUNCTION taskd.submit TO {role}")
    daemon = node()
    task = Database(postgres, database.name, role).sql("SELECT taskd.submit('echo', 'still')")
    assert daemon.wait(task)["result"] == "still"


def install_next_release(database):
    """Adds a column to every table and a field to every task, and replaces every routine and view."""
    definitions = database.sql(
        """
        SELECT pg_get_functiondef(oid) || ';' FROM pg_proc WHERE pronamespace = 'taskd'::regnamespace;
        SELECT format('CREATE OR REPLACE VIEW taskd.%I AS %s', viewname, definition)
        FROM pg_views WHERE schemaname = 'taskd';
        """
    )
    tables = database.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'taskd'").split()
    script = f"""
        BEGIN; SET LOCAL lock_timeout = '300ms';
        SELECT pg_advisory_xact_lock(1952543595, 2), taskd.lock_exclusive();
        ALTER VIEW taskd.every_task RESET (security_barrier);
        {"".join(f"ALTER TABLE taskd.{table} ADD colour text DEFAULT 'green';" for table in tables)}
        {definitions}
        COMMENT ON FUNCTION taskd.now IS 'the next release';
        INSERT INTO taskd.version SELECT max(number) + 1, max(oldest), max(routines) + 1 FROM taskd.version;
        COMMIT;
    """

    def attempt():
        error = database.attempt(script).stderr
        assert not error or "lock timeout" in error, error
        return not error

    until(attempt)


def test_nodes_work_on_under_the_next_release(node, database):
    front, other = node(), node()
    with Load(front, clients=4, pause=0.005) as load:
        finish_batch(other, batch(other, "noop", range(50)))
        install_next_release(database)
        assert finish_batch(other, batch(other, "noop", range(50), key="k")) == {"SUCCEEDED": 50}
        other.reconfigure({"taskd.tasks.noop.concurrency": 2})
        assert other.wait(database.sql("SELECT taskd.submit('echo', 'sql')"))["result"] == "sql"
        assert other.stop() == 0
        assert other.start().run("noop")["state"] == "SUCCEEDED"
    assert not load.refusals
    assert {tuple(outcomes(record)) for record in load.verify()} == {("SUCCEEDED",)}
    assert not re.search(" (WARN|ERROR) ", front.log + other.log)
    assert database.sql("SELECT count(*) FROM taskd.version") == "2"


def test_newer_routines_replace_older_ones_under_load_and_the_tables_stay(node, database):
    front = node()
    database.sql(
        """
        UPDATE taskd.version SET routines = routines - 1;
        CREATE OR REPLACE FUNCTION taskd.id_text(id bigint) RETURNS text LANGUAGE sql RETURN 'old';
        """
    )
    with Load(front, clients=4, pause=0.005) as load:
        assert node().run("noop")["state"] == "SUCCEEDED"
    assert not load.refusals and load.verify()
    assert (
        database.sql("SELECT taskd.id_text(1), count(DISTINCT number) FROM taskd.version")
        == "0000000000001|1"
    )


def test_fields_of_the_next_release_pass_through_this_one(node, database):
    daemon = node({"taskd.tasks.fail.retry": {"max-attempts": 2, "delay": "1ms"}})
    pause(daemon)
    task = daemon.submit("fail")
    submitted, status = (
        r"'\x02' || taskd.string_field(900, 'new')",
        r"'\x02' || taskd.number_field(901, 7, true)",
    )
    database.sql(f"UPDATE taskd.task SET fields = {submitted}, status_fields = {status}")
    resume(daemon)
    assert outcomes(daemon.wait(task)) == ["FAILED"] * 2
    assert database.sql(f"SELECT fields = {submitted}, status_fields = {status} FROM taskd.finished") == "t|t"
