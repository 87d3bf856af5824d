"""Durable steps in Python, beside DBOS: 64 callers, each running one workflow of ten steps after another."""

import json
from concurrent.futures import ThreadPoolExecutor

from . import peers
from .model import Group, Row, Sample, Stage, Trial
from .processes import Server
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

GROUPS = [Group("steps", "bench", ROWS, default_seconds=3)]
