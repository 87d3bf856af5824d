"""Every feature at once, with reloads, plugin swaps, crashes and kills: soak.py [MINUTES]

The daemon is killed only in the first quarter and the last tenth, so that one process lives long enough to
show whether it levels off. Whatever is kept up to a limit is filled before that process is measured, so any
growth after that is a leak.
"""

import collections
import contextlib
import http.client
import json
import os
import queue
import random
import socket
import statistics
import sys
import tempfile
import threading
import time
from urllib.parse import urlsplit

from harness import FINAL, PATIENCE, ROOT, Daemon, until
from plugin_kit import build, descendants, put, resident_kb, small

CLIENTS = 3
PACE_SECONDS = 0.02
KEPT = 10_000
# Of each kind, durable and memory-only, this many finished batches keep their counts.
BATCHES_KEPT = 100_000
SCHEDULES = 5
SPANS = 6
PROGRAMS = {"python": "python_tasks.py", "node": "node_tasks.mjs"}
# The most that the last third of the samples may be of the middle one.
SLACK = {
    "heap kB": 1.02,
    "resident kB": 1.1,
    "descriptors": 1.3,
    "processes": 1.5,
    "disk kB": 1.2,
    "submit µs": 2,
}
AWAY = (OSError, http.client.HTTPException)
DONE = {"SUCCEEDED"}

# `right` has the final states that are right for its tasks, or is None if a kill may take them.
Request = collections.namedtuple("Request", "path body options right result", defaults=[None])


def configuration(rng):
    core = rng.randint(2, 8)
    executors = {
        "memory": {"durable": False, "core-size": core},
        "tight": {
            "core-size": 1,
            "max-size": 2,
            "queue-capacity": 2,
            "rejection-policy": rng.choice(["abort", "caller-runs", "discard", "discard-oldest", "defer"]),
            "on-rejected": "noop",
        },
    }
    if rng.random() < 0.5:
        executors["passing"] = {"core-size": 2}
    return {
        "spring.task.execution.pool": {"core-size": core, "keep-alive": "2s"},
        "taskd.executors": executors,
        "taskd.store.keep-at-most": KEPT,
        "taskd.plugins.heap.isolation": "none",
        "taskd.tasks": {
            "flaky": {"handler": "fail", "retry": {"max-attempts": 3, "delay": "20ms"}, "on-failure": "noop"},
            "limited": {"handler": "sleep", "concurrency": rng.randint(1, 3), "rate-limit": "100/s"},
            "shared": {"handler": "sleep", "per-group": {"concurrency": 1, "rate-limit": "20/s"}},
            "chained": {"handler": "echo", "then": "sha256"},
            "command": {"handler": "exec", "settings.command": ["cat"]},
            "tick": {"handler": "noop", "cron": "* * * * * *"},
            "poll": {"handler": "noop", "fixed-delay": "200ms"},
        },
    }


def requests(rng, recent):
    """Keys, groups and the like keep changing, so that a daemon which never forgot them would grow."""
    text, number, second = str(rng.random()), rng.randrange(10**6), int(time.time())
    done_or_cancelled, done_or_discarded = DONE | {"CANCELLED"}, DONE | {"DISCARDED"}
    unique = {"type": "echo", "unique": f"u{second}", "delay": "200ms"}
    lines = [
        {"payload": "two\nlines", "priority": 5, "group": text},
        {"type": "sha256", "payloadBase64": "AP8=", "delay": "50ms", "unique": text},
        {"type": "node-double", "payload": "1", "key": text},
    ]

    def task(type, body, right=DONE, result=None, **options):
        return Request("/tasks", body, {"type": type, **options}, right, result)

    choices = {
        "plain": task("echo", text, result=text),
        "large": task("sha256", text * rng.choice([1] * 50 + [20_000]), priority=3),
        "follow-up": task("chained", text, delay="100ms"),
        "key": task("echo", text, key=f"k{second}"),
        "passing executor": task("echo", text, executor="passing", delay="50ms"),
        "command": task("command", text, result=text, wait="1s"),
        "swapped plugin": task("version", ""),
        "retries": task("flaky", text, {"FAILED"}),
        "limits": task("limited", "3"),
        "children": task("recurse", "3"),
        "time-out": task("sleep", "60000", {"TIMED_OUT"}, timeout="20ms"),
        "cancel": task("sleep", "60000", {"CANCELLED"}),
        "rejection": task("sleep", "200", done_or_discarded, executor="tight"),
        "after": task("echo", "", done_or_cancelled, after=recent),
        "memory": task("echo", text, None, executor="memory"),
        "memory batch": Request("/batches", f"{text}\n" * 50, {"type": "echo", "executor": "memory"}, None),
        "crash": task("crash" if rng.random() < 0.1 else "pid", "segv", FINAL),
        "batch": Request("/batches", "a\nb\nc\nd\ne", {"type": "echo"}, DONE),
        "JSON batch": Request(
            "/batches", "\n".join(map(json.dumps, lines)), {"type": "echo", "format": "json"}, DONE
        ),
        "unique": Request("/tasks", text, unique, done_or_cancelled),
        "replacement": Request("/tasks", text, unique | {"on-conflict": "replace"}, done_or_cancelled),
        "near expiry": task("limited", "3", done_or_discarded, expires="2ms"),
        "far expiry": task("echo", text, result=text, expires="1d"),
        "group": task("shared", "10", group=f"g{second + rng.randrange(3)}"),
        "gather": task("sha256", "", after=recent, gather="true", run_if="ended"),
        "search": task("echo", text, result=text, key=text, group=text),
    }
    for language in PROGRAMS:
        choices |= {
            language: task(f"{language}-double", str(number), result=str(2 * number)),
            f"{language} failure": task(f"{language}-raise", str(number), {"FAILED"}),
            f"{language} workflow": task(f"{language}-workflow", str(number), result=str(2 * number + 11)),
        }
    return choices


def may_be_refused(kind, status):
    """The executor `passing` comes and goes, and `tight` is often full."""
    return (kind, status) in {("passing executor", 400), ("rejection", 429)} or status == 503


def put_program(daemon, language, version):
    source = (ROOT / "tests/fixtures/soak" / PROGRAMS[language]).read_text()
    draft = daemon.folder / "draft-program"
    draft.write_text(source.replace("VERSION = 0", f"VERSION = {version}"))
    draft.rename(daemon.plugins / PROGRAMS[language])


def await_program(daemon, language, version):
    def answer():
        return daemon.post("/tasks", type=f"{language}-version", wait="10s").json.get("result")

    until(lambda: answer() == str(version))


def fill_batches(daemon, executor, at_once=100):
    """With bare sockets, since http.client would take minutes. Each answer shows its task's success."""
    url = urlsplit(daemon.url)
    request = (
        f"POST /batches?type=noop&executor={executor}&wait={PATIENCE}s HTTP/1.1\r\n"
        f"Host: {url.netloc}\r\nContent-Length: 1\r\n\r\nx"
    ).encode()
    with contextlib.ExitStack() as stack:
        connections = [
            stack.enter_context(socket.create_connection((url.hostname, url.port))) for _ in range(at_once)
        ]
        for _ in range((BATCHES_KEPT + KEPT) // at_once):
            for connection in connections:
                connection.sendall(request)
            for connection in connections:
                reply = b""
                while not reply.rstrip().endswith(b"}"):
                    reply += (piece := connection.recv(4096))
                    assert piece, reply
                assert b'"SUCCEEDED":1' in reply, reply


def fill_failures(daemon, executor):
    """They may take half of the places that retention has."""
    reply = daemon.post("/batches", "x\n" * (KEPT // 2), type="fail", executor=executor, wait=f"{PATIENCE}s")
    assert reply.json["states"]["FAILED"] == KEPT // 2, reply


class Soak:
    def __init__(self, daemon):
        self.daemon = daemon
        self.owed = queue.Queue()
        self.ended = collections.Counter()
        self.faults, self.latencies = [], []
        self.acknowledged = collections.Counter()
        self.schedules = collections.deque()
        self.versions = dict.fromkeys(PROGRAMS, 0)
        self.step = self.kills = 0
        self.over = threading.Event()

    def insist(self, method, path, **options):
        for _ in range(600):
            with contextlib.suppress(*AWAY):
                if (reply := self.daemon.request(method, path, **options)).status != 503:
                    return reply
            time.sleep(0.1)
        raise TimeoutError(path)

    def submit(self, kind, request):
        """Gives the id, if the request was acknowledged and its tasks are owed an end."""
        headers = {"X-Context-order": request.body} if kind == "search" else {}
        # A task that never ends by itself must be heard of, so its request is repeated under one key.
        if kind == "cancel":
            headers["Idempotency-Key"] = os.urandom(8).hex()
        send = self.insist if kind == "cancel" else self.daemon.request
        began = time.monotonic()
        reply = send("POST", request.path, body=request.body, headers=headers, **request.options)
        if kind == "plain":
            self.latencies.append(time.monotonic() - began)
        if reply.status not in (200, 202):
            self.faults += [(kind, reply)] * (not may_be_refused(kind, reply.status))
            return None
        if not request.right:
            return None
        id = reply.json["id"]
        if kind == "cancel":
            self.insist("POST", f"/tasks/{id}/cancel")
        if kind.endswith("workflow"):
            self.insist("POST", f"/tasks/{id}/signals/go", body="7")
        for task in reply.json.get("tasks", [id]):
            self.owed.put((task, kind, request))
        return id

    def submit_forever(self, seed):
        rng, recent = random.Random(seed), self.insist("POST", "/tasks", type="noop").json["id"]
        while not self.over.wait(PACE_SECONDS):
            with contextlib.suppress(*AWAY):
                recent = self.submit(*rng.choice(list(requests(rng, recent).items()))) or recent

    def is_found(self, id, text):
        for filter in "key", "group", "context.order":
            listed = self.insist("GET", "/tasks", preview="true", **{filter: text}).json["tasks"]
            counted = self.insist("GET", "/tasks/count", type="echo", **{filter: text}).json["count"]
            if [(task["id"], task["preview"]) for task in listed] != [(id, text)] or counted != 1:
                return False
        return True

    def account(self):
        while owed := self.owed.get():
            id, kind, request = owed
            self.acknowledged[kind] += 1
            reply = self.insist("GET", f"/tasks/{id}", wait="60s")
            state = reply.json.get("state", "LOST")
            self.ended[state] += 1
            if state not in request.right or request.result not in (None, reply.json.get("result")):
                self.faults.append((kind, reply))
            elif kind == "search" and not self.is_found(id, request.body):
                self.faults.append(("not found", reply))

    def ask(self, method, path, **options):
        """For the thread that does the killing, to which the daemon is never away."""
        reply = self.daemon.request(method, path, **options)
        assert reply.status < 300, (method, path, reply)
        return reply

    def look_around(self):
        for path in "/actuator/prometheus", "/actuator/plugins", "/groups":
            self.ask("GET", path)
        self.ask("GET", "/tasks", limit=50)
        self.ask("GET", "/tasks", error="is gone", since="10s", limit=50)
        self.ask("GET", "/tasks/count", state="FAILED")
        for failure in self.ask("GET", "/failures", limit=2).json["failures"]:
            self.ask("GET", "/tasks", cause=failure["cause"], limit=5)

    def turn_schedules(self, step):
        """Makes one, runs another by hand and deletes the oldest."""
        listed = self.ask("GET", "/schedules").json["schedules"]
        assert {each["name"] for each in listed if each["source"] == "api"} == set(self.schedules), listed
        trigger = [{"cron": "* * * * * *"}, {"fixed-rate": "500ms"}, {"fixed-delay": "300ms"}][step % 3]
        self.schedules.append(f"made-{step}")
        self.ask("PUT", f"/schedules/made-{step}", body="1", type="python-double", **trigger)
        oldest = f"/schedules/{self.schedules[0]}"
        self.ask("POST", f"{oldest}/pause")
        # It gets 409 while the last run is unfinished.
        if (run := self.daemon.post(f"{oldest}/run")).status != 409:
            self.owed.put((run.json["id"], "schedule", Request(oldest, "", {}, DONE, "2")))
        if len(self.schedules) > SCHEDULES:
            self.ask("DELETE", f"/schedules/{self.schedules.popleft()}")

    def sample(self):
        pid, latencies, self.latencies = self.daemon.pid, self.latencies, []
        return {
            "heap kB": int(self.daemon.run("heap")["result"]) // 1024,
            "resident kB": resident_kb(pid),
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "processes": len(descendants(pid)),
            "disk kB": sum(file.stat().st_size for file in self.daemon.state_dir.glob("*")) // 1024,
            "submit µs": round(statistics.median(latencies or [0]) * 1e6),
        }

    def disturb(self, seconds, killing):
        """Yields about once a second."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(1)
            self.step = step = self.step + 1
            assert self.daemon.process.poll() is None, self.daemon.log[-3000:]
            self.look_around()
            self.turn_schedules(step)
            if step % 3 == 0:
                self.daemon.reconfigure(configuration(random.Random(step)))
            if step % 5 == 0:
                put(self.daemon.plugins, "small", small(step))
            if step % 4 == 0:
                language = list(PROGRAMS)[step // 4 % len(PROGRAMS)]
                self.versions[language] = step
                put_program(self.daemon, language, step)
            if killing and step % 7 == 0:
                self.kills += 1
                self.daemon.kill()
                self.daemon.start()
            yield

    def live_through(self, seconds):
        """Gives the samples. The time that filling takes is not counted."""
        list(self.disturb(0.25 * seconds, killing=True))
        fill_failures(self.daemon, "memory")
        fill_batches(self.daemon, "memory")
        list(self.disturb(0.05 * seconds, killing=False))
        samples = [self.sample() for _ in self.disturb(0.6 * seconds, killing=False)]
        for language, version in self.versions.items():
            await_program(self.daemon, language, version)
        list(self.disturb(0.1 * seconds, killing=True))
        return samples


def medians(samples, what, count):
    """One for each of `count` equal spans."""
    spans = (samples[len(samples) * n // count : len(samples) * (n + 1) // count] for n in range(count))
    return [statistics.median(sample[what] for sample in span) for span in spans]


def main(minutes):
    with tempfile.TemporaryDirectory(prefix="taskd-soak-") as folder:
        daemon = Daemon(folder, configuration(random.Random(0)))
        for name in "probe", "rogue", "heap":
            put(daemon.plugins, name, build(f"{name}.c"))
        put(daemon.plugins, "small", small())
        for language in PROGRAMS:
            put_program(daemon, language, 0)
        soak = Soak(daemon.start())
        clients = [
            threading.Thread(target=soak.submit_forever, args=[n], daemon=True) for n in range(CLIENTS)
        ]
        accountant = threading.Thread(target=soak.account, daemon=True)
        threading.excepthook = soak.faults.append
        try:
            for language in PROGRAMS:
                await_program(daemon, language, 0)
            fill_failures(daemon, "applicationTaskExecutor")
            fill_batches(daemon, "applicationTaskExecutor")
            for thread in *clients, accountant:
                thread.start()
            samples = soak.live_through(minutes * 60)
            soak.over.set()
            for client in clients:
                client.join()
            soak.owed.put(None)
            accountant.join()
        finally:
            status = daemon.finish()
        assert status == 0 and "Sanitizer" not in daemon.log, daemon.log[-6000:]

    total = soak.acknowledged.total()
    print(f"{minutes:g} minutes, {soak.kills} kills, {total} tasks acknowledged: {dict(soak.ended)}")
    print(f"Medians over {SPANS} spans of {0.6 * minutes * 60 / SPANS:g} s:")
    for what in SLACK:
        print(f"{what:12}", *(f"{median:8.0f}" for median in medians(samples, what, SPANS)))
    assert soak.owed.empty() and not soak.faults, (len(soak.faults), soak.faults[:10])
    kinds = {kind for kind, request in requests(random, "").items() if request.right} | {"schedule"}
    assert kinds == set(soak.acknowledged), f"never acknowledged: {kinds - set(soak.acknowledged)}"
    thirds = {what: medians(samples, what, 3) for what in SLACK}
    grown = [what for what, (_, middle, late) in thirds.items() if late > middle * SLACK[what]]
    assert not grown, f"still growing: {grown}"


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 30)
