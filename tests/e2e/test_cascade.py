"""Retries that revive what a failure cancelled, and the place of a retried task in its key."""

import json

import pytest
from flow_kit import retry
from gate import batch, finish_batch, hold, listed, pause, resume
from harness import until
from terminal import text

pytestmark = pytest.mark.every_store

BROKEN = {"taskd.tasks.flaky.handler": "fail"}
MENDED = {"taskd.tasks.flaky.handler": "echo"}


def after(daemon, *parents, type="echo", **options):
    return daemon.submit(type, after=",".join(parent["id"] for parent in parents), **options)


def states(daemon, *tasks):
    return [daemon.wait(task)["state"] for task in tasks]


def test_it_goes_through_chains_diamonds_and_batches(taskd):
    daemon = taskd(BROKEN)
    pause(daemon)
    root, other = daemon.submit("flaky", "baton"), daemon.submit("flaky")
    left, right = after(daemon, root), after(daemon, root)
    joined = after(daemon, left, right, gather="true")
    work = batch(daemon, "echo", "abc", after=joined["id"])
    last = after(daemon, work)
    unwanted = after(daemon, root)
    untouched = [unwanted, after(daemon, unwanted), after(daemon, other)]
    daemon.cancel(unwanted)
    resume(daemon)
    assert states(daemon, last, *untouched) == ["CANCELLED"] * 4

    assert daemon.get(f"/tasks/{root['id']}/dependents").json == {"count": 7}
    assert daemon.get("/tasks/dependents", type="flaky").json == {"count": 8}
    daemon.reconfigure(MENDED)
    assert retry(daemon, root, cascade="maybe").status == 400
    assert retry(daemon, root, cascade="true").json["id"] == root["id"]
    assert states(daemon, last, *untouched) == ["SUCCEEDED"] + ["CANCELLED"] * 3
    assert [json.loads(line)["result"] for line in daemon.task(joined)["result"].splitlines()] == [
        "baton"
    ] * 2
    assert retry(daemon, root, cascade="true").status == 409
    assert text(daemon, "retry", other["id"], "--cascade").startswith(other["id"])
    assert states(daemon, *untouched) == ["CANCELLED", "CANCELLED", "SUCCEEDED"]


def test_by_filter_it_revives_what_waited_for_a_batch(taskd):
    daemon = taskd(BROKEN)
    work = batch(daemon, "flaky", range(5))
    report = after(daemon, work, gather="true")
    mail = after(daemon, report)
    assert states(daemon, mail) == ["CANCELLED"]
    daemon.reconfigure(MENDED)
    assert text(daemon, "retry", work["id"], "--cascade") == "Retried 7 tasks.\n"
    assert len(daemon.wait(mail)["result"].splitlines()) == 5


def test_it_catches_up_with_a_failure_that_is_still_spreading(taskd):
    daemon = taskd()
    first = last = daemon.submit("echo", "baton", delay="1h")
    for _ in range(300):
        last = after(daemon, last)
    daemon.cancel(first)
    assert retry(daemon, first, cascade="true").status == 200
    assert daemon.wait(last)["result"] == "baton"


@pytest.mark.both_stores
def test_it_is_finished_after_a_crash(taskd):
    config = {"taskd.executors.slow.max-size": 8}
    daemon = taskd({**config, **BROKEN})
    root = daemon.run("flaky")
    work = batch(daemon, "noop", range(2500), after=root["id"], executor="slow")
    finish_batch(daemon, work)
    last = daemon.run("noop", after=work["id"])
    pause(daemon, "slow")
    # The limit stops it part of the way, so the kill is sure to come before its end.
    daemon.reconfigure({**config, **MENDED, "taskd.limits.pending": 1200})
    # A cluster refuses until it has counted the cancelled tasks out.
    reply = until(
        lambda: (r := daemon.post("/tasks/retry", type="flaky", cascade="true")).status != 429 and r
    ).json
    assert 0 < reply["count"] < 2500 and "taskd.limits.pending" in reply["stopped"]
    assert states(daemon, root) == ["SUCCEEDED"]
    daemon.kill()
    daemon.write_config({**config, **MENDED})
    daemon.start()
    until(lambda: daemon.task(last)["state"] == "WAITING")
    assert not listed(daemon, state="CANCELLED")
    assert len(daemon.task(root)["attempts"]) == 2


def test_an_app_revives_only_its_own_tasks_of_its_types(taskd):
    shop = {"Authorization": "Bearer shop-secret-0123456789"}

    def config(*types):
        token = {"secret": "shop-secret-0123456789", "role": "app", "types": list(types)}
        return {"taskd.security.trust-local": True, "taskd.security.tokens.shop": token}

    daemon = taskd({**config("flaky", "echo", "noop"), **BROKEN})
    root, foreign_root = daemon.run("flaky", headers=shop), daemon.run("flaky")
    own, barred = after(daemon, root, headers=shop), after(daemon, root, type="noop", headers=shop)
    foreign = after(daemon, root)
    assert states(daemon, own, barred, foreign) == ["CANCELLED"] * 3
    daemon.reconfigure({**config("flaky", "echo"), **MENDED})
    assert retry(daemon, foreign_root, cascade="true", headers=shop).status == 404
    assert retry(daemon, root, cascade="true", headers=shop).status == 200
    assert states(daemon, own, barred, foreign) == ["SUCCEEDED", "CANCELLED", "CANCELLED"]


@pytest.mark.parametrize("directly", [True, False])
def test_retried_members_pass_a_task_of_their_key_that_waits_for_their_batch(taskd, store, directly):
    daemon = taskd()
    blocker = hold(daemon)
    work = batch(daemon, "echo", "abc", key="k", delay="1h")
    awaited = work if directly else after(daemon, work, type="noop", run_if="ended")
    report = after(daemon, awaited, blocker, key="k", run_if="ended")
    later = daemon.submit("echo", key="k")
    pause(daemon)
    members = [{"id": id} for id in work["tasks"]]
    for member in members:
        daemon.cancel(member)
        assert retry(daemon, member).status == 200
    if store != "memory":
        daemon.kill()
        daemon.start()
    daemon.cancel(blocker)
    resume(daemon)
    starts = [daemon.wait(task)["attempts"][0]["startedAt"] for task in [*members, report, later]]
    assert starts == sorted(starts)


def test_a_task_that_runs_only_after_a_failure_inherits_nothing_from_a_success(taskd):
    daemon = taskd()
    task = daemon.run("echo", after=daemon.run("echo", "fine")["id"], **{"run-if": "failed"})
    assert (task["state"], daemon.get(f"/tasks/{task['id']}/payload").body) == ("CANCELLED", b"")
