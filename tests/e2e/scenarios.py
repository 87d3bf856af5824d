"""Random steps for the comparison of the stores.

To add a submit option, a setting or an action, add a line to OPTIONS, SETTINGS or ACTIONS. Each line names
its topic. A scenario draws from BASICS and its own topics, and the suite runs one for each topic.
"""

import json
import random
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from differences import differs
from harness import FINAL

MAIN, SIDE = "applicationTaskExecutor", "side"
TYPES = ["a", "b", "next"]
CHILD = "child"  # the type of the tasks that steps make
BASICS = "basics"
SOON = "50ms"


@dataclass(frozen=True)
class Request:
    """Tasks and batches go by names: step 7 makes t7, or b7 with t7.1 and t7.2, or follow-ups such as f7."""

    method: str
    path: str
    query: dict = field(default_factory=dict)
    body: str = ""
    headers: dict = field(default_factory=dict)

    def __str__(self):
        query = f"?{urlencode(self.query, safe=',:')}" if self.query else ""
        return " ".join(map(str, filter(None, [self.method, self.path + query, self.body, self.headers])))


@dataclass(frozen=True)
class Release:
    task: str
    verdict: str

    def __str__(self):
        return f"let {self.task} {self.verdict}"


@dataclass(frozen=True)
class Reload:
    """None removes the key."""

    key: str
    value: object

    def __str__(self):
        return f"reload without {self.key}" if self.value is None else f"reload with {self.key}: {self.value}"


@dataclass(frozen=True)
class Restart:
    signal: str

    def __str__(self):
        return f"restart after {self.signal}"


@dataclass(frozen=True)
class Expire:
    """Sets a time of retention to nothing, until all that it frees has gone."""

    key: str

    def __str__(self):
        return f"reload with {self.key}: 1ms, and then without"


@dataclass(frozen=True)
class Trim:
    """Comes last, and only counts are compared: retention does not order tasks that ended within a second."""

    count: int

    def __str__(self):
        return f"reload with taskd.store.keep-at-most: {self.count}"


def one_of(*values):
    return lambda scenario: scenario.dice.choice(values)


def parents(scenario):
    known = [*scenario.tasks][-8:] + [*scenario.batches][-2:]
    return ",".join(scenario.dice.sample(known, min(len(known), scenario.dice.choice([1, 1, 2]))))


def beside(option, *values):
    """For an option that needs another. Now and then it comes without, to see the refusal."""
    return lambda scenario: (
        option in scenario.query or scenario.dice.random() < 0.05
    ) and scenario.dice.choice(values)


# Topic, option, its share of the submissions, and its value. A capital letter starts a header.
OPTIONS = [
    (BASICS, "priority", 0.4, one_of(-1, 1, 5)),
    (BASICS, "executor", 0.15, one_of(MAIN, SIDE)),
    (BASICS, "timeout", 0.1, one_of("1h")),
    (BASICS, "X-Context-Tenant", 0.2, one_of("north", "south")),
    (BASICS, "delay", 0.05, one_of("1h")),
    ("keys", "key", 0.7, one_of("k", "k", "l")),
    ("dependencies", "after", 0.6, parents),
    ("retention", "after", 0.3, parents),
    ("follow-ups", "then", 0.4, one_of("next", "b", "unknown")),
    ("follow-ups", "on-failure", 0.4, one_of("next", "b")),
    ("idempotency", "Idempotency-Key", 0.5, one_of("one", "two", "three", "four")),
    ("unique", "unique", 0.7, one_of("u", "u", "v")),
    ("unique", "on-conflict", 0.5, beside("unique", "replace", "replace", "keep")),
    ("expiry", "expires", 0.4, one_of("2h", "2020-01-01T00:00:00Z")),
    ("expiry", "after", 0.2, parents),
    ("groups", "group", 0.6, one_of("g", "h")),
    ("group-limits", "group", 0.7, one_of("g", "g", "h")),
    ("held-keys", "key", 0.8, one_of("k", "k", "l")),
    ("workflows", "after", 0.6, parents),
    ("workflows", "run-if", 0.5, beside("after", "ended", "failed", "succeeded")),
    ("workflows", "gather", 0.5, beside("after", "true")),
    ("cascades", "after", 0.7, parents),
]

POLICIES = ["abort", "discard", "discard-oldest", "defer"]
CAPACITIES = [1, 2, 3]
if not differs("Direct hand-off", "postgresql"):
    CAPACITIES.append(0)

# Topic, key, and its values. A scenario starts with some of them set, and reloads change them.
SETTINGS = [
    (BASICS, f"taskd.executors.{MAIN}.core-size", [1, 2, 3]),
    (BASICS, "taskd.tasks.a.retry.max-attempts", [2, 3, None]),
    (BASICS, "taskd.tasks.b.retry.max-attempts", [2, None]),
    (BASICS, "taskd.tasks.b.retry.delay", [0, "1h"]),
    ("routing", "taskd.tasks.a.executor", [SIDE, None]),
    ("routing", "taskd.tasks.b.executor", [SIDE, None]),
    ("routing", "taskd.tasks.b.handler", ["held", "held", "absent"]),
    ("follow-ups", "taskd.tasks.a.then", ["next", "b", None]),
    ("follow-ups", "taskd.tasks.b.on-failure", ["next", None]),
    ("concurrency", "taskd.tasks.a.concurrency", [1, 1, 2, None]),
    ("concurrency", "taskd.tasks.b.concurrency", [1, None]),
    ("rate-limits", "taskd.tasks.a.rate-limit", ["2/h", "4/h", "100/h"]),
    ("group-limits", f"taskd.executors.{MAIN}.core-size", [6]),
    ("group-limits", "taskd.tasks.a.per-group.concurrency", [1, 1, 2, None]),
    ("group-limits", "taskd.tasks.b.per-group.rate-limit", ["1/h", "2/h", "100/h"]),
    ("held-keys", "taskd.tasks.a.key-on-failure", ["hold", "hold", "hold", None]),
    ("held-keys", "taskd.tasks.b.key-on-failure", ["hold", None]),
    ("steps", f"taskd.executors.{MAIN}.core-size", [4]),
    ("capacity", f"taskd.executors.{MAIN}.queue-capacity", CAPACITIES),
    ("capacity", f"taskd.executors.{MAIN}.rejection-policy", POLICIES),
    ("capacity", f"taskd.executors.{MAIN}.on-rejected", ["next", None]),
    ("pending", "taskd.limits.pending", [3, 6, None]),
]


def submit(scenario):
    return scenario.submission("/tasks", f"p{scenario.dice.randrange(3)}")


def submit_batch(scenario):
    return scenario.submission("/batches", "\n".join("xyz"[: scenario.dice.randint(1, 3)]))


def submit_json_batch(scenario):
    """Each line has the options of a submission of its own, on top of the query's."""
    lines = [{"payload": payload, **submit(scenario).query} for payload in ["x", "", "z"]]
    lines = [line | {"payload": ""} if "gather" in line else line for line in lines]
    request = scenario.submission(
        "/batches", "\n".join(map(json.dumps, lines[: scenario.dice.randint(1, 3)]))
    )
    return replace(request, query=request.query | {"format": "json"})


def submit_expiring(scenario):
    """Its parent runs until it is released, so it surely expires while it waits."""
    parent = scenario.task_in({"RUNNING"}, strictly=True)
    return parent and Request("POST", "/tasks", {"type": "a", "after": parent, "expires": SOON})


def release(scenario):
    task = scenario.task_in({"RUNNING"}, strictly=True)
    return task and Release(task, scenario.dice.choice(["succeed", "succeed", "fail", "give-up"]))


def take_step(scenario):
    """held.c knows these by their first letters. A poll is a signal with no time to come."""
    task = scenario.task_in({"RUNNING"}, strictly=True)
    kind = scenario.dice.choice(["signal", "signal", "map", "map", "child", "child", "poll", "zzz"])
    return task and Release(task, f"step {kind}")


def send_signal(scenario):
    """Mostly one that is awaited, or else one that is early, late or sent before."""
    awaited = [
        (name, task["awaitsSignal"]) for name, task in scenario.tasks.items() if "awaitsSignal" in task
    ]
    other = scenario.task_in(UNFINISHED), scenario.dice.choice(["s0", "s0", "s1", "p0"])
    task, name = scenario.dice.choice([*awaited, other])
    return task and Request("POST", f"/tasks/{task}/signals/{name}", {}, scenario.dice.choice("xxy"))


def on_workflow(method, route):
    def choose(scenario):
        parents = [task["parent"] for task in scenario.tasks.values() if task["type"] == CHILD]
        return parents and Request(method, f"/tasks/{scenario.dice.choice(parents)}{route}")

    return choose


def on_task(method, route, states, **query):
    return lambda scenario: (task := scenario.task_in(states)) and Request(
        method, f"/tasks/{task}{route}", query
    )


def filtered(method, path, **query):
    return lambda scenario: Request(method, path, scenario.filter() | query)


def read_results(scenario):
    return scenario.batches and Request(
        "GET", f"/batches/{scenario.dice.choice([*scenario.batches])}/results"
    )


def change_setting(scenario):
    _, key, values = scenario.dice.choice(scenario.of_topics(SETTINGS))
    return Reload(key, scenario.dice.choice(values))


def pause_or_resume(scenario):
    executor, action = scenario.dice.choice([MAIN, SIDE]), scenario.dice.choice(["pause", "resume", "resume"])
    return Request("POST", f"/actuator/executors/{executor}/{action}")


def restart(scenario):
    """Not at the start, since a store that does not outlast restarts is compared only until the first."""
    return scenario.progress > 0.3 and Restart(scenario.dice.choice(["SIGKILL", "SIGTERM"]))


def expire(scenario):
    return scenario.progress > 0.3 and Expire(
        f"taskd.store.keep-{scenario.dice.choice(['succeeded', 'failed'])}"
    )


UNFINISHED = {"SCHEDULED", "WAITING", "QUEUED", "RUNNING"}

# Topic, weight, and what makes the step, or nothing if it does not apply now.
ACTIONS = [
    (BASICS, 12, submit),
    (BASICS, 2, submit_batch),
    (BASICS, 2, submit_json_batch),
    (BASICS, 12, release),
    (BASICS, 2, on_task("POST", "/cancel", UNFINISHED)),
    (BASICS, 3, on_task("POST", "/retry", FINAL - {"SUCCEEDED"})),
    (BASICS, 1, on_task("DELETE", "", FINAL)),
    (BASICS, 2, filtered("GET", "/tasks")),
    (BASICS, 3, change_setting),
    ("bulk", 3, filtered("POST", "/tasks/cancel")),
    ("bulk", 3, filtered("POST", "/tasks/retry")),
    ("pauses", 5, pause_or_resume),
    ("restarts", 3, restart),
    ("retention", 2, expire),
    ("expiry", 2, submit_expiring),
    ("groups", 4, lambda _: Request("GET", "/groups")),
    ("group-limits", 2, lambda _: Request("GET", "/groups")),
    ("held-keys", 3, on_task("POST", "/cancel", {"FAILED"})),
    ("held-keys", 3, on_task("POST", "/retry", {"FAILED"})),
    ("workflows", 2, read_results),
    ("cascades", 5, on_task("POST", "/retry", FINAL - {"SUCCEEDED"}, cascade="true")),
    ("steps", 36, take_step),
    ("steps", 14, send_signal),
    ("steps", 5, on_workflow("POST", "/cancel")),
    ("steps", 8, on_workflow("POST", "/retry")),
    ("steps", 1, on_workflow("GET", "/steps/m0")),
    ("steps", 1, on_workflow("DELETE", "")),
    ("cascades", 2, filtered("POST", "/tasks/retry", cascade="true")),
]

TOPICS = list(dict.fromkeys(topic for topic, *_ in [*OPTIONS, *SETTINGS, *ACTIONS]))


class Scenario:
    def __init__(self, seed, topics, length):
        self.dice, self.topics, self.length = random.Random(seed), {BASICS, *topics}, length
        self.tasks, self.batches, self.progress = {}, {}, 0
        self.query = {}  # of the submission that is being made

    def steps(self, client):
        """Each step is chosen by what `client` has seen of those before it."""
        for _, key, values in self.of_topics(SETTINGS):
            if (value := self.dice.choice(values)) is not None:
                yield Reload(key, value)
        _, weights, actions = zip(*self.of_topics(ACTIONS))
        for number in range(self.length):
            self.tasks, self.batches, self.progress = client.tasks, client.batches, number / self.length
            while not (step := self.dice.choices(actions, weights)[0](self)):
                pass
            yield step
        # Which workflow a trim takes is chance, and its children go with it.
        if "retention" in self.topics and "steps" not in self.topics:
            yield Request("POST", "/tasks/cancel", {"state": "WAITING"})
            yield Trim(self.dice.choice([2, 4, 6]))

    def of_topics(self, lines):
        return [line for line in lines if line[0] in self.topics]

    def task_in(self, states, strictly=False):
        """Now and then a task in another state, to see the refusal."""
        anyhow = not strictly and self.dice.random() < 0.15
        names = [name for name, task in self.tasks.items() if anyhow or task["state"] in states]
        return names and self.dice.choice(names)

    def submission(self, path, body):
        query, headers = {"type": self.dice.choice(["a", "a", "b"])}, {}
        self.query = query
        for _, name, share, choose in self.of_topics(OPTIONS):
            if self.dice.random() < share and (value := choose(self)):
                (headers if name[0].isupper() else query)[name] = value
        inherits = path == "/tasks" and "after" in query and self.dice.random() < 0.5
        inherits |= path == "/tasks" and "gather" in query and self.dice.random() < 0.9
        return Request("POST", path, query, "" if inherits else body, headers)

    def filter(self):
        values = {"type": TYPES, "executor": [MAIN, SIDE], "state": sorted(UNFINISHED | FINAL)}
        if self.batches:
            values["batch"] = [*self.batches]
        return {
            name: self.dice.choice(values[name])
            for name in self.dice.sample([*values], self.dice.randint(1, 2))
        }
