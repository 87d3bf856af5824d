import pytest
from gate import batch, listed
from harness import until

pytestmark = pytest.mark.every_store


def is_kept(daemon, task):
    return daemon.get(f"/tasks/{task['id']}").status == 200


def types(**keys):
    """A type that succeeds and one that fails, for each name."""
    return {
        f"taskd.tasks.{name}-{handler}": {"handler": handler, **own}
        for name, own in keys.items()
        for handler in ("echo", "fail")
    }


@pytest.mark.parametrize("level", ["store", "task-defaults"])
def test_a_type_keeps_its_tasks_longer_than_the_others(taskd, level):
    config = types(good={"keep-succeeded": "1h"}, bad={"keep-failed": "1h"})
    daemon = taskd(config | {f"taskd.{level}": {"keep-succeeded": "1s", "keep-failed": "1s"}})
    kept = [daemon.run(type) for type in ("good-echo", "bad-fail")]
    brief = [daemon.run(type) for type in ("good-fail", "bad-echo", "echo", "fail")]
    until(lambda: not any(is_kept(daemon, task) for task in brief))
    assert all(is_kept(daemon, task) for task in kept)


def test_a_short_retention_reaches_past_older_tasks_and_follows_a_reload(taskd):
    daemon = taskd(types(brief={"keep-succeeded": "1s"}, later={}))
    daemon.get(f"/batches/{batch(daemon, 'later-echo', range(1500))['id']}", wait="1m")
    failure, later = daemon.run("brief-fail"), daemon.run("later-fail")
    for _ in range(2):
        success = daemon.run("brief-echo")
        until(lambda success=success: not is_kept(daemon, success))
    assert len(listed(daemon, type="later-echo")) == 1500

    daemon.reconfigure(types(brief={}, later={"keep-failed": "0"}))
    until(lambda: not is_kept(daemon, later))
    assert is_kept(daemon, failure) and len(listed(daemon, type="later-echo")) == 1500
