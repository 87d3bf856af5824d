import json
import os
import re
import select
import shutil
import signal
import socket
import stat
import tempfile
import time
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE, ROOT, TASKD, until
from operating import failed_start, run_taskd


def notifications(daemon, seconds):
    deadline = time.monotonic() + seconds
    while select.select([daemon.notify], [], [], max(deadline - time.monotonic(), 0))[0]:
        yield daemon.notify.recv(4096).decode()


def test_systemd_hears_ready_once_then_pings_under_load_then_stopping(taskd):
    watchdog_seconds = 2
    daemon = taskd(
        {
            "spring.task.execution.pool.core-size": 2,
            "spring.task.execution.shutdown.await-termination-period": "1h",
        },
        env={"WATCHDOG_USEC": str(watchdog_seconds * 10**6)},
    )
    assert daemon.get("/actuator/health").status == 200
    for _ in range(4):
        daemon.submit("spin", "600000")
    for _ in range(6):
        assert next(notifications(daemon, watchdog_seconds), "none in time") == "WATCHDOG=1"

    daemon.process.send_signal(signal.SIGTERM)
    stopping = next(message for message in notifications(daemon, PATIENCE) if message != "WATCHDOG=1")
    assert "STOPPING=1" in stopping
    assert int(re.search(r"EXTEND_TIMEOUT_USEC=(\d+)", stopping)[1]) > 3600 * 10**6
    assert next(notifications(daemon, watchdog_seconds), "none in time") == "WATCHDOG=1"


def test_the_units_stop_time_out_exceeds_the_default_grace_period(tmp_path):
    (tmp_path / "pools.yml").touch()
    settings = json.loads(run_taskd("check", "--json", "--config", tmp_path).stdout)
    grace_ms = settings["taskd.executors.applicationTaskExecutor.await-termination-period"]
    unit = (ROOT / "systemd" / "taskd.service").read_text()
    assert int(re.search(r"^TimeoutStopSec=(\d+)s$", unit, re.M)[1]) * 1000 > grace_ms


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_ends_the_grace_period(taskd, how):
    daemon = taskd({"spring.task.execution.shutdown.await-termination-period": "1h"})
    task = daemon.submit("sleep", "3600000")
    daemon.wait_for_state(task, "RUNNING")

    daemon.process.send_signal(how)
    until(lambda: daemon.get("/actuator/health/readiness").status == 503)
    assert daemon.post("/tasks", type="noop").status == 202
    assert daemon.post("/actuator/refresh").status == 503
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.task(task)["state"] == "RUNNING"
    assert daemon.stop(how) == 0


def test_the_actuator_stops_it_if_allowed(taskd):
    daemon = taskd(
        {
            "management.endpoint.shutdown.access": "unrestricted",
            "management.endpoints.web.exposure.include": "*",
        }
    )
    assert daemon.post("/actuator/shutdown").status == 200
    assert daemon.process.wait(PATIENCE) == 0


def test_the_record_is_private_and_goes_with_the_daemon(taskd, tmp_path):
    daemon = taskd(env={"RUNTIME_DIRECTORY": str(tmp_path)})
    records = [daemon.state_dir / "daemon.json", tmp_path / "daemon.json"]
    for record in records:
        assert stat.S_IMODE(record.stat().st_mode) == 0o600
        assert json.loads(record.read_text())["pid"] == daemon.pid
    assert json.loads(records[0].read_text())["token"] not in daemon.log
    assert daemon.stop() == 0
    assert not any(record.exists() for record in records)


@pytest.mark.parametrize("found", ["missing", "empty", "shared"])
def test_no_other_user_can_read_the_state(taskd, found):
    daemon = taskd(start=False, wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    if found != "missing":
        daemon.state_dir.mkdir(0o755)
    if found == "shared":
        (daemon.state_dir / "theirs").touch()
    daemon.start().run("echo", "private")

    assert stat.S_IMODE(daemon.state_dir.stat().st_mode) == (0o755 if found == "shared" else 0o700)
    assert [path.name for path in daemon.state_dir.iterdir() if path.stat().st_mode & 0o077] in (
        [],
        ["theirs"],
    )


def test_a_state_folder_takes_one_daemon(taskd):
    daemon = taskd()
    second = failed_start(daemon)
    assert second.returncode == 1
    assert f"in use by another taskd (process {daemon.pid}" in second.stderr
    assert run_taskd("reload", cwd=daemon.folder).returncode == 0
    daemon.kill()
    assert daemon.start().run("noop")["state"] == "SUCCEEDED"


def test_a_dead_daemons_record_is_not_used_though_its_process_id_and_port_are_anothers(taskd):
    dead, other = taskd(), taskd()
    dead.kill()
    shutil.copy(other.state_dir / "daemon.json", dead.state_dir)
    submission = run_taskd("submit", "echo", "private", cwd=dead.folder)
    assert submission.returncode == 1 and "no running daemon" in submission.stderr
    assert other.get("/tasks").json["tasks"] == []


def test_a_state_folder_that_cannot_be_made_is_named(taskd):
    daemon = taskd({"taskd.state-dir": "conf/pools.yml/data"}, start=False)
    start = failed_start(daemon)
    assert start.returncode == 1
    assert "conf/pools.yml/data: Not a directory; set taskd.state-dir" in start.stderr


def test_a_port_in_use_is_named_with_the_fix(taskd):
    daemon = taskd(start=False)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        start = failed_start(daemon, f"--server.port={port}")
    assert start.returncode == 1
    assert str(port) in start.stderr and "server.port" in start.stderr
    assert not (daemon.state_dir / "daemon.json").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to have no network")
def test_a_name_that_does_not_resolve_yet_is_worth_another_start(taskd):
    daemon = taskd({"server.address": "taskd.invalid"}, start=False)
    start = run_taskd("--net", TASKD, "serve", program="unshare", cwd=daemon.folder)
    assert start.returncode == 1 and "cannot listen on taskd.invalid" in start.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
@pytest.mark.parametrize("members, status", [("nobody", 0), ("", 1)])
def test_the_group_taskd_finds_the_daemon_without_its_credential(taskd, tmp_path, members, status):
    groups = tmp_path / "group"
    groups.write_text(f"taskd:x:64000:{members}\n")
    with tempfile.TemporaryDirectory() as runtime:
        os.chmod(runtime, 0o755)
        env = {"RUNTIME_DIRECTORY": runtime}
        mount = 'umask 027; mount --bind "$0" /etc/group && exec "$@"'
        daemon = taskd(env=env, wrapper=["unshare", "--mount", "sh", "-c", mount, groups])
        nobody = ["--reuid=65534", "--regid=65534", "--clear-groups", shutil.copy(TASKD, runtime)]
        shown = run_taskd(*nobody, "status", program="setpriv", cwd=daemon.folder.parent, env=env)
        assert shown.returncode == status, shown
        assert "applicationTaskExecutor" in shown.stdout if members else "join the group" in shown.stderr
        assert json.loads(Path(runtime, "address.json").read_text()) == {"url": daemon.url, "pid": daemon.pid}


def test_a_bad_file_ends_the_start_with_status_2_and_changes_nothing(taskd):
    daemon = taskd("spring: [unclosed\n", start=False)
    start = failed_start(daemon)
    assert start.returncode == 2 and "pools.yml:" in start.stderr
    assert not daemon.state_dir.exists()


def test_what_it_inherits_does_not_hurt_it(taskd):
    careless = 'ulimit -Sn 256; exec env --ignore-signal=CHLD,TERM "$@" <&- >&- 2>&-'
    daemon = taskd(wrapper=["sh", "-c", careless, "sh"])
    soft, hard = re.search(
        r"open files +(\d+) +(\d+)", Path(f"/proc/{daemon.pid}/limits").read_text()
    ).groups()
    assert soft == hard
    assert daemon.run("echo", "hello")["result"] == "hello"
    assert daemon.stop() == 0


@pytest.mark.skipif("tsan" in BUILD.name, reason="the sanitizer's thread ticks")
def test_an_idle_daemon_never_wakes(taskd):
    daemon = taskd()
    daemon.run("noop")

    def switches():
        threads = Path(f"/proc/{daemon.pid}/task").glob("*/status")
        return [re.findall(r"ctxt_switches:\s+(\d+)", status.read_text()) for status in threads]

    def sleeps_through(seconds):
        before = switches()
        time.sleep(seconds)
        return switches() == before

    until(lambda: sleeps_through(2.5), patience=15)
