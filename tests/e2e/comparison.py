"""Takes the same steps on a daemon for each store, and compares what their clients see with SQLite's."""

import contextlib
import json
import re
import signal
import time

from differences import differs
from harness import FINAL, PATIENCE, until
from plugin_kit import build, put
from scenarios import CHILD, MAIN, SIDE, SOON, TYPES, Expire, Release, Reload, Request, Restart, Trim
from told_steps import ToldSteps, is_spared

REFERENCE = "sqlite"
ID = re.compile(r"\b[0-9A-Z]{13}\b")
NAME = re.compile(r"\b[tbf]\d+(?:\.\d+)?\b")
INSTANT = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
PLACE_IN_QUEUE = re.compile(r"\S+ (states|log|(listed|record) (state|reason|attempts))\b")
UNKNOWN_ID = "0000000000100"
EXCUSED_GRACE_S = 0.5  # A difference that would be excused is not worth a long wait.
PRUNING_S = 3  # Retention rests between its rounds.
# Reasons that last only while the daemon is at work.
TRANSIENT = ("about to start", "a change to it is being stored")


def without(fields, value):
    """At every depth. `fields` is a set, or gives one for each object."""
    if isinstance(value, dict):
        dropped = fields(value) if callable(fields) else fields
        return {name: without(fields, item) for name, item in value.items() if name not in dropped}
    return [without(fields, item) for item in value] if isinstance(value, list) else value


def decoded(value):
    """Also JSON inside a string: the record that an `on-failure` task is handed, or gathered lines."""
    if isinstance(value, dict):
        return {name: decoded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, str) or not value.startswith("{"):
        return value
    lines = [decoded(json.loads(line)) for line in value.splitlines()]
    return lines[0] if len(lines) == 1 else lines


def blur_start(answer):
    """Whether a task has started by the time of its 202 is a race on every store."""
    if answer.get("state") in ("QUEUED", "RUNNING"):
        return {**without({"reason"}, answer), "state": "QUEUED", "attempts": []}
    if "states" in answer:
        states = dict(answer["states"])
        states["QUEUED"] = states.get("QUEUED", 0) + states.pop("RUNNING", 0)
        return {**answer, "states": states}
    return answer


def blur_answer(seen):
    answer = seen["answer"].get("accepted")
    if answer is None:
        return seen
    answer = without({"reason"}, answer)
    if answer.get("state") == "WAITING":
        answer["state"] = "QUEUED"
    if "states" in answer:
        states = answer["states"]
        states["QUEUED"] += states.pop("WAITING", 0)
    return {**seen, "answer": {**seen["answer"], "accepted": answer}}


def naming_nodes(item):
    return {"node", "error", "plugin"} if item.get("outcome") == "INTERRUPTED" else {"node"}


def shown_late(item):
    return {"plugin", "progress"} if "RUNNING" in (item.get("outcome"), item.get("state")) else ()


# What a row of the table in docs/cluster.md hides from the comparison, for as long as the row is there.
EXCUSES = {
    "Nodes": lambda seen: without(naming_nodes, seen),
    "Running attempts": lambda seen: without(shown_late, seen),
    "Answers to submissions": blur_answer,
}


def flattened(value, path=""):
    if not isinstance(value, dict | list) or not value:
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for name, item in items for k, v in flattened(item, f"{path} {name}".strip()).items()}


class Client:
    """One daemon as its client sees it, with names in place of ids and with no instants."""

    def __init__(self, store, daemon):
        self.store, self.daemon = store, daemon
        self.verdicts = daemon.folder / "verdicts"
        self.config = {
            f"taskd.executors.{MAIN}.preset": "fixed",
            f"taskd.executors.{MAIN}.core-size": 2,
            f"taskd.executors.{SIDE}.preset": "single",
            "taskd.tasks.next.executor": SIDE,
            f"taskd.tasks.{CHILD}.executor": SIDE,
        }
        for executor in MAIN, SIDE:
            self.config[f"taskd.executors.{executor}.await-termination-period"] = 0
        for type in *TYPES, CHILD:
            keys = {"handler": "held", "settings.verdicts": str(self.verdicts), "retry.delay": 0}
            self.config |= {f"taskd.tasks.{type}.{key}": value for key, value in keys.items()}
        self.ids, self.names, self.tasks, self.batches, self.details = {}, {}, {}, {}, {}
        self.paused = set()
        self.ending = {}  # name: the attempt that has been told to end
        self.expiring = set()  # the states that retention is to remove
        self.short_lived = set()  # the task of this step, if it is to expire at once
        self.told = ToldSteps()
        self.kept_at_most = None
        self.cancelled_at = {}  # by id
        self.cancelled_again = False  # has happened to some task in this step
        self.number, self.answer = 0, {}

        self.verdicts.mkdir()
        put(daemon.plugins, "held", build("held.c"))
        daemon.write_config(self.config)
        daemon.start()

    def name(self, id, name):
        if id not in self.names:
            self.names[id], self.ids[name] = name, id

    def readable(self, text):
        text = INSTANT.sub("INSTANT", ID.sub(lambda id: self.names.get(id[0], id[0]), text))
        # Which thread takes a task is chance, and what it costs is no rule.
        return without({"thread", "cpuMs", "peakMemoryBytes"}, decoded(text))

    def send(self, request):
        def with_ids(text):
            return NAME.sub(lambda name: self.ids.get(name[0], UNKNOWN_ID), str(text))

        query = {name: with_ids(value) for name, value in request.query.items()}
        return self.daemon.request(
            request.method, with_ids(request.path), with_ids(request.body), request.headers, **query
        )

    def look(self, stale):
        """Reads the listing, the batches, and the details of the tasks that are `stale` or have changed."""
        page = self.daemon.get("/tasks")
        new = [task["id"] for task in page.json["tasks"][::-1] if task["id"] not in self.names]
        for id in new:
            earlier = sum(name.split(".")[0] == f"f{self.number}" for name in self.ids)
            self.name(id, f"f{self.number}.{earlier}" if earlier else f"f{self.number}")
        for task in page.json["tasks"]:
            if task["state"] == "CANCELLED":
                id, end = task["id"], task["finishedAt"]
                self.cancelled_again |= end != self.cancelled_at.get(id, end)
                self.cancelled_at[id] = end
        for batch in [task["batch"] for task in page.json["tasks"] if "batch" in task]:
            self.name(batch, f"b{self.number}.{len(self.batches)}")  # a map's
            self.batches.setdefault(self.names[batch])
        before, self.tasks = (
            self.tasks,
            {task["id"]: task for task in self.readable(page.text)["tasks"][::-1]},
        )
        for name, task in self.tasks.items():
            if name in stale or task != before.get(name):
                self.details[name] = self.read_details(name)
        for name in self.batches:
            self.batches[name] = self.read(f"/batches/{name}")

    def read(self, path):
        reply = self.send(Request("GET", path))
        return self.readable(reply.text) if reply.status == 200 else reply.status

    def read_details(self, name):
        return {
            part or "record": self.read(f"/tasks/{name}/{part}".rstrip("/"))
            for part in ("", "payload", "log")
        }

    def finished(self):
        """Those that retention may remove."""
        return [
            task["state"]
            for task in self.tasks.values()
            if task["state"] in FINAL and not task.get("holdsKey") and not is_spared(task, self.tasks)
        ]

    def seen(self):
        if self.kept_at_most:
            successes = self.finished().count("SUCCEEDED")
            return {"answer": self.answer, "successes": successes, "others": len(self.finished()) - successes}
        tasks = {name: {"listed": task, **self.details[name]} for name, task in self.tasks.items()}
        return {"answer": self.answer, "listing": " ".join(tasks), **tasks, **self.batches}

    def unsettled(self):
        """What the daemon has yet to do by itself, judging by the last look."""
        tasks = self.tasks.values()
        if self.kept_at_most and len(self.finished()) > self.kept_at_most:
            yield f"{len(self.finished())} finished tasks are kept"
        for name, task in self.tasks.items():
            state, reason, executor = task["state"], task.get("reason", ""), task["executor"]
            awaited = [] if "is held by" in reason else NAME.findall(reason)
            if reason in TRANSIENT or (state == "RUNNING" and self.ending.get(name) == len(task["attempts"])):
                yield f"{name} is {state}: {reason or 'it was told to end'}"
            elif state == "QUEUED" and executor not in self.paused and self.has_idle_thread(executor):
                yield f"{name} is QUEUED beside an idle thread: {reason}"
            elif undone := self.told.undone(name, self.tasks, self.details[name]["record"]):
                yield f"{name} is {state}: {undone}"
            elif state == "SCHEDULED" and self.is_due(name):
                yield f"{name} is due"
            elif state == "WAITING" and name in self.short_lived:
                yield f"{name} has not expired"
            elif state == "WAITING" and any(map(self.has_ended, awaited)):
                yield f"{name} is {reason}, which has ended"
            elif (
                state in self.expiring
                and not task.get("holdsKey")
                and not is_spared(task, self.tasks)
                and not any(
                    {name, task.get("batch")} & {*other.get("after", ())}
                    for other in tasks
                    if other["state"] not in FINAL
                )
            ):
                yield f"{name} has expired"
            elif not isinstance(record := self.details[name]["record"], dict) or record["state"] != state:
                yield f"{name} is {state} in the listing alone"

    def has_idle_thread(self, executor):
        running = sum(
            (task["state"], task["executor"]) == ("RUNNING", executor) for task in self.tasks.values()
        )
        return running < self.config.get(f"taskd.executors.{executor}.core-size", 1)

    def is_due(self, name):
        """A scenario's delays are an hour or nothing."""
        due = self.daemon.task(self.ids[name]).get("dueAt", "")
        return due < time.strftime("%FT%T", time.gmtime(time.time() + 60))

    def has_ended(self, name):
        if name in self.batches:
            return self.batches[name] == 404 or self.batches[name]["done"]
        return name not in self.tasks or self.tasks[name]["state"] in FINAL

    def settle(self, patience, afresh=False):
        """Returns what is still undone when the patience is over."""
        deadline = time.monotonic() + patience + (PRUNING_S if self.expiring or self.kept_at_most else 0)
        stale = [*self.tasks] if afresh else []
        while True:
            self.look(stale)
            undone = list(self.unsettled())
            if not undone or time.monotonic() > deadline:
                return undone
            stale = [line.split()[0] for line in undone]
            time.sleep(0.002)

    def set_paused(self, executors, paused):
        for executor in executors:
            reply = self.daemon.post(f"/actuator/executors/{executor}/{'pause' if paused else 'resume'}")
            assert reply.status == 200, reply
        self.paused = self.paused | executors if paused else self.paused - executors

    def take(self, number, step):
        self.number, self.answer, self.short_lived, self.cancelled_again = number, {}, set(), False
        self.told.begin(self.tasks)
        match step:
            case Request():
                self.request(step)
            case Release(task, verdict) if self.tasks.get(task, {}).get("state") == "RUNNING":
                if verdict.startswith("step "):
                    self.told.counts[task] += 1
                else:
                    self.expect_end(task)
                (self.verdicts / self.ids[task]).symlink_to(verdict)
            case Reload(key, value):
                self.reload(key, value)
            case Expire(key):
                self.expiring = {"SUCCEEDED"} if key.endswith("succeeded") else FINAL - {"SUCCEEDED"}
                self.reload(key, "1ms")
            case Trim(count):
                self.kept_at_most = count
                self.reload("taskd.store.keep-at-most", count)
            case Restart():
                self.daemon.stop(signal.Signals[step.signal])
                self.daemon.start()
                for name in self.running():
                    self.expect_end(name)

    def running(self):
        return [name for name, task in self.tasks.items() if task["state"] == "RUNNING"]

    def expect_end(self, name):
        self.ending[name] = len(self.tasks[name]["attempts"])

    def reload(self, key, value):
        config = {name: item for name, item in {**self.config, key: value}.items() if item is not None}
        self.daemon.write_config(config)
        self.answer = {"status": self.daemon.post("/actuator/refresh").status}
        if self.answer["status"] == 200:
            self.config = config
        else:
            self.daemon.reconfigure(self.config)

    def request(self, request):
        for name in self.stopped_by(request):
            self.expect_end(name)
        reply = self.send(request)
        self.answer = {"status": reply.status}
        if request.path.startswith("/actuator/executors/"):
            *_, executor, action = request.path.split("/")
            (self.paused.add if action == "pause" else self.paused.discard)(executor)
        elif "/signals/" in request.path and reply.status == 204:
            self.told.signals.add(request.path)
        elif is_submission(request) and reply.status < 300:
            self.name_accepted(reply.json)
            self.answer["accepted"] = blur_start(self.readable(reply.text))
            if request.query.get("expires") == SOON:
                self.short_lived = {self.answer["accepted"]["id"]}
            if may_end_before_answer(request):
                self.answer = {"id": self.answer["accepted"]["id"]}
        elif request.method == "POST" and NAME.search(request.path) and reply.status < 300:
            # A cancel or retry may still be taking effect, so its record is compared once it has settled.
            self.answer["id"] = self.readable(reply.text)["id"]
        else:
            self.answer["body"] = self.readable(reply.text)

    def stopped_by(self, request):
        if not request.path.endswith("/cancel"):
            return []
        wanted = request.query or {"id": request.path.split("/")[2]}
        page = self.send(Request("GET", "/tasks", request.query))
        listed = {task["id"] for task in self.readable(page.text)["tasks"]}
        return [name for name in self.running() if name in listed and wanted.get("id", name) == name]

    def name_accepted(self, accepted):
        if "total" not in accepted:
            self.name(accepted["id"], f"t{self.number}")
            return
        self.name(accepted["id"], f"b{self.number}")
        self.batches.setdefault(self.names[accepted["id"]])
        for line, id in enumerate(accepted.get("tasks", []), 1):
            self.name(id, f"t{self.number}.{line}")

    def wait_for_counts(self):
        unfinished = sum(task["state"] not in FINAL for task in self.tasks.values())
        until(lambda: sum(self.daemon.get("/actuator/executors").json["unfinished"].values()) == unfinished)


def is_submission(step):
    return isinstance(step, Request) and step.method == "POST" and step.path in ("/tasks", "/batches")


def may_end_before_answer(submission):
    """That decides between 200 and 202 too, so it is compared only once it has settled."""
    options = f"{submission.query}{submission.body}"
    if submission.path == "/batches":
        return "unique" in options or "expires" in options
    return SOON in options or ("after" in options and "replace" in options)


def retries_several(step):
    return isinstance(step, Request) and (step.path == "/tasks/retry" or "cascade" in step.query)


def may_free_several(step):
    if isinstance(step, Request):
        return step.method == "POST" and step.path.startswith("/tasks/")
    return not isinstance(step, Expire | Trim)


class Comparison:
    """A store that differs leaves the comparison, with its report in `reports`. The others go on."""

    def __init__(self, daemons, patience=PATIENCE / 3, grace=None, ignored=None):
        """`patience` bounds the wait for a daemon to settle, and `grace` that for a difference to pass."""
        self.clients = [Client(store, daemon) for store, daemon in daemons.items()]
        (self.reference,) = (client for client in self.clients if client.store == REFERENCE)
        self.patience, self.grace, self.ignored = patience, grace or patience, ignored
        self.history, self.faults, self.reports = [], {}, {}

    def run(self, numbered_steps):
        for number, step in numbered_steps:
            if len(self.clients) < 2 or self.reference not in self.clients:
                break
            self.history.append((number, step))
            self.take(number, step)
        return self.reports

    def take(self, number, step):
        if isinstance(step, Restart):
            self.clients = [client for client in self.clients if not differs("Restarts", client.store)]
        for client in self.clients:
            if differs("Counts", client.store) and "taskd.limits.pending" in client.config:
                client.wait_for_counts()
        with self.starts_held() if may_free_several(step) else contextlib.nullcontext():
            for client in self.clients:
                client.take(number, step)
            self.clients = [client for client in self.clients if not self.has_miscounted(client)]
            self.compare(
                "while the executors are paused for the step" if may_free_several(step) else "after it"
            )
        if isinstance(step, Expire):
            for client in self.clients:
                client.expiring = set()
                client.reload(step.key, None)

    def has_miscounted(self, client):
        """A count that lags may let one more in, or keep one out. From then on the tasks are not the same."""
        ours, theirs = ("taskd.limits.pending" in str(side.answer) for side in (self.reference, client))
        return ours != theirs and differs("Counts", client.store)

    @contextlib.contextmanager
    def starts_held(self):
        """Tasks that become ready together race for idle threads. Behind a pause, the queue alone decides."""
        executors = {MAIN, SIDE} - self.reference.paused
        for client in self.clients:
            client.set_paused(executors, True)
        yield
        queues = {task["executor"] for task in self.reference.tasks.values() if task["state"] == "QUEUED"}
        # One executor at a time, or they would race for a type's places.
        for executor in sorted(executors):
            for client in self.clients:
                client.set_paused({executor}, False)
            if executor in queues:
                self.compare("after it")

    def compare(self, when):
        for client in sorted(self.clients, key=lambda client: client is not self.reference):
            faults = client.settle(self.patience)
            began = time.monotonic()
            while not faults and (lines := self.differences(client)):
                # Not all work shows while it is under way, so only a difference that lasts counts.
                grace = min(self.grace, EXCUSED_GRACE_S) if self.is_excused(client, lines) else self.grace
                if time.monotonic() > began + grace or lines[0].startswith("answer"):
                    faults = lines
                else:
                    time.sleep(0.01)
                    self.reference.settle(self.patience, afresh=True)
                    faults = client.settle(self.patience, afresh=True)
            if faults:
                self.clients.remove(client)
            if faults and not self.is_excused(client, faults):
                self.faults[client.store] = faults
                self.reports[client.store] = self.report(client, when, faults)

    def is_excused(self, client, faults):
        return self.is_other_order(client, faults) or self.is_race_of_retries(client, faults)

    def is_race_of_retries(self, client, faults):
        """A revived task with a failed parent is cancelled again, before or after the next is revived.

        On every store that decides which parent an error names, and whether the next has a twin.
        """
        cancelled_again = self.reference.cancelled_again or client.cancelled_again
        if not (cancelled_again and retries_several(self.history[-1][1])):
            return False
        values = [(task["type"], task["unique"]) for task in client.tasks.values() if "unique" in task]
        return len(values) > len(set(values)) or all("it was to run after" in fault for fault in faults)

    def is_other_order(self, client, faults):
        """Three rows of the table let another task go first. From then on the tasks are not the same."""
        limited = any(" limit of " in str(side.tasks) for side in (self.reference, client))
        limited |= "defer" in client.config.values()
        restarted = isinstance(self.history[-1][1], Restart)
        groups = {
            (task["type"], task.get("group")) for task in client.tasks.values() if task["state"] not in FINAL
        }
        return all(PLACE_IN_QUEUE.match(fault) for fault in faults) and (
            (limited and differs("Limits", client.store))
            or (len(groups) > len(dict(groups)) and differs("Turns", client.store))
            or (restarted and differs("Queue after a restart", client.store))
        )

    def differences(self, client):
        sides = [self.reference.seen(), client.seen()]
        for name, excuse in EXCUSES.items():
            if differs(name, client.store):
                sides = [excuse(seen) for seen in sides]
        if sides[0] == sides[1]:
            return []
        expected, got = map(flattened, sides)
        lines = {}
        for path in expected | got:
            if expected.get(path, ...) != got.get(path, ...):
                ours, theirs = (repr(side[path]) if path in side else "nothing" for side in (expected, got))
                values = f"{ours} on {REFERENCE}, but {theirs}"
                # What the listing and the record both show is said once.
                lines.setdefault((path.replace(" record ", " listed "), values), f"{path}: {values}")
        return [line for line in lines.values() if not (self.ignored and re.search(self.ignored, line))]

    def report(self, client, when, faults):
        steps = [f"{number:4}. {step}".replace("\n", "\\n") for number, step in self.history]
        faults = [f"      {fault}" for fault in faults[:12]]
        return "\n".join([f"These steps on {client.store}:", *steps, f"give, {when}:", *faults])
