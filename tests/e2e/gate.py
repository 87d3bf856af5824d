"""Tasks that hold a thread until a test lets them go, and readings of records."""

from datetime import datetime

LONG = "600000"


def hold(daemon, **options):
    """A task that is running, and runs until it is cancelled."""
    return daemon.wait_for_state(daemon.submit("sleep", LONG, **options), "RUNNING")


def pause(daemon, executor="applicationTaskExecutor"):
    assert daemon.post(f"/actuator/executors/{executor}/pause").status in (200, 204)


def resume(daemon, executor="applicationTaskExecutor"):
    assert daemon.post(f"/actuator/executors/{executor}/resume").status in (200, 204)


def listed(daemon, **filter):
    """Every matching task, oldest first."""
    tasks, cursor = [], {}
    while True:
        page = daemon.get("/tasks", limit=1000, **filter, **cursor).json
        tasks += page["tasks"]
        if not page.get("next"):
            return tasks[::-1]
        cursor = {"cursor": page["next"]}


def batch(daemon, type, lines, **options):
    reply = daemon.post("/batches", "\n".join(map(str, lines)), type=type, **options)
    assert reply.status in (200, 202), reply
    return reply.json


def finish_batch(daemon, accepted):
    state = daemon.get(f"/batches/{accepted['id']}", wait="60s").json
    assert state["done"], state
    return state["states"]


def ms(instant):
    return round(datetime.fromisoformat(instant).timestamp() * 1000)


def spans(records):
    """The start and end of each attempt, by start."""
    return sorted((ms(a["startedAt"]), ms(a["finishedAt"])) for r in records for a in r["attempts"])


def keeps_rate(records, count, window_ms, store):
    """A cluster counts claims, and a busy node may start some late: there, none may start early."""
    starts = [start for start, _ in spans(records)]
    assert len(starts) > count
    if store != "postgresql":
        return all(later - earlier >= window_ms for earlier, later in zip(starts, starts[count:]))
    submitted = min(ms(record["submittedAt"]) for record in records)
    return all(start - submitted >= nth // count * window_ms for nth, start in enumerate(starts))


def most_at_once(records):
    times = spans(records)
    return max(sum(start <= moment < end for start, end in times) for moment, _ in times)
