"""What many tasks share is kept once, in memory and on disk."""

import hashlib
import os
from pathlib import Path

import pytest
from durability import sanitizer_option, store_bytes
from gate import batch, pause, resume
from wire import begin, head, receive

pytestmark = pytest.mark.every_store

MIB = 1 << 20


@pytest.fixture
def stored_bytes(store, request):
    def measure(daemon):
        if store != "postgresql":
            return store_bytes(daemon)
        (database,) = request.getfixturevalue("postgres").lent
        return int(database.sql("SELECT pg_database_size(current_database())"))

    return measure


def peak_memory(daemon):
    return int(Path(f"/proc/{daemon.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) << 10


def test_result_that_many_tasks_take_is_kept_once(taskd, stored_bytes):
    # A sanitizer would otherwise hold on to each freed copy.
    daemon = taskd({"taskd.executors.one.preset": "single"}, env=sanitizer_option("quarantine_size_mb=1"))
    result = os.urandom(MIB)
    for executor in "applicationTaskExecutor", "one":
        pause(daemon, executor)
    parent = daemon.submit("echo", result)
    memory, disk = peak_memory(daemon), stored_bytes(daemon)
    children = [daemon.submit("sha256", after=parent["id"], executor="one") for _ in range(50)]
    resume(daemon)
    daemon.wait(parent)
    # These come all at once, and find the result in the store.
    request = head("POST", f"/tasks?type=sha256&executor=one&after={parent['id']}")
    for connection in [begin(daemon, request) for _ in range(100)]:
        with connection:
            children.append(receive(connection).json)
    resume(daemon, "one")
    assert {daemon.wait(child)["result"] for child in children} == {hashlib.sha256(result).hexdigest()}
    assert daemon.get(f"/tasks/{children[0]['id']}/payload").body == result
    grown = {"memory": (peak_memory(daemon) - memory) // MIB, "disk": (stored_bytes(daemon) - disk) // MIB}
    assert grown["memory"] < 40 and grown["disk"] < 30, f"150 copies would take 150 MiB; it took {grown}"


def test_options_of_a_batch_are_kept_once(taskd, stored_bytes):
    daemon = taskd()
    pause(daemon)
    key, note = os.urandom(500).hex(), os.urandom(2000).hex()
    before = stored_bytes(daemon)
    work = batch(daemon, "noop", range(4000), key=key, headers={"X-Context-Note": note})
    last = daemon.task(work["tasks"][-1])
    assert (last["key"], last["context"]) == (key, {"x-context-note": note})
    assert (stored_bytes(daemon) - before) // MIB < 4, "4,000 copies would take 19 MiB"
