"""A plugin's source behaves the same under every isolation."""

import json
import os
import random

import pytest
from harness import until
from plugin_kit import (
    ISOLATIONS,
    begin,
    describe,
    is_sanitized,
    log_of,
    resident_kb,
    result,
    sha,
    start,
    threads,
)

pytestmark = pytest.mark.parametrize("isolation", ISOLATIONS)


def test_demo_handlers_take_any_size_up_to_the_limit(taskd, isolation):
    daemon = taskd({"taskd.plugins.demo.isolation": isolation, **threads(1)})
    noise = random.Random(1).randbytes(16 << 20)
    for size in [0, 1, 32762, 32763, 32767, 32768, 65536, 65537, 131072, len(noise), 3]:
        task = daemon.run("echo", noise[:size])
        assert sha(daemon.get(f"/tasks/{task['id']}/result").body) == sha(noise[:size])
    assert result(daemon, "sha256", noise[:100000]) == sha(noise[:100000])
    assert result(daemon, "noop") == result(daemon, "sleep", "1\n") == result(daemon, "spin", "1") == ""
    assert daemon.run("fail", "100% wrong %s")["error"] == "100% wrong %s"
    assert "milliseconds" in daemon.run("sleep", "1s")["error"]


def test_a_handler_runs_on_a_thread_like_the_pools(taskd, isolation):
    daemon = start(
        taskd,
        "probe",
        isolation,
        {
            "taskd.executors.io": {
                "core-size": 2,
                "nice": 19,
                "stack-size": "512KB",
                "thread-name-prefix": "a-rather-long-name-",
            },
            "taskd.tasks.look": {
                "handler": "describe",
                "executor": "io",
                "timeout": "1m",
                "kill-after": "2s",
            },
            "taskd.plugins.probe.settings.greeting": "hello",
        },
    )
    record = daemon.run("look")
    seen = json.loads(record["result"])
    assert record["attempts"][0]["thread"] == "a-rather-long-name-1"
    assert (seen["thread"], seen["nice"], seen["state"]) == ("a-rather-long-1", 19, "hello")
    assert 512 << 10 <= seen["stack"] < 2 << 20
    assert (seen["id"], seen["type"], seen["attempt"]) == (record["id"], "look", 1)
    assert (seen["timeout"], seen["killAfter"]) == (60000, 2000)
    assert (seen["pid"] == daemon.pid) == (isolation == "none")

    second = describe(daemon, "look")
    assert second["own"] == 1
    assert second["shared"] == (1 if isolation == "worker" else 2)
    assert describe(daemon, "look")["own"] == 2


def test_settings_follow_the_type_and_a_reload(taskd, isolation):
    def config(size):
        types = {
            f"taskd.tasks.t{n}": {"handler": "settings", "settings": {"pageSize": n + size}}
            for n in range(10)
        }
        listed = {"words": ["a", "b c"], "env": {"Path_X": "/bin", "B": "x"}, "large": "x" * 100000}
        return {
            "taskd.plugins.probe.isolation": isolation,
            **threads(1),
            **types,
            "taskd.tasks.listed": {"handler": "settings", "settings": listed},
        }

    daemon = start(taskd, "probe", isolation, config(0))
    assert result(daemon, "listed") == "unset a b c Path_X=/bin B=x"
    assert result(daemon, "settings") == "unset"
    for size in 0, 100:
        daemon.reconfigure(config(size))
        assert [int(result(daemon, f"t{n % 10}")) for n in range(20)] == [n % 10 + size for n in range(20)]


def test_nothing_leaks_from_one_task_to_the_next(taskd, isolation):
    daemon = start(taskd, "probe", isolation, {**threads(1), "logging.level.taskd.task.log": "debug"})
    first = daemon.run("add-field", headers={"X-Request-Id": "request-41"})
    assert first["error"] == "failing with order A17"
    second = daemon.run("context")
    assert second["state"] == "SUCCEEDED" and not second.get("result")
    assert "progress" not in second and "error" not in second
    assert log_of(daemon, second) == b"showing the context\n"

    lines = until(lambda: "showing the context" in (log := daemon.log) and log.splitlines())
    (added,) = (line for line in lines if "field added" in line)
    (shown,) = (line for line in lines if "showing the context" in line)
    assert "request-41" in added and "A17" in added and first["id"] in added
    assert "request-41" not in shown and "A17" not in shown
    assert (
        result(daemon, "context", headers={"X-Context-Tenant": "a=b"}) == "x-context-tenant=a=b;tenant is a=b"
    )


def test_the_callers_context_outlives_a_child_that_it_runs_itself(taskd, isolation):
    daemon = start(
        taskd,
        "probe",
        isolation,
        {
            "taskd.executors.full": {
                "core-size": 1,
                "max-size": 1,
                "queue-capacity": 0,
                "rejection-policy": "caller-runs",
            },
            "taskd.tasks.call.settings.child-executor": "full",
        },
    )
    blocker = begin(daemon, "block", "sleep", executor="full")
    parent = daemon.run("call", "context", headers={"X-Request-Id": "r1"})
    assert parent["result"] == f"x-request-id=r1;parent={parent['id']};"
    assert log_of(daemon, parent).endswith(f"still {parent['id']}\n".encode())
    daemon.cancel(blocker)


@pytest.mark.every_store
def test_parents_never_deadlock_a_full_pool(taskd, isolation):
    daemon = start(
        taskd,
        "probe",
        isolation,
        {
            "taskd.executors.two": {"core-size": 2, "max-size": 2},
            "taskd.tasks.call": {"executor": "two", "settings.child-executor": "two"},
            **threads(1),
        },
    )
    daemon.post("/actuator/executors/two/pause")
    parents = [daemon.submit("call", f"echo child {n}") for n in range(2)]
    daemon.post("/actuator/executors/two/resume")
    assert [daemon.wait(parent)["result"] for parent in parents] == ["child 0", "child 1"]
    assert result(daemon, "recurse", "10") == "10 9 8 7 6 5 4 3 2 1 0"


@pytest.mark.every_store
def test_a_parent_hears_what_became_of_its_child(taskd, isolation):
    daemon = start(taskd, "probe", isolation, {"taskd.limits.payload-size": "1MB"})
    large = random.Random(2).randbytes(300000)
    parent = daemon.run("call", b"echo " + large)
    assert daemon.get(f"/tasks/{parent['id']}/result").body == large
    child = daemon.task(log_of(daemon, parent).split()[1].decode())
    assert (child["type"], child["priority"]) == ("echo", 7)

    assert result(daemon, "call", "noop") == ""
    assert "no luck" in daemon.run("call", "fail no luck")["error"]
    unknown = daemon.run("call", "no-such-type")["error"]
    assert unknown.startswith("refused: ") and "no-such-type" in unknown
    assert "UTF-8" in daemon.run("call", b"\xff")["error"]
    result(daemon, "large-child", str(1 << 20))
    for size in (1 << 20) + 1, 3 << 20:
        assert "payload-size" in daemon.run("large-child", str(size))["error"]


def test_a_cancel_ends_blocking_calls_and_spares_the_next_task(taskd, isolation):
    daemon = start(taskd, "probe", isolation, {**threads(1), "taskd.tasks.block.kill-after": "1m"})
    host = describe(daemon)["pid"]
    for how in ["sleep", "poll", "pause"] + ["late"] * (isolation == "plugin"):
        task = begin(daemon, "block", how)
        assert daemon.task(task)["progress"] == 0.25
        daemon.cancel(task)
        assert daemon.wait(task)["state"] == "CANCELLED"
        result(daemon, "nap", "5")
    assert daemon.run("block", "sleep", timeout="50ms")["state"] == "TIMED_OUT"
    assert describe(daemon)["pid"] == host


def test_results_logs_and_errors_are_bounded(taskd, isolation):
    daemon = start(taskd, "probe", isolation, {"taskd.limits": {"result-size": "100000B", "log-size": "4KB"}})
    task = daemon.run("write", "100000")
    assert daemon.get(f"/tasks/{task['id']}/result").body == b"0123456789" * 10000
    task = daemon.run("write", "100001")
    assert task["state"] == "FAILED" and "result-size" in task["error"]

    log = log_of(daemon, daemon.run("log", "200000"))
    assert 3900 < len(log) <= 4096
    assert log.decode().startswith("línea 1\nlínea 2\n") and log.decode().endswith("línea 200000\n")
    assert b"bytes left out" in log
    raw = bytes(range(256)) * 16
    assert log_of(daemon, daemon.run("log-raw", raw)) == raw
    lines = log_of(daemon, daemon.run("log-threads", "50")).decode().splitlines()
    assert sorted(lines) == sorted([f"línea {n}" for n in range(1, 51)] * 4)

    assert daemon.run("give-up", b"bad \xff byte")["error"] == "bad \ufffd byte"
    assert 1000 < len(daemon.run("give-up", "é" * 100000)["error"]) < 10000
    assert "-3" in daemon.run("return", "-3")["error"]


def test_a_result_or_log_far_over_its_limit_takes_no_more_memory_than_the_limit(taskd, isolation):
    daemon = start(taskd, "probe", isolation)
    most = 16 << 20
    assert len(daemon.get(f"/tasks/{daemon.run('write', str(most))['id']}/result").body) == most
    before = resident_kb(daemon.pid, "VmHWM")
    assert "over 16MB" in daemon.run("write", str(8 * most))["error"]
    assert len(log_of(daemon, daemon.run("log", "1000000"))) <= 64 << 10
    assert is_sanitized(daemon) or resident_kb(daemon.pid, "VmHWM") < before + 2 * most // 1024


def test_hooks_run_in_order_and_new_settings_restart_the_plugin(taskd, isolation, tmp_path):
    journal = tmp_path / "journal"
    config = {
        **threads(1),
        "taskd.plugins.probe": {"isolation": isolation, "settings": {"journal": str(journal)}},
        "taskd.tasks.give-up.retry": {"max-attempts": 3, "delay": "1ms"},
    }
    daemon = start(taskd, "probe", isolation, config)
    result(daemon, "nap", "0")
    assert len(daemon.run("give-up", "for good")["attempts"]) == 1
    assert daemon.run("nap", headers={"X-Context-Refuse": "1"})["error"] == "refused by the hook"
    events = [event for event in journal.read_text().splitlines() if event not in ("start", "stop")]
    assert events == ["before", "after ok", "before", "after gave up", "before", "after gave up"]

    config["taskd.plugins.probe"]["settings"]["greeting"] = "anew"
    daemon.reconfigure(config)
    until(lambda: describe(daemon)["state"] == "anew")
    assert daemon.stop() == 0
    events = journal.read_text().splitlines()
    assert events.count("start") == events.count("stop") >= 2
    assert events[-1] == "stop"
    assert not os.listdir(daemon.state_dir / "plugin-copies")


def test_what_a_handler_says_of_one_attempt_does_not_reach_the_next(taskd, isolation, tmp_path):
    daemon = start(taskd, "probe", isolation, threads(1))
    assert result(daemon, "key", key="customer-9") == "customer-9"
    assert result(daemon, "key", b"x" * 32760, key="past the slot's input") == "past the slot's input"
    assert result(daemon, "key") == "no key"

    assert daemon.run("time-out", "the bank")["state"] == "TIMED_OUT"
    record = daemon.run("exit-with", "3")
    assert (record["state"], record["attempts"][0]["exitCode"]) == ("FAILED", 3)
    assert daemon.run("exit-with", "0")["attempts"][0]["exitCode"] == 0
    assert "exitCode" not in daemon.run("key")["attempts"][0]

    for handler, reason in ("explain", "waiting for the gate"), ("hold", None):
        task = begin(daemon, handler, tmp_path / handler)
        assert daemon.task(task).get("reason") == reason
        (tmp_path / handler).touch()
        assert "reason" not in daemon.wait(task)
