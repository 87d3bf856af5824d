"""POST /batches?format=json: a batch whose lines have their own options."""

import base64
import json
import subprocess

import pytest
from harness import TASKD, Daemon
from wire import problem

MAIN = "applicationTaskExecutor"
SIDE = {"taskd.executors.side.core-size": 1}


def send(daemon, *lines, **query):
    """A line that is not a dict goes as it is."""
    texts = (json.dumps(line) if isinstance(line, dict) else line for line in lines)
    body = b"\n".join(text.encode() if isinstance(text, str) else text for text in texts)
    return daemon.post("/batches", body, format="json", **query)


def accepted(daemon, *lines, **query):
    reply = send(daemon, *lines, **query)
    assert reply.status == 202, reply
    return reply.json


def payloads(daemon, ids):
    return [daemon.get(f"/tasks/{id}/payload").body for id in ids]


@pytest.mark.every_store
def test_each_line_has_its_own_options_and_the_query_gives_the_rest(taskd):
    daemon = taskd(SIDE)
    batch = accepted(
        daemon,
        {"payload": "plain"},
        {"type": "noop", "executor": "side", "priority": -7, "key": "own", "timeout": "2s", "then": "echo"},
        {"priority": "9", "at": "2099-01-02T03:04:05+01:00", "on-failure": "noop", "timeout": 0},
        {"delay": 0, "payload": "now", "key": "free"},
        type="echo",
        priority=3,
        key="usual",
        delay="1h",
        timeout="1m",
        headers={"X-Context-Tenant": "north"},
    )
    assert (batch["total"], batch["states"]["SCHEDULED"], batch["states"]["QUEUED"]) == (4, 3, 1)
    tasks = [daemon.task(id) for id in batch["tasks"]]
    shown = ("type", "executor", "priority", "key", "timeoutMs", "then", "onFailure")
    assert [[task.get(name) for name in shown] for task in tasks] == [
        ["echo", MAIN, 3, "usual", 60000, None, None],
        ["noop", "side", -7, "own", 2000, "echo", None],
        ["echo", MAIN, 9, "usual", None, None, "noop"],
        ["echo", MAIN, 3, "free", 60000, None, None],
    ]
    assert all(
        (task["batch"], task["context"]) == (batch["id"], {"x-context-tenant": "north"}) for task in tasks
    )
    assert tasks[2]["dueAt"] == "2099-01-02T02:04:05.000Z"
    assert daemon.wait(tasks[3])["result"] == "now"
    assert [task["id"] for task in daemon.get("/tasks", type="noop").json["tasks"]] == [tasks[1]["id"]]
    assert daemon.post("/tasks/cancel", batch=batch["id"]).json == {"count": 3}
    states = daemon.get(f"/batches/{batch['id']}", wait="1m").json["states"]
    assert (states["CANCELLED"], states["SUCCEEDED"]) == (3, 1)


@pytest.mark.every_store
def test_payloads_arrive_exactly(taskd):
    daemon = taskd()
    text, binary = 'a\0b\r\n\t"\\/\b\f é \u2028 😀 9007199254740993', bytes(range(256))
    blobs = [binary, binary[:1], binary[:2], b"", binary * 400]
    batch = accepted(
        daemon,
        "\ufeff" + json.dumps({"payload": text}) + "\r",
        " \t",
        json.dumps({"payload": text}, ensure_ascii=False),
        "",
        ' { "p\\u0061yload" : "\\/\\u00E9" } ',
        {},
        *({"payloadBase64": base64.b64encode(blob).decode()} for blob in blobs),
        type="echo",
        wait="1m",
    )
    wanted = [text.encode(), text.encode(), "/é".encode(), b"", *blobs]
    assert batch["done"] and batch["states"]["SUCCEEDED"] == len(wanted)
    assert payloads(daemon, batch["tasks"]) == wanted
    assert [daemon.get(f"/tasks/{id}/result").body for id in batch["tasks"]] == wanted


def submit_dependents(daemon):
    """Two parents that wait in a paused executor, and a batch whose lines name them in turn."""
    daemon.post("/actuator/executors/side/pause")
    good, bad = (daemon.submit("echo", "r" * 1000, executor="side")["id"] for _ in range(2))
    earlier = accepted(daemon, {"type": "noop"})["id"]
    lines = [
        {"payload": "own"},
        {"key": "heir"},
        {"after": [bad], "payload": "never"},
        {"after": f"{good},{bad}"},
        {"after": [earlier, good], "payload": "both"},
        {"after": [earlier]},
        {"after": [], "payload": "free"},
    ]
    return bad, accepted(daemon, *lines, type="echo", after=good, headers={"X-Context-A": "b"})["tasks"]


def check_dependents(daemon, bad, ids):
    assert daemon.wait(ids[-1])["result"] == "free"
    assert [daemon.task(id)["state"] for id in ids[:5]] == ["WAITING"] * 5
    daemon.cancel({"id": bad})
    daemon.post("/actuator/executors/side/resume")
    ended = [daemon.wait(id) for id in ids]
    assert [task.get("result", task["state"]) for task in ended] == [
        *("own", "r" * 1000, "CANCELLED", "CANCELLED", "both", "", "free")
    ]
    assert (ended[1]["key"], ended[1]["context"]) == ("heir", {"x-context-a": "b"})


@pytest.mark.every_store
def test_each_line_waits_for_its_own_parents(taskd):
    daemon = taskd(SIDE)
    check_dependents(daemon, *submit_dependents(daemon))


@pytest.mark.both_stores
def test_each_line_keeps_its_parents_through_a_kill(taskd):
    daemon = taskd(SIDE)
    bad, ids = submit_dependents(daemon)
    daemon.kill()
    check_dependents(daemon.start(), bad, ids)


@pytest.mark.every_store
def test_tasks_start_by_priority_and_then_in_the_order_of_their_lines(taskd):
    daemon = taskd(SIDE)
    daemon.post("/actuator/executors/side/pause")
    lines = [
        {"type": "sleep", "payload": str(2 + n % 2), "priority": n % 3, "timeout": f"{n + 1}m"}
        for n in range(9)
    ]
    batch = accepted(daemon, *lines, executor="side")
    daemon.post("/actuator/executors/side/resume")
    starts = [daemon.wait(id)["attempts"][0]["startedAt"] for id in batch["tasks"]]
    assert sorted(range(9), key=starts.__getitem__) == [2, 5, 8, 1, 4, 7, 0, 3, 6]


@pytest.mark.every_store
def test_a_large_batch_keeps_each_line_with_its_options(taskd):
    """It is read off the loop and stored in parts, whose ends fall inside runs of equal lines."""
    daemon = taskd()
    keys = [f"{n // 300 if n < 2100 else n}-{'k' * 200}" for n in range(2500)]
    lines = [{"payload": f"{n:2000}", "key": key} for n, key in enumerate(keys)]
    batch = accepted(daemon, *lines, type="echo", delay="1h")
    listed, cursor = [], ""
    while cursor is not None:
        page = daemon.get("/tasks", batch=batch["id"], cursor=cursor).json
        listed, cursor = listed + page["tasks"], page["next"]
    assert [(task["id"], task["key"]) for task in reversed(listed)] == [
        *zip(batch["tasks"], keys, strict=True)
    ]
    picked = [0, 299, 300, 999, 1000, 1999, 2000, 2499]
    assert [int(payload) for payload in payloads(daemon, [batch["tasks"][n] for n in picked])] == picked


@pytest.mark.every_store
def test_a_repeat_gives_the_first_batch_back(taskd):
    daemon = taskd()
    line, key = json.dumps({"type": "echo", "payload": "a"}), {"Idempotency-Key": "once"}
    first = accepted(daemon, line, line, headers=key)
    again = accepted(daemon, line, line, headers=key)
    assert (again["id"], again["tasks"]) == (first["id"], first["tasks"])
    problem(send(daemon, line, headers=key), 422)
    problem(send(daemon, line, line, headers=key, priority=1), 422)
    assert len(daemon.get("/tasks").json["tasks"]) == 2

    key = {"Idempotency-Key": "format"}
    accepted(daemon, line, type="echo", headers=key)
    problem(daemon.post("/batches", line, type="echo", headers=key), 422)


@pytest.fixture(scope="module")
def refusing(tmp_path_factory):
    config = {
        "taskd.limits": {"payload-size": "64KB", "batch-size": 5},
        "taskd.executors.scratch.durable": False,
        "taskd.tasks.slow": {"handler": "noop", "timeout": "1m"},
        "taskd.security.trust-local": True,
        "taskd.security.tokens.shop": {
            "secret": "shop-secret-0123456789",
            "role": "app",
            "types": ["echo", "slow"],
        },
    }
    daemon = Daemon(tmp_path_factory.mktemp("json"), config).start()
    yield daemon
    assert daemon.finish() == 0, daemon.log


def check_refused(daemon, line, status, cause, **query):
    detail = problem(send(daemon, {"type": "echo"}, "", line, {"type": "echo"}, **query), status)
    assert detail.startswith("line 3: ") and cause in detail
    assert daemon.get("/tasks").json["tasks"] == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("hello", "not a JSON object"),
        ('[{"payload":"a"}]', "jq -c '.[]'"),
        ("{", "whole on one line"),
        ('{"payload":"a', "closing quote"),
        ('{"payload":"é"} x', "column 17"),
        ("{}{}", "the line to end"),
        ('{"payload":"a",}', "double quotes"),
        ("{'payload':'a'}", "double quotes"),
        ('{"payload" "a"}', "colon"),
        ('{"payload":"a" "key":"b"}', "comma"),
        ('{"payload":"a\tb"}', "control character"),
        ('{"payload":"C:\\dir"}', "escape"),
        ('{"payload":"\\uZZZZ"}', "hexadecimal"),
        ('{"payload":"\\ud83d"}', "surrogate"),
        ('{"payload":"\\ud83d\\u0041"}', "surrogate"),
        ('{"payload":"\\ude00"}', "surrogate"),
        (b'{"payload":"caf\xe9"}', "byte 16 is not UTF-8"),
        (b"{}\0x", "NUL"),
        ('{"Payload":"a"}', 'no member "Payload"'),
        ('{"onFailure":"echo"}', "on-failure"),
        ('{"key\\u0000x":"a"}', 'no member "key\\u0000x"'),
        ('{"wait":"1s"}', "in the query"),
        ('{"key":"a","key":"a"}', '"key" is given twice'),
        ('{"payload":"a","payload":"b"}', '"payload" is given twice'),
        ('{"payload":"a","payloadBase64":"YQ=="}', "both"),
        ('{"payload":{"id":1}}', "tojson"),
        ('{"payload":17}', "must be a string"),
        ('{"payload":null}', "leave it out"),
        ('{"payloadBase64":1}', "a string"),
        *(
            (json.dumps({"payloadBase64": text}), "not Base64")
            for text in ["YQ", "Y===", "YQ==YQ==", "-_-_", "YQ=\n"]
        ),
        ('{"type":1}', '"type" must be a string'),
        ('{"key":17}', '"key" must be a string'),
        ('{"key":null}', "leave it out"),
        ('{"key":""}', "empty"),
        ('{"key":"a\\u0000b"}', "\\u0000"),
        (json.dumps({"key": "k" * 1025}), "1024 bytes"),
        ('{"priority":true}', "or a number"),
        ('{"priority":01}', "leading zero"),
        *((f'{{"priority":{n}}}', "whole number") for n in ["1.5", "1.", "1e2", "-", "2147483648", '"high"']),
        ('{"delay":5}', "delay=5"),
        ('{"delay":"1s","at":"2099-01-01T00:00:00Z"}', "give only one"),
        ('{"after":[1]}', "a string"),
        ('{"after":[""]}', "empty"),
        ('{"executor":"absent"}', "no executor"),
        ('{"executor":"scratch"}', f"scratch is memory-only, but line 1 goes to {MAIN}, which is durable"),
        ('{"type":"slow","timeout":0}', "cannot lift"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_a_bad_line_refuses_the_batch_by_its_number(refusing, line, cause):
    check_refused(refusing, line, 400, cause, type="echo")


def test_what_is_missing_or_too_large_is_named_by_its_line(refusing):
    gone = refusing.run("echo")["id"]
    refusing.request("DELETE", f"/tasks/{gone}")
    check_refused(refusing, {}, 400, 'no "type"')
    check_refused(refusing, {"type": "absent"}, 404, "absent")
    check_refused(refusing, {"type": "echo", "then": "absent"}, 404, "then: ")
    check_refused(refusing, {"type": "echo", "after": [gone]}, 404, gone)
    check_refused(refusing, {"type": "echo", "after": [gone] * 6}, 413, "more than 5 ids")
    check_refused(refusing, {"type": "echo", "payload": "x" * 65537}, 413, "payload-size")
    assert "batch-size" in problem(send(refusing, *[{}] * 6, type="echo"), 413)
    assert "JSON object on each line" in problem(send(refusing, " "), 400)
    assert "lines, json" in problem(refusing.post("/batches", "a", type="echo", format="csv"), 400)
    assert '"type" is missing' in problem(refusing.post("/batches", "a"), 400)


def test_the_rules_of_a_token_hold_for_each_line(refusing):
    shop = {"Authorization": "Bearer shop-secret-0123456789"}
    for line, cause in [
        ({"type": "noop"}, "tokens.shop.types"),
        ({"type": "absent"}, "tokens.shop.types"),
        ({"type": "echo", "then": "noop"}, "noop"),
        ({"type": "echo", "on-failure": "noop"}, "noop"),
        ({"type": "echo", "executor": MAIN}, "executor"),
        ({"type": "slow", "timeout": "61s"}, "1m or less"),
        ({"type": "slow", "timeout": 0}, "1m or less"),
    ]:
        check_refused(refusing, line, 403, cause, headers=shop)
    check_refused(refusing, {"type": "slow"}, 403, "1m or less", headers=shop, timeout="1h")

    other = refusing.run("echo")["id"]
    assert "line 1: after: " in problem(send(refusing, {"type": "echo", "after": other}, headers=shop), 404)
    (own,) = accepted(refusing, {"type": "slow", "timeout": "1m"}, headers=shop, wait="1m")["tasks"]
    assert refusing.task(own, headers=shop)["owner"] == "shop"
    for id in (other, own):
        refusing.request("DELETE", f"/tasks/{id}")


def test_the_command_line_sends_it(taskd):
    daemon = taskd()

    def submit(text, *words):
        command = [TASKD, "submit", "--url", daemon.url, "--format", "json", "--wait", *words]
        return subprocess.run(command, input=text, text=True, capture_output=True, check=False)

    assert (
        submit('{"type":"echo","payload":"a"}\n{"type":"echo","payloadBase64":"Yg=="}\n').stdout == "a\nb\n"
    )
    assert submit('{"payload":"c"}\n{"type":"noop"}\n', "echo").stdout == "c\n\n"
    refused = submit('{"payload":"c"}\n{"payload":1}\n', "echo")
    assert refused.returncode and "line 2: " in refused.stderr
