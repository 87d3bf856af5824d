"""Schedules as people and applications operate them."""

import base64
import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gate import LONG, listed, ms
from harness import PATIENCE, TASKD, until
from scheduling import NEVER, act, after_runs, put, shown

pytestmark = pytest.mark.every_store


def bearer(name):
    return {"headers": {"Authorization": f"Bearer {name * 32}"}}


def tokens(**roles):
    return {"taskd.security.tokens": {name: {"secret": name * 32, **keys} for name, keys in roles.items()}}


def command(daemon, *words, **options):
    environment = os.environ | {"TASKD_URL": daemon.url}
    return subprocess.run(
        [TASKD, "schedule", *words],
        env=environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        **options,
    )


def failing_until(file):
    """A type that fails until `file` exists, and then runs until it is gone."""
    script = '[ -e "$0" ] || exit 1; while [ -e "$0" ]; do sleep 0.02; done'
    return {"handler": "exec", "settings": {"command": ["sh", "-c", script, str(file)]}}


def test_a_schedule_is_made_changed_and_deleted(taskd):
    daemon = taskd()
    keys = {"type": "echo", "cron": NEVER, "zone": "UTC", "priority": 3, "timeout": "1m", "key": "k"}
    made = put(daemon, "leap", "hello", 201, **keys)
    assert made["nextAt"].endswith("-02-29T00:00:00.000Z")
    assert (made["name"], made["source"], made["paused"], made["last"]) == ("leap", "api", False, None)
    assert put(daemon, "leap", "hello", 200, **keys) == made == shown(daemon, "leap")

    run = daemon.wait(act(daemon, "leap", "run", **{"for": "2026-03-01T02:00:00+01:00"}))
    assert (run["schedule"], run["scheduledFor"]) == ("leap", "2026-03-01T01:00:00.000Z")
    assert (run["result"], run["priority"], run["timeoutMs"], run["key"]) == ("hello", 3, 60_000, "k")
    after = until(lambda: (schedule := shown(daemon, "leap"))["lastSuccessAt"] and schedule)
    assert (after["last"]["id"], after["last"]["state"]) == (run["id"], "SUCCEEDED")
    assert (after["lastSuccessAt"], after["nextAt"]) == (run["finishedAt"], made["nextAt"])

    changed = put(daemon, "leap", b"\xff\0", 200, type="echo", fixed_rate="20ms")
    assert "cron" not in changed and base64.b64decode(changed["payloadBase64"]) == b"\xff\0"
    after_runs(daemon, "leap", 4)
    assert daemon.request("DELETE", "/schedules/leap").status == 204
    count = len(listed(daemon))
    put(daemon, "clock", type="noop", fixed_rate="20ms")
    after_runs(daemon, "clock", 4)
    assert len(listed(daemon, type="echo")) == count
    assert daemon.get("/schedules/leap").status == daemon.request("DELETE", "/schedules/leap").status == 404
    assert put(daemon, "leap", status=201, type="echo", cron=NEVER)["runs"] == []


def test_bad_requests_name_the_fix_and_change_nothing(taskd):
    daemon = taskd({"taskd.tasks.noop.cron": NEVER, "taskd.limits.schedules": 3})
    good = put(daemon, "good", type="echo", cron=NEVER)
    for name, keys, status, words in [
        ("good", {"cron": "61 * * * * *"}, 400, "61"),
        ("good", {"cron": NEVER, "zone": "Mars/Olympus"}, 400, "Europe/Berlin"),
        ("good", {}, 400, "exactly one"),
        ("good", {"fixed_rate": "0"}, 400, "above 0"),
        ("good", {"fixed_rate": "-1s"}, 400, "fixed-rate"),
        ("good", {"cron": NEVER, "fixed_delay": "1s"}, 400, "exactly one"),
        ("good", {"fixed_rate": "1s", "zone": "UTC"}, 400, "only for cron"),
        ("good", {"cron": NEVER, "missed": "all"}, 400, "once, skip"),
        ("good", {"cron": NEVER, "executor": "none"}, 400, "/actuator/executors"),
        ("good", {"cron": NEVER, "type": "absent"}, 404, "GET /types"),
        ("good", {"cron": ""}, 400, "empty"),
        ("two%20words", {"cron": NEVER}, 400, "letters"),
        ("x" * 201, {"cron": NEVER}, 400, "200"),
        ("noop", {"cron": NEVER}, 409, "configuration"),
    ]:
        assert words in put(daemon, name, status=status, **{"type": "echo", **keys})["detail"]
    assert daemon.request("DELETE", "/schedules/noop").status == 409
    act(daemon, "good", "run", 400, **{"for": "yesterday"})
    act(daemon, "absent", "run", 404)
    assert shown(daemon, "good") == good

    with ThreadPoolExecutor(8) as pool:
        replies = list(
            pool.map(lambda n: daemon.request("PUT", f"/schedules/n{n}", type="echo", cron=NEVER), range(8))
        )
    assert sorted(reply.status for reply in replies) == [201] * 2 + [429] * 6
    assert all("taskd.limits.schedules" in reply.text for reply in replies if reply.status == 429)
    put(daemon, "good", "changed", 200, type="echo", cron=NEVER)


def test_the_listing_comes_in_pages(taskd):
    daemon = taskd({"taskd.tasks.echo.cron": NEVER})
    for name in "dcfab":
        put(daemon, name, type="noop", cron=NEVER)
    pages, cursor = [], ""
    while cursor is not None:
        page = daemon.get("/schedules", limit=2, cursor=cursor).json
        pages.append([schedule["name"] for schedule in page["schedules"]])
        cursor = page["next"]
    assert pages == [["a", "b"], ["c", "d"], ["echo", "f"]]
    assert shown(daemon, "echo")["source"] == "config"


def test_a_pause_drops_times_and_outlasts_a_restart(taskd):
    daemon = taskd({"taskd.tasks.tick": {"handler": "sleep", "fixed-rate": "1h", "payload": LONG}})
    first = until(lambda: shown(daemon, "tick")["last"])
    assert first["id"] in act(daemon, "tick", "run", 409)["detail"]
    daemon.wait(daemon.cancel(first))
    assert act(daemon, "tick", "pause")["nextAt"] is None
    daemon.kill()
    daemon.start()
    assert shown(daemon, "tick")["paused"]
    second = daemon.wait_for_state(act(daemon, "tick", "run"), "RUNNING")
    until(lambda: shown(daemon, "tick")["last"]["state"] == "RUNNING")
    daemon.wait(daemon.cancel(second))
    resumed = act(daemon, "tick", "resume")
    assert ms(resumed["nextAt"]) - ms(first["scheduledFor"]) == 3_600_000
    assert [run["state"] for run in resumed["runs"]] == ["CANCELLED"] * 2


def test_the_latest_runs_outlast_retention_and_a_restart(taskd):
    daemon = taskd({"taskd.store.keep-succeeded": "1ms", "taskd.store.keep-failed": "1ms"})
    put(daemon, "often", type="noop", fixed_delay="1ms")
    after_runs(daemon, "often", 19)
    put(daemon, "often", "broken", type="fail", cron=NEVER)
    last = until(lambda: (reply := daemon.post("/schedules/often/run")).status == 202 and reply.json)
    before = after_runs(daemon, "often", 20)
    until(lambda: daemon.get(f"/tasks/{last['id']}").status == 404)
    assert daemon.stop() == 0
    assert shown(daemon.start(), "often") == before
    assert [run["state"] for run in before["runs"][:1] + before["runs"][2:]] == ["FAILED"] + [
        "SUCCEEDED"
    ] * 18
    assert (before["lastFailureAt"], before["last"]["error"]) == (before["last"]["finishedAt"], "broken")


def test_a_listing_gives_runs_on_request_with_how_long_they_took(taskd):
    daemon = taskd()
    put(daemon, "nap", "20", type="sleep", cron=NEVER)
    [attempt] = daemon.wait(act(daemon, "nap", "run"))["attempts"]
    runs = after_runs(daemon, "nap", 1)["runs"]
    assert runs[0]["durationMs"] == ms(attempt["finishedAt"]) - ms(attempt["startedAt"])
    assert daemon.get("/schedules", runs="true").json["schedules"][0]["runs"] == runs
    assert "runs" not in daemon.get("/schedules").json["schedules"][0]
    assert daemon.get("/schedules", runs="perhaps").status == 400


def test_a_retry_by_hand_is_not_overlapped_and_its_success_shows(taskd, tmp_path):
    gate = tmp_path / "gate"
    daemon = taskd({"taskd.tasks.job": {**failing_until(gate), "cron": NEVER}})
    older, failed = (daemon.wait(act(daemon, "job", "run")) for _ in range(2))
    gate.touch()
    assert daemon.post(f"/tasks/{failed['id']}/retry").status == 200
    daemon.reconfigure({"taskd.tasks.job": {**failing_until(gate), "fixed-rate": "20ms"}})
    until(lambda: shown(daemon, "job")["skipped"] > 3)
    refused = daemon.post(f"/tasks/{older['id']}/retry")
    assert refused.status == 409 and failed["id"] in refused.text
    assert daemon.post("/tasks/retry", type="job").status == 409
    assert len(listed(daemon, type="job")) == 2

    act(daemon, "job", "pause")
    until(lambda: daemon.task(failed)["state"] == "RUNNING")
    daemon.run("sleep", "200")
    gate.unlink()
    ended = daemon.wait(failed)
    (entry,) = daemon.get("/actuator/scheduledtasks").json["fixedRate"]
    assert (entry["lastExecution"]["status"], entry["lastSuccess"]) == ("SUCCESS", ended["finishedAt"])


def test_a_run_that_cannot_start_is_shown_as_queued_with_the_reason(taskd):
    daemon = taskd({"taskd.tasks.noop.cron": NEVER})
    daemon.post("/actuator/executors/taskScheduler/pause")
    act(daemon, "noop", "run")
    (entry,) = daemon.get("/actuator/scheduledtasks").json["cron"]
    for last in entry["lastExecution"], shown(daemon, "noop")["last"]:
        assert last.get("status", last.get("state")) == "QUEUED" and "paused" in last["reason"]


@pytest.mark.sqlite_only
def test_many_schedules_leave_other_executors_their_threads(taskd):
    slow = {"handler": "sleep", "payload": LONG, "fixed-rate": "1h"}
    types = {f"slow{number}": slow for number in range(60)}
    daemon = taskd({"taskd.tasks": types, "taskd.limits.threads": 48})
    until(lambda: len(listed(daemon)) == 60 and len(listed(daemon, state="RUNNING")) >= 10)
    for task in [daemon.submit("sleep", LONG) for _ in range(8)]:
        daemon.wait_for_state(task, "RUNNING")
    assert len(listed(daemon, executor="taskScheduler", state="RUNNING")) == 10


def test_an_app_keeps_schedules_of_its_own(taskd):
    roles = {"b": {"role": "app"}, "r": {"role": "read"}, "s": {"role": "submit"}}
    config = {
        "taskd.security.trust-local": True,
        "taskd.tasks.echo.timeout": "1m",
        "taskd.tasks.noop.cron": NEVER,
    }
    with_a = config | tokens(a={"role": "app", "types": ["echo"]}, **roles)
    daemon = taskd(with_a)
    keys = {"type": "echo", "cron": NEVER}
    put(daemon, "mine", "secret", 201, **keys, **bearer("a"))
    for more in {"type": "noop"}, {"executor": "taskScheduler"}, {"timeout": "2m"}, {"timeout": "0"}:
        put(daemon, "mine", status=403, **keys | more, **bearer("a"))
    run = daemon.wait(act(daemon, "mine", "run", **bearer("a")))
    assert daemon.task(run, **bearer("a"))["owner"] == "a"

    for name in "mine", "noop":
        put(daemon, name, status=409, **keys, **bearer("b"))
        for method, rest in [
            ("GET", ""),
            ("DELETE", ""),
            *(("POST", f"/{a}") for a in ("run", "pause", "resume")),
        ]:
            assert daemon.request(method, f"/schedules/{name}{rest}", **bearer("b")).status == 404
    for who, names in {"a": ["mine"], "b": [], "s": [], "r": ["mine", "noop"]}.items():
        page = daemon.get("/schedules", **bearer(who))
        assert [schedule["name"] for schedule in page.json["schedules"]] == names
        assert ("secret" in page.text) == (who == "a")
    assert "payload" not in shown(daemon, "mine", **bearer("r"))
    for who in "rs":
        put(daemon, "other", status=403, **keys, **bearer(who))
        act(daemon, "mine", "run", 403, **bearer(who))

    assert put(daemon, "mine", "edited", **keys)["owner"] == "a"
    daemon.reconfigure(config | tokens(**roles))
    assert shown(daemon, "mine")["paused"]
    for action in "resume", "run":
        assert "token a" in act(daemon, "mine", action, 409)["detail"]
    daemon.reconfigure(with_a)
    assert shown(daemon, "mine", **bearer("a"))["paused"]
    assert act(daemon, "mine", "resume", **bearer("a"))["nextAt"]


def test_the_configuration_hides_a_schedule_of_its_name_for_as_long_as_it_has_it(taskd):
    daemon = taskd({"taskd.tasks.job.handler": "echo"})
    put(daemon, "job", "made", type="echo", cron=NEVER)
    daemon.reconfigure({"taskd.tasks.job": {"handler": "echo", "cron": NEVER, "payload": "configured"}})
    assert daemon.wait(act(daemon, "job", "run"))["result"] == "configured"
    daemon.reconfigure({"taskd.tasks.job.handler": "echo"})
    assert daemon.wait(act(daemon, "job", "run"))["result"] == "made"


def test_a_schedule_whose_type_has_gone_says_so_and_holds_up_no_other(taskd):
    config = {"taskd.tasks.job.handler": "noop"}
    daemon = taskd(config)
    put(daemon, "orphan", type="job", fixed_rate="20ms")
    act(daemon, "orphan", "pause")
    until(lambda: all("finishedAt" in run for run in shown(daemon, "orphan")["runs"]))
    daemon.reconfigure({"taskd.tasks.other.handler": "noop"})
    # A cluster accepts the type until this node has told it of the reload.
    until(lambda: daemon.post("/tasks", type="job").status == 404)
    act(daemon, "orphan", "resume")
    assert '"job"' in until(lambda: shown(daemon, "orphan").get("problem"))
    put(daemon, "clock", type="noop", fixed_rate="20ms")
    after_runs(daemon, "clock", 3)
    daemon.reconfigure(config)
    until(lambda: "problem" not in shown(daemon, "orphan"))


def test_the_command_line_sets_shows_and_backfills(taskd):
    script = 'echo "$TASKD_SCHEDULED_FOR $(cat)"; [ "$TASKD_SCHEDULED_FOR" != 2026-03-31T00:30:00.000Z ]'
    daemon = taskd({"taskd.tasks.day": {"handler": "exec", "settings": {"command": ["sh", "-c", script]}}})
    keys = ["--type=day", "--cron=0 30 2 * * *", "--zone=Europe/Berlin"]
    assert "Europe/Berlin" in command(daemon, "set", "daily", "-", *keys, input="text").stdout
    assert "paused" in command(daemon, "pause", "daily").stdout
    span = ["--from=2026-03-27T01:30:00Z", "--to=2026-03-30T00:30:00Z"]
    assert command(daemon, "run", "daily", *span).returncode == 0
    runs = [daemon.task(run) for run in listed(daemon)]
    times = ["27T01:30", "28T01:30", "29T01:00", "30T00:30"]
    assert [run["result"] for run in runs] == [f"2026-03-{time}:00.000Z text\n" for time in times]
    failed = command(daemon, "run", "daily", "--from=2026-03-31T00:00:00Z", "--to=2026-04-02T00:00:00Z")
    assert failed.returncode == 1 and "1 of 2 runs" in failed.stderr

    last = daemon.wait(command(daemon, "run", "daily").stdout.strip())
    assert abs(ms(last["scheduledFor"]) - time.time() * 1000) < PATIENCE * 1000
    assert last["id"] in command(daemon, "show", "daily").stdout
    assert "daily" in command(daemon, "list").stdout
    as_json = command(daemon, "list", "--json").stdout
    assert json.loads(as_json)["schedules"][0]["paused"] and as_json.endswith("}\n")
    assert not json.loads(command(daemon, "resume", "daily", "--json").stdout)["paused"]
    for words in ["run"], ["stop", "daily"], ["run", "daily", span[0]], ["pause", "daily", keys[0]]:
        assert command(daemon, *words).returncode == 2
    assert [command(daemon, "delete", "daily").returncode for _ in range(2)] == [0, 1]
