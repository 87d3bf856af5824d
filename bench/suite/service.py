"""The rows that put a whole service under load beside its peers."""

import contextlib
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from . import peers
from .model import PROGRAMS, Fixed, Group, Row, Sample, Stage, Trial
from .node_and_java import CORES, BullMQ
from .processes import Server, TaskServer
from .taskd import BATCH, IN_MEMORY, full_taskd, load_trial, sleepers, submission, trial_on, warm_taskd

FLUSH_MS = 2


def peer(name: str, label: str, run: Callable[[Stage], Sample]) -> Trial:
    return Trial(name, label, run, is_peer=True)


def driven(server: Server, protocol: str, flush_ms: float = 0, **options: object) -> Sample:
    """The generator is the workers too, and ends only when they have completed every job."""
    return server.measure(lambda: server.load(protocol=protocol, **options), flush_ms)


def beanstalkd(name: str, durable: bool, flush_ms: float = 0) -> Trial:
    label = "beanstalkd -f0" if durable else "beanstalkd in memory"
    return peer(
        name, label, lambda stage: driven(stage.once(peers.beanstalkd, durable), "beanstalkd", flush_ms)
    )


def gearmand(threads: int) -> Trial:
    return peer(
        f"gearmand-t{threads}",
        f"gearmand -t{threads}",
        lambda stage: driven(stage.once(peers.gearmand, threads), "gearman"),
    )


def bullmq(name: str, **options: float) -> Trial:
    return peer(name, "BullMQ", lambda stage: stage.once(BullMQ, 0).run_load(**options))


def working(work_us: int, duration: str) -> list[Row]:
    """Each handler computes for that long. A count that takes the cores half the time bounds the backlog."""
    plugin = f"taskd.plugin-dirs={PROGRAMS / 'plugins'}"

    def options(stage: Stage) -> dict[str, object]:
        return {"work": work_us, "count": math.ceil(stage.seconds / 2 * CORES * 1e6 / work_us)}

    def own(name: str, *settings: str) -> Trial:
        def run(server: TaskServer) -> Sample:
            return server.run_load(**submission("type=work", **options(server.stage)))

        return trial_on(f"work-{work_us}us-{name}", "taskd", (plugin, *settings), run)

    def row(mode: str, subject: Trial, name: str, label: str, run: Callable[[Stage], Sample]) -> Row:
        name = f"work-{work_us}us-{name}"
        return Row(name, f"{mode}, handlers of {duration}", subject, peer(name, label, run))

    def on_spring(stage: Stage) -> Sample:
        return stage.once(peers.warm_spring, "/tasks").run_load(target="/tasks", **options(stage))

    def on_beanstalkd(stage: Stage) -> Sample:
        return driven(stage.once(peers.beanstalkd, True), "beanstalkd", **options(stage))

    def on_bullmq(stage: Stage) -> Sample:
        return stage.once(BullMQ, work_us).run_load(count=options(stage)["count"])

    def on_gearmand(stage: Stage) -> Sample:
        return driven(stage.once(peers.gearmand, 0), "gearman", **options(stage))

    durable, in_memory = own("defaults"), own("memory", *IN_MEMORY, "taskd.plugins.family.isolation=none")
    return [
        row("Defaults", durable, "spring", "Spring Boot", on_spring),
        row("Defaults", durable, "beanstalkd", "beanstalkd -f0", on_beanstalkd),
        row("Defaults", durable, "bullmq", "BullMQ", on_bullmq),
        row("In memory", in_memory, "gearmand", "gearmand -t0", on_gearmand),
    ]


def half_of_springs_peak(stage: Stage) -> float:
    return stage.once(peers.warm_spring, "/wait").run_load(target="/wait")["rate"] / 2


def open_loop(stage: Stage, server: TaskServer, target: str) -> Sample:
    rate = stage.earlier.get("spring-wait", {}).get("offered") or stage.once(half_of_springs_peak)
    return server.run_load(target=target, rate=rate) | {"offered": rate}


def footprint(server: TaskServer) -> Sample:
    with contextlib.closing(server):
        server.settle()
        rest = {"ready_ms": server.ready_s * 1000, "rest_mib": server.memory_mib()}
        with ThreadPoolExecutor() as pool:
            load, most = pool.submit(server.run_load), server.memory_mib()
            while not wait([load], timeout=0.2).done:
                most = max(most, server.memory_mib())
            load.result()
        return rest | {"load_mib": most}


def lone(server: TaskServer) -> Sample:
    """What slowing each flush adds to an answer tells how many flushes it waited for."""
    plain, slowed = (server.run_load(ms, connections=1, rate=50)["p50_ms"] for ms in (0, FLUSH_MS))
    return {"p50_ms": plain, "added_ms": slowed - plain}


def idle(server: Server) -> Sample:
    """The first pause leaves out the tidying that follows the last task."""
    time.sleep(server.stage.seconds)
    cpu = server.settle()
    time.sleep(server.stage.seconds)
    return {"idle_us": (server.cpu_seconds() - cpu) / server.stage.seconds * 1e6}


DEFAULTS = load_trial("defaults")
MEMORY = load_trial("memory", settings=IN_MEMORY)
SLOW_DISK = load_trial("slow-disk", flush_ms=FLUSH_MS)
LONE = trial_on("lone", "taskd", (), lone)
WAITED = Trial(
    "wait",
    "taskd",
    lambda stage: open_loop(
        stage, stage.once(warm_taskd, *IN_MEMORY), submission("type=noop&wait=10s")["target"]
    ),
)
SPRING = peer(
    "spring", "Spring Boot", lambda stage: stage.once(peers.warm_spring, "/tasks").run_load(target="/tasks")
)
SPRING_WAITED = peer(
    "spring-wait",
    "Spring Boot",
    lambda stage: open_loop(stage, stage.once(peers.warm_spring, "/wait"), "/wait"),
)
BARE = peer("bare", "bare libmicrohttpd", lambda stage: driven(stage.once(peers.bare_http), "http"))

SLOW = f"Defaults, {FLUSH_MS} ms flushes"
THROUGHPUT = [
    Row("defaults-spring", "Defaults", DEFAULTS, SPRING, at_least=2),
    Row("defaults-beanstalkd", "Defaults", DEFAULTS, beanstalkd("beanstalkd-f0", True), at_least=10),
    Row("defaults-bullmq", "Defaults", DEFAULTS, bullmq("bullmq"), at_least=6),
    Row("memory-spring", "In memory", MEMORY, SPRING),
    Row("memory-gearmand", "In memory", MEMORY, gearmand(4), at_least=2),
    Row("memory-gearmand-t0", "In memory", MEMORY, gearmand(0), at_least=2),
    Row("memory-beanstalkd", "In memory", MEMORY, beanstalkd("beanstalkd", False), at_least=2.5),
    Row("memory-bare", "In memory", MEMORY, BARE, at_least=0.8),
    *working(100, "100 µs"),
    *working(1000, "1 ms"),
    Row(
        "batches",
        "Batches of 1,000",
        load_trial("batches", **BATCH),
        bullmq("bullmq-bulk", lines=1000),
        at_least=10,
    ),
    Row(
        "sleep",
        "10 ms tasks on 64 threads",
        sleepers("sleep", 64, 10),
        Fixed("the ideal", 6400),
        at_least=0.95,
    ),
    Row("slow-ideal", SLOW, SLOW_DISK, Fixed("the ideal", 64_000 / FLUSH_MS), at_least=0.4),
    Row("slow-beanstalkd", SLOW, SLOW_DISK, beanstalkd("beanstalkd-slow", True, FLUSH_MS)),
    Row("slow-bullmq", SLOW, SLOW_DISK, bullmq("bullmq-slow", flush_ms=FLUSH_MS)),
    Row("slow-flushes", f"{SLOW}: flushes a task", SLOW_DISK, at_most=0.05, figure="flushes", unit=""),
    Row(
        "slow-lone",
        f"{SLOW}: added to a lone submission, p50",
        LONE,
        Fixed("one flush", FLUSH_MS),
        at_most=1.5,
        figure="added_ms",
        unit=" ms",
    ),
    Row("lone", "Defaults: a lone submission, p50", LONE, figure="p50_ms", unit=" ms"),
    Row(
        "latency",
        "In memory, submit and wait: p99",
        WAITED,
        SPRING_WAITED,
        at_most=0.5,
        figure="p99_ms",
        unit=" ms",
    ),
]

STARTED = Trial("start", "taskd", lambda stage: footprint(full_taskd(stage)))
SPRING_STARTED = peer("spring-start", "Spring Boot", lambda stage: footprint(peers.Spring(stage)))
FOOTPRINT = [
    Row("rss-rest", "Memory at rest", STARTED, SPRING_STARTED, at_most=0.1, figure="rest_mib", unit=" MiB"),
    Row(
        "rss-load", "Memory under load", STARTED, SPRING_STARTED, at_most=0.1, figure="load_mib", unit=" MiB"
    ),
    Row("ready", "Time to ready", STARTED, SPRING_STARTED, at_most=0.05, figure="ready_ms", unit=" ms"),
    Row(
        "idle",
        "CPU while idle",
        trial_on("idle", "taskd", (), idle),
        at_most=0,
        figure="idle_us",
        unit=" µs/s",
    ),
]

GROUPS = [Group("throughput", "bench", THROUGHPUT), Group("footprint", "bench", FOOTPRINT)]
