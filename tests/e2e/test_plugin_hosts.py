"""Whatever a plugin does in a host, it harms neither the daemon nor other tasks."""

import http.client
import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness import until
from plugin_kit import (
    HOSTED,
    begin,
    build,
    churn,
    crash_cycle,
    descendants,
    describe,
    exists,
    host_of,
    is_alive,
    is_sanitized,
    log_of,
    outcomes,
    put,
    resident_kb,
    result,
    start,
    status,
    threads,
)

hosted = pytest.mark.parametrize("isolation", HOSTED)

# How the `crash` handler is to end, and what its error must say.
CRASHES = {
    "segv": ["SIGSEGV", "write_to_nowhere (rogue.so+0x", "crash (rogue.so+0x"],
    "abort": ["SIGABRT", "crash (rogue.so"],
    "exit": ["exit(0)", "crash (rogue.so"],
    "overflow": ["SIGSEGV", "stack overflow", "descend (rogue.so"],
    "pthread_exit": ["pthread_exit"],
    "slot": ["garbage"],
    "overrun": ["garbage"],
}
# These name no task, so the one that was alone in the host gets the blame.
UNCLAIMED_CRASHES = {
    "thread": ["SIGSEGV", "write_to_nowhere"],
    "_exit": ["status 7"],
    "kill": ["SIGKILL"],
    "kill-group": ["SIGKILL"],
    "socket": ["garbage"],
}


@hosted
def test_a_crash_fails_its_task_with_the_cause(taskd, isolation):
    daemon = start(taskd, "rogue", isolation)
    for how, phrases in (CRASHES | UNCLAIMED_CRASHES).items():
        record = daemon.run("crash", how)
        assert outcomes(record) == ["FAILED"], record
        assert all(phrase in record["error"] for phrase in phrases), record["error"]
        assert how == "overrun" or log_of(daemon, record) == b"about to crash\n"
    result(daemon, "pid")
    assert status(daemon, "rogue")["hostRestarts"] == len(CRASHES | UNCLAIMED_CRASHES)


@pytest.mark.parametrize("how", ["segv", "exit", "slot", "thread", "kill"])
def test_a_neighbour_is_repeated_alone_and_at_no_cost(taskd, how, tmp_path):
    daemon = start(taskd, "rogue")
    neighbour = begin(daemon, "bystander", tmp_path / "gate")
    assert outcomes(daemon.run("crash", how)) == ["INTERRUPTED"] * (how in UNCLAIMED_CRASHES) + ["FAILED"]
    until(lambda: len(daemon.task(neighbour)["attempts"]) == 2)
    assert outcomes(daemon.run("crash", how)) == ["FAILED"]
    (tmp_path / "gate").touch()
    record = daemon.wait(neighbour)
    assert outcomes(record) == ["INTERRUPTED", "SUCCEEDED"]
    until(lambda: not exists(int(record["result"])))


@pytest.mark.parametrize("isolation", [*HOSTED, "none"])
def test_a_task_that_always_crashes_uses_up_its_attempts_among_healthy_ones(taskd, isolation):
    config = {"taskd.tasks.crash.retry": {"max-attempts": 3, "delay": "1ms"}}
    daemon = start(
        taskd,
        "rogue",
        isolation,
        config,
        env={"ASAN_OPTIONS": "handle_segv=0", "TSAN_OPTIONS": "handle_segv=0"},
    )
    daemon.post("/actuator/executors/applicationTaskExecutor/pause")
    batches = [daemon.post("/batches", "x\n" * 50, type="pid").json]
    culprit = daemon.submit("crash")
    batches.append(daemon.post("/batches", "x\n" * 50, type="pid").json)

    def settled():
        if daemon.process.poll() is not None:
            assert isolation == "none"
            daemon.start()
        daemon.post("/actuator/executors/applicationTaskExecutor/resume")
        states = [daemon.get(f"/batches/{batch['id']}").json for batch in batches]
        return daemon.task(culprit)["state"] == "FAILED" and all(state["done"] for state in states) and states

    def settled_unless_it_dies():
        try:
            return settled()
        except (OSError, AssertionError, http.client.HTTPException):
            if isolation != "none":
                raise
            assert daemon.process.wait(60) == -signal.SIGSEGV

    assert [state["states"]["SUCCEEDED"] for state in until(settled_unless_it_dies)] == [50, 50]
    record = daemon.task(culprit)
    assert outcomes(record).count("FAILED") == 3 and "SIGSEGV" in record["error"]


@hosted
def test_what_a_forked_child_does_is_not_the_tasks_crash(taskd, isolation):
    daemon = start(taskd, "rogue", isolation, threads(1))
    assert len({result(daemon, "fork", how) for how in ["segv", "exit", "return", "abort"]}) == 1
    assert daemon.run("script", "exit 3")["error"] == "status 3"


def family(folder):
    """A script whose grandchildren ignore SIGTERM; one is an orphan in a session of its own."""
    pids = folder / "pids"
    pids.write_text("")
    deaf = f"""sh -c 'trap "" TERM; echo $$ >> {pids}; exec sleep 300'"""

    def members():
        return until(lambda: len(found := pids.read_text().split()) == 3 and [int(pid) for pid in found])

    return f"echo $$ >> {pids}; {deaf} & (setsid {deaf} &); wait", members


@hosted
@pytest.mark.parametrize("handler", ["script", "stubborn-script"])
def test_stopping_a_task_ends_its_grandchildren(taskd, isolation, handler, tmp_path):
    daemon = start(taskd, "rogue", isolation, {"taskd.tasks.stubborn-script.kill-after": "50ms"})
    script, members = family(tmp_path)
    task = daemon.submit(handler, script)
    pids = members()
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED"
    assert not any(map(is_alive, pids))
    until(lambda: not any(map(exists, pids)))

    family(tmp_path)
    assert daemon.run(handler, script, timeout="300ms")["state"] == "TIMED_OUT"
    assert not any(is_alive(int(pid)) for pid in (tmp_path / "pids").read_text().split())


def test_stopping_a_task_spares_the_processes_of_its_neighbour(taskd, tmp_path):
    daemon = start(taskd, "rogue")
    script, members = family(tmp_path)
    task = daemon.submit("script", script)
    pids = members()
    neighbour = daemon.submit(
        "script", f"cd {tmp_path}; touch began; until test -e gate; do sleep 0.01; done"
    )
    until((tmp_path / "began").exists)
    daemon.cancel(task)
    daemon.wait(task)
    assert sum(map(is_alive, pids)) <= 1, "only the orphan cannot be traced to its task"
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(neighbour)) == ["SUCCEEDED"]
    until(lambda: not any(map(exists, pids)))


@hosted
def test_all_processes_end_with_a_killed_daemon(taskd, isolation, tmp_path):
    daemon = start(taskd, "rogue", isolation)
    script, members = family(tmp_path)
    daemon.submit("stubborn-script", script)
    pids = members()
    everything = descendants(daemon.pid)
    assert set(pids) <= set(everything)
    daemon.kill()
    until(lambda: not any(map(exists, pids)) and not any(map(is_alive, everything)))


def test_a_tasks_processes_end_with_it_in_a_host_of_its_own(taskd, tmp_path):
    daemon = start(taskd, "rogue", "worker")
    result(daemon, "script", f"sleep 300 & echo $! > {tmp_path}/pid")
    assert not is_alive(int((tmp_path / "pid").read_text()))


STUBBORN = {
    "taskd.tasks.stubborn": {
        "timeout": "200ms",
        "kill-after": "50ms",
        "retry": {"max-attempts": 2, "delay": "1ms"},
    }
}


@hosted
def test_a_time_out_stops_code_that_does_not_listen(taskd, isolation, tmp_path):
    daemon = start(taskd, "rogue", isolation, STUBBORN)
    record = daemon.run("stubborn", str(tmp_path / "marks"))
    marks = (tmp_path / "marks").read_text()
    assert outcomes(record) == ["TIMED_OUT", "TIMED_OUT"]
    assert log_of(daemon, record).endswith(b"not listening\n")
    result(daemon, "repeat")
    assert (tmp_path / "marks").read_text() == marks == "".join(sorted(marks))


def test_an_overdue_task_in_the_daemon_holds_its_thread_and_is_not_overlapped(taskd, tmp_path):
    daemon = start(taskd, "rogue", "none", STUBBORN)
    marks = tmp_path / "marks"
    task = begin(daemon, "stubborn", marks)
    until(lambda: marks.exists() and len(marks.read_text()) > 100)
    record = daemon.task(task)
    assert record["state"] == "RUNNING" and record["reason"]
    assert daemon.meters()["executor.active"] == 1 and set(marks.read_text()) == {"1"}
    (tmp_path / "marks.end").touch()
    assert len(daemon.wait(task)["attempts"]) == 2
    assert marks.read_text().lstrip("1") == "2"


def test_a_stopped_host_is_killed_all_the_same(taskd, tmp_path):
    daemon = start(taskd, "rogue", config={"taskd.tasks.bystander.kill-after": "50ms"})
    task = begin(daemon, "bystander", tmp_path / "gate")
    host = host_of(daemon, task)
    os.killpg(os.getpgid(host), signal.SIGSTOP)
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED" and not exists(host)


def test_a_slot_cannot_be_truncated_under_the_daemon(taskd):
    daemon = start(taskd, "rogue", config=threads(1))
    host = result(daemon, "pid")
    (line,) = (line for line in Path(f"/proc/{host}/maps").read_text().splitlines() if "taskd-slot" in line)
    try:
        slot = open(f"/proc/{host}/map_files/{line.split()[0]}", "r+b")
    except PermissionError:
        pytest.skip("opening another process's mapping needs CAP_SYS_ADMIN")
    with slot, pytest.raises(PermissionError):
        slot.truncate(0)
    assert result(daemon, "pid") == host


def test_signals_for_everything_called_taskd_leave_hosts_alone(taskd, tmp_path):
    daemon = start(taskd, "rogue")
    task = begin(daemon, "bystander", tmp_path / "gate")
    for pid in descendants(daemon.pid):
        os.kill(pid, signal.SIGTERM)
    (tmp_path / "gate").touch()
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]


@hosted
def test_a_task_sent_to_a_dying_host_goes_to_the_next(taskd, isolation):
    daemon = start(taskd, "rogue", isolation, threads(1))
    host = int(result(daemon, "pid"))
    os.kill(host, signal.SIGSTOP)
    until(
        lambda: subprocess.run(["ps", "-Lo", "state=", "-p", str(host)], capture_output=True).stdout
        == b"T\nT\n"
    )
    task = daemon.wait_for_state(daemon.submit("pid"), "RUNNING")
    os.kill(host, signal.SIGKILL)
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]


def test_a_parent_does_not_wait_on_in_a_dead_host(taskd, tmp_path):
    daemon = taskd({"taskd.plugins.probe.isolation": "plugin"}, start=False)
    for name in "probe", "rogue":
        put(daemon.plugins, name, build(f"{name}.c"))
    daemon.start()
    parent = begin(daemon, "call", f"bystander {tmp_path}/never")
    os.kill(describe(daemon)["pid"], signal.SIGKILL)
    assert "SIGKILL" in daemon.wait(parent)["error"]


@hosted
def test_a_leaking_host_is_replaced_between_tasks(taskd, isolation):
    daemon = start(taskd, "rogue", isolation, {"taskd.plugins.rogue.max-memory": "100MB", **threads(2)})
    result(daemon, "pid")
    before = resident_kb(daemon.pid)
    count = 500 if isolation == "plugin" else 100
    batch = daemon.post("/batches", "x\n" * count, type="leak").json
    assert daemon.get(f"/batches/{batch['id']}", wait="60s").json["states"]["SUCCEEDED"] == count
    assert daemon.meters()["executor.completed"] == count + 1
    assert count // 25 - 1 <= status(daemon, "rogue")["hostRestarts"] <= count // 15
    assert is_sanitized(daemon) or resident_kb(daemon.pid) < before + 8192


def test_a_host_that_has_leaked_all_its_descriptors_is_replaced(taskd):
    daemon = start(taskd, "rogue")
    assert result(daemon, "leak-descriptors") != result(daemon, "pid")


@hosted
def test_a_host_that_keeps_dying_at_start_is_tried_ever_more_slowly(taskd, isolation, tmp_path):
    obstacle = tmp_path / "obstacle"
    daemon = start(
        taskd, "rogue", isolation, {"taskd.plugins.rogue.settings.obstacle": str(obstacle), **threads(1)}
    )
    daemon.run("crash")
    obstacle.touch()
    tasks = [daemon.submit("pid") for _ in range(30)]
    assert "SIGABRT" in until(lambda: status(daemon, "rogue").get("error"))
    assert 1 <= len(obstacle.read_text()) < 10
    obstacle.unlink()
    assert [outcomes(daemon.wait(task)) for task in tasks] == [["SUCCEEDED"]] * 30
    assert "error" not in status(daemon, "rogue")


@hosted
def test_a_host_gets_a_clean_environment_and_no_descriptors(taskd, isolation):
    daemon = start(taskd, "probe", isolation, env={"DB_PASSWORD": "secret", "LC_TIME": "C"})
    names = {line.partition("=")[0] for line in result(daemon, "environment").splitlines()}
    assert {"PATH", "LC_TIME"} <= names and not {"DB_PASSWORD", "NOTIFY_SOCKET"} & names
    # The standard three and the daemon's socket; in a task's own host also the two for what it prints.
    assert len(os.listdir(f"/proc/{describe(daemon)['pid']}/fd")) == (4 if isolation == "plugin" else 6)


def test_host_threads_and_hosts_end_with_their_pool_threads(taskd):
    brief = {"spring.task.execution.pool.keep-alive": "20ms"}
    shared = describe(start(taskd, "probe", "plugin", brief))["pid"]
    private = describe(start(taskd, "probe", "worker", brief))["pid"]
    until(lambda: len(os.listdir(f"/proc/{shared}/task")) == 1 and not exists(private))


def test_many_threads_cost_no_descriptors_and_can_all_be_stopped(taskd):
    count = 400
    daemon = start(taskd, "probe", config={**threads(count), "taskd.tasks.block.kill-after": "1m"})
    host = describe(daemon)["pid"]
    batch = daemon.post("/batches", "sleep\n" * count, type="block").json
    until(lambda: len(os.listdir(f"/proc/{host}/task")) == count + 1)
    until(lambda: len(os.listdir(f"/proc/{daemon.pid}/fd")) < 60 and len(os.listdir(f"/proc/{host}/fd")) == 4)
    assert daemon.post("/tasks/cancel", type="block").status == 200
    assert daemon.get(f"/batches/{batch['id']}", wait="30s").json["states"]["CANCELLED"] == count
    assert describe(daemon)["pid"] == host


@hosted
def test_crashes_leave_nothing_behind(taskd, isolation):
    daemon = start(taskd, "rogue", isolation, threads(1))
    churn(daemon, crash_cycle(daemon), 20, slack_kb=1024)
