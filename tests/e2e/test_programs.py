"""The conformance suite: what holds for the protocol's example, and for a program written with each SDK.

Each SDK's conformance program offers the same handlers. Python's is the shortest to read.
"""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import pytest
from harness import ROOT, TASKD, until
from plugin_kit import begin, descendants, is_alive, log_of, outcomes, result, status, threads
from program_kit import PROGRAMS, call, reload_plugin


@pytest.fixture(params=PROGRAMS)
def program(request):
    return PROGRAMS[request.param].require()


@pytest.fixture(params=["python", "node", "java"])
def sdk(request):
    return PROGRAMS[request.param].require()


def instant(text):
    return datetime.fromisoformat(text.rstrip("Z"))


def send(daemon, type, options=None, /, **payload):
    return daemon.submit(type, json.dumps(payload), **(options or {}))


def finish(daemon, type, options=None, /, **payload):
    return daemon.wait(send(daemon, type, options, **payload))


def at_gate(daemon, path):
    return begin(daemon, "gate", json.dumps({"path": str(path)}))


def test_the_example_is_short_and_is_the_one_in_the_manual():
    text = PROGRAMS["example"].file.read_text()
    assert text.count("\n") < 60 and text in (ROOT / "docs/protocol.md").read_text()


def test_bytes_errors_and_logs_pass_unchanged(taskd, program):
    daemon = program.start(taskd)
    record = daemon.run("shout", "hello")
    assert record["result"] == "HELLO!" and log_of(daemon, record) == b"attempt 1\n"
    assert record["attempts"][0]["plugin"].startswith(program.name + "@")
    for payload in bytes(range(256)), bytes(range(256)) * 8000, b"\ndone 0\n":
        task = daemon.run("shout", payload)
        assert daemon.get(f"/tasks/{task['id']}/result").body == payload.upper() + b"!"
    record = daemon.run("shout")
    assert outcomes(record) == ["FAILED"] and "there is nothing to shout" in record["error"]
    assert status(daemon, program.name)["hostRestarts"] == 0


def test_replacement_under_load_fails_no_task_and_leaves_nothing(taskd, program):
    daemon = program.start(taskd, threads(3))
    reloading = True

    def keep_busy():
        count = 0
        while reloading or not count:
            assert outcomes(daemon.run("shout", "x")) == ["SUCCEEDED"]
            count += 1

    earlier = set(descendants(daemon.pid))
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_busy) for _ in range(3)]
        replies = [reload_plugin(daemon, program.name).status for _ in range(3)]
        reloading = False
        for client in clients:
            client.result()
    assert replies == [200] * 3
    until(lambda: status(daemon, program.name)["hosts"] == 1)
    assert not earlier <= set(descendants(daemon.pid))
    processes = descendants(daemon.pid)
    daemon.kill()
    until(lambda: not any(map(is_alive, processes)))


def test_try_needs_no_daemon(program, tmp_path):
    (tmp_path / "try.yml").write_text(json.dumps(program.keys()))
    plugin = program.name if program.command else program.file

    def attempt(*arguments, payload=b""):
        command = [TASKD, "try", "--config=try.yml", plugin, *arguments]
        done = subprocess.run(command, input=payload, capture_output=True, cwd=tmp_path, timeout=60)
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    code, output, log = attempt("shout", payload=b"hi")
    assert (code, output) == (0, "HI!") and "attempt 1\n" in log
    code, _, error = attempt("whisper")
    assert code == 2 and "\nshout\n" in error
    if program is not PROGRAMS["example"]:
        assert attempt("fib", payload=b'{"n": 4}')[:2] == (0, "3")
        seen = json.loads(attempt("describe", "a=${b}", "--key=k")[1])
        assert (seen["settings"], seen["pluginSettings"], seen["key"]) == ({"a": "${b}"}, {"a": "${b}"}, "k")


def test_a_handler_sees_its_task_and_its_configuration(taskd, sdk, tmp_path):
    types = {"taskd.tasks.named": {"handler": "describe", "settings": {"size": 'é"\n', "hosts": ["a", "b"]}}}
    own = {"settings": {"db.user": "c"}, "env": {"CONFORMANCE": "yes"}, "directory": str(tmp_path.parent)}
    daemon = sdk.start(taskd, types, **own)
    record = daemon.run("named", key="k 1", headers={"X-Context-Tenant": "acme"})
    seen = json.loads(record["result"])
    assert seen.pop("pid") in descendants(daemon.pid)
    assert seen == {
        "id": record["id"],
        "type": "named",
        "attempt": 1,
        "key": "k 1",
        "settings": {"size": 'é"\n', "hosts[0]": "a", "hosts[1]": "b"},
        "pluginSettings": {"db.user": "c"},
        "context": {"x-context-tenant": "acme"},
        "cwd": str(tmp_path.parent),
        "env": "yes",
    }
    plain = call(daemon, "describe")
    assert (plain["key"], plain["settings"], plain["context"]) == (None, {}, {})
    assert status(daemon, sdk.name)["isolation"] == ("plugin" if sdk.shares else "worker")


def test_values_and_failures(taskd, sdk):
    daemon = sdk.start(taskd, {"taskd.task-defaults.retry": {"max-attempts": 3, "delay": "1ms"}})
    value = {"text": 'é"\\\n\0😀', "list": [1, -2.5, None, True], "largest": 2**53 - 1}
    assert call(daemon, "echo", {"value": value}) == value
    assert call(daemon, "add", {"a": 2, "b": 40}) == 42

    failed = finish(daemon, "fail", message="out of ink")
    assert outcomes(failed) == ["FAILED"] * 3 and "out of ink" in failed["error"]
    assert b"conformance" in log_of(daemon, failed).lower()  # a stack trace
    refused = finish(daemon, "give-up", message="no such order")
    assert outcomes(refused) == ["FAILED"] and "no such order" in refused["error"]
    waiting = send(daemon, "retry-in", ms=3_600_000)
    record = until(
        lambda: (now := daemon.task(waiting)).get("attempts") and now["state"] != "RUNNING" and now
    )
    assert record["dueAt"][:13] > record["submittedAt"][:13]
    assert call(daemon, "retry-in", {"ms": 1}) == 2

    garbled = daemon.run("add", "secret, and no JSON")
    assert outcomes(garbled) == ["FAILED"] and "JSON" in garbled["error"] and "secret" not in garbled["error"]
    unencodable = daemon.run("unencodable")
    assert unencodable["state"] == "FAILED" and "result" in unencodable["error"]
    assert status(daemon, sdk.name)["hostRestarts"] == 0


def test_a_result_over_the_limit_fails_only_its_task(taskd, sdk):
    daemon = sdk.start(taskd, {"taskd.limits.result-size": "1KB", "taskd.limits.payload-size": "1KB"})
    assert "taskd.limits.result-size" in finish(daemon, "bulk", bytes=3_000_000)["error"]
    assert call(daemon, "bulk", {"bytes": 1022}) == "x" * 1022


def test_declared_keys_lie_between_the_types_and_the_defaults(taskd, sdk):
    config = {
        "taskd.task-defaults.retry.max-attempts": 5,
        "taskd.tasks.alias.handler": "declared",
        "taskd.tasks.insistent": {"handler": "declared", "retry.max-attempts": 3},
    }
    daemon = sdk.start(taskd, config)
    attempts = {type: len(daemon.run(type)["attempts"]) for type in ["declared", "alias", "insistent"]}
    assert attempts == {"declared": 2, "alias": 2, "insistent": 3}


def test_logs_progress_and_reason_show_while_it_runs(taskd, sdk, tmp_path):
    daemon = sdk.start(taskd)
    task = at_gate(daemon, tmp_path / "gate")
    until(lambda: "reason" in (now := daemon.task(task)) and "progress" in now)
    record = daemon.task(task)
    assert (record["progress"], record["reason"]) == (0.5, "waiting for the gate")
    chatter = finish(daemon, "chatter", text="done 0")
    assert b"logged done 0" in log_of(daemon, chatter)
    assert log_of(daemon, chatter).startswith(b"done 0\n") or "done 0\n" in daemon.log
    assert log_of(daemon, task) == b"at the gate\n"
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]


def test_a_cancel_and_a_time_out_reach_the_handler(taskd, sdk, tmp_path):
    daemon = sdk.start(taskd, {"taskd.task-defaults.kill-after": "1h"})
    assert outcomes(daemon.wait(daemon.cancel(at_gate(daemon, tmp_path / "gate")))) == ["CANCELLED"]
    assert outcomes(finish(daemon, "gate", {"timeout": "50ms"}, path=str(tmp_path / "gate"))) == ["TIMED_OUT"]
    assert call(daemon, "add", {"a": 1, "b": 1}) == 2


@pytest.mark.parametrize("isolation", ["auto", "worker"])
def test_work_that_will_not_stop_is_killed(taskd, sdk, isolation, tmp_path):
    daemon = sdk.start(taskd, {"taskd.tasks.spin.kill-after": "10ms"}, isolation=isolation)
    mark = tmp_path / "pid"
    task = send(daemon, "spin", path=str(mark))
    pid = int(until(lambda: mark.exists() and mark.read_text()))
    bystander = send(daemon, "add", a=1, b=1)
    assert outcomes(daemon.wait(daemon.cancel(task))) == ["CANCELLED"]
    assert not is_alive(pid)
    assert outcomes(daemon.wait(bystander)) == ["SUCCEEDED"]


@pytest.mark.parametrize("isolation", ["plugin", "worker"])
def test_a_crash_fails_only_its_own_task(taskd, sdk, isolation, tmp_path):
    daemon = sdk.start(taskd, isolation=isolation)
    neighbour = at_gate(daemon, tmp_path / "gate")
    crashed = daemon.run("crash")
    assert crashed["state"] == "FAILED" and ("status 3" in crashed["error"] or "SIGKILL" in crashed["error"])
    (tmp_path / "gate").touch()
    expected = ["SUCCEEDED"] if isolation == "worker" else ["INTERRUPTED", "SUCCEEDED"]
    assert outcomes(daemon.wait(neighbour)) == expected
    assert status(daemon, sdk.name)["hostRestarts"] >= 1


def test_an_idle_process_that_dies_costs_no_attempt(taskd, sdk):
    daemon = sdk.start(taskd, threads(1))
    pid = call(daemon, "describe")["pid"]
    os.kill(pid, signal.SIGKILL)
    until(lambda: not is_alive(pid))
    assert outcomes(daemon.run("describe")) == ["SUCCEEDED"]


def test_a_process_over_max_memory_is_replaced_between_tasks(taskd, sdk):
    daemon = sdk.start(taskd, threads(1), **{"max-memory": "180MB"})
    pid = call(daemon, "hoard", {"megabytes": 1})
    assert call(daemon, "hoard", {"megabytes": 180}) == pid
    assert call(daemon, "hoard", {"megabytes": 1}) != pid
    until(lambda: not is_alive(pid))


def test_a_running_task_finishes_on_the_old_code(taskd, sdk, tmp_path):
    daemon = sdk.start(taskd)
    task = at_gate(daemon, tmp_path / "gate")
    assert reload_plugin(daemon, sdk.name).status == 200
    fresh = call(daemon, "describe")["pid"]
    (tmp_path / "gate").touch()
    old = int(daemon.wait(task)["result"])
    assert old != fresh and outcomes(daemon.task(task)) == ["SUCCEEDED"]
    until(lambda: not is_alive(old))


def test_children_take_options_and_cannot_deadlock(taskd, sdk):
    daemon = sdk.start(taskd, threads(1))
    assert result(daemon, "fib", '{"n": 5}') == "5"

    options = {"delay": "200ms", "priority": 7, "key": "child"}
    answer = call(daemon, "delegate", {"type": "describe", "payload": {}, "options": options})
    child = daemon.task(answer["id"])
    assert (child["priority"], child["key"]) == (7, "child")
    waited = instant(child["attempts"][0]["startedAt"]) - instant(child["submittedAt"])
    assert waited >= timedelta(milliseconds=200)
    assert answer["result"]["context"] == {"x-context-via": "delegate"}

    twin = daemon.submit("describe", unique="u", delay="1h")
    answer = call(daemon, "delegate", {"type": "describe", "payload": {}, "options": {"unique": "u"}})
    assert answer == {"id": twin["id"], "result": "duplicate"}

    assert "no type" in finish(daemon, "delegate", type="missing", payload={})["error"]
    assert "out of ink" in finish(daemon, "delegate", type="fail", payload={"message": "out of ink"})["error"]


def test_cancelling_a_parent_cancels_its_child(taskd, sdk, tmp_path):
    daemon = sdk.start(taskd, {"taskd.task-defaults.kill-after": "1h"})
    parent = send(daemon, "delegate", type="gate", payload={"path": str(tmp_path / "gate")})
    child = until(lambda: daemon.get("/tasks", type="gate").json["tasks"])[0]
    assert daemon.wait(daemon.cancel(parent))["state"] == "CANCELLED"
    assert daemon.wait(child)["state"] == "CANCELLED"
