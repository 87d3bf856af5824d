"""with_dbos.py DATABASE_URL NAME CALLERS. Each line is a number of seconds, and gets a line of figures."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS

STEPS = 10


@DBOS.step()
def add_one(number: int) -> int:
    return number + 1


@DBOS.workflow()
def count_up(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = add_one(number)
    return number


def call_until(deadline: float) -> int:
    calls = 0
    while time.monotonic() < deadline:
        assert count_up(STEPS) == STEPS
        calls += 1
    return calls


url, name, callers = sys.argv[1], sys.argv[2], int(sys.argv[3])
DBOS(config={"name": "bench", "system_database_url": url, "executor_id": name, "log_level": "ERROR"})
DBOS.launch()
with ThreadPoolExecutor(callers) as pool:
    for line in sys.stdin:
        began = time.monotonic()
        calls = sum(pool.map(call_until, [began + float(line)] * callers))
        print(json.dumps({"accepted": calls * STEPS, "began": began, "ended": time.monotonic()}), flush=True)
