"""The same random steps give the same answers on every store. `make test-stores` tries many more seeds."""

import pytest
from comparison import Comparison
from differences import STORE_NAMES
from scenarios import BASICS, TOPICS, Release, Request, Scenario

SEED = 1
STEPS = 40


@pytest.fixture
def daemons(taskd, database):
    return {
        store: taskd(
            start=False, in_memory=store == "memory", store_url=database.url * (store == "postgresql")
        )
        for store in STORE_NAMES.values()
    }


@pytest.mark.parametrize("topic", [topic for topic in TOPICS if topic != BASICS])
def test_stores_agree(daemons, topic):
    comparison = Comparison(daemons)
    steps = Scenario(f"{SEED} {topic}", [topic], STEPS).steps(comparison.reference)
    reports = comparison.run(enumerate(steps, 1))
    print(*reports.values(), sep="\n")
    assert not reports, "the steps are in the captured output"


def test_difference_is_found_and_told_with_its_steps(daemons):
    daemons["memory"].args.append("--taskd.tasks.a.retry.max-attempts=2")
    steps = [Request("POST", "/tasks", {"type": "a"}, "x"), Release("t1", "fail")]
    reports = Comparison(daemons, grace=0.3).run(enumerate(steps, 1))
    assert "1. POST /tasks?type=a x\n   2. let t1 fail" in reports["memory"]
    assert "t1 listed state: 'FAILED' on sqlite, but 'QUEUED'" in reports["memory"]
