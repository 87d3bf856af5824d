"""What a stop does with submissions, with connected clients and with long tasks."""

import shutil
import signal
import socket
from urllib.parse import urlsplit

import harness
import pytest
from gate import LONG, batch, finish_batch, hold
from harness import BUILD, PATIENCE, until
from plugin_kit import start
from scheduling import put, shown

pytestmark = pytest.mark.both_stores

# Ends once the file that its payload names exists.
GATED = {
    "handler": "exec",
    "settings.command": ["sh", "-c", 'until [ -e "$1" ]; do sleep 0.02; done', "sh"],
    "settings.payload-as": "argument",
}
BACKUP = {"taskd.tasks.backup": {**GATED, "await-termination-period": "1h"}}


def readiness(daemon):
    return daemon.get("/actuator/health/readiness").status


def outcomes(record):
    return [attempt["outcome"] for attempt in record["attempts"]]


def has_not_started(daemon, task):
    """In a cluster it is queued, for any other node."""
    record = daemon.task(task)
    return record["state"] in ("WAITING", "QUEUED") and not record["attempts"]


def running(daemon, type, payload):
    task = daemon.submit(type, str(payload))
    return until(lambda: any("thread" in attempt for attempt in daemon.task(task)["attempts"]) and task)


def begin_to_wait(daemon):
    daemon.process.send_signal(signal.SIGTERM)
    until(lambda: "other work goes on" in daemon.log)


@pytest.mark.parametrize("policy", ["abort", "discard", "discard-oldest"])
def test_durable_submissions_are_stored_during_a_stop_and_no_policy_judges_them(taskd, policy):
    pool = {"core-size": 1, "max-size": 1, "queue-capacity": 1, "rejection-policy": policy}
    daemon = taskd(
        {
            "taskd.executors.small": {**pool, "await-termination": True},
            "taskd.executors.memory.durable": False,
        }
    )
    held = hold(daemon)
    daemon.process.send_signal(signal.SIGTERM)
    until(lambda: readiness(daemon) == 503)
    replies = [daemon.post("/tasks", type="noop", executor="small") for _ in range(5)]
    assert [reply.status for reply in replies] == [202] * 5
    lines = batch(daemon, "echo", range(3))
    assert daemon.post("/tasks", type="noop", executor="memory").status == 503
    assert has_not_started(daemon, replies[0].json)
    daemon.post(f"/tasks/{held['id']}/cancel")
    assert daemon.process.wait(PATIENCE) == 0

    daemon.start()
    assert [outcomes(daemon.wait(reply.json)) for reply in replies] == [["SUCCEEDED"]] * 5
    assert finish_batch(daemon, lines)["SUCCEEDED"] == 3


def test_a_long_task_runs_to_its_end_while_all_other_work_goes_on(taskd, tmp_path):
    daemon = taskd(
        {
            **BACKUP,
            "taskd.executors.applicationTaskExecutor.await-termination-period": "0s",
            "taskd.executors.memory.durable": False,
            "taskd.tasks.tick": {"handler": "noop", "fixed-delay": "20ms"},
        }
    )
    first = running(daemon, "backup", tmp_path / "gate")
    begin_to_wait(daemon)
    second = daemon.submit("backup", "/")
    assert daemon.run("echo", "hi")["result"] == "hi"
    assert daemon.run("echo", "hi", executor="memory")["result"] == "hi"
    assert daemon.post("/tasks", "/", type="backup", executor="memory").status == 503
    latest = daemon.get("/tasks", type="tick", limit=1).json["tasks"]
    until(lambda: daemon.get("/tasks", type="tick", limit=1).json["tasks"][0]["id"] > latest[0]["id"])
    assert readiness(daemon) == 200
    assert daemon.task(first)["state"] == "RUNNING" and has_not_started(daemon, second)

    (tmp_path / "gate").touch()
    assert daemon.process.wait(PATIENCE) == 0
    daemon.start()
    assert [outcomes(daemon.wait(task)) for task in (first, second)] == [["SUCCEEDED"]] * 2


def test_children_of_a_running_task_start_although_their_type_is_held_back(taskd, tmp_path):
    period = {"await-termination-period": "1h"}
    types = {"taskd.tasks.parent": {"handler": "call"}, "taskd.tasks.child": {"handler": "echo", **period}}
    daemon = start(taskd, "probe", config={**BACKUP, **types})
    running(daemon, "backup", tmp_path / "gate")
    begin_to_wait(daemon)
    stranger = daemon.submit("child")
    assert daemon.run("parent", "child hello")["result"] == "hello"
    assert has_not_started(daemon, stranger)


@pytest.mark.parametrize(
    ("period", "signals"),
    [("200ms", []), ("0s", []), ("1h", [signal.SIGINT]), ("1h", [signal.SIGPWR])],
    ids=["its period", "no period", "a second signal", "a shutdown"],
)
def test_what_ends_the_wait_for_a_long_task(taskd, period, signals):
    executors_period = "0s" if signal.SIGPWR in signals else "1h"
    daemon = taskd(
        {
            "taskd.tasks.backup": {"handler": "sleep", "await-termination-period": period},
            "taskd.executors.applicationTaskExecutor.await-termination-period": executors_period,
        }
    )
    task = running(daemon, "backup", LONG)
    daemon.process.send_signal(signal.SIGTERM)
    for number in signals:
        until(lambda: "other work goes on" in daemon.log)
        daemon.process.send_signal(number)
    assert daemon.process.wait(PATIENCE) == 0
    assert outcomes(daemon.start().task(task))[0] == "INTERRUPTED"


def test_a_reload_can_shorten_the_wait(taskd, tmp_path):
    daemon = taskd(BACKUP)
    running(daemon, "backup", tmp_path / "gate")
    begin_to_wait(daemon)
    daemon.write_config({"taskd.tasks.backup": {**GATED, "await-termination-period": "1ms"}})
    assert daemon.process.wait(PATIENCE) == 0


def test_a_submission_that_is_on_its_way_when_the_port_closes_is_stored(taskd):
    daemon = taskd(env={"INVOCATION_ID": "1"})
    address = ("127.0.0.1", urlsplit(daemon.url).port)
    with socket.create_connection(address, PATIENCE) as client:
        client.sendall(
            b"POST /tasks?type=echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n"
            b"Expect: 100-continue\r\n\r\n"
        )
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        daemon.process.send_signal(signal.SIGTERM)

        def refuses():
            with socket.socket() as probe:
                return probe.connect_ex(address) != 0

        until(refuses)
        client.sendall(b"hi")
        reply = client.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 202") and b"Connection: close" in reply
    assert daemon.process.wait(PATIENCE) == 0
    [task] = daemon.start().get("/tasks").json["tasks"]
    assert daemon.wait(task)["result"] == "hi"


@pytest.mark.sqlite_only
def test_a_daemon_keeps_its_own_host_program_and_sdk_through_an_upgrade(taskd, tmp_path, monkeypatch):
    home = tmp_path / "installed"
    shutil.copytree(BUILD / "plugins", home / "plugins")
    shutil.copytree(BUILD / "own-sdk", home / "own-sdk", ignore=shutil.ignore_patterns("node_modules"))
    for name in ("taskd", "taskd-host"):
        shutil.copy(BUILD / name, home)
    monkeypatch.setattr(harness, "TASKD", home / "taskd")
    daemon = taskd()
    (home / "taskd-host").unlink()
    shutil.copy("/bin/false", home / "taskd-host")
    (home / "own-sdk/python/taskd/__init__.py").write_text("raise SystemExit(1)")
    (daemon.plugins / "shop_tasks.py").write_text("import taskd\n@taskd.task\ndef double(n): return 2 * n\n")
    until(lambda: daemon.post("/tasks", "21", type="double", wait="30s").json.get("result") == "42")
    held = [hold(daemon) for _ in range(3)]
    assert daemon.run("echo", "hi")["result"] == "hi"
    assert [daemon.task(task)["state"] for task in held] == ["RUNNING"] * 3


def test_a_retry_by_hand_during_the_last_drain_is_stored_if_the_task_is_durable(taskd):
    daemon = taskd({"taskd.executors.memory.durable": False})
    stored, in_memory = daemon.run("fail"), daemon.run("fail", executor="memory")
    held = hold(daemon)
    daemon.process.send_signal(signal.SIGTERM)
    until(lambda: readiness(daemon) == 503)
    assert daemon.post(f"/tasks/{stored['id']}/retry").status == 200
    assert daemon.post(f"/tasks/{in_memory['id']}/retry").status == 503
    assert outcomes(daemon.task(stored)) == ["FAILED"]
    daemon.post(f"/tasks/{held['id']}/cancel")
    assert daemon.process.wait(PATIENCE) == 0
    assert outcomes(daemon.start().wait(stored)) == ["FAILED"] * 2


def test_a_time_that_comes_during_the_last_drain_is_not_missed(taskd):
    daemon = taskd()
    held = hold(daemon)
    daemon.process.send_signal(signal.SIGTERM)
    until(lambda: readiness(daemon) == 503)
    put(daemon, "nightly", type="noop", fixed_rate="1d", initial_delay="50ms", missed="skip")
    run = until(lambda: shown(daemon, "nightly")["last"])
    assert has_not_started(daemon, run)
    daemon.post(f"/tasks/{held['id']}/cancel")
    assert daemon.process.wait(PATIENCE) == 0
    assert outcomes(daemon.start().wait(run)) == ["SUCCEEDED"]
    after = shown(daemon, "nightly")
    assert (len(after["runs"]), after["skipped"]) == (1, 0)
