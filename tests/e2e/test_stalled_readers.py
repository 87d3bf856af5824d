"""Whoever reads the daemon's log or its notifications may stop reading, and the daemon goes on."""

import json
import os
import re
import select
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import PATIENCE, TASKD, until
from plugin_kit import build, put, result


def launch(daemon, log, env):
    """Unlike Daemon.start, it reads nothing."""
    daemon.log_file.touch()
    command = [TASKD, "serve", "--server.port=0"]
    daemon.process = subprocess.Popen(command, cwd=daemon.folder, env=os.environ | env, stderr=log)
    record = daemon.state_dir / "daemon.json"
    daemon.url = json.loads(until(lambda: record.exists() and record.read_text()))["url"]


@pytest.fixture
def pipe():
    ends = os.pipe()
    yield ends
    for end in ends:
        os.close(end)


def test_a_manager_that_reads_no_notifications_holds_up_neither_reloads_nor_the_stop(taskd):
    daemon = taskd(start=False)
    name = f"taskd-test-{uuid.uuid4()}"
    queue_length = int(Path("/proc/sys/net/unix/max_dgram_qlen").read_text())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, daemon.log_file.open("ab") as log:
        manager.bind(f"\0{name}")
        launch(daemon, log, {"NOTIFY_SOCKET": f"@{name}"})
        for _ in range(min(queue_length, 600) + 5):
            assert daemon.post("/actuator/refresh").status == 200
        assert daemon.stop() == 0


def test_a_plugin_that_fills_the_logs_pipe_holds_up_only_itself(taskd, pipe):
    daemon = taskd(start=False)
    launch(daemon, pipe[1], {})
    put(daemon.plugins, "loud", build("small.c", '-DAT_LOAD=while (write(1, "noise", 5) > 0)'))
    until(lambda: not select.select([], [pipe[1]], [], 0)[1])
    daemon.reconfigure({"spring.task.execution.pool.core-size": 3})
    assert result(daemon, "echo", "heard") == "heard"
    assert daemon.stop() == 0


@pytest.mark.parametrize("blocking", [True, False])
def test_each_line_of_an_unread_log_comes_late_or_is_counted(taskd, pipe, blocking):
    changes = 400
    daemon = taskd(start=False)
    os.set_blocking(pipe[1], blocking)
    launch(daemon, pipe[1], {})
    for _ in range(changes):  # each is logged with its address
        assert daemon.post("/actuator/loggers/other", "{}", padding="x" * 3900).status == 204

    log = b""
    while not (loss := re.search(rb"(\d+) lines of this log were dropped", log[-200:])):
        assert select.select([pipe[0]], [], [], PATIENCE)[0]
        log += os.read(pipe[0], 1 << 20)
    assert 1 << 20 < len(log) < 2 << 20
    assert all(line.startswith(b"20") for line in log.splitlines())
    assert log.count(b"taskd.audit") + int(loss[1]) == changes
