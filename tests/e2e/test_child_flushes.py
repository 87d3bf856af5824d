"""A handler has its child's id before the flush, and no promise is the weaker for it."""

import errno

import plugin_kit
import pytest
from durability import FaultyDisk
from python_kit import serve, value_of

SOURCE = """
    @taskd.task
    def halve(number):
        if number % 2:
            raise ValueError(f"{number} is odd")
        return number // 2

    @taskd.task
    def fan_out(count):
        def outcome(child):
            try:
                return child.result()
            except Exception as error:
                return "odd" if "is odd" in str(error) else repr(error)

        children = [halve.submit(number) for number in range(count)]
        outcome(children[-1])
        return [outcome(child) for child in children]

    @taskd.task
    def cancel_at_once(url):
        taskd.Client(url).handle(halve.options(delay="1h").submit(2).id).cancel()

    @taskd.task
    def fill():
        for _ in range(2000):
            try:
                halve.options(delay="1h").submit("x" * 30_000)
            except Exception as error:
                return str(error)
"""


@pytest.mark.every_store
def test_a_parent_gets_the_outcomes_of_children_that_ended_earlier(taskd):
    assert value_of(serve(taskd, SOURCE), "fan_out", 6) == [0, "odd", 1, "odd", 2, "odd"]


@pytest.mark.sqlite_only
def test_children_share_flushes_and_can_be_cancelled_during_one(taskd, tmp_path):
    disk = FaultyDisk(tmp_path)
    daemon = serve(taskd, SOURCE, env=disk.env)
    disk.slow("flush", 0.1)
    flushes = disk.count("flush")
    assert len(value_of(daemon, "fan_out", 40)) == 40
    assert disk.count("flush") - flushes < 40
    parent = daemon.run("cancel_at_once", f'"{daemon.url}"')
    assert parent["state"] == "SUCCEEDED", parent
    (child,) = daemon.get("/tasks", parent=parent["id"]).json["tasks"]
    assert daemon.wait(child)["state"] == "CANCELLED"


@pytest.mark.sqlite_only
def test_a_child_outlasts_a_failed_flush_and_a_kill_after_its_parents_success(taskd, tmp_path):
    disk = FaultyDisk(tmp_path)
    daemon = plugin_kit.start(taskd, "flow", env=disk.env)
    daemon.run("spawn", "echo hi - - 0 0 await")
    failing = disk.fail("flush", errno.EIO, nth=2, times=1)
    parent = daemon.run("spawn", "echo hi - - 0 3600000 -")
    assert parent["state"] == "SUCCEEDED" and disk.count("flush") > failing
    daemon.kill()
    assert daemon.start().task(parent["result"])["state"] == "SCHEDULED"


@pytest.mark.sqlite_only
def test_a_full_store_refuses_a_child(taskd):
    daemon = serve(taskd, SOURCE, {"taskd.store.max-size": "16MB"})
    assert "taskd.store.max-size" in value_of(daemon, "fill")
