"""The rows that time a call into a plugin, with no HTTP in the way."""

import re

from .model import PROGRAMS, Group, Row, Sample, Stage, Trial
from .processes import output_of, perf_command


def job_count(stage: Stage) -> int:
    return int(stage.seconds * 2_000_000)


def cpu_us_of(stage: Stage, program: str, *arguments: object) -> float:
    report = output_of(stage, *perf_command(stage), PROGRAMS / program, *arguments, job_count(stage) // 30)
    return float(re.findall(r"([\d.]+) µs of CPU", report)[0])


def added_by(isolation: str, threads: int) -> Trial:
    def run(stage: Stage) -> Sample:
        inside, outside = (cpu_us_of(stage, "calls", kind, threads) for kind in ("none", isolation))
        return {"cost_us": outside - inside, "cpu_us": outside}

    return Trial(f"calls-{isolation}-{threads}", "taskd", run)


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

GROUPS = [Group("parts", "bench", ISOLATION)]
