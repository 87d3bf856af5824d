"""Crashes, time-outs and cancels of hung tasks, each beside running tasks that must not be done twice."""

import collections

from plugin_kit import begin, outcomes

CRASHES = ["segv", "abort", "exit", "thread", "_exit", "kill"]
NEIGHBOURS = 3
# The only setting: by default each hung task would be given seconds to stop.
CONFIG = {"taskd.tasks.stubborn.kill-after": "10ms"}


def have_accident(daemon, number, marks):
    """Returns the outcomes of the task that had it."""
    if number % 3 == 0:
        return outcomes(daemon.run("crash", CRASHES[number // 3 % len(CRASHES)]))
    if number % 3 == 1:
        return outcomes(daemon.run("stubborn", str(marks), timeout="50ms"))
    return outcomes(daemon.wait(daemon.cancel(begin(daemon, "stubborn", marks))))


def run_accidents(daemon, folder, count):
    """Returns how the accidents and their neighbours ended, and how often each mail was sent."""
    ends, mails = collections.Counter(), collections.Counter()
    for number in range(count):
        outbox = folder / f"outbox{number}"
        neighbours = [begin(daemon, "send-mail", outbox) for _ in range(NEIGHBOURS)]
        ends[" ".join(have_accident(daemon, number, folder / "marks"))] += 1
        (folder / f"outbox{number}.end").touch()
        ends.update(" ".join(outcomes(daemon.wait(task))) for task in neighbours)
        mails.update(outbox.read_text().split())
    return ends, mails


def assert_nothing_repeated(count, ends, mails):
    assert list(mails.values()) == [1] * NEIGHBOURS * count
    assert ends == {
        "FAILED": (count + 2) // 3,
        "TIMED_OUT": (count + 1) // 3,
        "CANCELLED": count // 3,
        "SUCCEEDED": NEIGHBOURS * count,
    }
