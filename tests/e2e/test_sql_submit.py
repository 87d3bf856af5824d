"""SELECT taskd.submit(...)"""

import subprocess
import uuid

import pytest
from clustering import seconds, span
from durability import every_task
from postgres import PASSWORD, Database


@pytest.fixture
def daemon(node):
    """With this lease, nothing but a notification can wake it in time."""
    config = {"taskd.executors.io.core-size": 1, "taskd.executors.quick.durable": False}
    return node({**config, "taskd.limits.payload-size": "1KB"}, lease="1h")


def submit(database, arguments):
    return database.sql(f"SELECT taskd.submit({arguments})")


def test_text_bytes_and_json_arrive_as_they_are(daemon, database):
    payloads = {
        "'zażółć 9007199254740993'": "zażółć 9007199254740993".encode(),
        r"'\x00ff'::bytea": b"\0\xff",
        r"'\x00ff'": rb"\x00ff",
        """'{"price": 1.10}'::jsonb""": b'{"price": 1.10}',
        "NULL": b"",
    }
    for literal, expected in payloads.items():
        task = daemon.wait(submit(database, f"'echo', {literal}"))
        assert daemon.get(f"/tasks/{task['id']}/result").body == expected


def test_a_task_exists_only_once_its_transaction_commits(daemon, database):
    undone = database.sql("BEGIN; SELECT taskd.submit('noop'); ROLLBACK")
    with subprocess.Popen(database.psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as session:
        print(
            "BEGIN; SELECT taskd.submit('noop', key => 'k', idempotency_key => 'i');",
            file=session.stdin,
            flush=True,
        )
        pending = session.stdout.readline().strip()
        meanwhile = daemon.run("noop", key="k", headers={"Idempotency-Key": "i"})
        assert daemon.get(f"/tasks/{pending}").status == 404
        session.communicate("COMMIT;")

    assert daemon.wait(pending)["state"] == "SUCCEEDED"
    assert daemon.get(f"/tasks/{undone}").status == 404
    assert {record["id"] for record in every_task(daemon)} == {pending, meanwhile["id"]}


def test_options_are_named_arguments(daemon, database):
    record = daemon.wait(submit(database, "'echo', 'x', executor => 'io', priority => 7, delay => '200ms'"))
    assert (record["executor"], record["priority"]) == ("io", 7)
    assert span(record)[0] >= seconds(record["submittedAt"]) + 0.19
    assert daemon.wait(submit(database, "'sleep', '60000', timeout => '20ms'"))["state"] == "TIMED_OUT"
    assert daemon.task(submit(database, "'noop', at => now() + '1 day'"))["state"] == "SCHEDULED"
    assert daemon.wait(submit(database, "'noop', at => '-infinity'"))["state"] == "SUCCEEDED"

    heir = submit(
        database, "'echo', after => ARRAY[taskd.submit('echo', 'passed on')], on_success => 'sha256'"
    )
    assert daemon.wait(heir)["result"] == "passed on"
    assert len(list(every_task(daemon, type="sha256"))) == 1

    ids = database.sql("SELECT taskd.submit('sleep', 5, key => 'k') FROM generate_series(1, 5)").split()
    spans = [span(daemon.wait(id)) for id in ids]
    assert all(earlier[1] <= later[0] for earlier, later in zip(spans, spans[1:]))

    first = submit(database, "'echo', 'a', idempotency_key => 'once'")
    assert submit(database, "'echo', 'a', idempotency_key => 'once'") == first
    assert (
        "different" in database.attempt("SELECT taskd.submit('echo', 'b', idempotency_key => 'once')").stderr
    )


def test_a_mistake_is_an_error_that_names_it(daemon, database):
    mistakes = {
        "'ecko'": "type ecko",
        "NULL": "type NULL",
        "'echo', on_failure => 'pager'": "type pager",
        "'echo', executor => 'nowhere'": "named nowhere",
        "'echo', executor => 'quick'": "durable executor",
        "'echo', repeat('x', 2000)": "payload-size",
        "'echo', delay => '1s', at => now()": "not both",
        "'echo', delay => '-1s'": "100 years",
        "'echo', at => 'infinity'": "100 years",
        "'echo', key => ''": "1024 bytes",
        "'echo', idempotency_key => repeat('x', 1025)": "1024 bytes",
        "'echo', after => ARRAY['nonsense']": "no task or batch nonsense",
    }
    for arguments, complaint in mistakes.items():
        assert complaint in database.attempt(f"SELECT taskd.submit({arguments})").stderr
    assert not list(every_task(daemon))


def test_the_right_to_execute_it_is_needed_and_enough(daemon, database, postgres):
    role = f"shop_{uuid.uuid4().hex}"
    postgres.admin.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
    application = Database(postgres, database.name, role)
    assert "permission denied" in application.attempt("SELECT taskd.submit('noop')").stderr

    database.sql(f"GRANT EXECUTE ON FUNCTION taskd.submit TO {role}")
    assert daemon.wait(submit(application, "'echo', 'granted'"))["result"] == "granted"
    for statement in ("TABLE taskd.finished", "TABLE taskd.every_task", "SELECT taskd.leave(1)"):
        assert "permission denied" in application.attempt(statement).stderr


def test_the_callers_search_path_and_casts_are_not_used(daemon, database):
    id = database.sql(
        """
        CREATE TYPE public.colour AS ENUM ('red');
        CREATE FUNCTION public.spell(public.colour) RETURNS text LANGUAGE sql RETURN 'cast';
        CREATE CAST (public.colour AS text) WITH FUNCTION public.spell AS IMPLICIT;
        CREATE FUNCTION public.convert_to(text, name) RETURNS bytea LANGUAGE sql RETURN 'shadowed'::bytea;
        SET search_path = public, pg_catalog;
        SELECT taskd.submit('echo', 'red'::colour);
        DROP TYPE colour CASCADE;
        DROP FUNCTION public.convert_to;
        """
    )
    assert daemon.wait(id)["result"] == "red"


def test_it_waits_for_room_in_a_full_queue(node, database):
    daemon = node({"spring.task.execution.pool": {"core-size": 1, "max-size": 1, "queue-capacity": 1}})
    ids = database.sql("SELECT taskd.submit('noop') FROM generate_series(1, 20)").split()
    assert {daemon.wait(id)["state"] for id in ids} == {"SUCCEEDED"}
