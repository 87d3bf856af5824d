"""Three nodes under load, through kills, freezes, cuts and database restarts: cluster.py [SECONDS]"""

import collections
import contextlib
import itertools
import random
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from clustering import answer_or_none, freeze, outcomes, readiness, thaw
from durability import every_task
from gate import ms
from harness import FINAL, Daemon, until
from postgres import Proxy, Server

LEASE = 2
CONFIG = {
    "taskd.store": {"lease": f"{LEASE}s", "keep-at-most": 100_000_000},
    "taskd.tasks.tick": {"handler": "noop", "cron": "* * * * * *"},
    "taskd.tasks.limited": {"handler": "sleep", "concurrency": 4},
}


class History:
    """What clients were told. Each submission has a payload of its own."""

    def __init__(self, nodes):
        self.nodes = nodes
        self.numbers = itertools.count()
        self.ending = threading.Event()
        self.acknowledged, self.shown_final, self.refused, self.unanswered = {}, {}, set(), 0

    def client(self, dice):
        while not self.ending.wait(0.01):
            number = next(self.numbers)
            options = dice.choice(
                [{"type": "echo"}] * 4
                + [{"type": "echo", "wait": "200ms"}, {"type": "echo", "key": number % 5}, {"type": "sleep"}]
                + [{"type": "echo", "delay": "1s"}, {"type": "limited"}]
            )
            payload = {"sleep": "200", "limited": "5"}.get(options["type"], f"task {number}")
            self.submit(dice.choice(self.nodes), payload, options)

    def submit(self, node, payload, options):
        reply = answer_or_none(lambda: node.post("/tasks", payload, **options))
        if not reply:
            self.unanswered += 1
        elif reply.status in (200, 202):
            self.acknowledged[reply.json["id"]] = payload if options["type"] == "echo" else None
            if reply.json["state"] in FINAL:
                self.shown_final[reply.json["id"]] = reply.json
        else:
            assert reply.status == 503, reply
            self.refused.add(payload)


def do_harm(fault, node, proxy, server, pause):
    harm, undo = {
        "kill": (node.kill, node.start),
        "stop": (node.stop, node.start),
        "freeze": (lambda: freeze(node), lambda: thaw(node)),
        "cut": (proxy.cut, proxy.restore),
        "restart": (server.stop, server.start),
        "crash": (lambda: server.stop("immediate"), server.start),
    }[fault]
    harm()
    time.sleep(pause)
    undo()


def check(history, node, database):
    records = [node.wait(id) for id in history.acknowledged]
    for record in records:
        assert record["state"] == "SUCCEEDED" and outcomes(record).count("SUCCEEDED") == 1, record
        assert history.acknowledged[record["id"]] in (None, record.get("result")), record
        assert history.shown_final.get(record["id"], record) == record
    until(lambda: database.sql("SELECT count(*) FROM taskd.task WHERE type <> 'tick'") == "0")
    ids = [record["id"] for record in every_task(node)]
    assert len(ids) == len(set(ids)), "a task is both unfinished and final"
    ran = database.sql(
        "SELECT convert_from(payload, 'UTF8') FROM taskd.finished WHERE type = 'echo'"
    ).splitlines()
    assert len(ran) == len(set(ran)), "one submission made two tasks"
    assert not history.refused & set(ran), "a task ran although it was refused"

    assert node.post("/schedules/tick/pause").status == 200
    runs = [ms(record["scheduledFor"]) // 1000 for record in every_task(node, type="tick")]
    assert len(runs) == len(set(runs)), "a tick made two tasks"
    # Ticks before the first run or after the last may have been skipped too.
    missed = max(runs) - min(runs) + 1 - len(runs)
    skipped = node.get("/schedules/tick").json["skipped"]
    assert (
        missed <= skipped <= missed + 2
    ), f"{missed} ticks have no task, and {skipped} were counted as skipped"

    repeated = sum(len(record["attempts"]) > 1 for record in records)
    assert repeated, "no fault met a running task, so they proved nothing"
    print(f"{len(records)} tasks acknowledged, none lost, one final state each; {repeated} were interrupted")
    print(f"{len(history.refused)} refused and never run; {history.unanswered} requests unanswered")
    print(f"{len(runs)} ticks, none doubled; the other {missed} were counted as skipped")


def main(seconds, seed):
    print(f"{seconds} s, seed {seed}", flush=True)
    dice, done = random.Random(seed), collections.Counter()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="taskd-cluster-"))
        server = stack.enter_context(contextlib.closing(Server(fsync="on")))
        database = server.create_database()
        proxies = [stack.enter_context(contextlib.closing(Proxy(server))) for _ in range(3)]
        nodes = [
            Daemon(f"{folder}/{i}", CONFIG, store_url=database.url_through(proxies[i])) for i in range(3)
        ]
        for node in nodes:
            stack.callback(node.start().finish)

        history = History(nodes)
        with ThreadPoolExecutor(8) as pool:
            clients = [pool.submit(history.client, random.Random(seed + i)) for i in range(8)]
            try:
                end = time.monotonic() + seconds
                for fault in itertools.cycle(["kill", "freeze", "cut", "restart", "stop", "crash"]):
                    time.sleep(dice.uniform(0.5, 2))
                    if time.monotonic() > end:
                        break
                    number = dice.randrange(3)
                    do_harm(fault, nodes[number], proxies[number], server, dice.uniform(0, 2 * LEASE))
                    done[fault] += 1
            finally:
                history.ending.set()
        for client in clients:
            client.result()
        until(lambda: all(readiness(node) == 200 for node in nodes))
        print(", ".join(f"{count} x {fault}" for fault, count in done.items()))
        check(history, nodes[0], database)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 300, int(time.time()))
