"""By default each running task has a process of its own."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from accidents import CONFIG, assert_nothing_repeated, run_accidents
from harness import until
from plugin_kit import (
    begin,
    descendants,
    exists,
    is_alive,
    log_of,
    outcomes,
    result,
    start,
    status,
    threads,
)


def run_all(daemon, type, payload, count):
    batch = daemon.post("/batches", f"{payload}\n" * count, type=type).json
    assert daemon.get(f"/batches/{batch['id']}", wait="60s").json["states"]["SUCCEEDED"] == count


@pytest.mark.every_store
def test_no_accident_repeats_a_neighbour(taskd, tmp_path):
    daemon = start(taskd, "rogue", None, CONFIG)
    assert_nothing_repeated(18, *run_accidents(daemon, tmp_path, 18))


def test_what_a_task_prints_is_in_its_own_log_in_order_and_in_the_daemons(taskd):
    daemon = start(taskd, "rogue", None, threads(2))
    tasks = [(daemon.submit("print", f"<{number}>"), daemon.submit("pid")) for number in range(50)]
    for number, (talker, quiet) in enumerate(tasks):
        expected = "out {0}\nlog {0}\nerr {0}\nunfinished {0}".format(f"<{number}>")
        assert log_of(daemon, daemon.wait(talker)).decode() == expected
        assert log_of(daemon, daemon.wait(quiet)) == b""
        assert [daemon.log.count(f"{way} <{number}>") for way in ["out", "err", "unfinished"]] == [1, 1, 1]


@pytest.mark.parametrize("how, words", [("assert", "Assertion `!is(task"), ("last-words", "last words")])
def test_what_a_task_prints_as_it_dies_is_kept(taskd, how, words):
    daemon = start(taskd, "rogue", None)
    for _ in range(20):
        log = log_of(daemon, daemon.run("crash", how)).decode()
        assert log.startswith("about to crash\n") and words in log
    until(lambda: daemon.log.count(words) >= 20)


def test_what_a_tasks_processes_print_shows_while_it_runs_and_is_bounded(taskd, tmp_path):
    daemon = start(taskd, "rogue", None, {"taskd.limits.log-size": "4KB"})
    script = f"echo begun >/dev/stderr; until test -e {tmp_path}/gate; do sleep 0.01; done; seq 100000"
    task = begin(daemon, "script", script)
    assert log_of(daemon, task) == b"begun\n"
    (tmp_path / "gate").touch()
    log = log_of(daemon, daemon.wait(task))
    assert log.startswith(b"begun\n1\n") and log.endswith(b"\n100000\n") and len(log) <= 4096


def test_a_shared_host_prints_only_to_the_daemons_log(taskd):
    daemon = start(taskd, "rogue", "plugin")
    assert log_of(daemon, daemon.run("print", "x")) == b"log x\n"
    assert "out x\nerr x\n" in daemon.log


LEFTOVERS = {
    "orphan": "sleep 300 & echo $! > pid",
    "daemon": "setsid sh -c 'sleep 300 & echo $! > pid'",
    "grandchild": "sh -c 'sleep 300 & echo $! > pid; wait' & until test -s pid; do sleep 0.01; done",
}


@pytest.mark.parametrize("settings", [{}, {"ignores-children": "yes"}])
def test_a_tasks_processes_are_killed_and_the_plugins_helpers_are_not(taskd, settings, tmp_path):
    helpers = tmp_path / "helpers"
    # The second is an orphan by the time that the first has written its number.
    start_up = f"(sleep 300 & echo $! >> {helpers}); echo helping; echo $$ >> {helpers}; exec sleep 300"
    config = {"taskd.plugins.rogue.settings": {"start-up": start_up, **settings}, **threads(1)}
    daemon = start(taskd, "rogue", None, config)
    host = int(result(daemon, "pid"))

    def own_helpers():
        family = descendants(os.getpgid(host))
        return [pid for pid in map(int, helpers.read_text().split()) if pid in family]

    spared = until(lambda: helpers.exists() and len(found := own_helpers()) == 2 and found)
    for name, script in LEFTOVERS.items():
        (tmp_path / name).mkdir()
        record = daemon.run("script", f"cd {tmp_path / name}; {script}")
        assert not exists(int((tmp_path / name / "pid").read_text()))
        assert log_of(daemon, record).startswith(b"taskd: killed the processes that the handler left")
    assert log_of(daemon, daemon.run("script", "true")) == b""
    assert all(map(is_alive, spared))
    assert daemon.stop() == 0 and not any(map(exists, spared))


@pytest.mark.parametrize("type, payload", [("repeat", "x"), ("script", "true")])
def test_the_cost_of_a_task_does_not_grow_with_the_machines_processes(taskd, type, payload):
    config = {"taskd.plugins.rogue.settings.start-up": "exec sleep 300", **threads(1)}
    daemon = start(taskd, "rogue", "worker", config)
    host = int(result(daemon, "pid"))
    strangers = [subprocess.Popen(["sleep", "300"]) for _ in range(100)]
    try:
        run_all(daemon, type, payload, 50)
    finally:
        for stranger in strangers:
            stranger.kill()
            stranger.wait()
    files = [Path(f"/proc/{host}/task/{thread}/io") for thread in os.listdir(f"/proc/{host}/task")]
    assert sum(int(re.search(r"syscr: (\d+)", file.read_text())[1]) for file in files) < 50 * 50


def test_hundreds_of_hosts_start_and_end_with_their_plugin(taskd):
    count = 200
    daemon = start(taskd, "probe", None, threads(count))
    batch = daemon.post("/batches", "sleep\n" * count, type="block").json
    until(lambda: len(descendants(daemon.pid)) >= 2 * count and status(daemon, "probe")["hosts"] == count)
    assert daemon.post("/tasks/cancel", type="block").status == 200
    assert daemon.get(f"/batches/{batch['id']}", wait="60s").json["states"]["CANCELLED"] == count
    (daemon.plugins / "probe.so").unlink()
    until(lambda: len(descendants(daemon.pid)) < 10)
    assert "did not st" not in daemon.log


def test_tasks_take_turns_when_descriptors_allow_too_few_hosts(taskd, tmp_path):
    daemon = start(taskd, "rogue", None, threads(100), wrapper=["prlimit", "--nofile=256"])
    outbox = tmp_path / "outbox"
    tasks = [daemon.submit("send-mail", str(outbox)) for _ in range(100)]
    until(lambda: "LimitNOFILE" in daemon.log and outbox.exists() and len(outbox.read_text().split()) >= 20)
    assert len(os.listdir(f"/proc/{daemon.pid}/fd")) < 200
    (tmp_path / "outbox.end").touch()
    assert [outcomes(daemon.wait(task)) for task in tasks] == [["SUCCEEDED"]] * 100
    assert result(daemon, "echo", "idle hosts make room") == "idle hosts make room"


@pytest.mark.skipif(os.getuid() != 0 or not shutil.which("setpriv"), reason="needs to become another user")
@pytest.mark.parametrize("isolation, handler", [(None, "script"), ("plugin", "stubborn-script")])
def test_a_task_runs_until_a_process_that_cannot_be_killed_has_ended(taskd, isolation, handler):
    config = {f"taskd.tasks.{handler}.kill-after": "10ms"}
    daemon = start(taskd, "rogue", isolation, config, wrapper=["setpriv", "--bounding-set=-kill"])
    task = daemon.submit(handler, "setpriv --reuid=65534 sleep 60; true", timeout="1s")

    def foreign():
        return [pid for pid in descendants(daemon.pid) if exists(pid) and os.stat(f"/proc/{pid}").st_uid]

    (survivor,) = until(foreign)
    try:
        until(lambda: "cannot be killed" in daemon.task(task).get("reason", ""))
        assert daemon.task(task)["state"] == "RUNNING" and is_alive(survivor)
    finally:
        os.kill(survivor, 9)
    record = daemon.wait(task)
    assert outcomes(record) == ["TIMED_OUT"] and "killed" not in record["error"]
