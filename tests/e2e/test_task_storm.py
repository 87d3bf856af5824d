"""Every way of waiting, at random, while the disk fails and the daemon is killed or reconfigured."""

import errno
import http.client
import os
import random
from collections import defaultdict

import pytest
from differences import differs
from durability import FaultyDisk, health
from gate import listed, ms
from harness import FINAL, until

ROUNDS = int(os.environ.get("TASKD_STORM_ROUNDS", "16"))
SEED = int(os.environ.get("TASKD_STORM_SEED", "4"))


def settings(dice, store):
    policies = ["abort", "discard", "discard-oldest", "defer"]
    policy = dice.choice(policies if differs("Direct hand-off", store) else [*policies, "caller-runs"])
    pool = {"core-size": 2, "queue-capacity": dice.choice([1, 50]), "rejection-policy": policy}
    executor = dice.choice(["left", "right"])
    return {
        f"taskd.executors.{executor}": pool,
        "taskd.tasks": {
            "echo": {"executor": executor, "then": "mark", "concurrency": dice.choice([1, 3, 100])},
            "fail": {"executor": executor, "retry": {"max-attempts": 2, "delay": "5ms"}},
            "sleep": {"executor": executor, "rate-limit": dice.choice(["200/s", "1000/s"])},
            "mark.handler": "echo",
        },
    }


class Client:
    def __init__(self, daemon, dice):
        self.daemon, self.dice = daemon, dice
        self.tasks, self.batches, self.retried, self.sent = [], [], set(), 0

    def post(self, *arguments, **options):
        """None if it is not known what came of it."""
        try:
            reply = self.daemon.post(*arguments, **options)
        except (http.client.RemoteDisconnected, ConnectionResetError):
            return None
        assert reply.status in (200, 202, 409, 429, 503), reply
        return reply

    def submit(self):
        dice = self.dice
        self.sent += 1
        type, many = dice.choice(["echo", "echo", "fail", "sleep"]), dice.random() < 0.15
        lines = ["3" if type == "sleep" else f"{self.sent}.{n}" for n in range(4 if many else 1)]
        recent = self.tasks[-6:] + self.batches[-1:]
        options = {
            "key": not many and dice.choice(["", "a", "b"]),
            "delay": dice.random() < 0.2 and "20ms",
            "priority": dice.randrange(3),
            "after": dice.random() < 0.3
            and ",".join(dice.sample(recent, min(len(recent), dice.randint(1, 2)))),
        }
        request = {name: value for name, value in options.items() if value}
        request.update(type=type, headers={"Idempotency-Key": str(self.sent)})
        route = "/batches" if many else "/tasks"
        reply = self.post(route, "\n".join(lines), **request)
        if reply is None:
            reply = until(
                lambda: health(self.daemon) == 200
                and (again := self.post(route, "\n".join(lines), **request))
                and again.status != 503
                and again
            )
        if reply.status < 300 and many:
            self.batches.append(reply.json["id"])
            self.tasks += reply.json["tasks"]
        elif reply.status < 300:
            self.tasks.append(reply.json["id"])

    def act(self):
        action = self.dice.choice(["submit"] * 4 + ["cancel", "retry"]) if self.tasks else "submit"
        if action == "submit":
            self.submit()
            return
        task = self.dice.choice(self.tasks[-15:])
        self.post(f"/tasks/{task}/{action}")
        if action == "retry":
            self.retried.add(task)


@pytest.mark.every_store
def test_tasks_end_once_and_in_order_whatever_happens(taskd, tmp_path, store):
    dice, disk = random.Random(SEED), FaultyDisk(tmp_path)
    daemon = taskd(settings(dice, store), env=disk.env)
    client = Client(daemon, dice)
    for round in range(ROUNDS):
        call, nth = ("flush", 1 + round // 2 % 12) if round % 2 else ("write", 1 + round // 2 * 7 % 150)
        disk.fail(call, dice.choice([errno.EIO, errno.ENOSPC]), nth, times=dice.choice([1, 1, 3]))
        for _ in range(15):
            client.act()
        disk.mend()
        if not differs("Restarts", store) and dice.random() < 0.4:
            daemon.kill()
            daemon.start()
        elif dice.random() < 0.5:
            daemon.reconfigure(settings(dice, store))
        until(lambda: health(daemon) == 200)

    until(lambda: all(task["state"] in FINAL for task in listed(daemon)))
    records = [daemon.task(task) for task in listed(daemon) if task["type"] != "mark"]
    assert [record["id"] for record in records] == client.tasks
    marks = [daemon.wait(mark)["result"] for mark in listed(daemon, type="mark")]
    echoes = [r["result"] for r in records if r["type"] == "echo" and r["state"] == "SUCCEEDED"]
    assert echoes and sorted(marks) == sorted(echoes)

    lines = defaultdict(list)
    for record in records:
        ran = [attempt for attempt in record["attempts"] if attempt["outcome"] != "INTERRUPTED"]
        assert [attempt["outcome"] for attempt in ran].count("SUCCEEDED") == (record["state"] == "SUCCEEDED")
        if record.get("key") and record["id"] not in client.retried:
            lines[record["type"], record["key"]] += [
                ms(a[at]) for a in ran for at in ("startedAt", "finishedAt")
            ]
    assert lines and all(times == sorted(times) for times in lines.values())
    for batch in client.batches:
        states = [record["state"] for record in records if record.get("batch") == batch]
        counted = daemon.get(f"/batches/{batch}").json["states"]
        assert {state: count for state, count in counted.items() if count} == {
            s: states.count(s) for s in states
        }
