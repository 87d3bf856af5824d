"""The system refuses the Nth thread or process, for every N."""

import itertools
import mmap

import pytest
from durability import sanitizer_option
from harness import until
from plugin_kit import ISOLATIONS, build, log_of, outcomes, put, result, small, status, threads


class StartFaults:
    def __init__(self, folder):
        library, path = folder / "faults.so", folder / "plan"
        library.write_bytes(build("../starts/faults.c"))
        path.write_bytes(bytes(16))
        with path.open("r+b") as file:
            self.numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.env = {
            "LD_PRELOAD": str(library),
            "START_FAULTS": str(path),
            **sanitizer_option("verify_asan_link_order=0"),
        }

    def refuse(self, after, count):
        self.numbers[1] = 0
        self.numbers[0] = after
        self.numbers[1] = self.count = count

    @property
    def refused(self):
        return self.count - max(self.numbers[1], 0)


@pytest.fixture
def faults(tmp_path):
    return StartFaults(tmp_path)


def test_a_start_either_names_the_cause_or_serves_in_full(taskd, faults):
    for after in itertools.count():
        faults.refuse(after, 1)
        daemon = taskd(threads(2) | {"spring.task.execution.pool.prestart": True}, False, env=faults.env)
        try:
            daemon.start()
        except AssertionError:
            assert daemon.process.returncode == 1 and "cannot start a thread" in daemon.log, daemon.log
            continue
        until(
            lambda now=daemon: all(
                status(now, name)["state"] == "LOADED" for name in ["demo", "exec", "http"]
            )
        )
        refused = faults.refused
        assert result(daemon, "echo", "served") == "served"
        assert daemon.stop() == 0
        if not refused:
            break
    assert after > 10


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_tasks_wait_for_their_threads_and_hosts_and_use_no_attempt(taskd, faults, isolation, count):
    config = {"taskd.plugins.probe.isolation": isolation}
    daemon = taskd(config, start=False, env=faults.env)
    put(daemon.plugins, "probe", build("probe.c"))
    daemon.start()
    for after in itertools.count():
        # A new executor has no threads yet, and each level of the recursion needs one more.
        name = f"round{after}"
        daemon.reconfigure(
            config | {f"taskd.executors.{name}.core-size": 1, "taskd.tasks.recurse.executor": name}
        )
        faults.refuse(after, count)
        # Delayed, since a pool that can get no thread at all refuses a task that is due with 429.
        assert outcomes(daemon.run("recurse", "1", delay="1ms")) == ["SUCCEEDED"]
        if not faults.refused:
            break
    assert after >= 2
    assert daemon.get("/tasks", state="FAILED").json["tasks"] == []


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_new_version_loads_in_the_end_while_the_old_one_serves(taskd, faults, isolation):
    daemon = taskd({"taskd.plugins.small.isolation": isolation, **threads(1)}, start=False, env=faults.env)
    put(daemon.plugins, "small", small(0))
    daemon.start()
    for after in itertools.count():
        faults.refuse(after, 1)
        put(daemon.plugins, "small", small(after + 1))
        until(lambda wanted=after + 1: int(result(daemon, "version", delay="1ms")) == wanted)
        if not faults.refused:
            break
    assert after >= 3


def test_a_command_that_cannot_start_says_why_and_waits_within_its_attempt(taskd, faults):
    command = {"handler": "exec", "settings.command": ["cat"]}
    daemon = taskd({"taskd.tasks.cat": command, **threads(1)}, env=faults.env)
    result(daemon, "cat")

    def names_any_refusal(after):
        """False too if the refusal struck a thread that the daemon starts on demand, not the command."""
        faults.refuse(after, 1)
        record = daemon.run("cat", "kept")
        assert record["result"] == "kept" and outcomes(record) == ["SUCCEEDED"]
        return not faults.refused or b"Resource temporarily unavailable" in log_of(daemon, record)

    for after in itertools.count():
        until(lambda after=after: names_any_refusal(after))
        if not faults.refused:
            break
    assert after >= 1

    faults.refuse(0, 1_000_000)
    task = daemon.submit("cat")
    until(lambda: "waiting to start the command" in daemon.task(task).get("reason", ""))
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED"
    faults.refuse(0, 0)


def test_a_cancel_that_comes_while_the_host_starts_outlasts_a_kill(taskd, tmp_path):
    gate, waiting = tmp_path / "gate", tmp_path / "waiting"
    hold = f'while (!access("{gate}", F_OK)) {{ fclose(fopen("{waiting}", "w")); usleep(10000); }}'
    daemon = taskd(threads(2), start=False)
    put(daemon.plugins, "small", small(flags=["-includestdio.h", f"-DAT_START={hold}"]))
    assert result(daemon.start(), "version")
    gate.touch()
    task = daemon.submit("version")
    until(waiting.exists)
    assert daemon.cancel(task)["state"] == "CANCELLED"
    daemon.kill()
    gate.unlink()
    assert daemon.start().wait(task)["state"] == "CANCELLED"
