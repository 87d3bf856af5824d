"""What counts against the shared queue, and in which order tasks leave it."""

import pytest
from clustering import FOREVER, gated, holder, outcomes, span, starts, threads
from gate import finish_batch, pause, resume
from harness import until


def test_a_batch_fills_the_threads_and_leaves_the_queue_to_single_submissions(node):
    daemon = node(threads(2, queue_capacity=3))
    batch = daemon.post("/batches", f"{FOREVER}\n" * 20, type="sleep").json
    daemon.wait_for_state(batch["tasks"][1], "RUNNING")
    assert [daemon.post("/tasks", type="noop").status for _ in range(4)] == [202] * 3 + [429]

    last = daemon.task(batch["tasks"][-1])
    assert (last["state"], last["reason"]) == (
        "WAITING",
        "waiting for room in executor applicationTaskExecutor",
    )
    until(
        lambda: [daemon.meters()[f"executor.{name}"] for name in ("active", "queued", "deferred")]
        == [2, 3, 18]
    )


def test_a_retry_does_not_count_against_the_queue(node):
    daemon = node(threads(1, queue_capacity=1))
    failed = daemon.run("fail")
    pause(daemon)
    assert daemon.post(f"/tasks/{failed['id']}/retry").status == 200
    assert [daemon.post("/tasks", type="noop").status for _ in range(2)] == [202, 429]


@pytest.mark.parametrize(
    ("pool", "order"),
    [
        ({"queue_capacity": 50}, "U" + "sb" * 50 + "b" * 10),
        ({}, "U" + "b" * 60 + "s" * 50),
        ({"queue_capacity": 50, "rejection_policy": "defer"}, "U" + "b" * 60 + "s" * 50),
    ],
    ids=["bounded", "unbounded", "defer"],
)
def test_single_submissions_take_turns_with_a_batch_in_a_bounded_queue(node, tmp_path, pool, order):
    log = tmp_path / "order"
    note = {"handler": "exec", "settings": {"command": ["sh", "-c", 'cat >> "$0"', str(log)]}}
    daemon = node({**threads(1, **pool), "taskd.tasks.note": note})
    pause(daemon)
    batch = daemon.post("/batches", "b\n" * 60, type="note").json
    singles = [daemon.submit("note", "s") for _ in range(50)]
    daemon.post("/batches", "U", type="note", priority=1)
    resume(daemon)
    finish_batch(daemon, batch)
    daemon.wait(singles[-1])
    assert log.read_text() == order


def test_under_defer_the_tasks_past_the_capacity_wait_for_room(node):
    daemon = node(threads(1, queue_capacity=2, rejection_policy="defer"))
    holder([daemon], daemon.submit("sleep", FOREVER))
    tasks = [daemon.submit(type) for type in ("noop", "echo", "noop", "echo")]
    assert [daemon.task(task)["state"] for task in tasks] == ["QUEUED"] * 2 + ["WAITING"] * 2
    assert daemon.task(tasks[2])["reason"] == "waiting for room in executor applicationTaskExecutor"


@pytest.mark.parametrize("on_interrupt", ["repeat", "fail"])
def test_only_a_type_that_may_be_repeated_is_claimed_ahead(node, database, on_interrupt):
    daemon = node(
        {**threads(1), "taskd.tasks.noop.on-interrupt": on_interrupt, "taskd.plugins.demo.isolation": "none"}
    )
    finish_batch(daemon, daemon.post("/batches", "x\n" * 100, type="echo").json)
    database.sql(
        """
        CREATE TABLE taskd.claims (fence bigint);
        CREATE FUNCTION taskd.note_claim() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO taskd.claims VALUES (NEW.fence); RETURN NULL; END $$;
        CREATE TRIGGER note AFTER UPDATE OF claimed_at ON taskd.task
            FOR ROW EXECUTE FUNCTION taskd.note_claim();
        """
    )
    finish_batch(daemon, daemon.post("/batches", "x\n" * 300, type="noop").json)
    largest = int(database.sql("SELECT count(*) FROM taskd.claims GROUP BY fence ORDER BY 1 DESC LIMIT 1"))
    assert (largest == 1) == (on_interrupt == "fail")


@pytest.mark.parametrize(("attempts", "state"), [(1, "FAILED"), (2, "SUCCEEDED")])
def test_a_lost_attempt_uses_an_attempt_if_the_type_says_so(node, postgres, tmp_path, attempts, state):
    """The server loses what it had not flushed, although it is told not to wait for flushes."""
    gate = tmp_path / "gate"
    retry = {"max-attempts": attempts, "delay": "1ms"}
    config = {"taskd.tasks.gated": gated(gate, retry=retry, **{"on-interrupt": "fail"})}
    victim = node(config, lease="1s", env={"PGOPTIONS": "-c synchronous_commit=off"})
    task = victim.submit("gated")
    until(lambda: starts(gate))
    victim.kill()
    postgres.stop("immediate")
    postgres.start()
    gate.touch()

    record = node(config, lease="1s").wait(task)
    assert (record["state"], outcomes(record)[0], starts(gate)) == (state, "INTERRUPTED", attempts)


def test_a_slow_claim_does_not_bunch_the_starts_of_a_rate_limit(node, database):
    daemon = node({"taskd.tasks.noop.rate-limit": "1/2s"})
    database.sql(
        """
        CREATE SEQUENCE taskd.claims;
        CREATE FUNCTION taskd.dawdle() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN PERFORM pg_sleep(1) WHERE nextval('taskd.claims') = 1; RETURN NULL; END $$;
        CREATE TRIGGER dawdle AFTER INSERT ON taskd.start EXECUTE FUNCTION taskd.dawdle();
        """
    )
    first, second = (span(daemon.wait(task))[0] for task in [daemon.submit("noop") for _ in range(2)])
    assert second - first > 1.5


def test_each_of_many_executors_gets_its_work(node):
    daemon = node({f"taskd.executors.e{number}.core-size": 1 for number in range(40)})
    tasks = [daemon.submit("noop", executor=f"e{number}") for number in range(0, 40, 3)]
    assert {daemon.wait(task)["state"] for task in tasks} == {"SUCCEEDED"}
