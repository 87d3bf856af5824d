"""A Node function and a Java method as tasks, beside those languages' job queues. All flush each task."""

import json
import os
import time
from collections.abc import Callable

from . import peers
from .model import BUILD, ROOT, Group, Row, Sample, Stage, T, Trial
from .processes import Server, TaskServer, output_of
from .taskd import POOL, full_taskd

SOURCES = ROOT / "bench" / "sdks"
CORES = len(os.sched_getaffinity(0))
JVM_WARM_UPS = 4


class Contestant:
    """`server` is charged with the CPU; `producer` answers the verbs of bench/sdks/commands.mjs."""

    server: TaskServer
    producer: Server
    # About how many tasks it runs in a second, which sizes the backlog.
    pace: int

    def tell(self, verb: str, number: float = 0) -> Sample | float:
        return json.loads(self.producer.ask(f"{verb} {number}"))

    def hold(self) -> None:
        self.tell("hold")

    def release(self) -> float:
        """Returns when the clock starts."""
        began = time.monotonic()
        self.tell("release")
        return began

    def produce(self) -> Sample:
        seconds = self.server.stage.seconds
        return self.server.measure(lambda: self.server.complete(lambda: self.tell("produce", seconds)))

    def backlog(self) -> Sample:
        self.hold()
        count = self.tell("fill", max(1, round(self.pace * self.server.stage.seconds)))
        return self.server.measure(
            lambda: self.server.complete(lambda: {"accepted": count, "began": self.release()})
        )


class WithTaskd(Contestant):
    """taskd with its defaults and a full store, and the SDK on both sides."""

    pace = 40_000

    def __init__(self, stage: Stage, plugin: list[object], producer: list[object], warm_ups: int) -> None:
        settings = [f"taskd.plugins.bench.command[{index}]={word}" for index, word in enumerate(plugin)]
        self.server = full_taskd(stage, *settings)
        self.server.wait_until(lambda: b'"length"' in self.server.request("GET", "/types")[1])
        self.producer = Server(stage)
        self.producer.launch(*producer, env={"TASKD_URL": f"http://127.0.0.1:{self.server.port}"}, talks=True)
        for _ in range(warm_ups):
            self.produce()

    def hold(self) -> None:
        self.server.call(f"{POOL}/pause", "POST")

    def release(self) -> float:
        began = time.monotonic()
        self.server.call(f"{POOL}/resume", "POST")
        return began


def node_taskd(stage: Stage) -> Contestant:
    plugin = ["node", ROOT / "sdk/node/serve.mjs", SOURCES / "tasks.mjs"]
    return WithTaskd(stage, plugin, ["node", SOURCES / "with_taskd.mjs"], warm_ups=1)


def java_taskd(stage: Stage) -> Contestant:
    output_of(stage, "make", "-C", ROOT, "package-java", f"BUILD={os.path.relpath(BUILD, ROOT)}")
    classes, libraries = stage.folder / "java-classes", BUILD / "sdk/java/lib/*"
    sources = [SOURCES / "WithTaskd.java", peers.SOURCES / "jobs/Contestant.java"]
    output_of(stage, "javac", "-cp", libraries, "-d", classes, *sources)
    command = ["java", "-cp", f"{classes}:{libraries}", "bench.WithTaskd"]
    return WithTaskd(stage, command, command, warm_ups=JVM_WARM_UPS)


class BullMQ(Contestant, TaskServer):
    """Worker processes are added for as long as each makes a backlog go faster."""

    def __init__(self, stage: Stage, work_us: int) -> None:
        TaskServer.__init__(self, stage)
        self.work_us, self.pace = work_us, 1_000_000 // (160 + work_us)
        settings = f"--bind 127.0.0.1 --port {self.port} --maxmemory-policy noeviction"
        settings += " --appendonly yes --appendfsync always"
        peers.launch_debian(self, "usr/bin/redis-server", *settings.split(), "--save", "")
        self.server, self.producer = self, Server(stage)
        self.start(self.producer, "producer")
        best = self.rate_with_another_worker()
        while len(self.processes) - 1 < CORES * 2:
            if (rate := self.rate_with_another_worker()) <= best:
                with self.processes.pop() as surplus:
                    surplus.kill()
                break
            best = rate
        print(f"  BullMQ's worker processes: {len(self.processes) - 1}", flush=True)

    def start(self, server: Server, role: str) -> None:
        folder = peers.installed(self.stage, "bullmq")
        server.launch("node", SOURCES / "with_bullmq.mjs", role, self.port, folder, self.work_us, talks=True)

    def rate_with_another_worker(self) -> float:
        self.start(self, "worker")
        self.ask("ready")
        self.run_load(count=self.pace * self.stage.seconds / 2)
        return self.backlog()["rate"]

    def load(self, count: float = 1e9, lines: int = 1) -> Sample:
        return json.loads(self.producer.ask(f"produce {self.stage.seconds} {count} {lines}"))

    def completed(self) -> int:
        return self.tell("completed")


class OnPostgres(Contestant, TaskServer):
    """One JVM both submits and works, as these libraries are meant to be used."""

    def __init__(self, stage: Stage, main_class: str, pace: int) -> None:
        TaskServer.__init__(self, stage)
        self.server, self.producer, self.pace = self, self, pace
        root = peers.installed(stage, "jobs")
        postgres = peers.postgres(stage)
        self.postmaster = int((postgres.folder / "data/postmaster.pid").read_text().split()[0])
        url = f"jdbc:postgresql://127.0.0.1:{postgres.port}/{postgres.create_database().name}"
        url += f"?user=taskd&password={postgres.password}&sslmode=disable"
        self.launch("java", "-cp", f"{root}/classes:{root}/jars/*", f"bench.{main_class}", url, talks=True)
        self.warm_up()

    def warm_up(self) -> None:
        for _ in range(JVM_WARM_UPS):
            Contestant.produce(self)

    def pids(self) -> list[int]:
        with open(f"/proc/{self.postmaster}/task/{self.postmaster}/children") as children:
            return [*super().pids(), self.postmaster, *map(int, children.read().split())]

    def measure(self, work: Callable[[], Sample], flush_ms: float = 0) -> Sample:
        """The database's flushes are not counted."""
        return {key: value for key, value in super().measure(work, flush_ms).items() if key != "flushes"}

    def release(self) -> float:
        return self.tell("release")

    def completed(self) -> int:
        return self.tell("completed")


class JobRunr(OnPostgres):
    def awake(self, work: Callable[[], T]) -> T:
        self.tell("awake", 1)
        outcome = work()
        self.tell("awake", 0)
        return outcome

    def warm_up(self) -> None:
        self.awake(super().warm_up)

    def produce(self) -> Sample:
        return self.awake(super().produce)

    def settle(self) -> float:
        """Being kept awake, it never falls quiet."""
        time.sleep(0.1)
        return self.cpu_seconds()


def rows(language: str, taskd: Callable, rivals: dict[str, tuple], at_least: int) -> list[Row]:
    def trial(name: str, label: str, work: str, maker: tuple) -> Trial:
        return Trial(name, label, lambda stage: getattr(stage.once(*maker), work)(), is_peer=label != "taskd")

    made = []
    for name, work, title in (("producers", "produce", "64 producers"), ("backlog", "backlog", "a backlog")):
        prefix = f"{language.lower()}-{name}"
        subject = trial(prefix, "taskd", work, (taskd,))
        for label, maker in rivals.items():
            beside = trial(f"{prefix}-{label.lower()}", label, work, maker)
            made.append(Row(beside.name, f"{language}, {title}", subject, beside, at_least=at_least))
    return made


JAVA_RIVALS = {
    "JobRunr": (JobRunr, "WithJobRunr", 1000),
    "db-scheduler": (OnPostgres, "WithDbScheduler", 5000),
}
GROUPS = [
    Group("node", "bench", rows("Node", node_taskd, {"BullMQ": (BullMQ, 0)}, at_least=4)),
    Group("java", "bench", rows("Java", java_taskd, JAVA_RIVALS, at_least=5), default_seconds=1.5),
]
