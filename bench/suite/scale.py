"""The rows about a million tasks, waiting or finished. Each backlog is compared with a tenth of itself."""

import contextlib
import time
from collections.abc import Callable

from .model import Group, Row, Sample, Stage, Trial
from .taskd import POOL, Taskd, keeps, submission, trial_on


def drain(server: Taskd, count: float) -> Sample:
    def resume() -> Sample:
        began = time.monotonic()
        server.call(f"{POOL}/resume", "POST")
        return {"began": began, "accepted": count}

    return server.measure(lambda: server.complete(resume))


def fill(server: Taskd, submit: Callable[[], Sample], count: int) -> Sample:
    sample = server.measure(submit)
    if sum(server.call("/actuator/executors")["unfinished"].values()) < count:
        raise server.fault(f"fewer than {count} tasks are waiting")
    return sample | {"daemon_mib": server.memory_mib(with_descendants=False)}


def whole_life(filled: Sample, drained: Sample) -> Sample:
    costs = {key: filled[key] + drained[key] for key in ("cpu_us", "flushes")}
    return costs | {"daemon_mib": filled["daemon_mib"]}


def queued(server: Taskd, count: int) -> Sample:
    server.call(f"{POOL}/pause", "POST")
    filled = fill(server, lambda: server.submit_many(count), count)
    server.kill()
    recovery_s = server.start()
    return whole_life(filled, drain(server, filled["accepted"])) | {"recovery_ms": recovery_s * 1000}


def keyed(server: Taskd, count: int) -> Sample:
    server.call(f"{POOL}/pause", "POST")
    filled = fill(
        server, lambda: server.load(**submission("type=noop&key=#", count=count, seconds=600)), count
    )
    return whole_life(filled, drain(server, filled["accepted"]))


def delayed(server: Taskd, count: int) -> Sample:
    filled = fill(server, lambda: server.submit_many(count, "type=noop&delay=1h"), count)
    return server.run_load(**submission("type=noop&delay=5ms")) | {"daemon_mib": filled["daemon_mib"]}


def backlogs(run: Callable[[Taskd, int], Sample]) -> tuple[Trial, Trial]:
    def trial(name: str, label: str, divisor: int) -> Trial:
        def run_fresh(stage: Stage) -> Sample:
            with contextlib.closing(Taskd(stage, keeps(stage))) as server:
                return run(server, stage.records // divisor)

        return Trial(name, label, run_fresh)

    return trial(run.__name__, "taskd", 1), trial(f"{run.__name__}-tenth", "a tenth as many", 10)


def read_cost(name: str, title: str, target: str, at_most: float | None = None) -> Row:
    def run(server: Taskd) -> Sample:
        sample = server.measure(lambda: server.load(method="GET", target=target, payload=0, connections=1))
        return {"cpu_ms": sample["cpu_us"] / 1000, "p50_ms": sample["p50_ms"]}

    trial = trial_on(name, "taskd", (), run)
    return Row(name, f"CPU of {title}", trial, at_most=at_most, figure="cpu_ms", unit=" ms")


QUEUED, DELAYED, KEYED = backlogs(queued), backlogs(delayed), backlogs(keyed)
MEMORY = {"figure": "daemon_mib", "unit": " MiB"}
FLAT = {"at_most": 1.25, "figure": "cpu_us", "unit": " µs"}
BACKLOG = [
    Row("queued-memory", "The daemon's memory, tasks queued", QUEUED[0], at_most=128, **MEMORY),
    Row("queued-cost", "CPU of a task, tasks queued", *QUEUED, **FLAT),
    Row(
        "queued-recovery",
        "Time to ready after SIGKILL",
        *QUEUED,
        at_most=10,
        figure="recovery_ms",
        unit=" ms",
    ),
    Row("delayed-memory", "The daemon's memory, tasks delayed", DELAYED[0], at_most=128, **MEMORY),
    Row("delayed-cost", "CPU of a task, tasks delayed", *DELAYED, **FLAT),
    Row("keyed-memory", "The daemon's memory, a key for each task", KEYED[0], at_most=160, **MEMORY),
    Row("keyed-cost", "CPU of a task, a key for each", *KEYED, **FLAT),
]
READS = [
    read_cost("scrape", "a Prometheus scrape", "/actuator/prometheus", at_most=5),
    read_cost("scrape-metrics", "/actuator/metrics", "/actuator/metrics", at_most=5),
    read_cost("scrape-executors", "/actuator/executors", "/actuator/executors", at_most=5),
    read_cost("listing-50", "listing the newest 50", "/tasks?limit=50", at_most=5),
    read_cost("listing-1000", "listing the newest 1,000", "/tasks"),
    read_cost("listing-no-state", "listing a state that none has", "/tasks?state=FAILED", at_most=5),
    read_cost("listing-no-type", "listing a type that none has", "/tasks?type=echo", at_most=5),
]

GROUPS = [
    Group("backlog", "bench", BACKLOG, default_rounds=1),
    Group("reads", "bench", READS, default_seconds=0.3),
]
