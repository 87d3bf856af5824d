"""Durable steps through plugin.h: in each isolation, and under `taskd try`."""

import subprocess

import pytest
from harness import TASKD, until
from plugin_kit import ISOLATIONS, build, log_of, outcomes, put, start

BEFORE_THE_SIGNAL = b"a\0b|\xff\n1|FAILEDa bad item"


def result_of(daemon, task):
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]
    return daemon.get(f"/tasks/{task['id']}/result").body


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_workflow_in_c(taskd, isolation):
    limits = {"taskd.limits.result-size": "200KB", "taskd.task-defaults.retry.max-attempts": 3}
    daemon = start(taskd, "workflow", isolation, limits)
    task = daemon.submit("workflow")
    until(lambda: daemon.task(task).get("awaitsSignal") == "go")
    assert daemon.post(f"/tasks/{task['id']}/signals/go", "yes").status == 204
    assert result_of(daemon, task) == BEFORE_THE_SIGNAL + b"yes"
    assert log_of(daemon, task) == b"first\n"
    children = daemon.get("/tasks", type="reverse").json["tasks"]
    assert [(child["parent"], child["priority"]) for child in children] == [(task["id"], 7)] * 3
    assert result_of(daemon, daemon.submit("workflow", "1")) == BEFORE_THE_SIGNAL + b"none"

    for value in b"", bytes(range(256)) * 800:
        assert result_of(daemon, daemon.submit("keep-payload", value)) == value
    for type, payload, error in [
        ("keep-payload", bytes(200 * 1024 + 1), "result-size"),
        ("twice", "name", "twice"),
        ("twice", b"\xff", "UTF-8"),
        ("twice", "x" * 100_000, "UTF-8"),
    ]:
        record = daemon.run(type, payload)
        assert outcomes(record) == ["FAILED"] and error in record["error"]


def test_try_replays_the_steps_and_skips_the_waits(tmp_path):
    plugin = put(tmp_path, "workflow", build("workflow.c"))

    def attempt(payload, *options):
        command = [TASKD, "try", plugin, "workflow", *options]
        done = subprocess.run(command, input=payload, capture_output=True, timeout=60)
        assert done.stderr.count(b"first\n") == 1
        return done.returncode, done.stdout, done.stderr.decode()

    assert attempt(b"", "--signal=gone=1", "--signal=go=a=b")[:2] == (0, BEFORE_THE_SIGNAL + b"a=b")
    code, result, log = attempt(b"86400000")
    assert (code, result) == (0, BEFORE_THE_SIGNAL + b"none") and "skipping 1d, to the time-out" in log
    code, result, log = attempt(b"")
    assert (code, result) == (1, b"") and "--signal 'go=VALUE'" in log
