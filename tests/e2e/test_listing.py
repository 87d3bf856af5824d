"""Listings under a backlog so long that the daemon avoids walking through it."""

import pytest
from harness import until

BACKLOG = 25_000
FOREVER = "600000"


def listed(daemon, **query):
    """Every id, from pages of two."""
    ids, page = [], {"next": ""}
    while page["next"] is not None:
        page = daemon.get("/tasks", limit=2, **query, **({"cursor": page["next"]} if ids else {})).json
        ids += [task["id"] for task in page["tasks"]]
    return ids[::-1]


@pytest.mark.every_store
def test_every_filter_finds_the_few_behind_a_backlog(taskd):
    pools = {"main": {"core-size": 3}, "side": {"core-size": 1}}
    daemon = taskd({"taskd.executors": pools})
    failed = daemon.run("fail", "x", executor="side")["id"]
    running = daemon.post("/batches", f"{FOREVER}\n" * 3, type="sleep", executor="main").json
    until(lambda: listed(daemon, state="RUNNING") == running["tasks"])
    daemon.post("/batches", "x\n" * BACKLOG, type="noop", executor="main")

    assert listed(daemon, state="RUNNING") == listed(daemon, type="sleep") == running["tasks"]
    assert listed(daemon, batch=running["id"]) == running["tasks"]
    assert listed(daemon, state="RUNNING", type="noop") == listed(daemon, type="echo") == []
    assert listed(daemon, state="SCHEDULED") == listed(daemon, state="WAITING") == []
    assert listed(daemon, type="fail") == listed(daemon, executor="side") == [failed]

    later = daemon.submit("echo", delay="1h", executor="side")["id"]
    blocked = daemon.submit("echo", after=later, executor="side")["id"]
    assert listed(daemon, state="SCHEDULED") == [later] and listed(daemon, state="WAITING") == [blocked]
    assert listed(daemon, executor="side") == [failed, later, blocked]
