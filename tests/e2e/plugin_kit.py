"""Builds the plugins in tests/fixtures/plugins, and looks at a daemon's plugins and processes."""

import atexit
import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import ROOT, until

ISOLATIONS = ["plugin", "worker", "none"]
HOSTED = ["plugin", "worker"]


@functools.cache
def build_folder():
    folder = tempfile.mkdtemp(prefix="taskd-plugins-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


@functools.cache
def build(source, *flags):
    """Returns the bytes of the built plugin."""
    compiler = "g++" if source.endswith(".cpp") else "cc"
    output = build_folder() / "plugin.so"
    common = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/include", f"-I{ROOT}/src"]
    subprocess.run(
        [compiler, *common, ROOT / "tests/fixtures/plugins" / source, *flags, "-o", output], check=True
    )
    return output.read_bytes()


def small(version=0, name="version", source="small.c", flags=()):
    built = build(source, f'-DNAME="{name}"', *flags)
    return built.replace(b"version-000000", b"version-%06d" % version)


def sha(content):
    return hashlib.sha256(content).hexdigest()


def put(folder, name, content):
    """Puts a file in place in one step."""
    draft = folder / ".draft"
    draft.write_bytes(content)
    return draft.rename(folder / f"{name}.so")


def start(taskd, name, isolation="plugin", config=None, **options):
    """A daemon with one of the fixture plugins. With `isolation` None the configuration is silent on it."""
    chosen = {f"taskd.plugins.{name}.isolation": isolation} if isolation else {}
    daemon = taskd({**chosen, **(config or {})}, start=False, **options)
    put(daemon.plugins, name, build(f"{name}.c"))
    return daemon.start()


def threads(count):
    return {"spring.task.execution.pool.core-size": count}


def status(daemon, name):
    plugins = daemon.get("/actuator/plugins").json["plugins"]
    return next((plugin for plugin in plugins if plugin["name"] == name), {})


def result(daemon, type, payload=b"", **options):
    record = daemon.run(type, payload, **options)
    assert record["state"] == "SUCCEEDED", record
    return record.get("result", "")


def describe(daemon, type="describe", **options):
    return json.loads(result(daemon, type, **options))


def log_of(daemon, task):
    reply = daemon.get(f"/tasks/{task['id']}/log")
    return reply.body if reply.status == 200 else b""


def begin(daemon, type, payload=b"", **options):
    """Submits a task and waits for its first log line, which shows that its handler is running."""
    task = daemon.submit(type, str(payload) if isinstance(payload, Path) else payload, **options)
    until(lambda: log_of(daemon, task))
    return task


def host_of(daemon, task):
    return int(log_of(daemon, task).split()[-1])


def outcomes(record):
    return [attempt["outcome"] for attempt in record["attempts"]]


def exists(pid):
    """Zombies count."""
    return Path(f"/proc/{pid}").exists()


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def descendants(pid):
    table = subprocess.run(["ps", "-e", "-o", "pid=,ppid="], capture_output=True, check=True).stdout
    pairs = [tuple(map(int, line.split())) for line in table.splitlines()]
    found = [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


def resident_kb(pid, measure="RssAnon"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{measure}:")[1].split()[0])


def is_sanitized(daemon):
    """A sanitizer holds on to freed memory, so its figures say nothing."""
    return "san.so" in Path(f"/proc/{daemon.pid}/maps").read_text()


def holdings(daemon):
    """What must not grow."""
    maps = Path(f"/proc/{daemon.pid}/maps").read_text()
    return {
        "descriptors": len(os.listdir(f"/proc/{daemon.pid}/fd")),
        "processes": len(descendants(daemon.pid)),
        "copies": len(list((daemon.state_dir / "plugin-copies").iterdir())),
        "mappings": maps.count("taskd-slot") + maps.count("plugin-copies"),
    }


def churn(daemon, cycle, count, slack_kb):
    """Runs `cycle(n)` often, and checks that the daemon holds no more afterwards. Returns the figures."""
    warm_up = max(2, count // 10)
    for number in range(warm_up):
        cycle(number)
    before, memory_before = holdings(daemon), resident_kb(daemon.pid)
    for number in range(warm_up, warm_up + count):
        cycle(number)
    until(lambda: all(held <= before[what] for what, held in holdings(daemon).items()))
    after, memory_after = holdings(daemon), resident_kb(daemon.pid)
    assert is_sanitized(daemon) or memory_after <= memory_before + slack_kb
    return {**before, "kB": memory_before}, {**after, "kB": memory_after}


def replacement_cycle(daemon):
    def cycle(number):
        put(daemon.plugins, "small", small(number))
        daemon.post("/actuator/refresh")  # sooner than the watcher
        until(lambda: status(daemon, "small").get("hash") == sha(small(number)))
        assert int(result(daemon, "version")) == number

    return cycle


def crash_cycle(daemon):
    def cycle(number):
        assert daemon.run("crash", ["segv", "abort", "exit", "kill"][number % 4])["state"] == "FAILED"
        result(daemon, "pid")

    return cycle
