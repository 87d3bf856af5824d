"""Durable steps in Python beside DBOS, with 64 callers that each run one workflow of ten steps after another,
and what a million suspended workflows hold.
"""

import contextlib
import json
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor

from . import peers
from .model import PROGRAMS, Group, Row, Sample, Stage, Trial
from .processes import Server, until
from .python import CORES, SOURCES, await_plugin, interpreter, plugin_settings
from .taskd import Taskd, threads

CALLERS, STEPS = 64, 10
WARM_UP_S = 0.5


class OnTaskd(Taskd):
    def __init__(self, stage: Stage, on_postgres: bool) -> None:
        store = [f"taskd.store.url={peers.postgres(stage).create_database().url}"] if on_postgres else []
        super().__init__(stage, threads(CALLERS), *store, *plugin_settings(stage))
        await_plugin(self)
        self.work(WARM_UP_S)

    def work(self, seconds: float) -> Sample:
        options = {"target": "/tasks?type=count_up&wait=1m", "text": STEPS, "connections": CALLERS}
        sample = self.complete(lambda: self.load(seconds=seconds, **options))
        return {"accepted": sample["accepted"] * STEPS, "began": sample["began"], "ended": sample["ended"]}


class OnDbos(Server):
    """Its makers scale it by processes, which on PostgreSQL lets it use every core."""

    def __init__(self, stage: Stage, on_postgres: bool) -> None:
        super().__init__(stage)
        url = (
            peers.postgres(stage).create_database().url
            if on_postgres
            else f"sqlite:///{self.folder}/dbos.sqlite"
        )
        self.members = [self, *(Server(stage) for _ in range(min(CORES, 4) - 1 if on_postgres else 0))]
        for index, member in enumerate(self.members):
            callers = len(range(index, CALLERS, len(self.members)))
            member.launch(interpreter(stage), SOURCES / "with_dbos.py", url, index, callers, talks=True)
            member.ask(str(WARM_UP_S))

    def pids(self) -> list[int]:
        return [pid for member in self.members for pid in Server.pids(member)]

    def work(self, seconds: float) -> Sample:
        with ThreadPoolExecutor() as pool:
            samples = list(pool.map(lambda member: json.loads(member.ask(str(seconds))), self.members))
        totals = {"accepted": sum, "began": min, "ended": max}
        return {figure: total(it[figure] for it in samples) for figure, total in totals.items()}


def trial(name: str, label: str, kind: type[OnTaskd | OnDbos], on_postgres: bool) -> Trial:
    def run(stage: Stage) -> Sample:
        server = stage.once(kind, on_postgres)
        return server.measure(lambda: server.work(stage.seconds))

    return Trial(f"{name}-{label.lower()}", label, run, is_peer=kind is OnDbos)


ROWS = [
    Row(
        name,
        f"Steps in Python, {store}",
        trial(name, "taskd", OnTaskd, store == "PostgreSQL"),
        trial(name, "DBOS", OnDbos, store == "PostgreSQL"),
        at_least=goal,
    )
    for name, store, goal in [("steps-sqlite", "SQLite", 20), ("steps-postgresql", "PostgreSQL", 5)]
]


def suspend_many(server: Taskd, count: int) -> Sample:
    """A part at a time, so that no wait outlasts the suite's patience."""

    def suspended() -> int:
        held = server.call("/actuator/executors")["held"]
        return sum(part["tasks"] for part in held if part["cause"] == "suspended")

    began, accepted = time.monotonic(), 0.0
    for _ in range(50):
        accepted += server.submit_many(math.ceil(count / 50), "type=approval")["accepted"]
        until(lambda goal=accepted: suspended() >= goal, "every workflow to be suspended")
    return {"began": began, "ended": time.monotonic(), "accepted": accepted}


def suspended_rows(store: str) -> list[Row]:
    def run(stage: Stage) -> Sample:
        url = [f"taskd.store.url={peers.postgres(stage).create_database().url}"] * (store == "PostgreSQL")
        settings = (f"taskd.plugin-dirs={PROGRAMS / 'plugins'}", threads(32), *url)
        with contextlib.closing(Taskd(stage, *settings)) as server:
            return server.measure(lambda: suspend_many(server, stage.records)) | {
                "daemon_mib": server.memory_mib(with_descendants=False),
                "threads": len(os.listdir(f"/proc/{server.processes[0].pid}/task")),
            }

    name = f"suspended-{store.lower()}"
    trial = Trial(name, "taskd", run)
    return [
        Row(f"{name}-memory", "Memory", trial, at_most=160, figure="daemon_mib", unit=" MiB", column=store),
        Row(f"{name}-threads", "Threads", trial, at_most=64, figure="threads", unit="", column=store),
    ]


SUSPENDED = suspended_rows("SQLite") + suspended_rows("PostgreSQL")

GROUPS = [
    Group("steps", "bench", ROWS, default_seconds=3),
    Group("suspended", "bench-wide", SUSPENDED, default_rounds=1),
]
