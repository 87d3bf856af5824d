"""Many schedules, on SQLite and on PostgreSQL. The CPU is the daemon's, its hosts' and the database's."""

import math
import runpy
import time
from datetime import datetime

from .model import ROOT, Group, Row, Sample, Stage, Trial
from .processes import descendants
from .taskd import Taskd

EACH_SECOND = 1000
FEW = 100
IDLE_SECONDS = 2


class Scheduler(Taskd):
    def __init__(self, stage: Stage, store: str) -> None:
        self.postmaster: list[int] = []
        settings = []
        if store == "postgresql":
            server = runpy.run_path(str(ROOT / "tests/e2e/postgres.py"))["Server"](fsync="on")
            stage.cleanup.callback(server.close)
            self.postmaster = [int((server.folder / "data/postmaster.pid").read_text().split()[0])]
            settings.append(f"taskd.store.url={server.create_database().url}")
        super().__init__(stage, *settings, "logging.level.root=warn")

    def pids(self) -> list[int]:
        return super().pids() + descendants(self.postmaster)

    def each(self, count: int, method: str, target: str, **options: object) -> None:
        sent = self.load(method=method, target=f"/schedules/{target}", count=count, seconds=600, **options)
        if sent["accepted"] != count:
            raise self.fault(f"only {sent['accepted']} of {count} requests for {target} were accepted")

    def watch(self, seconds: float) -> Sample:
        """What the runs of the next seconds cost, and how late they start."""
        began, cpu = time.time(), self.cpu_seconds()
        time.sleep(seconds)
        ended, cpu = time.time(), self.cpu_seconds() - cpu
        return {"began": began, "ended": ended, "cpu": cpu}

    def judge(self, span: Sample) -> Sample:
        """Once the schedules have stopped. A time that got no run counts as later than all others."""
        self.settle()
        lateness, cursor = [], ""
        while cursor is not None:
            page = self.call(f"/tasks?state=SUCCEEDED&cursor={cursor}")
            for run in page["tasks"]:
                if span["began"] <= (due := seconds_of(run["scheduledFor"])) < span["ended"]:
                    lateness.append(seconds_of(run["attempts"][0]["startedAt"]) - due)
            cursor = page["next"]
        if not lateness:
            raise self.fault("no run was made")
        runs, seconds = len(lateness), span["ended"] - span["began"]
        lateness += [seconds] * (math.floor(seconds) * EACH_SECOND - runs)
        p99 = sorted(lateness)[math.ceil(len(lateness) * 0.99) - 1]
        return {"rate": runs / seconds, "p99_ms": p99 * 1000, "cpu_us": span["cpu"] / runs * 1e6}


def seconds_of(instant: str) -> float:
    return datetime.fromisoformat(instant).timestamp()


def many(store: str) -> Trial:
    """Those that fall due are made one a millisecond, and their names lie among those of the others."""

    def run(stage: Stage) -> Sample:
        server, total = Scheduler(stage, store), stage.records // 10
        seconds = math.ceil(stage.seconds)
        due, rate = (seconds + 1) * EACH_SECOND, f"type=noop&fixed-rate={max(total // EACH_SECOND, 100)}s"
        server.each(max(total - due, 1), "PUT", f"s#?{rate}&initial-delay=1h", connections=512)
        server.each(due, "PUT", f"s#-due?{rate}&initial-delay={seconds + 1}s", rate=EACH_SECOND)
        time.sleep(0.5)
        span = server.watch(seconds)
        time.sleep(0.5)
        sample = server.judge(span)

        database, server.postmaster = server.postmaster, []
        server.settle()
        began = server.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        idle = server.cpu_seconds() - began
        server.postmaster = database
        sample |= {"idle_percent": idle / IDLE_SECONDS * 100, "memory_mib": server.memory_mib(False)}

        server.each(EACH_SECOND, "PUT", "s#-burst?type=noop&cron=*+*+*+*+*+*")
        time.sleep(1)
        span = server.watch(seconds)
        server.each(EACH_SECOND, "POST", "s#-burst/pause", payload=0)
        sample["burst_p99_ms"] = server.judge(span)["p99_ms"]
        stage.clear()
        return sample

    return Trial(f"schedules-{store}", "taskd", run)


def few(store: str) -> Trial:
    def run(stage: Stage) -> Sample:
        server = Scheduler(stage, store)
        server.each(FEW, "PUT", f"s#?type=noop&fixed-rate={FEW * 1000 // EACH_SECOND}ms", rate=EACH_SECOND)
        time.sleep(0.5)
        span = server.watch(math.ceil(stage.seconds))
        server.each(FEW, "POST", "s#/pause", payload=0)
        sample = server.judge(span)
        stage.clear()
        return sample

    return Trial(f"schedules-few-{store}", f"{FEW} schedules", run)


def rows(store: str, column: str) -> list[Row]:
    trial = many(store)

    def row(
        name: str, title: str, at_most: float, figure: str, unit: str, beside: Trial | None = None
    ) -> Row:
        name = f"schedules-{store}-{name}"
        return Row(name, title, trial, beside, at_most=at_most, figure=figure, unit=unit, column=column)

    return [
        row("late", "Lateness, p99", 100, "p99_ms", " ms"),
        row("burst", "Lateness when 1,000 are due at once, p99", 100, "burst_p99_ms", " ms"),
        row("cost", "CPU of a run", 1.25, "cpu_us", " µs", few(store)),
        row("idle", "The daemon's CPU with none due", 0.1, "idle_percent", "%"),
    ]


ROWS = [*rows("sqlite", "SQLite"), *rows("postgresql", "PostgreSQL")]
GROUPS = [Group("schedules", "bench-wide", ROWS, default_rounds=1, default_seconds=3)]
