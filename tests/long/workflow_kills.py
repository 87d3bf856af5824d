"""Kills the daemon during workflows, on both stores at once, and checks each: workflow_kills.py [KILLS]"""

import contextlib
import http.client
import random
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gate import listed
from harness import FINAL, Daemon
from plugin_kit import build, put
from postgres import Server

# What tests/fixtures/plugins/journalled.c does in each step.
WORK, MAPS, SIGNALS = ["s0", "s1", "s5", "s7", "s9"], ["s2", "s6"], ["s4", "s8"]
NEW_PER_KILL = 3
JOURNAL_BYTES_PER_WORKFLOW = 400
WAIT_FOR_WORK_S, IDLE_S = 5, 0.05


class Client:
    """Repeats a request until it is acknowledged, and never after that, so a lost signal stalls its task."""

    def __init__(self, daemon, chance):
        self.daemon, self.chance = daemon, chance
        self.unsubmitted, self.unsent, self.ids = [], [], []

    def send(self, share=1.0):
        """Holds some signals back, so that they come both before and after they are asked for."""
        while self.unsubmitted:
            headers = {"Idempotency-Key": str(self.unsubmitted[0])}
            self.ids.append(id := self.daemon.submit("workflow", headers=headers)["id"])
            self.unsubmitted.pop(0)
            self.unsent += [(id, name) for name in SIGNALS]
        for id, name in self.chance.sample(self.unsent, round(len(self.unsent) * share)):
            reply = self.daemon.post(f"/tasks/{id}/signals/{name}", f"{id}:{name}")
            # An earlier try may have been stored, and have ended the task.
            assert reply.status == 204 or self.daemon.task(id)["state"] in FINAL, reply
            self.unsent.remove((id, name))


def kill_after_progress(daemon, journal, growth):
    """By progress and not by time, so that kills meet work however fast the machine is."""
    size = journal.stat().st_size
    goal, deadline = size + growth, time.monotonic() + WAIT_FOR_WORK_S
    while size < goal and time.monotonic() < deadline:
        time.sleep(0.001)
        if (latest := journal.stat().st_size) > size:
            size, deadline = latest, time.monotonic() + IDLE_S
    daemon.kill()


def live_and_die(client, journal, number):
    client.unsubmitted += range(number * NEW_PER_KILL, (number + 1) * NEW_PER_KILL)
    # What a life on average gets done is a little more than what arrives, and backlogs come and go.
    growth = client.chance.uniform(0, 2.1 * NEW_PER_KILL * JOURNAL_BYTES_PER_WORKFLOW)
    killer = threading.Thread(target=kill_after_progress, args=[client.daemon.start(), journal, growth])
    killer.start()
    try:
        with contextlib.suppress(OSError, http.client.HTTPException):
            while killer.is_alive() and (client.unsubmitted or client.unsent):
                client.send(share=0.6)
                time.sleep(0.003)
    finally:
        killer.join()


def outcome_of(daemon, id):
    record = daemon.wait(id)
    if "interruptions" in record.get("error", ""):
        assert daemon.post(f"/tasks/{id}/retry").status == 200
        record = daemon.wait(id)
    assert record["state"] == "SUCCEEDED", record
    return record


def read_journal(journal):
    times = {"ran": defaultdict(list), "stored": defaultdict(list)}
    for line in journal.read_text().splitlines():
        what, id, name, began = line.split()
        times[what][id, name].append(int(began))
    return times["ran"], times["stored"]


def verify(daemon, ids, journal):
    records = [outcome_of(daemon, id) for id in ids]
    ran, stored = read_journal(journal)
    for record in records:
        id, words = record["id"], []
        for name in sorted(WORK + MAPS + SIGNALS):
            if name in WORK:
                last = max(ran[id, name])
                assert stored[id, name] in ([], [last]), f"{name} of {id} ran again after it was stored"
                words.append(str(last))
            else:
                words += [f"{id}/{name}/{item}" for item in range(3)] if name in MAPS else [f"{id}:{name}"]
        assert record["result"].split() == words, record
        assert [step["name"] for step in record["steps"]] == [f"s{number}" for number in range(10)], record
    assert sorted(task["id"] for task in listed(daemon, type="workflow")) == sorted(ids)
    children = Counter(child["parent"] for child in listed(daemon, type="child"))
    assert children == dict.fromkeys(ids, 3 * len(MAPS)), "a child was made twice, or not at all"

    interrupted = sum(any(it["outcome"] == "INTERRUPTED" for it in record["attempts"]) for record in records)
    repeated = sum(len(times) > 1 for times in ran.values())
    assert interrupted and repeated, "the kills never met a running step, so they proved nothing"
    return (
        f"{len(ids)} workflows ended with the right value, {children.total()} children were made once each "
        f"and {len(ids) * len(SIGNALS)} signals arrived; {interrupted} workflows were interrupted, "
        f"{repeated} steps were cut short and ran again, and no stored step did"
    )


def run(store, plugin, kills, seed):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="taskd-kills-")))
        server = stack.enter_context(contextlib.closing(Server())) if store == "PostgreSQL" else None
        (journal := folder / "journal").touch()
        config = {"taskd.plugins.journalled.settings.journal": str(journal)}
        daemon = Daemon(folder, config, store_url=server and server.create_database().url)
        stack.callback(daemon.finish)
        put(daemon.plugins, "journalled", plugin)
        client, began = Client(daemon, random.Random(seed)), time.monotonic()
        for number in range(kills):
            live_and_die(client, journal, number)
        daemon.start()
        client.send()
        summary = verify(daemon, client.ids, journal)
        assert "taskd: bug at" not in daemon.log
        print(f"{store}, in {time.monotonic() - began:.0f} s: {summary}", flush=True)


if __name__ == "__main__":
    kills, seed = int(sys.argv[1]) if len(sys.argv) > 1 else 1000, int(time.time())
    print(f"{kills} kills on each store, seed {seed}", flush=True)
    plugin = build("journalled.c")
    with ProcessPoolExecutor() as pool:
        for ending in [pool.submit(run, store, plugin, kills, seed) for store in ("SQLite", "PostgreSQL")]:
            ending.result()
