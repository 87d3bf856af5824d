"""The table of what differs between the stores on purpose. Tests excuse nothing else."""

import functools
import re

from harness import ROOT

STORE_NAMES = {"Memory": "memory", "SQLite": "sqlite", "PostgreSQL": "postgresql"}


@functools.cache
def intended_differences():
    """By the name in the first column, the stores in the second."""
    page = (ROOT / "docs/cluster.md").read_text()
    (table,) = re.findall(r"^\| Difference \| Store \|.*\n\|[-|]+\n((?:\|.*\n)+)", page, re.M)
    rows = ([cell.strip() for cell in row.split("|")] for row in table.splitlines())
    return {name: {STORE_NAMES[store] for store in stores.split(", ")} for _, name, stores, *_ in rows}


def differs(name, store):
    return store in intended_differences().get(name, ())
