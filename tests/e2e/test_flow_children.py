"""Flow control for the tasks that handlers submit."""

import plugin_kit
import pytest
from flow_kit import states
from gate import ms, pause, resume
from python_kit import serve, value_of

pytestmark = pytest.mark.every_store

HOUR = 3_600_000


def spawn(daemon, type="echo", group="-", unique="-", expires=0, delay=0, words="-", **options):
    return daemon.run("spawn", f"{type} hi {group} {unique} {expires} {delay} {words}", **options)


def test_a_library_sets_the_options_unless_it_was_built_for_release_0_1(taskd):
    daemon = plugin_kit.start(taskd, "flow")
    child = daemon.task(spawn(daemon, group="g", unique="u", expires=2 * HOUR, delay=HOUR)["result"])
    assert (child["group"], child["unique"]) == ("g", "u")
    assert ms(child["expiresAt"]) - ms(child["submittedAt"]) == 2 * HOUR
    assert spawn(daemon, unique="u", words="replace,await")["state"] == "SUCCEEDED"
    assert states(daemon, child) == ["CANCELLED"]
    assert "group" not in daemon.task(spawn(daemon, group="g", words="old")["result"])
    assert "longer than 1024" in spawn(daemon, group="g" * 1025)["error"]
    assert "on-conflict needs unique" in spawn(daemon, words="replace")["error"]
    assert "above zero" in spawn(daemon, expires=-5)["error"]


def test_a_twin_is_not_the_handlers_child(taskd):
    daemon = plugin_kit.start(taskd, "flow")
    twin = daemon.submit("echo", unique="u", delay="1h")
    assert spawn(daemon, unique="u", words="fail")["error"] == twin["id"]
    own = spawn(daemon, unique="v", delay=HOUR, words="fail")["error"]
    assert daemon.wait(own)["state"] == "CANCELLED"
    assert daemon.task(twin)["state"] == "SCHEDULED" and "parent" not in daemon.task(twin)


def test_a_library_can_tell_that_its_child_is_a_duplicate(taskd):
    daemon = plugin_kit.start(taskd, "flow")
    parents = [spawn(daemon, unique="u", delay=HOUR) for _ in range(2)]
    assert ["duplicate" in daemon.get(f"/tasks/{it['id']}/log").text for it in parents] == [False, True]


def test_a_handler_cannot_await_its_own_twin(taskd):
    daemon = plugin_kit.start(taskd, "flow")
    for words in ("await", "replace,await"):
        record = daemon.run("spawn", f"spawn hi - u 0 0 {words}", unique="u")
        assert "cannot end first" in record["error"]
        for child in daemon.get("/tasks", parent=record["id"]).json["tasks"]:
            daemon.wait(child)


def test_a_program_sets_the_options(taskd):
    source = """
        @taskd.task
        def leaf():
            pass

        @taskd.task
        def root():
            later = leaf.options(group="g", unique="u", delay="1h", expires="2h")
            return [later.submit().id, later.submit().id, later.options(on_conflict="replace").submit().id]
    """
    daemon = serve(taskd, source)
    first, twin, replacement = value_of(daemon, "root")
    assert first == twin and states(daemon, first, replacement) == ["CANCELLED", "SCHEDULED"]
    assert daemon.task(replacement)["group"] == "g"


def test_awaiting_a_child_behind_a_dependent_of_its_parent_is_an_error(taskd):
    source = """
        @taskd.task
        def root():
            leaf.options(key="k").submit().result()

        @taskd.task
        def middle():
            root.submit().result()

        @taskd.task
        def leaf():
            pass
    """
    daemon = serve(taskd, source)
    pause(daemon)
    parent = daemon.submit("middle")
    between = daemon.submit("noop", after=parent["id"], run_if="ended")
    ahead = daemon.submit("leaf", key="k", after=between["id"])
    resume(daemon)
    error = daemon.wait(parent)["error"]
    assert "deadlock" in error and daemon.wait(ahead)["state"] == "SUCCEEDED"
