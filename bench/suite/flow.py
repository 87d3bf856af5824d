"""Groups and unique values, on SQLite and on PostgreSQL. The CPU includes the database's."""

import contextlib
import json
import time
from collections.abc import Callable
from datetime import datetime

from . import peers
from .model import Group, Row, Sample, Stage, Trial
from .processes import descendants
from .taskd import POOL, Taskd, submission

FEW_GROUPS = 100
NEWCOMERS = 10
BATCH_LINES = 10_000


class Contestant(Taskd):
    def __init__(self, stage: Stage, store: str) -> None:
        self.postmaster: list[int] = []
        settings = [f"taskd.limits.pending={2 * stage.records + 1_000_000}"]
        if store == "postgresql":
            server = stage.once(peers.postgres)
            self.postmaster = [int((server.folder / "data/postmaster.pid").read_text().split()[0])]
            settings.append(f"taskd.store.url={server.create_database().url}")
        super().__init__(stage, *settings)
        self.complete(lambda: self.load(seconds=stage.seconds / 6))

    def pids(self) -> list[int]:
        return super().pids() + descendants(self.postmaster)

    def accept(self, target: str, body: str) -> dict:
        status, reply = self.request("POST", target, body.encode())
        if status not in (200, 202):
            raise self.fault(f"{target} answered {status} {reply[:500]!r}")
        return json.loads(reply)

    def fill(self, count: int, query: str, line: Callable[[int], str]) -> None:
        """Leaves the executor paused."""
        self.call(f"{POOL}/pause", "POST")
        for first in range(0, count, BATCH_LINES):
            lines = map(line, range(first, min(first + BATCH_LINES, count)))
            self.accept(f"/batches?{query}", "\n".join(lines))


def milliseconds(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp() * 1000


def newcomers(server: Contestant, backlog: str) -> Sample:
    """The longest that any of a few other groups' tasks waits, from its submission to its start."""
    server.fill(server.stage.records, f"type=sleep{backlog}", lambda _: "50")
    server.call(f"{POOL}/resume", "POST")
    before = server.completed()
    server.wait_until(lambda: server.completed() >= before + 16)
    tasks = [server.accept(f"/tasks?type=sleep&group=new-{n}&wait=1m", "50") for n in range(NEWCOMERS)]
    if not all(task["attempts"] for task in tasks):
        raise server.fault("another group's task did not start within a minute")
    waits = [milliseconds(it["attempts"][0]["startedAt"]) - milliseconds(it["submittedAt"]) for it in tasks]
    return {"wait_ms": max(waits)}


def spread_over(server: Contestant, groups: int) -> Sample:
    """All the tasks wait before any runs, so that all the groups take turns at once."""
    count = server.stage.records // 5

    def work() -> Sample:
        began = time.monotonic()
        server.fill(count, "type=noop&format=json", lambda n: json.dumps({"group": f"customer-{n % groups}"}))
        server.call(f"{POOL}/resume", "POST")
        return {"began": began, "accepted": count}

    return server.measure(lambda: server.complete(work))


def rows(store: str, column: str) -> list[Row]:
    def fresh(name: str, label: str, run: Callable[[Contestant], Sample]) -> Trial:
        def run_fresh(stage: Stage) -> Sample:
            with contextlib.closing(Contestant(stage, store)) as server:
                return run(server)

        return Trial(f"flow-{store}-{name}", label, run_fresh)

    def loaded(name: str, label: str, query: str, **options: object) -> Trial:
        return fresh(name, label, lambda it: it.run_load(**submission(f"type=noop{query}", **options)))

    def row(what: str, subject: Trial, beside: Trial | None = None, **bounds: object) -> Row:
        return Row(subject.name, what, subject, beside, column=column, **bounds)

    plain = loaded("plain", "plain tasks", "")
    wait = {"at_most": 250, "figure": "wait_ms", "unit": " ms"}
    return [
        row(
            "Longest wait behind another group's backlog of 50 ms tasks",
            fresh("fair", "taskd", lambda it: newcomers(it, "&group=big")),
            **wait,
        ),
        row(
            "The same behind tasks without a group",
            fresh("fair-ungrouped", "taskd", lambda it: newcomers(it, "")),
            **wait,
        ),
        row(
            "CPU of a task, two in each group",
            fresh("many-groups", "taskd", lambda it: spread_over(it, it.stage.records // 10)),
            fresh("few-groups", f"{FEW_GROUPS} groups", lambda it: spread_over(it, FEW_GROUPS)),
            at_most=1.1,
            figure="cpu_us",
            unit=" µs",
        ),
        row("A unique value for each", loaded("unique", "taskd", "&unique=#"), plain, at_least=0.8),
        row("1,000 groups", loaded("group", "taskd", "&group=#", distinct=1000), plain, at_least=0.8),
    ]


GROUPS = [
    Group(
        "flow", "bench-wide", [*rows("sqlite", "SQLite"), *rows("postgresql", "PostgreSQL")], default_rounds=2
    )
]
