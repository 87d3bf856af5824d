"""The sums of unfinished tasks agree with the tasks, and are all that a count reads of a long queue."""

from clustering import threads
from gate import batch, hold, pause
from harness import until

DIFFERENCES = """
    SELECT executor, type, owner, node, wait, sum(tasks) FROM (
        SELECT executor, type, owner, node, wait, tasks FROM taskd.count_waits(NULL)
        UNION ALL SELECT executor, type, owner, node, wait, -1 FROM taskd.unfinished) both_ways
    GROUP BY 1, 2, 3, 4, 5 HAVING sum(tasks) <> 0
"""


def count(daemon, **filter):
    return daemon.get("/tasks/count", **filter).json["count"]


def test_sums_agree_with_each_task_under_every_limit(node, database):
    daemon = node(
        {
            **threads(1),
            "taskd.executors.small": {"core-size": 1, "queue-capacity": 7, "rejection-policy": "defer"},
            "taskd.tasks.few": {"handler": "noop", "concurrency": 3},
            "taskd.tasks.slow": {"handler": "noop", "rate-limit": "5/h"},
            "taskd.tasks.fair": {"handler": "noop", "per-group.concurrency": 2},
        }
    )
    running = hold(daemon)
    pause(daemon, "small")
    for type in "noop", "few", "slow", "fair":
        for options in {}, {"executor": "small"}, {"priority": 1, "group": "g"}:
            batch(daemon, type, range(9), **options)
            daemon.submit(type, **options)
    batch(daemon, "echo", range(4), delay="1h")
    batch(daemon, "echo", range(5), after=running["id"])
    batch(daemon, "echo", range(6), key="k")
    assert database.sql(DIFFERENCES) == ""
    states = "SCHEDULED", "WAITING", "QUEUED", "RUNNING"
    assert [count(daemon, type="echo", state=state) for state in states] == [4, 10, 1, 0]
    assert [count(daemon, type="few", executor="applicationTaskExecutor", state=s) for s in states] == [
        0,
        17,
        3,
        0,
    ]

    daemon.post("/tasks/cancel", type="few")
    daemon.post("/tasks/retry", type="few", executor="small")
    daemon.cancel(running)
    daemon.wait(running)
    assert database.sql(DIFFERENCES) == ""


def test_a_long_queue_is_counted_from_merged_sums(node, database):
    daemon = node()
    pause(daemon)
    database.sql("SELECT count(taskd.submit('noop', 'abc')) FROM generate_series(1, 600)")
    until(lambda: database.sql("SELECT count(*) FROM taskd.unfinished_count") == "1")
    assert count(daemon, type="noop", state="QUEUED") == 600
    tasks, read = database.sql("""
        BEGIN; SET enable_seqscan = off; SET enable_bitmapscan = off;
        SELECT sum(tasks) FROM taskd.count_unfinished();
        SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'task'
    """).split()
    assert int(tasks) == 600 and int(read) < 100
