"""Runs inside the box, against release 0.1 or a later one: full_store.py fill|summarise"""

import collections
import hashlib
import json
import sys
from urllib.request import Request, urlopen

FINAL = {"SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED"}


def ask(path, body=None, headers=None):
    with urlopen(Request(f"http://127.0.0.1:8080{path}", body, headers or {})) as reply:
        return json.load(reply)


def submit(query, count, tenant="none"):
    lines = "".join(f"order {number} of {tenant}\n" for number in range(count))
    return ask(f"/batches?{query}", lines.encode(), {"X-Context-Tenant": tenant})


def fill():
    """Stays just under the default limit of a million finished records, so that none is pruned."""
    for number in range(9):
        assert submit("type=echo&executor=bulk&wait=5m", 100_000, f"tenant-{number}")["done"]
    assert submit("type=fail&executor=bulk&wait=5m", 95_000)["done"]
    return {
        "held": submit("type=echo&executor=held", 1000)["id"],
        "delayed": submit("type=echo&executor=bulk&delay=1d", 1000)["id"],
    }


def summarise():
    """Counts all tasks, and digests each finished one's whole record and what is fixed of the others."""
    states, digest, cursor = collections.Counter(), hashlib.sha256(), ""
    while cursor is not None:
        page = ask(f"/tasks?limit=1000{cursor}")
        for task in page["tasks"]:
            final = task["state"] in FINAL
            states[task["state"] if final else "unfinished"] += 1
            kept = task if final else [task.get(name) for name in ("id", "type", "submittedAt", "dueAt")]
            digest.update(json.dumps(kept, sort_keys=True).encode())
        cursor = page["next"] and f"&cursor={page['next']}"
    return {"states": states, "digest": digest.hexdigest()}


print(json.dumps({"fill": fill, "summarise": summarise}[sys.argv[1]]()))
