"""What a statement reads does not grow with the tables, whatever their statistics say."""

import json

import pytest
from clustering import threads
from gate import batch, finish_batch, hold, pause, resume
from harness import until

BYSTANDERS = 3000
# Tasks of every kind, in every index, that have nothing to do with the work below.
FILL = f"""
    INSERT INTO taskd.task (id, submitted_at, due_at, wake_at, rank, type, executor, blocked, open_parents,
                            after, behind, key_digest, unique_digest, parent, group_id, expires_at)
    SELECT 512 * n, 1, 2e12, 2e12, 0, 'spin', 'idle', true, 1, '{{1}}', true,
           sha256('k'), int4send(n), 1, n, 2e12
    FROM generate_series(1, {BYSTANDERS}) n;
    INSERT INTO taskd.task (id, submitted_at, rank, type, executor, blocked, behind)
    SELECT 512 * n + 1, 1, 0, 'noop', 'idle', false, false FROM generate_series(1, {BYSTANDERS}) n;
    INSERT INTO taskd.edge SELECT 1, 512 * n FROM generate_series(1, {BYSTANDERS}) n;
    INSERT INTO taskd.finished (id, submitted_at, finished_at, type, executor, state, key_digest, parent)
    SELECT 512 * n + 2, 1, taskd.now() - n, 'noop', 'idle', 4 + n % 2, int4send(n), 1
    FROM generate_series(1, 2 * {BYSTANDERS}) n;
    INSERT INTO taskd.batch (id, total, changed_at)
    SELECT 512 * n + 3, 1, 1 FROM generate_series(1, {BYSTANDERS}) n;
"""
SUCCESSES = """
    INSERT INTO taskd.finished (id, submitted_at, finished_at, type, executor, state)
    SELECT 512 * n + 4, 1, taskd.now() - n, 'noop', 'idle', 4 FROM generate_series(1, 500) n;
"""
EXPLAIN = {
    "session_preload_libraries": "auto_explain",
    "auto_explain.log_min_duration": 0,
    "auto_explain.log_analyze": "on",
    "auto_explain.log_timing": "off",
    "auto_explain.log_nested_statements": "on",
    "auto_explain.log_format": "json",
}
# Retention, and a node that has reconnected, read a whole table before they take the lock.
WHOLE_BY_DESIGN = "changed_at <= moment", "taskd.disconnect(holder"


def work(daemon, database):
    pause(daemon)
    parent, failure = daemon.submit("echo", "x", key="k"), daemon.submit("fail", key="k", unique="u")
    members = batch(daemon, "noop", "abc", group="g")
    tasks = [
        daemon.submit("noop", after=parent["id"], key="k"),
        daemon.submit("noop", after=failure["id"]),
        daemon.submit("noop", after=failure["id"], **{"run-if": "failed"}),
        daemon.submit("noop", after=parent["id"], **{"run-if": "failed"}),
        daemon.submit("echo", after=members["id"], gather="true"),
        daemon.submit("noop", delay="1ms", expires="1h"),
        database.sql(f"SELECT taskd.submit('noop', after => '{{{parent['id']}}}', \"unique\" => 'v')"),
    ]
    daemon.task(tasks[0])
    resume(daemon)
    finish_batch(daemon, members)
    for task in tasks:
        daemon.wait(task)
    assert daemon.post(f"/tasks/{failure['id']}/retry").status in (200, 202)
    daemon.wait(failure)
    running = hold(daemon, unique="w")
    replacement = daemon.submit("sleep", "1", unique="w", **{"on-conflict": "replace"})
    daemon.cancel(running)
    daemon.wait(replacement)
    assert daemon.run("flaky")["attempts"][1:]
    daemon.cancel(daemon.submit("noop", delay="1h"))


def long_scans(plan):
    if (
        "Relation Name" in plan
        and plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0) > BYSTANDERS / 2
    ):
        yield plan.get("Index Name", plan["Relation Name"])
    for part in plan.get("Plans", []):
        yield from long_scans(part)


@pytest.mark.parametrize("seen", ["", SUCCESSES], ids=["nothing", "successes"])
def test_no_statement_reads_a_table_that_has_grown_since_it_was_analyzed(node, database, postgres, seen):
    flaky = {"handler": "fail", "retry.max-attempts": 2, "retry.delay": "1ms"}
    config = {**threads(2), "taskd.tasks.flaky": flaky, "taskd.executors.idle.core-size": 1}
    daemon = node(config, lease="1h")
    pause(daemon, "idle")
    tables = ("task", "finished", "edge", "batch")
    database.sql("".join(f"ALTER TABLE taskd.{name} SET (autovacuum_enabled = off);" for name in tables))
    database.sql(f"{FILL} {''.join(f'DELETE FROM taskd.{name};' for name in tables)} {seen}")
    database.sql(f"VACUUM (ANALYZE, TRUNCATE false); {FILL}")

    log = postgres.folder / "log"
    start = log.stat().st_size
    others = f"FROM pg_stat_activity WHERE datname = '{database.name}'"
    try:
        for name, value in EXPLAIN.items():
            postgres.admin.sql(f"ALTER DATABASE {database.name} SET {name} = '{value}'")
        postgres.admin.sql(f"SELECT pg_terminate_backend(pid, 10000) {others}")
        until(lambda: daemon.post("/tasks", type="noop", wait="10s").status == 200)
        work(daemon, database)
        daemon.kill()
    finally:
        postgres.admin.sql(f"ALTER DATABASE {database.name} RESET ALL")
        postgres.admin.sql(f"SELECT pg_terminate_backend(pid, 10000) {others}")

    entries = log.read_bytes()[start:].decode().split("plan:\n\t")[1:]
    statements = [json.JSONDecoder().raw_decode(entry)[0] for entry in entries]
    assert any("taskd.edge" in it["Query Text"] for it in statements)
    scans = {f"{name} in {it['Query Text']}" for it in statements for name in long_scans(it["Plan"])}
    unwanted = [scan for scan in scans if not any(words in scan for words in WHOLE_BY_DESIGN)]
    assert not unwanted, "\n\n".join(unwanted)
