"""A cluster among the ways in which PostgreSQL is run. slow_postgres_setups.py has the slow ones."""

import contextlib
import select
import ssl
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from clustering import FOREVER, holder, peers, readiness, threads
from gate import batch, listed, pause, resume
from harness import until
from plugin_kit import build, put
from postgres import PASSWORD, Database, Proxy, Server


def test_a_publication_of_all_tables_stops_nothing(node, database, postgres):
    admin = Database(postgres, database.name, "admin")
    admin.sql("CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        daemon = node({"taskd.tasks.noop.rate-limit": "1/100ms", "taskd.store.keep-at-most": 2})
        first = daemon.submit("echo", "x" * 1000, delay="50ms", key="k", headers={"Idempotency-Key": "1"})
        assert daemon.run("sha256", after=first["id"])["state"] == "SUCCEEDED"
        for _ in range(3):
            assert daemon.run("noop", delay="150ms")["state"] == "SUCCEEDED"
        until(lambda: len(listed(daemon)) == 2)
        assert "will keep trying" not in daemon.log
        unidentified = """SELECT relname FROM pg_class c WHERE relnamespace = 'taskd'::regnamespace
            AND relkind = 'r' AND relreplident = 'd'
            AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)"""
        assert database.sql(unidentified) == "version"  # which only grows
    finally:
        admin.sql("DROP PUBLICATION everything")


def test_upkeep_that_keeps_failing_takes_health_down(node, database):
    daemon = node()
    database.sql(
        """
        CREATE FUNCTION taskd.refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not today'; END $$;
        CREATE TRIGGER refuse BEFORE UPDATE OF wake_at ON taskd.task EXECUTE FUNCTION taskd.refuse();
        """
    )
    task = database.sql("SELECT taskd.submit('noop', delay => '10ms')")
    health = until(lambda: (reply := daemon.get("/actuator/health")).status == 503 and reply)
    assert "cannot wake the tasks that are due: PostgreSQL says: not today" in health.text
    assert readiness(daemon) == 200

    database.sql("DROP TRIGGER refuse ON taskd.task")
    assert daemon.wait(task)["state"] == "SUCCEEDED"
    until(lambda: daemon.get("/actuator/health").status == 200)


def test_a_stalled_commit_is_ended_whatever_the_connections_role_and_name(taskd, database, postgres, proxy):
    login = f"login_{uuid.uuid4().hex}"
    postgres.admin.sql(
        f"CREATE ROLE {login} LOGIN PASSWORD '{PASSWORD}' IN ROLE taskd; ALTER ROLE {login} SET role = taskd"
    )
    daemon = taskd(store_url=Database(postgres, database.name, login).url_through(proxy))
    database.sql(
        """
        CREATE SEQUENCE taskd.tries;
        CREATE FUNCTION taskd.stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            SET application_name = 'renamed';
            PERFORM pg_sleep(600) WHERE nextval('taskd.tries') = 1;
            RETURN NULL;
        END $$;
        CREATE TRIGGER stall AFTER INSERT ON taskd.task EXECUTE FUNCTION taskd.stall();
        """
    )
    stalled = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(daemon.post, "/tasks", "once", type="echo")
        until(lambda: postgres.admin.sql(stalled) == "1")
        proxy.cut()
        proxy.restore()
        assert daemon.wait(reply.result().json)["result"] == "once"
    assert (postgres.admin.sql(stalled), len(listed(daemon))) == ("0", 1)


def test_a_node_follows_a_switchover_to_the_urls_second_host(closing, taskd):
    old = closing(Server())
    database = old.create_database()
    new = closing(Server(standby_of=old))
    daemon = taskd(store_url=database.url_through(old, new))
    before = daemon.run("echo", "before")
    replayed = f"SELECT pg_last_wal_replay_lsn() >= '{old.admin.sql('SELECT pg_current_wal_lsn()')}'"
    until(lambda: new.admin.sql(replayed) == "t")
    new.promote()
    old.set("default_transaction_read_only", "on")
    until(lambda: database.sql("SHOW transaction_read_only") == "on")

    after = until(lambda: (reply := daemon.post("/tasks", "after", type="echo")).status == 202 and reply.json)
    assert (daemon.wait(after)["result"], daemon.task(before)) == ("after", before)
    assert Database(new, database.name).sql("SELECT count(*) FROM taskd.finished") == "2"


class TlsProxy(Proxy):
    """Sends the server's replies in records of up to 16 KB, where PostgreSQL's own have 8."""

    def __init__(self, server, folder):
        files = folder / "certificate.pem", folder / "key.pem"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=proxy"
        subprocess.run(
            [*command.split(), "-out", files[0], "-keyout", files[1]], check=True, capture_output=True
        )
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(*files)
        super().__init__(server)

    def _serve(self, client):
        with contextlib.suppress(OSError):
            client.recv(8)
            client.sendall(b"S")
            super()._serve(self.context.wrap_socket(client, server_side=True))

    def _pass_on(self, client, server):
        source = select.select([client, server], [], [])[0][0]
        data = source.recv(1 << 20)
        while (
            source is server and select.select([server], [], [], 0.002)[0] and (more := server.recv(1 << 20))
        ):
            data += more
        (client if source is server else server).sendall(data)
        return bool(data)


def test_replies_in_large_tls_records_do_not_hang(closing, taskd, database, postgres, tmp_path):
    url = database.url_through(closing(TlsProxy(postgres, tmp_path))).replace("disable", "require")
    daemon = taskd(store_url=url)
    pause(daemon)
    # Whether bytes are left behind depends on how full libpq's buffer is, so the sizes sweep.
    tasks = {size: daemon.submit("echo", "x" * size) for size in range(8000, 70000, 1500)}
    for size, task in tasks.items():
        assert daemon.get(f"/tasks/{task['id']}/payload").text == "x" * size
    resume(daemon)
    assert all(daemon.wait(task)["state"] == "SUCCEEDED" for task in tasks.values())
    assert "in time" not in daemon.log


def test_tasks_move_when_the_only_node_with_their_executor_stops(node):
    other, only = node(lease="1h"), node({"taskd.executors.io": {"core-size": 1, "max-size": 1}}, lease="1h")
    holder([only], only.submit("sleep", FOREVER, executor="io"))
    tasks = batch(only, "echo", "ab", executor="io")["tasks"] + [
        only.submit("echo", "c", executor="io", delay="1s")
    ]
    only.finish()
    records = [other.wait(task) for task in tasks]
    assert [(task["result"], task["executor"]) for task in records] == [
        (result, "applicationTaskExecutor") for result in "abc"
    ]


def test_a_task_says_that_its_handler_and_its_executor_are_on_different_nodes(node):
    with_executor, with_handler = node({"taskd.executors.io.core-size": 1}), node(start=False)
    put(with_handler.plugins, "probe", build("probe.c"))
    with_handler.start()
    task = until(lambda: with_executor.post("/tasks", "0", type="nap", executor="io").json.get("id"))
    shown = with_executor.task(task)
    assert (shown["state"], shown["reason"]) == (
        "WAITING",
        "no running node has both its handler and executor io",
    )


def test_every_nodes_rate_limit_holds(node):
    """The second is the lower rate, and allows the larger burst."""
    nodes = [node({**threads(4), "taskd.tasks.noop.rate-limit": limit}) for limit in ("2/h", "50/100d")]
    tasks = batch(nodes[1], "noop", range(5))["tasks"]
    assert [nodes[0].wait(task)["state"] for task in tasks[:2]] == ["SUCCEEDED"] * 2
    assert {nodes[1].task(task)["reason"] for task in tasks[2:]} == {
        "type noop is at its rate limit of 2 in 1h"
    }
    nodes[0].stop()
    assert nodes[1].wait(tasks[-1])["state"] == "SUCCEEDED"
    until(lambda: len(peers(nodes[1])) == 1)


class OldServer(Proxy):
    """Passes the server off as version 13, which is all that a node may learn of it before it refuses."""

    def _pass_on(self, client, server):
        source = select.select([client, server], [], [])[0][0]
        head, name, rest = source.recv(1 << 20).partition(b"server_version\0")
        (client if source is server else server).sendall(head + name + (b"13" + rest[2:] if name else b""))
        assert b"SET " not in head
        return bool(head)


def test_an_old_server_is_refused_by_name(closing, node, postgres):
    with pytest.raises(AssertionError, match="the server is PostgreSQL 13; taskd needs 14"):
        node(through=closing(OldServer(postgres)))


def test_a_submission_can_be_part_of_a_prepared_transaction(closing, taskd):
    database = closing(Server(max_prepared_transactions=1)).create_database()
    daemon = taskd({"taskd.store.lease": "1s"}, store_url=database.url)
    task = database.sql(
        "BEGIN; SET LOCAL taskd.notify = off;"
        "SELECT taskd.submit('echo', 'both', key => 'k'); PREPARE TRANSACTION 'x'"
    )
    assert daemon.run("echo", key="k") and daemon.get(f"/tasks/{task}").status == 404
    database.sql("COMMIT PREPARED 'x'")
    assert daemon.wait(task)["result"] == "both"
