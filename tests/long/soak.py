"""Every feature at once, with reloads, plugin swaps, crashes and kills: soak.py [MINUTES]

The daemon is killed only in the first quarter and the last tenth, so that one process lives long enough to
show whether it levels off.
"""

import collections
import contextlib
import http.client
import os
import queue
import random
import statistics
import sys
import tempfile
import threading
import time

from harness import FINAL, Daemon
from plugin_kit import build, descendants, put, resident_kb, small

CLIENTS = 3
PACE_SECONDS = 0.02
KEPT = 10_000
SLACK = {"kB": 1.1, "descriptors": 1.3, "processes": 1.5, "disk kB": 1.2, "submit µs": 2}
AWAY = (OSError, http.client.HTTPException)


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
        "taskd.tasks": {
            "flaky": {"handler": "fail", "retry": {"max-attempts": 3, "delay": "20ms"}, "on-failure": "noop"},
            "limited": {"handler": "sleep", "concurrency": rng.randint(1, 3), "rate-limit": "100/s"},
            "chained": {"handler": "echo", "then": "sha256"},
            "command": {"handler": "exec", "settings.command": ["cat"]},
            "tick": {"handler": "noop", "cron": "* * * * * *"},
            "poll": {"handler": "noop", "fixed-delay": "200ms"},
        },
    }


def choose_request(rng, recent):
    """The path, the body, the options, and the final states that are right for it."""
    text = str(rng.random())
    done, any_end = {"SUCCEEDED"}, FINAL
    return rng.choice(
        [
            ("/tasks", text, {"type": "echo"}, done),
            ("/tasks", text * rng.choice([1] * 50 + [20_000]), {"type": "sha256", "priority": 3}, done),
            ("/tasks", text, {"type": "chained", "delay": "100ms"}, done),
            ("/tasks", text, {"type": "echo", "key": f"k{rng.randrange(5)}"}, done),
            ("/tasks", text, {"type": "echo", "executor": "passing", "delay": "50ms"}, done),
            ("/tasks", text, {"type": "command", "wait": "1s"}, done),
            ("/tasks", "", {"type": "version"}, done),
            ("/tasks", text, {"type": "flaky"}, {"FAILED"}),
            ("/tasks", "3", {"type": "limited"}, done),
            ("/tasks", "3", {"type": "recurse"}, done),
            ("/tasks", "60000", {"type": "sleep", "timeout": "20ms"}, {"TIMED_OUT"}),
            ("/tasks", "60000", {"type": "sleep"}, {"CANCELLED"}),
            ("/tasks", "200", {"type": "sleep", "executor": "tight"}, {"SUCCEEDED", "DISCARDED"}),
            ("/tasks", "", {"type": "echo", "after": recent}, {"SUCCEEDED", "CANCELLED"}),
            ("/tasks", text, {"type": "echo", "executor": "memory"}, None),
            # Enough to fill the records kept in memory before the samples begin.
            ("/batches", f"{text}\n" * 50, {"type": "echo", "executor": "memory"}, None),
            ("/tasks", "segv", {"type": "crash" if rng.random() < 0.1 else "pid"}, any_end),
            ("/batches", "a\nb\nc\nd\ne", {"type": "echo"}, done),
        ]
    )


class Soak:
    def __init__(self, daemon):
        self.daemon = daemon
        self.owed = queue.Queue()
        self.ended = collections.Counter()
        self.faults, self.latencies = [], []
        self.acknowledged = 0
        self.over = threading.Event()

    def insist(self, method, path, **options):
        for _ in range(600):
            with contextlib.suppress(*AWAY):
                if (reply := self.daemon.request(method, path, **options)).status != 503:
                    return reply
            time.sleep(0.1)
        raise TimeoutError(path)

    def submit_forever(self, seed):
        rng, recent = random.Random(seed), "0000000000100"
        while not self.over.wait(PACE_SECONDS):
            path, body, options, right = choose_request(rng, recent)
            # A task that never ends by itself must be heard of, so its request is repeated under one key.
            headers = {"Idempotency-Key": str(rng.random())} if right == {"CANCELLED"} else None
            began = time.monotonic()
            with contextlib.suppress(*AWAY):
                send = self.insist if headers else self.daemon.request
                reply = send("POST", path, body=body, headers=headers, **options)
                if options == {"type": "echo"}:
                    self.latencies.append(time.monotonic() - began)
                if reply.status not in (200, 202) or not right:
                    continue
                recent = reply.json["id"]
                if headers:
                    self.insist("POST", f"/tasks/{recent}/cancel")
                for id in reply.json.get("tasks", [recent]):
                    self.owed.put((id, right))

    def account(self):
        while owed := self.owed.get():
            id, right = owed
            self.acknowledged += 1
            reply = self.insist("GET", f"/tasks/{id}", wait="60s")
            state = reply.json.get("state", "LOST")
            self.ended[state] += 1
            if state not in right:
                self.faults.append(reply)

    def sample(self):
        pid, latencies, self.latencies = self.daemon.pid, self.latencies, []
        return {
            "kB": resident_kb(pid),
            "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
            "processes": len(descendants(pid)),
            "disk kB": sum(file.stat().st_size for file in self.daemon.state_dir.glob("*")) // 1024,
            "submit µs": round(statistics.median(latencies or [0]) * 1e6),
        }

    def disturb(self, seconds):
        rng, start, samples, kills = random.Random(1), time.monotonic(), [], 0
        for step in range(1, sys.maxsize):
            time.sleep(1)
            share = (time.monotonic() - start) / seconds
            if share >= 1:
                return samples, kills
            assert self.daemon.process.poll() is None, self.daemon.log[-3000:]
            self.daemon.get("/actuator/prometheus"), self.daemon.get("/tasks", limit=50)
            if step % 3 == 0:
                self.daemon.reconfigure(configuration(rng))
            if step % 5 == 0:
                put(self.daemon.plugins, "small", small(step))
            if step % 7 == 0 and not 0.25 < share < 0.9:
                kills += 1
                self.daemon.kill()
                self.daemon.start()
            elif step % 10 == 0 and 0.3 < share < 0.9:
                samples.append(self.sample())


def main(minutes):
    with tempfile.TemporaryDirectory(prefix="taskd-soak-") as folder:
        daemon = Daemon(folder, configuration(random.Random(0)))
        for name, content in {"probe": build("probe.c"), "rogue": build("rogue.c"), "small": small()}.items():
            put(daemon.plugins, name, content)
        soak = Soak(daemon.start())
        clients = [
            threading.Thread(target=soak.submit_forever, args=[n], daemon=True) for n in range(CLIENTS)
        ]
        accountant = threading.Thread(target=soak.account, daemon=True)
        try:
            for thread in *clients, accountant:
                thread.start()
            samples, kills = soak.disturb(minutes * 60)
            soak.over.set()
            for client in clients:
                client.join()
            soak.owed.put(None)
            accountant.join()
        finally:
            status = daemon.finish()
        assert status == 0 and "Sanitizer" not in daemon.log, daemon.log[-6000:]

    print(f"{minutes:g} minutes, {kills} kills, {soak.acknowledged} tasks acknowledged: {dict(soak.ended)}")
    assert soak.owed.empty() and not soak.faults, soak.faults[:10]
    third, grown = max(len(samples) // 3, 1), []
    for what, slack in SLACK.items():
        parts = [samples[:third], samples[third : 2 * third], samples[2 * third :]]
        early, middle, late = (statistics.median(sample[what] for sample in part) for part in parts)
        print(f"{what}: {early:g}, then {middle:g}, then {late:g}")
        grown += [what] * (late > middle * slack)
    assert not grown, f"still growing: {grown}"


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 30)
