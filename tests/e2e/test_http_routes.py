"""What each task route answers."""

import json
import os
from datetime import datetime, timedelta, timezone

import pytest
from harness import FINAL
from wire import exchange, problem

pytestmark = pytest.mark.every_store

NO_SUCH_ID = "0000000000100"
CONFIG = """
    taskd.executors.tiny: {core-size: 1, max-size: 1, queue-capacity: 1}
    taskd.tasks.bounded: {handler: noop, timeout: 1m, executor: tiny}
    taskd.tasks.grumble:
      handler: exec
      settings: {command: [sh, -c, "echo grr >&2; exit 1"]}
      retry: {max-attempts: 2, delay: 1ms}
"""


@pytest.fixture
def daemon(taskd):
    return taskd(CONFIG)


def test_a_submission_is_202_until_final_and_location_names_it(daemon):
    accepted = daemon.post("/tasks", type="noop", delay="1h")
    assert (accepted.status, accepted.json["state"]) == (202, "SCHEDULED")
    assert daemon.get(accepted.headers["Location"]).json["id"] == accepted.json["id"]

    waited = daemon.post("/tasks", "hi", type="echo", wait="1m", priority=-12)
    assert waited.status == 200
    assert waited.headers["Location"] == f"/tasks/{waited.json['id']}"
    assert {
        "type": "echo",
        "state": "SUCCEEDED",
        "priority": -12,
        "result": "hi",
    }.items() <= waited.json.items()
    assert waited.json["attempts"][0].keys() >= {"thread", "plugin", "startedAt", "finishedAt", "outcome"}


def test_a_wait_that_runs_out_shows_the_task_as_it_stands(daemon):
    task = daemon.submit("noop", delay="1h", wait="10ms")
    assert daemon.task(task, wait="10ms")["state"] == "SCHEDULED"
    assert "SCHEDULED" in problem(daemon.get(f"/tasks/{task['id']}/result", wait="10ms"), 409)


@pytest.mark.parametrize(
    ("payload", "is_text"),
    [
        (b"", True),
        (bytes(range(1, 128)) + "é😀\u2028".encode(), True),
        (b"x" * 65536, True),
        (b"x" * 65537, False),
        (b"a\0b", False),
        (b"\xff\xfe", False),
        (b"\xed\xa0\x80", False),
    ],
    ids=["empty", "escapes", "longest", "longer", "nul", "binary", "surrogate"],
)
def test_bytes_come_back_exactly_and_only_short_text_is_in_the_record(daemon, payload, is_text):
    task = daemon.run("echo", payload)
    assert task.get("result") == (payload.decode() if is_text else None)
    for part in ("result", "payload"):
        reply = daemon.get(f"/tasks/{task['id']}/{part}")
        assert (reply.status, reply.body) == (200, payload)
        assert reply.headers["Content-Type"] == "application/octet-stream"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.both_stores
def test_long_numbers_in_a_payload_keep_their_digits_through_a_restart_and_a_retry(taskd):
    payload = '{"a":9007199254740993,"b":18446744073709551615,"c":1.10}'
    daemon = taskd()
    assert daemon.post("/actuator/executors/applicationTaskExecutor/pause").status < 300
    task = daemon.submit("echo", payload, headers={"Content-Type": "application/json"})
    daemon.cancel(task)
    assert daemon.stop() == 0
    daemon.start()
    assert daemon.post("/actuator/executors/applicationTaskExecutor/resume").status < 300
    assert daemon.post(f"/tasks/{task['id']}/retry").status == 200
    assert daemon.wait(task)["result"] == payload
    assert daemon.get(f"/tasks/{task['id']}/payload").text == payload


def test_an_error_that_is_not_text_leaves_the_record_valid(daemon):
    assert daemon.run("fail", b'bad \xff "byte"')["error"] == 'bad \ufffd "byte"'


def test_the_log_holds_every_attempt_or_the_one_asked_for(daemon):
    task = daemon.run("grumble")
    path = f"/tasks/{task['id']}/log"
    assert daemon.get(path).text.count("grr") == 2
    assert daemon.get(path, attempt=2).text.count("grr") == 1
    problem(daemon.get(path, attempt=3), 404)
    problem(daemon.get(path, attempt=0), 400)
    assert "FAILED" in problem(daemon.get(f"/tasks/{task['id']}/result"), 409)


def test_cancel_retry_and_erase_follow_the_state(daemon):
    task = daemon.submit("noop", after=daemon.submit("noop", delay="1h")["id"])
    path = f"/tasks/{task['id']}"
    problem(daemon.request("DELETE", path), 409)
    problem(daemon.post(f"{path}/retry"), 409)
    assert daemon.cancel(task)["state"] == "CANCELLED"
    assert daemon.post(f"{path}/retry").json["state"] not in FINAL
    daemon.cancel(task)
    assert daemon.request("DELETE", path).status == 204
    problem(daemon.get(path), 404)


@pytest.mark.parametrize("id", [NO_SUCH_ID, "nonsense"])
def test_an_unknown_id_is_404_everywhere(daemon, id):
    for part in ("", "/result", "/payload", "/log"):
        problem(daemon.get(f"/tasks/{id}{part}"), 404)
    for action in ("cancel", "retry"):
        problem(daemon.post(f"/tasks/{id}/{action}"), 404)
    problem(daemon.request("DELETE", f"/tasks/{id}"), 404)
    problem(daemon.get(f"/batches/{id}"), 404)
    problem(daemon.post("/tasks", type="noop", after=id), 404)


def test_a_bad_submission_names_its_cause_and_creates_nothing(daemon):
    before = daemon.get("/tasks", limit=1).json["tasks"][:1]
    for query, status, cause in [
        ("", 400, '"type" is missing'),
        ("type=", 400, '"type" is empty'),
        ("type=nope", 404, "nope"),
        ("type=noop&then=nope", 404, "nope"),
        ("type=noop&type=echo", 400, "twice"),
        ("type=noop&prio=1", 400, "priority"),
        ("type=noop&priority=1.5", 400, "priority=1.5"),
        ("type=noop&priority=2147483648", 400, "2147483647"),
        ("type=noop&wait=5", 400, "wait=5"),
        ("type=noop&wait=301s", 400, "5m"),
        ("type=noop&timeout=-1s", 400, "timeout"),
        ("type=bounded&timeout=0", 400, "timeout"),
        ("type=noop&at=2030-01-01T00:00:00", 400, "offset"),
        ("type=noop&at=2030-01-01T00:00:00Z&delay=1s", 400, "only one"),
        ("type=noop&after=", 400, "empty"),
        ("type=noop&after=,", 400, "empty"),
        ("type=noop&key=100%", 400, "%25"),
        ("type=noop&key=a%00b", 400, "NUL"),
        ("type=noop&key=%ff", 400, "UTF-8"),
        ("type=noop&key=" + "k" * 1025, 400, "1024"),
    ]:
        for route in ("/tasks", "/batches"):
            assert cause in problem(daemon.post(f"{route}?{query}", "line"), status), query
    for headers in ({"Idempotency-Key": ""}, {"X-Context-A": "\xff"}, {"X-Context-A": "a" * 5000}):
        problem(daemon.post("/tasks", type="noop", headers=headers), 400)
    assert [task["id"] for task in daemon.get("/tasks", limit=1).json["tasks"]] == [t["id"] for t in before]


def test_options_are_decoded_once_and_an_offset_needs_no_escape(daemon):
    due = datetime.now(timezone(timedelta(hours=2))).replace(microsecond=0) + timedelta(days=1)
    task = daemon.post(f"/tasks?type=noop&at={due.isoformat()}&priority=+3&key=a%26b%2541+c&").json
    assert datetime.fromisoformat(task["dueAt"]) == due
    assert (task["priority"], task["key"]) == (3, "a&b%41 c")


def test_context_headers_follow_the_task_and_no_others_do(daemon):
    headers = {
        "traceparent": "00-ab-cd-01",
        "X-Request-ID": "r=1",
        "X-Context-Tenant": "é".encode(),
        "X-Other": "no",
    }
    assert daemon.run("noop", headers=headers)["context"] == {
        "traceparent": "00-ab-cd-01",
        "x-request-id": "r=1",
        "x-context-tenant": "é",
    }


def test_a_repeated_idempotency_key_gives_the_first_task_or_422(daemon):
    headers = {"Idempotency-Key": os.urandom(8).hex()}
    first = daemon.run("echo", "a", headers=headers)
    assert daemon.submit("echo", "a", headers=headers)["id"] == first["id"]
    problem(daemon.post("/tasks", "b", type="echo", headers=headers), 422)
    assert daemon.request("DELETE", f"/tasks/{first['id']}").status == 204
    assert daemon.submit("echo", "a", headers=headers) == {"id": first["id"], "pruned": True}


def test_a_full_executor_gives_429_with_retry_after(daemon):
    daemon.wait_for_state(daemon.submit("sleep", "600000", executor="tiny"), "RUNNING")
    daemon.submit("bounded")
    refused = daemon.post("/tasks", type="bounded")
    assert "tiny" in problem(refused, 429)
    assert int(refused.headers["Retry-After"]) > 0


def test_a_batch_can_be_followed_and_listed_in_pages(daemon):
    reply = daemon.post("/batches", "a\nb\r\n\nc\nd\ne", type="echo")
    batch = reply.json
    assert (reply.status, batch["accepted"], reply.headers["Location"]) == (202, 5, f"/batches/{batch['id']}")
    assert daemon.get(f"/batches/{batch['id']}", wait="1m").json == {
        "id": batch["id"],
        "total": 5,
        "done": True,
        "states": {"SUCCEEDED": 5},
    }
    assert [daemon.task(id)["result"] for id in batch["tasks"]] == list("abcde")

    listed, cursor = [], ""
    while cursor is not None:
        page = daemon.get(
            "/tasks", batch=batch["id"], state="succeeded,FAILED", type="", limit=2, cursor=cursor
        )
        assert len(page.json["tasks"]) <= 2
        listed += page.json["tasks"]
        cursor = page.json["next"]
    assert [task["id"] for task in listed] == batch["tasks"][::-1]
    assert not any("result" in task or "payload" in task for task in listed)


def test_a_page_holds_at_most_a_thousand(daemon):
    batch = daemon.post("/batches", "x\n" * 1001, type="noop", delay="1h").json["id"]
    page = daemon.get("/tasks", batch=batch, limit=5000).json
    assert len(page["tasks"]) == 1000
    assert len(daemon.get("/tasks", batch=batch, cursor=page["next"]).json["tasks"]) == 1


def test_a_bad_filter_is_refused_and_an_unknown_name_matches_nothing(daemon):
    for query in ("state=DONE", "limit=0", "limit=x", "cursor=x", "batch=x", "colour=red"):
        problem(daemon.get(f"/tasks?{query}"), 400)
    assert daemon.get("/tasks", type="never-heard-of").json == {"tasks": [], "next": None}


def test_changing_many_tasks_needs_a_filter_with_no_empty_part(daemon):
    parent = daemon.submit("noop", delay="1h")["id"]
    batch = daemon.post("/batches", "a\nb\nc", type="noop", after=parent).json["id"]
    for action in ("cancel", "retry"):
        assert "at least one" in problem(daemon.post(f"/tasks/{action}"), 400)
        assert "empty" in problem(daemon.post(f"/tasks/{action}", type="", batch=batch), 400)
        state = "CANCELLED" if action == "retry" else "WAITING"
        assert daemon.post(f"/tasks/{action}", batch=batch, state=state).json == {"count": 3}


def test_types_are_listed_with_their_executors(daemon):
    types = {type["name"]: type for type in daemon.get("/types").json["types"]}
    assert types["bounded"] == {"name": "bounded", "handler": "noop", "executor": "tiny"}
    assert types["echo"]["executor"] == "applicationTaskExecutor"


def test_a_type_that_has_gone_is_no_longer_listed(taskd):
    daemon = taskd("taskd.tasks.brief.handler: noop")
    daemon.run("brief")
    daemon.reconfigure("taskd.tasks.other.handler: noop")
    names = [type["name"] for type in daemon.get("/types").json["types"]]
    assert "other" in names and "brief" not in names


def test_the_router_answers_for_paths_and_methods_that_have_no_route(daemon):
    assert "/openapi.json" in problem(daemon.get("/nowhere"), 404)
    problem(daemon.get("/x" * 100), 404)
    refused = daemon.request("PUT", "/tasks", b"body")
    problem(refused, 405)
    assert set(refused.headers["Allow"].split(", ")) == {"GET", "HEAD", "POST", "OPTIONS"}
    options = daemon.request("OPTIONS", "/tasks")
    assert (options.status, options.headers["Allow"]) == (204, refused.headers["Allow"])
    problem(daemon.get("/tasks/cancel", type="noop"), 405)

    whole, bare = daemon.get("/types"), exchange(daemon, "HEAD", "/types")
    assert (bare.status, bare.body, int(bare.headers["Content-Length"])) == (200, b"", len(whole.body))


def test_an_error_keeps_the_connection_when_no_body_is_left_unread(daemon):
    connection = daemon.connect()
    for path in ("/nowhere", "/tasks?bad=1", "/tasks/nonsense"):
        connection.request("GET", path)
        response = connection.getresponse()
        assert json.load(response)["status"] == response.status
        assert not response.will_close
