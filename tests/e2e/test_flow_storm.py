"""Seeded random use of all of flow control at once, with cancels, retries and reloads in between."""

import collections
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from flow_kit import BLOG, SHOP, TOKENS, json_batch, unfinished
from gate import listed, most_at_once
from harness import until

CLIENTS, STEPS = 4, 150


def configuration(dice):
    limits = {
        "concurrency": dice.choice([2, 3, 4]),
        "per-group.concurrency": dice.choice([1, 2]),
        "per-group.rate-limit": dice.choice(["3/10ms", "1000/s"]),
        "key-on-failure": "hold",
    }
    return TOKENS | {
        "spring.task.execution.pool": {"core-size": 4, "max-size": 4, "queue-capacity": 2},
        "taskd.executors.applicationTaskExecutor.rejection-policy": dice.choice(["abort", "discard-oldest"]),
        "taskd.tasks.sleep": limits,
        "taskd.tasks.fail": {"key-on-failure": "hold"} | dice.choice([{}, limits]),
    }


def options(dice):
    chosen = {"type": dice.choice(["sleep", "sleep", "fail"])}
    for name, values in {"key": "kl", "group": "abc", "unique": "uvw", "priority": "01"}.items():
        if dice.random() < 0.5:
            chosen[name] = dice.choice(values)
    if "unique" in chosen and dice.random() < 0.5:
        chosen["on-conflict"] = "replace"
    return chosen | dice.choice([{}, {}, {"expires": "20ms"}, {"delay": "5ms"}])


def act(daemon, seed):
    dice, ids = random.Random(seed), []
    for _ in range(STEPS):
        roll = dice.random()
        if roll < 0.6 or not ids:
            reply = daemon.post("/tasks", "1", headers=dice.choice([SHOP, BLOG]), **options(dice))
            assert reply.status in (200, 202, 429), reply
            ids += [reply.json["id"]] if reply.status != 429 else []
        elif roll < 0.7:
            lines = [options(dice) | {"payload": "1"} for _ in range(4)]
            ids += json_batch(daemon, lines, headers=SHOP)["tasks"]
        elif roll < 0.97 or seed:
            reply = daemon.post(f"/tasks/{dice.choice(ids[-8:])}/{dice.choice(['cancel', 'retry'])}")
            assert reply.status in (200, 409), reply
        else:
            daemon.reconfigure(configuration(dice))


@pytest.mark.every_store
def test_everything_ends_and_no_rule_is_broken(taskd):
    daemon = taskd(configuration(random.Random(0)))
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(lambda seed: act(daemon, seed), range(CLIENTS)))
    until(lambda: daemon.post("/tasks/cancel", state="FAILED") and not unfinished(daemon))
    until(lambda: daemon.get("/groups").json == {"groups": []})

    alike = collections.defaultdict(list)
    for task in filter(lambda task: task["attempts"], listed(daemon)):
        for name, scope in {"key": "", "unique": task["owner"], "group": ""}.items():
            if name in task and (name != "group" or task["type"] == "sleep"):
                alike[name, task[name], task["type"], scope].append(task)
    assert {name for name, *_ in alike} == {"key", "unique", "group"}
    for (name, *_), tasks in alike.items():
        assert most_at_once(tasks) <= (2 if name == "group" else 1), name
