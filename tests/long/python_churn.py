"""Replaces a Python plugin, then kills its workers, a thousand times each under load.

Every accepted task must give its own result, and afterwards nothing may hold more than before.
"""

import contextlib
import os
import random
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import PATIENCE, ROOT, Daemon, until
from plugin_kit import descendants, exists, holdings, is_alive, resident_kb, status, threads
from python_kit import await_plugin, value_of, write_tasks

sys.path.insert(0, str(ROOT / "sdk/python"))
import taskd  # noqa: E402

SOURCE = """
@taskd.task
def version(): return VERSION

@taskd.task(max_attempts=ATTEMPTS, retry_delay="1ms", retry_multiplier=1)
def double(n: int):
    time.sleep(0.002)
    return 2 * n

@taskd.task
def pid():
    time.sleep(0.002)
    return os.getpid()

@taskd.task
def victim():
    print(os.getpid(), subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
    time.sleep(600)
"""
# Finished records would grow in any daemon.
CONFIG = {**threads(4), "taskd.store.keep-at-most": 20_000}
SLACK_KB = 16 * 1024


def write_version(daemon, number, attempts):
    write_tasks(daemon, SOURCE.replace("VERSION", str(number)).replace("ATTEMPTS", str(attempts)))


def replace(daemon, number):
    """With one attempt, so that a replacement that failed a task would show."""
    write_version(daemon, number, attempts=1)
    assert daemon.post("/actuator/plugins/app_tasks/reload").status == 200
    assert value_of(daemon, "version") == number


def workers(daemon):
    """The forked ones: those whose parent is Python too."""

    def is_python(pid):
        return (
            b"\0-m\0taskd\0" in (words := Path(f"/proc/{pid}/cmdline").read_bytes())
            and b"taskd-host" not in words
        )

    found = []
    for pid in descendants(daemon.pid):
        with contextlib.suppress(OSError):
            parent = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1]
            found += [pid] * (is_python(pid) and is_python(parent))
    return found


def kill(daemon, number):
    """At any moment of any worker's life; every tenth time, one whose handler has started a process."""
    if number % 10:
        os.kill(pid := random.choice(until(lambda: workers(daemon))), signal.SIGKILL)
        until(lambda: not exists(pid))
        return
    task = daemon.submit("victim")
    pid, helper = map(int, until(lambda: daemon.get(f"/tasks/{task['id']}/log").text).split())
    os.kill(pid, signal.SIGKILL)
    assert daemon.wait(task)["state"] == "FAILED" and not is_alive(helper)


def load(daemon, done):
    client, count = taskd.Client(daemon.url), 0
    while not done.is_set():
        numbers = range(count, count + 12)
        assert client.map("double", numbers).results(PATIENCE) == [2 * n for n in numbers]
        count += len(numbers)
    client.close()
    return count


def under_load(daemon, cycle, numbers):
    done, began = threading.Event(), time.monotonic()
    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, daemon, done) for _ in range(2)]
        try:
            for number in numbers:
                cycle(daemon, number)
                if any(it.done() for it in loads):
                    break
        finally:
            done.set()
        tasks = sum(it.result() for it in loads)
    print(
        f"{len(numbers)} x {cycle.__name__} in {time.monotonic() - began:.0f} s, beside {tasks} right results"
    )


def held(daemon):
    """With a worker for every thread, and without the connections of clients."""
    with taskd.Client(daemon.url) as client:
        until(lambda: len(set(client.map("pid", [{}] * 16).results())) == 4)
    figures = holdings(daemon)
    figures["descriptors"] = descriptors(daemon.pid)
    return figures | {"others' descriptors": sum(map(descriptors, descendants(daemon.pid)))}


def descriptors(pid):
    """Leaves out TCP connections, and the store's files, which are opened as readers are needed."""
    connections = {f"socket:[{line.split()[9]}]" for line in Path("/proc/net/tcp").read_text().splitlines()}
    targets = []
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                targets.append(os.readlink(link))
    return sum(target not in connections and "taskd.db" not in target for target in targets)


def is_within(after, before):
    return all(after[what] <= before[what] for what in before)


def main(count):
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder, CONFIG, env={"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
        write_version(daemon, 0, attempts=1)
        try:
            await_plugin(daemon.start())
            before = held(daemon)
            under_load(daemon, replace, range(1, count + 1))
            write_version(daemon, 0, attempts=100)
            assert daemon.post("/actuator/plugins/app_tasks/reload").status == 200
            until(lambda: len(descendants(daemon.pid)) <= before["processes"])
            memory_kb = resident_kb(daemon.pid)
            under_load(daemon, kill, range(count))
            with contextlib.suppress(AssertionError):  # Closing takes a moment; the figures are judged below.
                until(lambda: is_within(held(daemon), before))
            after = held(daemon)
            print(f"before {before}\nafter  {after}")
            assert is_within(after, before)
            assert (
                "error" not in status(daemon, "app_tasks") and resident_kb(daemon.pid) <= memory_kb + SLACK_KB
            )
            left = descendants(daemon.pid)
        finally:
            assert daemon.finish() == 0
        until(lambda: not any(map(is_alive, left)))


if __name__ == "__main__":
    main(int(sys.argv[1]))
