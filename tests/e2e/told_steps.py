"""What the comparison of the stores has asked of workflows, so that it knows when they have settled."""

from collections import Counter

from harness import FINAL
from scenarios import CHILD


class ToldSteps:
    def __init__(self):
        self.counts = Counter()  # by task
        self.signals = set()  # the paths of those that were stored
        self.ended_before = set()  # the tasks that were final before the present step

    def begin(self, tasks):
        self.ended_before = {name for name, task in tasks.items() if task["state"] in FINAL}

    def undone(self, name, tasks, record):
        """What is yet to happen to that task, if anything."""
        task, parent = tasks[name], parent_in_step(tasks[name], tasks)
        progress = record.get("progress", 0) if isinstance(record, dict) else 0
        if task["state"] == "RUNNING" and round(progress * 1000) != self.counts[name]:
            return "it has steps to take"
        if f"/tasks/{name}/signals/{task.get('awaitsSignal')}" in self.signals:
            return "its signal has come"
        if (
            task["state"] not in FINAL
            and parent.get("state") in FINAL - {"SUCCEEDED"}
            and parent["id"] not in self.ended_before
        ):
            return "its parent has ended"
        return None


def parent_in_step(task, tasks):
    return tasks.get(task.get("parent"), {}) if task["type"] == CHILD else {}


def is_spared(task, tasks):
    return parent_in_step(task, tasks).get("state", "SUCCEEDED") != "SUCCEEDED"
