"""Java's pool rules, as a client sees them, in memory and on each store."""

import threading

import pytest
from gate import LONG, batch, finish_batch, hold, listed, pause, resume, spans
from harness import until

pytestmark = pytest.mark.every_store


def pool(**keys):
    keys = {name.replace("_", "-"): value for name, value in keys.items()}
    return {"spring.task.execution.pool": keys}


def single(**keys):
    return pool(core_size=1, max_size=1, **keys)


def load(daemon, executor="applicationTaskExecutor"):
    meters = daemon.meters(executor)
    return meters["executor.active"], meters["executor.queued"]


@pytest.mark.differs("Growth")
def test_core_then_queue_then_max_then_reject(taskd):
    daemon = taskd(pool(core_size=2, max_size=4, queue_capacity=2))
    tasks = [daemon.submit("sleep", LONG) for _ in range(6)]
    refusal = daemon.post("/tasks", LONG, type="sleep")
    assert refusal.status == 429 and refusal.headers["Retry-After"]
    states = ["RUNNING", "RUNNING", "QUEUED", "QUEUED", "RUNNING", "RUNNING"]
    until(lambda: [daemon.task(task)["state"] for task in tasks] == states)
    assert daemon.meters()["executor.rejected"] == 1
    assert len(listed(daemon)) == 6


@pytest.mark.differs("Growth")
def test_max_size_counts_only_with_a_bounded_queue(taskd):
    unbounded = taskd(pool(core_size=2, max_size=16))
    bounded = taskd(pool(core_size=2, max_size=16, queue_capacity=4))
    for _ in range(20):
        unbounded.submit("sleep", LONG)
        bounded.submit("sleep", LONG)
    assert load(unbounded) == (2, 18) and load(bounded) == (16, 4)
    assert "queue-capacity" in unbounded.log and "queue-capacity" not in bounded.log


def test_sizes_change_in_one_step_under_load(taskd):
    def sized(core, most):
        return pool(core_size=core, max_size=most, queue_capacity=50)

    def sizes():
        return daemon.meters()["executor.pool.core"], daemon.meters()["executor.pool.max"]

    daemon = taskd(sized(2, 4))
    work = batch(daemon, "sleep", [2] * 300)
    for pair in (8, 16), (1, 1):
        daemon.reconfigure(sized(*pair))
        assert sizes() == pair
    daemon.write_config(sized(8, 4))
    assert daemon.post("/actuator/refresh").status >= 400
    assert sizes() == (1, 1)
    assert finish_batch(daemon, work) == {"SUCCEEDED": 300}


def test_waiter_on_an_evicted_task_is_answered(taskd):
    daemon = taskd(single(queue_capacity=1, rejection_policy="discard-oldest"))
    hold(daemon)
    oldest, seen = daemon.submit("echo", "old"), []
    waiter = threading.Thread(target=lambda: seen.append(daemon.wait(oldest)))
    waiter.start()
    assert daemon.submit("echo", "new")["state"] == "QUEUED"
    waiter.join()
    assert seen[0]["state"] == daemon.task(oldest)["state"] == "DISCARDED"
    assert daemon.meters()["executor.rejected"] == 1


def test_discarded_task_is_final_at_once(taskd):
    daemon = taskd(single(queue_capacity=1, rejection_policy="discard"))
    hold(daemon)
    daemon.submit("noop")
    reply = daemon.post("/tasks", "x", type="echo", wait="5s", key="k")
    assert (reply.status, reply.json["state"]) == (200, "DISCARDED")
    assert daemon.task(reply.json)["state"] == "DISCARDED"


def test_policy_spares_tasks_that_wait_for_room(taskd):
    daemon = taskd(single(queue_capacity=2, rejection_policy="discard-oldest"))
    blocker = hold(daemon)
    work = batch(daemon, "echo", range(5))
    singles = [daemon.submit("echo") for _ in range(3)]
    assert [daemon.task(task)["state"] for task in singles] == ["DISCARDED", "QUEUED", "QUEUED"]
    assert daemon.get(f"/batches/{work['id']}").json["states"] == {"WAITING": 5}
    daemon.cancel(blocker)
    assert finish_batch(daemon, work) == {"SUCCEEDED": 5}


@pytest.mark.differs("Direct hand-off")
def test_caller_runs_holds_the_submitter(taskd):
    daemon = taskd(single(queue_capacity=0, rejection_policy="caller-runs"))
    hold(daemon)
    reply = daemon.post("/tasks", "mine", type="echo")
    assert (reply.status, reply.json["result"]) == (200, "mine")
    assert daemon.meters()["executor.completed"] == 0


@pytest.mark.differs("Direct hand-off")
def test_deferred_task_runs_when_there_is_room(taskd):
    daemon = taskd(single(queue_capacity=0, rejection_policy="defer"))
    blocker = hold(daemon)
    deferred = daemon.submit("echo", "later")
    assert deferred["state"] == "WAITING" and "room" in deferred["reason"]
    daemon.cancel(blocker)
    assert daemon.wait(deferred)["result"] == "later"


@pytest.mark.parametrize(
    "policy, handed", [("abort", "second"), ("discard", "second"), ("discard-oldest", "first")]
)
def test_on_rejected_gets_the_payload(taskd, policy, handed):
    config = single(queue_capacity=1, rejection_policy=policy, on_rejected="spill")
    config["taskd"] = {
        "executors.spare.core-size": 1,
        "tasks.spill": {"handler": "echo", "executor": "spare"},
    }
    daemon = taskd(config)
    hold(daemon)
    for payload in "first", "second":
        daemon.post("/tasks", payload, type="echo")
    (spilled,) = until(lambda: listed(daemon, type="spill"))
    assert daemon.wait(spilled)["result"] == handed


def test_priority_then_arrival(taskd):
    daemon = taskd(single())
    pause(daemon)
    tasks = [daemon.submit("sleep", "3", priority=priority) for priority in (0, 5, -1, 5, 0)]
    assert "paused" in daemon.task(tasks[0])["reason"]
    resume(daemon)
    starts = [spans([daemon.wait(task)])[0] for task in tasks]
    assert sorted(range(5), key=starts.__getitem__) == [1, 3, 0, 4, 2]


@pytest.mark.differs("Removed executors")
def test_removed_executor_drains_and_its_later_tasks_move(taskd):
    config = {"taskd.executors.io": {"core-size": 1}}
    daemon = taskd(config)
    blocker = hold(daemon, executor="io")
    queued = daemon.submit("echo", executor="io")
    behind = daemon.submit("echo", "x", executor="io", after=queued["id"])
    daemon.reconfigure({"server.shutdown": "graceful"})
    assert daemon.get("/actuator/executors/io").json["state"] == "SHUTDOWN"
    assert daemon.post("/tasks", type="echo", executor="io").status == 400
    daemon.cancel(blocker)
    assert daemon.wait(queued)["attempts"][0]["thread"] == "io-1"
    assert daemon.wait(behind)["executor"] == "applicationTaskExecutor"
    until(lambda: daemon.get("/actuator/executors/io").status == 404)


def test_executor_added_back_while_it_drains_takes_over_the_queue(taskd):
    config = {"taskd.executors.io": {"core-size": 1}}
    daemon = taskd(config)
    blocker = hold(daemon, executor="io")
    queued = daemon.submit("echo", executor="io")
    daemon.reconfigure({"server.shutdown": "graceful"})
    daemon.reconfigure(config)
    assert daemon.wait(queued)["state"] == "SUCCEEDED"
    daemon.cancel(blocker)
    assert daemon.wait(blocker)["state"] == "CANCELLED"


def test_pause_outlasts_a_restart(taskd):
    daemon = taskd(single())
    pause(daemon)
    assert daemon.stop() == 0
    task = daemon.start().submit("echo")
    assert "paused" in daemon.task(task)["reason"]
    resume(daemon)
    assert daemon.wait(task)["state"] == "SUCCEEDED"


def test_long_tasks_amid_brief_ones_still_get_every_thread(taskd):
    daemon = taskd(pool(core_size=4))
    pause(daemon)
    before = batch(daemon, "noop", range(500))
    blockers = [daemon.submit("sleep", LONG) for _ in range(3)]
    after = batch(daemon, "noop", range(500))
    last = daemon.submit("sleep", LONG)
    resume(daemon)
    assert finish_batch(daemon, before) == finish_batch(daemon, after) == {"SUCCEEDED": 500}
    for task in *blockers, last:
        daemon.wait_for_state(task, "RUNNING")


def test_pause_is_not_undone_by_an_older_reading_of_the_store(taskd):
    """A schedule has a cluster's nodes read the pauses again at each tick."""
    daemon = taskd({"taskd.tasks.noop.fixed-rate": "1ms"})
    for _ in range(50):
        for change, paused in (pause, True), (resume, False):
            change(daemon)
            for _ in range(2):
                assert daemon.get("/actuator/executors/applicationTaskExecutor").json["paused"] == paused
