"""The rows on PostgreSQL, which bench/cluster/run.py measures. Their CPU is the database's."""

import json
import math
import sys

from .model import ROOT, Group, Row, Sample, Stage, Trial
from .processes import output_of

FIGURES = {"tasksPerSecond": "rate", "databaseMicrosecondsPerTask": "cpu_us", "milliseconds": "p50_ms"}


def case(name: str, system: str = "taskd", label: str = "taskd") -> Trial:
    def run(stage: Stage) -> Sample:
        command = [sys.executable, ROOT / "bench/cluster/run.py", "--rounds=1", f"--only={name}/{system}"]
        sizes = [f"--seconds={math.ceil(stage.seconds)}", f"--backlog={stage.records // 10}"]
        report = output_of(stage, *command, *sizes, env={"PYTHONPATH": str(ROOT / "tests/e2e")})
        return {FIGURES.get(key, key): value for key, value in json.loads(report)[f"{name}/{system}"].items()}

    return Trial(f"{name}-{system}", label, run, is_peer=system != "taskd")


PEERS = {"river": "River", "graphile": "Graphile Worker"}

ROWS = [
    *(
        Row(f"cluster-{name}-{system}", title, case(name), case(name, system, label), at_least=2)
        for name, title in {"one-by-one": "PostgreSQL, one by one", "drain": "PostgreSQL, a backlog"}.items()
        for system, label in PEERS.items()
    ),
    *(
        Row(
            f"cluster-by-sql-{system}",
            "PostgreSQL, one by one with `taskd.submit`",
            case("by-sql"),
            case("one-by-one", system, label),
        )
        for system, label in PEERS.items()
    ),
    Row(
        "cluster-drain-in-process",
        "PostgreSQL, a backlog, isolation none",
        case("drain-in-process"),
        case("drain", "graphile", "Graphile Worker"),
        at_least=2,
    ),
    Row(
        "cluster-nodes",
        "Four nodes, 50 ms tasks on 32 threads",
        case("50ms-on-4-nodes"),
        case("50ms-on-1-nodes", label="one node"),
        at_least=3.6,
    ),
    Row("cluster-pick-up", "Pick-up from idle, p50", case("pick-up"), figure="p50_ms", unit=" ms"),
]

BULK_ROWS = [
    Row(
        f"bulk-{action}",
        f"PostgreSQL's CPU to {action} 50,000 tasks",
        case("bulk"),
        at_most=1000,
        figure=f"{action}Ms",
        unit=" ms",
    )
    for action in ("cancel", "retry")
]

GROUPS = [Group("cluster", "bench", ROWS, default_rounds=2), Group("bulk", "bench-wide", BULK_ROWS)]
