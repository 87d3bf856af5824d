"""The rows that time one part with no HTTP in the way: the executor, and a call into a plugin."""

import re
import resource

from . import peers
from .model import PROGRAMS, Group, Row, Sample, Stage, Trial
from .processes import output_of, perf_command


def job_count(stage: Stage) -> int:
    return int(stage.seconds * 2_000_000)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def executor(producers: int, marking: str) -> Trial:
    def run(stage: Stage) -> Sample:
        jobs, cpu = job_count(stage), children_cpu_seconds()
        rate = output_of(stage, *perf_command(stage), PROGRAMS / "executor", producers, jobs, marking)
        return {"rate": float(rate), "cpu_us": (children_cpu_seconds() - cpu) / jobs * 1e6}

    return Trial(f"executor-{producers}-{marking}", "taskd", run)


def jdk(kind: str, producers: int) -> Trial:
    def run(stage: Stage) -> Sample:
        server = stage.once(peers.jdk_pools, kind)
        jobs, cpu = job_count(stage), server.settle()
        rate = server.ask(f"{kind} {producers} {jobs}")
        return {"rate": float(rate), "cpu_us": (server.settle() - cpu) / jobs * 1e6}

    return Trial(f"{kind}-{producers}", kind, run, is_peer=True)


def cpu_us_of(stage: Stage, program: str, *arguments: object) -> float:
    report = output_of(stage, *perf_command(stage), PROGRAMS / program, *arguments, job_count(stage) // 30)
    return float(re.findall(r"([\d.]+) µs of CPU", report)[0])


def added_by(isolation: str, threads: int) -> Trial:
    def run(stage: Stage) -> Sample:
        inside, outside = (cpu_us_of(stage, "calls", kind, threads) for kind in ("none", isolation))
        return {"cost_us": outside - inside, "cpu_us": outside}

    return Trial(f"calls-{isolation}-{threads}", "taskd", run)


def executor_rows(producers: int) -> list[Row]:
    title, trial = f"The executor alone, {producers} submitting", executor(producers, "brief")
    java, unmarked = jdk("ThreadPoolExecutor", producers), executor(producers, "unmarked")
    return [
        Row(f"executor-{producers}", title, trial, java, at_least=2),
        Row(f"executor-{producers}-forkjoin", title, trial, jdk("ForkJoinPool", producers)),
        Row(f"executor-{producers}-unmarked", f"{title}, jobs not marked brief", unmarked, java),
    ]


COST = {"figure": "cost_us", "unit": " µs"}
INSIDE = Trial("calls-none", "taskd", lambda stage: {"cost_us": cpu_us_of(stage, "calls", "none", 8)})
FUTEX = Trial(
    "futex", "a futex round trip", lambda stage: {"cost_us": cpu_us_of(stage, "futex")}, is_peer=True
)
ISOLATION = [
    Row("isolation-none", "CPU of a call with isolation none", INSIDE, **COST),
    *(
        Row(
            f"isolation-{isolation}-{threads}",
            f"CPU that isolation {isolation} adds, {threads} calling",
            added_by(isolation, threads),
            FUTEX,
            at_most=2,
            **COST,
        )
        for isolation in ("plugin", "worker")
        for threads in (1, 8)
    ),
]

GROUPS = [Group("parts", "bench", [*executor_rows(1), *executor_rows(4), *ISOLATION])]
