"""Retries, delays, cancels, batches, dependencies and limits, in memory and on each store."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from differences import differs
from gate import LONG, batch, finish_batch, hold, keeps_rate, listed, most_at_once, ms, pause, resume, spans
from harness import until
from wire import begin, head

pytestmark = pytest.mark.every_store


@pytest.fixture
def start(taskd):
    return lambda types=None, **keys: taskd({**keys, "taskd.tasks": types} if types else keys)


def test_retries_back_off_and_keep_every_error(start):
    daemon = start({"fail.retry": {"max-attempts": 4, "delay": "20ms"}})
    record = daemon.run("fail", "no luck")
    assert (record["state"], record["error"]) == ("FAILED", "no luck")
    assert [attempt["error"] for attempt in record["attempts"]] == ["no luck"] * 4
    times = spans([record])
    assert all(times[n + 1][0] - times[n][1] >= 20 * 2**n for n in range(3))


def test_history_is_capped(start):
    daemon = start({"fail.retry": {"max-attempts": 40, "delay": 0}})
    assert [a["number"] for a in daemon.run("fail", "x")["attempts"]] == [1, *range(17, 41)]


def test_delay_and_instant(start):
    daemon = start()
    delayed = daemon.submit("echo", delay="200ms")
    far = daemon.submit("echo", at="2099-01-01T00:00:00Z")
    assert far["state"] == "SCHEDULED" and "2099" in daemon.task(far)["reason"]
    assert daemon.run("echo", at="2001-01-01T00:00:00Z")["state"] == "SUCCEEDED"
    assert spans([daemon.wait(delayed)])[0][0] - ms(delayed["submittedAt"]) >= 200
    assert daemon.cancel(far)["state"] == "CANCELLED"


def test_time_out_uses_an_attempt(start):
    daemon = start({"sleep.retry": {"max-attempts": 2, "delay": 0}})
    record = daemon.run("sleep", LONG, timeout="30ms")
    assert record["state"] == "TIMED_OUT"
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["TIMED_OUT"] * 2


def test_cancel_retry_and_erase(start):
    daemon = start()
    task = hold(daemon)
    path = f"/tasks/{task['id']}"
    assert daemon.post(f"{path}/retry").status == daemon.request("DELETE", path).status == 409
    for attempts in 1, 2:
        # In a cluster a task is RUNNING from its claim, a moment before a thread has it.
        until(lambda n=attempts: sum("thread" in each for each in daemon.task(task)["attempts"]) == n)
        daemon.cancel(task)
        record = daemon.wait(task)
        assert (record["state"], len(record["attempts"])) == ("CANCELLED", attempts)
        if attempts == 1:
            assert daemon.post(f"{path}/retry").status in (200, 202)
    assert daemon.request("DELETE", path).status in (200, 204)
    assert daemon.get(path).status == 404


def test_cancel_and_retry_by_filter(start):
    daemon = start()
    pause(daemon)
    work, other = batch(daemon, "echo", range(2500)), daemon.submit("noop")
    assert [task["id"] for task in listed(daemon, type="echo")] == work["tasks"]
    assert daemon.post("/tasks/cancel", type="echo").json == {"count": 2500}
    assert finish_batch(daemon, work) == {"CANCELLED": 2500}
    assert daemon.post("/tasks/retry", batch=work["id"], state="CANCELLED").json == {"count": 2500}
    assert not daemon.get(f"/batches/{work['id']}").json["done"]
    resume(daemon)
    assert finish_batch(daemon, work) == {"SUCCEEDED": 2500}
    assert daemon.wait(other)["state"] == "SUCCEEDED"
    assert daemon.task(work["tasks"][7])["result"] == "7"


def test_idempotency_key_gives_one_task(start):
    daemon = start()

    def send(payload="a"):
        return daemon.post("/tasks", payload, type="echo", headers={"Idempotency-Key": "order-1"})

    with ThreadPoolExecutor(8) as clients:
        (id,) = {reply.json["id"] for reply in clients.map(send, "a" * 24)}
    assert send("b").status == 422
    assert [task["id"] for task in listed(daemon)] == [id]
    daemon.wait(id)
    daemon.request("DELETE", f"/tasks/{id}")
    assert send().json["id"] == id and not listed(daemon)


def test_a_repeat_gets_its_task_when_a_new_one_would_be_refused(taskd):
    daemon = taskd({"taskd.limits.pending": 1})

    def send(key):
        return daemon.post("/tasks", type="echo", delay="1h", headers={"Idempotency-Key": key})

    first = send("order-1").json["id"]
    assert send("order-2").status == 429
    assert send("order-1").json["id"] == first


@pytest.mark.parametrize("body", [b"a\nb c\n", b"a\r\nb c\r\n", b"\xef\xbb\xbfa\r\n\r\n\nb c"])
def test_batch_as_people_save_it(start, body):
    daemon = start()
    tasks = daemon.post("/batches", body, type="echo").json["tasks"]
    assert [daemon.wait(task)["result"] for task in tasks] == ["a", "b c"]


def test_bad_batches_and_links_are_refused_whole(start):
    daemon = start(**{"taskd.limits.batch-size": 3, "taskd.limits.pending": 4})
    for body, status, cause in [
        (b"1\n2\n3\n4", 413, "batch-size"),
        (b"\n\n", 400, "empty"),
        ("a\nb".encode("utf-16"), 400, "UTF-16"),
        (b"a\rb\r", 400, "CR"),
    ]:
        reply = daemon.post("/batches", body, type="echo")
        assert reply.status == status and cause in reply.json["detail"]
    for option in {"then": "nope"}, {"on_failure": "nope"}, {"after": "0000000000100"}:
        assert daemon.post("/tasks", type="echo", **option).status == 404
    assert not listed(daemon)


def test_after_passes_the_result_on(start):
    daemon = start()
    pause(daemon)
    first = daemon.submit("echo", "baton")
    second = daemon.submit("echo", after=first["id"])
    both = daemon.submit("echo", "own", after=f"{first['id']},{second['id']}")
    assert second["state"] == "WAITING" and first["id"] in daemon.task(second)["reason"]
    resume(daemon)
    assert [daemon.wait(task)["result"] for task in (second, both)] == ["baton", "own"]
    assert daemon.run("echo", after=second["id"])["result"] == "baton"


def test_failed_parent_cancels_and_a_retry_waits_for_it_again(start):
    daemon = start({"flaky.handler": "fail"})
    work = batch(daemon, "flaky", "ab")
    summary = daemon.run("echo", "done", after=work["id"])
    assert summary["state"] == "CANCELLED" and work["id"] in summary["error"]
    pause(daemon)
    daemon.reconfigure(daemon.config_file.read_text().replace('"fail"', '"echo"'))
    assert daemon.post("/tasks/retry", state="FAILED").json == {"count": 2}
    assert daemon.post(f"/tasks/{summary['id']}/retry").json["state"] == "WAITING"
    resume(daemon)
    assert daemon.wait(summary)["state"] == "SUCCEEDED"


def test_follow_ups(start):
    daemon = start(
        {"first": {"handler": "echo", "then": "second"}, "second.handler": "sha256", "page.handler": "echo"}
    )
    daemon.submit("first", "abc", headers={"X-Request-Id": "r1"})
    failed = daemon.run("fail", "broken", on_failure="page", then="second")
    (second,), (page,) = (until(lambda type=type: listed(daemon, type=type)) for type in ("second", "page"))
    assert daemon.wait(second)["result"].startswith("ba7816bf")
    told = json.loads(daemon.wait(page)["result"])
    assert (told["id"], told["state"], told["error"]) == (failed["id"], "FAILED", "broken")


def test_concurrency_holds_one_type_and_not_others(start):
    daemon = start({"slow": {"handler": "sleep", "concurrency": 2}})
    blockers = [daemon.wait_for_state(daemon.submit("slow", LONG), "RUNNING") for _ in range(2)]
    work = batch(daemon, "slow", [5] * 20)
    assert "concurrency" in daemon.task(work["tasks"][0])["reason"]
    assert daemon.run("echo")["state"] == "SUCCEEDED"
    assert daemon.meters()["executor.active"] == 2
    for blocker in blockers:
        daemon.cancel(blocker)
    assert finish_batch(daemon, work) == {"SUCCEEDED": 20}
    assert most_at_once(listed(daemon, type="slow")) == 2


def test_limit_added_by_a_reload_binds_queued_tasks(start):
    daemon = start({"sleep.concurrency": 50})
    pause(daemon)
    work = batch(daemon, "sleep", [5] * 12)
    daemon.reconfigure(daemon.config_file.read_text().replace("50", "1"))
    resume(daemon)
    finish_batch(daemon, work)
    assert most_at_once(listed(daemon)) == 1


def test_rate_limit_holds_in_every_window_even_after_a_pause(start, store):
    daemon = start({"noop.rate-limit": "10/s"})
    pause(daemon)
    work = batch(daemon, "noop", range(22))
    resume(daemon)
    finish_batch(daemon, work)
    assert keeps_rate(listed(daemon), 10, 1000, store)


def test_key_keeps_order_across_retries(start):
    daemon = start(
        {"step": {"handler": "sleep", "timeout": "50ms", "retry": {"max-attempts": 2, "delay": "50ms"}}}
    )
    blocked = daemon.submit("step", "1", key="other", delay="1h")
    behind = daemon.submit("step", "1", key="other")
    tasks = [
        daemon.submit("step", payload, key="k", priority=n) for n, payload in enumerate([LONG, "2", "2"])
    ]
    records = [daemon.wait(task) for task in tasks]
    assert [span for record in records for span in spans([record])] == spans(records)
    assert most_at_once(records) == 1 and len(records[0]["attempts"]) == 2
    assert "key" in daemon.task(behind)["reason"]
    daemon.cancel(blocked)
    assert daemon.wait(behind)["state"] == "SUCCEEDED"


def test_type_without_its_plugin_waits(start):
    daemon = start({"report.handler": "absent"})
    task = daemon.submit("report", "kept")
    assert "plugin" in daemon.wait_for_state(task, "WAITING")["reason"]
    daemon.reconfigure(daemon.config_file.read_text().replace("absent", "echo"))
    assert daemon.wait(task)["result"] == "kept"


@pytest.mark.both_stores
def test_limits_and_parents_outlast_a_kill(taskd):
    daemon = taskd({"taskd.tasks": {"noop.rate-limit": "2/h", "step.handler": "sleep"}})
    assert [daemon.run("noop")["state"] for _ in range(2)] == ["SUCCEEDED"] * 2
    pause(daemon)
    line = [daemon.submit("step", "3", key="k", priority=n) for n in range(5)]
    parent = daemon.submit("echo", "baton")
    child = daemon.submit("echo", after=parent["id"])
    daemon.kill()
    resume(daemon.start())
    third = daemon.submit("noop")
    assert daemon.wait(child)["result"] == "baton"
    records = [daemon.wait(task) for task in line]
    assert [spans([record])[0] for record in records] == spans(records)
    assert "rate" in daemon.task(third)["reason"]


def test_backlog_beyond_the_cache_keeps_its_payloads(taskd):
    daemon = taskd()
    pause(daemon)
    work = batch(daemon, "echo", [f"{n:01000}" for n in range(12000)])
    assert daemon.get(f"/tasks/{work['tasks'][-1]}/payload").text == f"{11999:01000}"
    resume(daemon)
    assert finish_batch(daemon, work) == {"SUCCEEDED": 12000}
    assert daemon.task(work["tasks"][-1])["result"] == f"{11999:01000}"


def test_memory_limit_drops_records_and_then_refuses(taskd):
    daemon = taskd(
        {
            "spring.task.execution.pool.durable": False,
            "taskd.limits": {"memory": "1MB", "payload-size": "200KB"},
        }
    )
    payload = "x" * 100_000
    finished = [daemon.run("noop", payload) for _ in range(20)]
    assert daemon.get(f"/tasks/{finished[0]['id']}").status == 404
    assert daemon.task(finished[-1])["state"] == "SUCCEEDED"
    pause(daemon)
    statuses = [daemon.post("/tasks", payload, type="noop").status for _ in range(12)]
    assert statuses == sorted(statuses) and set(statuses) == {202, 429}


def test_reason_names_the_same_instant_each_time(start, store):
    daemon = start()
    for _ in range(10):
        task = daemon.submit("noop", delay="1h")
        (reason,) = {daemon.task(task)["reason"] for _ in range(10)}
        assert task.get("reason") == reason or differs("Answers to submissions", store)
        assert ms(reason.removeprefix("not due until ")) == ms(task["submittedAt"]) + 3_600_000


def test_repeated_submission_stops_waiting_when_its_client_has_gone(taskd):
    daemon = taskd()
    once = {"Idempotency-Key": "once"}

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.pid}/fd"))

    daemon.post("/tasks", type="noop", delay="1h", headers=once)
    before = descriptors()
    repeats = [begin(daemon, head("POST", "/tasks?type=noop&delay=1h&wait=5m", once)) for _ in range(100)]
    until(lambda: descriptors() >= before + 100)
    # Submissions with one key take turns, so after this one the others are waiting.
    daemon.post("/tasks", type="noop", delay="1h", headers=once)
    for connection in repeats:
        connection.close()
    until(lambda: descriptors() < before + 50)
