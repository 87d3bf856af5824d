"""A Python function as a task, beside Python's task queues. Every contestant keeps its results."""

import contextlib
import json
import math
import os
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path

from . import peers
from .model import ROOT, Group, Row, Sample, Stage, Trial
from .processes import Server, TaskServer
from .taskd import POOL, Taskd, full_taskd

SOURCES = peers.SOURCES / "python"
CORES = len(os.sched_getaffinity(0))
# For each: its workers' command, and about how many tasks they run in a second, which sizes the backlog.
QUEUES = {
    "Celery": (
        f"celery -A with_celery worker -c {CORES} -l WARNING"
        " --without-gossip --without-mingle --without-heartbeat",
        1500,
    ),
    "Dramatiq": (f"dramatiq with_dramatiq --processes {CORES}", 2500),
    "Huey": (f"huey.bin.huey_consumer with_huey.huey -k process -w {CORES} --quiet --no-periodic", 6000),
    "Taskiq": (f"taskiq worker with_taskiq:broker --workers {CORES} --log-level WARNING", 3000),
}
TASKD_BACKLOG_THOUSANDS = 40


def interpreter(stage: Stage) -> Path:
    return stage.once(peers.installed, "python") / "bin" / "python"


def environment(**more: object) -> dict[str, str]:
    variables = {"PYTHONPATH": f"{SOURCES}:{ROOT}/sdk/python", "PYTHONDONTWRITEBYTECODE": 1, **more}
    return {name: str(value) for name, value in variables.items()}


class Producer(Server):
    """It stands in for the load generator, so its CPU is a figure of its own."""

    def __init__(self, stage: Stage, module: str, env: dict[str, str]) -> None:
        super().__init__(stage)
        self.launch(interpreter(stage), SOURCES / "producer.py", module, env=env, talks=True)

    def repeat(self, function: str, count: float = math.inf, seconds: float = math.inf) -> Sample:
        return json.loads(self.ask(f"{function} {count} {seconds}"))


class Workers(Server):
    def signal_all(self, number: int) -> None:
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def kill(self) -> None:
        # Stopped first, or a supervisor would replace the workers that it sees die.
        self.signal_all(signal.SIGSTOP)
        self.signal_all(signal.SIGKILL)
        super().kill()


class Queue(TaskServer):
    """Redis, and one library's workers."""

    def __init__(self, stage: Stage, name: str, durable: bool, callers_wait: bool) -> None:
        super().__init__(stage)
        self.name = name
        settings = f"--bind 127.0.0.1 --port {self.port} --maxmemory-policy noeviction"
        settings += " --appendonly yes --appendfsync always" if durable else ""
        peers.launch_debian(self, "usr/bin/redis-server", *settings.split(), "--save", "")
        env = environment(REDIS_URL=f"redis://127.0.0.1:{self.port}", C_FORCE_ROOT=1)
        env |= {"CALLERS_WAIT": "1"} if callers_wait else {}
        self.workers = Workers(stage)
        self.workers.launch(interpreter(stage), "-m", *QUEUES[name][0].split(), env=env)
        self.producer = Producer(stage, f"with_{name.lower()}", env)
        self.complete(lambda: self.producer.repeat("submit", 200))

    def pids(self) -> list[int]:
        return super().pids() + self.workers.pids()

    def completed(self) -> int:
        count = b"HLEN huey.results.bench" if self.name == "Huey" else b"SELECT 1\r\nDBSIZE"
        with socket.create_connection(("127.0.0.1", self.port)) as redis, redis.makefile("rb") as answers:
            redis.sendall(count + b"\r\n")
            return next(int(line[1:]) for line in answers if line.startswith(b":"))

    def hold_backlog(self) -> int:
        self.workers.signal_all(signal.SIGSTOP)
        return int(self.producer.repeat("submit", QUEUES[self.name][1] * self.stage.seconds)["accepted"])

    def release_backlog(self) -> None:
        self.workers.signal_all(signal.SIGCONT)


def plugin_settings(stage: Stage) -> list[str]:
    command = [interpreter(stage), "-m", "taskd", "with_taskd"]
    plugin = [f"command[{index}]={word}" for index, word in enumerate(command)]
    plugin += [f"env.{name}={value}" for name, value in environment().items()]
    return [f"taskd.plugins.bench.{line}" for line in plugin]


def await_plugin(server: Taskd) -> None:
    server.wait_until(lambda: b'"STARTING"' not in server.request("GET", "/actuator/plugins")[1])
    if b'"length"' not in server.request("GET", "/types")[1]:
        raise server.fault("the plugin did not load")


class PythonTaskd:
    """taskd with its defaults and a full store, and the SDK on both sides."""

    def __init__(self, stage: Stage) -> None:
        self.server: Taskd = full_taskd(stage, *plugin_settings(stage))
        await_plugin(self.server)
        self.producer = Producer(
            stage, "with_taskd", environment(TASKD_URL=f"http://127.0.0.1:{self.server.port}")
        )
        self.server.complete(lambda: self.producer.repeat("submit", 200))

    def hold_backlog(self) -> int:
        self.server.call(f"{POOL}/pause", "POST")
        thousands = TASKD_BACKLOG_THOUSANDS * self.server.stage.seconds
        return int(self.producer.repeat("submit_thousand", thousands)["accepted"]) * 1000

    def release_backlog(self) -> None:
        self.server.call(f"{POOL}/resume", "POST")


Contestant = Queue | PythonTaskd


def server_of(contestant: Contestant) -> TaskServer:
    return contestant.server if isinstance(contestant, PythonTaskd) else contestant


def backlog(contestant: Contestant) -> Sample:
    """The workers are warm, and the clock starts when they are let at the queue."""
    server, count = server_of(contestant), contestant.hold_backlog()

    def release() -> Sample:
        began = time.monotonic()
        contestant.release_backlog()
        return {"accepted": count, "began": began}

    return server.measure(lambda: server.complete(release))


def repeated(function: str) -> Callable[[Contestant], Sample]:
    def run(contestant: Contestant) -> Sample:
        server, producer = server_of(contestant), contestant.producer
        return server.measure(
            lambda: server.complete(lambda: producer.repeat(function, seconds=server.stage.seconds))
        )

    return run


def from_generator(contestant: PythonTaskd) -> Sample:
    payload = json.dumps({"text": "x" * 100})
    return contestant.server.run_load(target="/tasks?type=length", text=payload, connections=1)


def own(name: str, run: Callable[[PythonTaskd], Sample], label: str = "taskd") -> Trial:
    return Trial(name, label, lambda stage: run(stage.once(PythonTaskd)))


def peer(name: str, queue: str, run: Callable[[Contestant], Sample], durable: bool) -> Trial:
    options = queue, durable, queue == "Huey" and name.startswith("python-wait")
    label = f"{queue}, {'appendfsync always' if durable else 'in memory'}"
    return Trial(f"{name}-{queue.lower()}", label, lambda stage: run(stage.once(Queue, *options)), True)


def rows(
    name: str, title: str, run: Callable[[Contestant], Sample], durable: bool = False, **goal: object
) -> list[Row]:
    """One for each peer: to meet the goal beside the best is to meet it beside all."""
    subject, trials = own(name, run), [peer(name, queue, run, durable) for queue in QUEUES]
    return [Row(trial.name, title, subject, trial, **goal) for trial in trials]


LATENCY = {"figure": "p50_ms", "unit": " ms"}
PRODUCER = rows("python-producer", "Python, one producer", repeated("submit"), durable=True, at_least=2)
WAIT = rows("python-wait", "Python, submit and wait: p50", repeated("call"), at_most=1 / 3, **LATENCY)
ROWS = [
    *rows("python-backlog", "Python, a backlog", backlog, at_least=8),
    *PRODUCER,
    Row(
        "python-producer-generator",
        PRODUCER[0].title,
        PRODUCER[0].subject,
        own("python-generator", from_generator, "the C generator on one connection"),
        at_least=0.9,
    ),
    *WAIT,
    Row(
        "python-wait-durable-huey",
        WAIT[0].title,
        WAIT[0].subject,
        peer("python-wait-durable", "Huey", repeated("call"), durable=True),
        **LATENCY,
    ),
    Row(
        "python-wait-apart",
        "Python, submit and then ask for the result: p50",
        own("python-wait-apart", repeated("submit_then_ask")),
        **LATENCY,
    ),
]

GROUPS = [Group("python", "bench", ROWS, default_seconds=1.5)]
