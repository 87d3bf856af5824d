"""Set-ups whose tests wait out a time-out or need PgBouncer. `make test-postgres-setups` runs them."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from clustering import answer_or_none, readiness
from gate import batch, finish_batch, listed
from harness import until
from postgres import PASSWORD, Database, Server, free_port


class PgBouncer:
    def __init__(self, server, mode):
        self.port = free_port()
        folder = server.folder / f"pgbouncer-{self.port}"
        folder.mkdir()
        (folder / "users").write_text(f'"taskd" "{PASSWORD}"\n')
        (folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = users\npool_mode = {mode}\napplication_name_add_host = 1\n"
        )
        program = shutil.copy(shutil.which("pgbouncer"), folder)
        self.process = subprocess.Popen([program, "-q", "ini"], cwd=folder, user=server.user)
        until(lambda: answer_or_none(lambda: socket.create_connection(("127.0.0.1", self.port)))).close()

    def close(self):
        self.process.kill()
        self.process.wait()


def test_nothing_is_acknowledged_while_the_synchronous_standby_is_down(closing, taskd):
    primary = closing(Server())
    database = primary.create_database()
    standby = closing(Server(standby_of=primary))
    primary.set("synchronous_standby_names", "*")
    until(lambda: primary.admin.sql("SELECT sync_state FROM pg_stat_replication") == "sync")
    first, second = (taskd(store_url=database.url_through(primary, standby)) for _ in range(2))
    safe = first.run("echo", "safe")
    standby.stop()

    def send(daemon):
        headers = {"Idempotency-Key": "1"}
        return answer_or_none(lambda: daemon.post("/tasks", "unsafe", type="echo", headers=headers))

    assert send(first) is None
    assert database.sql("SELECT count(*) FROM taskd.task") == "1", "the commit should be visible by now"
    repeat = send(second)
    assert repeat is None or repeat.status == 503
    assert int(primary.admin.sql("SELECT count(*) FROM pg_stat_activity WHERE usename = 'taskd'")) < 24

    primary.stop("immediate")
    standby.start()
    standby.promote()
    task = until(lambda: (reply := send(first)) and reply.status in (200, 202) and reply.json)
    assert (second.wait(task)["result"], second.task(safe)) == ("unsafe", safe)
    assert Database(standby, database.name).sql("SELECT count(*) FROM taskd.finished") == "2"


def test_a_node_is_not_ready_within_ten_seconds_of_a_hang(closing, taskd):
    server = closing(Server())
    daemon = taskd(store_url=server.create_database().url)
    daemon.run("noop")
    leader = (server.folder / "data" / "postmaster.pid").read_text().split()[0]

    def send_to_server(number):
        os.kill(int(leader), number)
        for pid in Path(f"/proc/{leader}/task/{leader}/children").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), number)

    send_to_server(signal.SIGSTOP)
    try:
        began = time.monotonic()
        until(lambda: readiness(daemon) == 503)
        assert time.monotonic() - began < 10
    finally:
        send_to_server(signal.SIGCONT)
    until(lambda: readiness(daemon) == 200)
    assert daemon.run("noop")["state"] == "SUCCEEDED"


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pooler_that_shares_sessions_is_refused_and_left_clean(closing, node, postgres, database, mode):
    pooler = closing(PgBouncer(postgres, mode))
    with pytest.raises(AssertionError, match="pooler in transaction mode.*pool_mode = session"):
        node(through=pooler)
    assert Database(pooler, database.name).sql("SHOW enable_seqscan") == "on"


def test_behind_a_pooler_a_commit_that_stalls_is_ended_and_runs_once(closing, node, postgres, database):
    daemon = node(through=closing(PgBouncer(postgres, "session")))
    assert finish_batch(daemon, batch(daemon, "noop", range(100))) == {"SUCCEEDED": 100}
    database.sql(
        """
        CREATE SEQUENCE taskd.tries;
        CREATE FUNCTION taskd.stall() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_sleep(34) WHERE nextval('taskd.tries') = 1; RETURN NULL; END $$;
        CREATE TRIGGER stall AFTER INSERT ON taskd.task EXECUTE FUNCTION taskd.stall();
        """
    )
    assert daemon.run("echo", "once")["result"] == "once"
    assert postgres.admin.sql("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'") == "0"
    assert len(listed(daemon, type="echo")) == 1
