"""The rows about searching among a million tasks, which bench/finding.py measures."""

import json
import sys

from .model import ROOT, Group, Row, Sample, Stage, Trial
from .processes import output_of

SEARCHES = {
    "key": ("A look-up by key", 10),
    "group": ("A look-up by group", 10),
    "parent": ("A look-up by parent", 10),
    "context": ("A look-up by context", 10),
    "count": ("A count by type and state", 100),
    "failures": ("`/failures`", 100),
}


def rows(store: str, title: str, tasks: str) -> list[Row]:
    def run(stage: Stage) -> Sample:
        command = [sys.executable, ROOT / "bench/finding.py", store, tasks, f"--records={stage.records}"]
        return json.loads(output_of(stage, *command, env={"PYTHONPATH": str(ROOT / "tests/e2e")}))

    trial = Trial(f"find-{store}-{tasks}", "taskd", run)
    return [
        Row(
            f"{trial.name}-{name}",
            what,
            trial,
            at_most=ms,
            figure=name,
            unit=" ms",
            column=f"{title}, {tasks}",
        )
        for name, (what, ms) in SEARCHES.items()
    ]


ROWS = [
    row
    for store, title in {"sqlite": "SQLite", "postgresql": "PostgreSQL"}.items()
    for tasks in ("finished", "waiting")
    for row in rows(store, title, tasks)
]

GROUPS = [Group("finding", "bench-wide", ROWS, default_rounds=1)]
