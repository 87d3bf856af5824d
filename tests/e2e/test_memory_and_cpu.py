"""A type's max-memory, and what an attempt's record says that it used."""

import subprocess
import sys

import pytest
from harness import TASKD, until
from plugin_kit import descendants, is_sanitized, start

MB = 1 << 20
LIMIT = {"max-memory": "100MB"}
TASKS = """
import subprocess, sys, time, taskd

@taskd.task
def use(megabytes, cpu_ms=0, seconds=0):
    held = b"x" * (megabytes << 20)
    until = time.process_time() + cpu_ms / 1000
    while time.process_time() < until:
        pass
    time.sleep(seconds)

@taskd.task(max_memory="100MB")
def limited(megabytes, seconds, in_child=False):
    if in_child:
        code = f"import time; x = b'x' * ({megabytes} << 20); time.sleep(600)"
        subprocess.run([sys.executable, "-c", code])
    use(megabytes, 0, seconds)
"""


def python(code):
    return {"handler": "exec", "settings.command": [sys.executable, "-c", f"import os, time\n{code}"]}


def assert_killed(record):
    assert record["state"] == "FAILED" and "max-memory of 100MB" in record["error"], record
    assert record["attempts"][-1]["peakMemoryBytes"] > 100 * MB


def with_python_tasks(taskd, config=""):
    daemon = taskd(config, start=False)
    (daemon.plugins / "use_tasks.py").write_text(TASKS)
    daemon.start()
    until(
        lambda: daemon.post("/tasks", '{"megabytes": 0}', type="use", wait="30s").json.get("state")
        == "SUCCEEDED"
    )
    return daemon


@pytest.mark.every_store
def test_a_command_over_its_limit_is_killed_and_retried_and_its_neighbour_runs_on(taskd):
    greedy = (
        python(f"x = b'x' * {150 * MB}; time.sleep(600)")
        | LIMIT
        | {"retry": {"max-attempts": 2, "delay": "1ms"}}
    )
    daemon = taskd({"taskd.tasks.greedy": greedy, "taskd.tasks.neighbour": python("time.sleep(600)") | LIMIT})
    neighbour = daemon.wait_for_state(daemon.submit("neighbour"), "RUNNING")
    record = daemon.run("greedy")
    assert_killed(record)
    assert [attempt["outcome"] for attempt in record["attempts"]] == ["FAILED"] * 2
    assert [attempt.get("outcome") for attempt in daemon.task(neighbour)["attempts"]] in ([None], ["RUNNING"])


def test_a_commands_processes_are_added_up_but_what_they_share_counts_once(taskd):
    take, fork = f"x = b'x' * {60 * MB}\n", "os.fork()\n"
    daemon = taskd(
        {
            "taskd.tasks.apart": python(fork + take + "time.sleep(600)") | LIMIT,
            "taskd.tasks.sharing": python(take + fork + fork + "time.sleep(1)") | LIMIT,
        }
    )
    assert daemon.run("sharing")["state"] == "SUCCEEDED"
    before = descendants(daemon.pid)
    assert_killed(daemon.run("apart"))
    assert set(descendants(daemon.pid)) <= set(before)


@pytest.mark.parametrize("in_child", ["false", "true"])
def test_a_python_task_over_its_limit_is_killed_and_the_next_runs(taskd, in_child):
    daemon = with_python_tasks(taskd)
    assert_killed(daemon.run("limited", f'{{"megabytes": 150, "seconds": 600, "in_child": {in_child}}}'))
    assert daemon.run("limited", '{"megabytes": 10, "seconds": 0.2}')["state"] == "SUCCEEDED"


def test_a_librarys_own_host_counts_with_what_it_starts(taskd):
    daemon = start(taskd, "rogue", "worker", {"taskd.task-defaults.max-memory": "100MB"})
    code = f"import time; x = b'x' * {150 * MB}; time.sleep(600)"
    assert_killed(daemon.run("script", f'{sys.executable} -c "{code}"'))
    assert daemon.run("script", "true")["state"] == "SUCCEEDED"


@pytest.mark.parametrize("isolation", ["plugin", "none"])
def test_in_a_shared_host_a_types_own_limit_is_an_error_and_a_default_is_skipped(taskd, isolation):
    daemon = taskd(
        {
            "taskd.plugins.demo.isolation": isolation,
            "taskd.task-defaults.max-memory": "1KB",
            "taskd.tasks.limited": {"handler": "sleep", **LIMIT},
            "taskd.tasks.inheriting": {"handler": "sleep"},
        }
    )
    assert "taskd.plugins.demo.isolation to worker" in daemon.run("limited", "1")["error"]
    assert {daemon.run(type, "200")["state"] for type in ("sleep", "inheriting")} == {"SUCCEEDED"}


def test_check_refuses_a_limit_for_webhooks(tmp_path):
    file = tmp_path / "pools.yml"
    file.write_text("taskd.tasks.hook: {handler: http, settings.url: 'http://127.0.0.1:0/', max-memory: 1GB}")
    done = subprocess.run([TASKD, "check", "--config", file], capture_output=True, text=True)
    assert done.returncode == 2 and "share one host" in done.stderr


@pytest.mark.every_store
def test_a_commands_attempt_says_what_it_used(taskd):
    work = f"x = b'x' * {50 * MB}\nwhile time.process_time() < 0.2: pass"
    idle = {"handler": "exec", "settings.command": ["sleep", "0.3"]}
    daemon = taskd({"taskd.tasks.work": python(work), "taskd.tasks.idle": idle})
    [attempt] = daemon.run("work")["attempts"]
    assert attempt["cpuMs"] >= 190 and 50 * MB < attempt["peakMemoryBytes"] < 100 * MB
    [attempt] = daemon.run("idle")["attempts"]
    assert attempt["cpuMs"] < 100 and attempt["peakMemoryBytes"] < 20 * MB


def test_an_attempt_in_a_worker_is_not_charged_for_the_one_before(taskd):
    daemon = with_python_tasks(taskd, {"spring.task.execution.pool.core-size": 1})
    [heavy] = daemon.run("use", '{"megabytes": 100, "cpu_ms": 300}')["attempts"]
    [light] = daemon.run("use", '{"megabytes": 0, "seconds": 0.05}')["attempts"]
    assert heavy["cpuMs"] >= 290 and heavy["peakMemoryBytes"] > 100 * MB
    assert light["cpuMs"] < 100 and light["peakMemoryBytes"] < 60 * MB
    [spinning], [sleeping] = (daemon.run(type, "300")["attempts"] for type in ("spin", "sleep"))
    assert spinning["cpuMs"] > sleeping["cpuMs"] and sleeping["peakMemoryBytes"] > 0


def test_a_brief_command_says_what_it_used_even_after_one_with_a_large_payload(taskd):
    daemon = taskd({"taskd.tasks.brief": {"handler": "exec", "settings.command": ["true"]}})
    daemon.run("brief", bytes(15 * MB))
    [attempt] = daemon.run("brief")["attempts"]
    assert attempt["cpuMs"] < 100
    assert is_sanitized(daemon) or 0 < attempt["peakMemoryBytes"] < 10 * MB
