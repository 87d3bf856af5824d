"""What the tests of schedules share."""

from harness import FINAL, until

NEVER = "0 0 0 29 2 *"


def put(daemon, name, payload=b"", status=None, **keys):
    reply = daemon.request("PUT", f"/schedules/{name}", payload, **keys)
    assert reply.status in ([status] if status else [200, 201]), reply
    return reply.json


def shown(daemon, name, **options):
    reply = daemon.get(f"/schedules/{name}", **options)
    assert reply.status == 200, reply
    return reply.json


def act(daemon, name, action, status=None, **options):
    reply = daemon.post(f"/schedules/{name}/{action}", **options)
    assert reply.status == (status or (202 if action == "run" else 200)), reply
    return reply.json


def after_runs(daemon, name, count):
    """The schedule, once it lists that many finished runs."""

    def look():
        schedule = shown(daemon, name)
        return sum(run["state"] in FINAL for run in schedule["runs"]) >= count and schedule

    return until(look)


def check_operated(daemon, made, paused, result, resumed, record, every):
    """The answers of a client that has made "user:7", run it for a past time while paused, and deleted it."""
    assert (made["name"], made["cron"], made["timeoutMs"]) == ("user:7", NEVER, 2000)
    assert made["group"] == daemon.get("/tasks", schedule="user:7").json["tasks"][0]["group"] == "acme"
    assert (paused["paused"], resumed["paused"], result) == (True, False, {"user": 7})
    assert record["last"]["scheduledFor"] == "2026-03-01T00:00:00.000Z"
    assert [schedule["name"] for schedule in every] == ["user:7"]
    assert daemon.get("/schedules").json["schedules"] == []
