"""What the tests of several nodes share."""

import http.client
import signal
from datetime import datetime

from harness import until

FOREVER = "600000"  # for `sleep`


def threads(count, **more):
    keys = {"core-size": count, "max-size": count, **more}
    return {f"spring.task.execution.pool.{key.replace('_', '-')}": value for key, value in keys.items()}


def name_of(daemon):
    return next(peer["name"] for peer in peers(daemon) if peer["self"])


def peers(daemon):
    return daemon.get("/actuator/nodes").json["nodes"]


def holder(nodes, task):
    """The node that runs the task, once its code has started, and the others."""
    busy = until(lambda: [node for node in nodes if task["id"] in node.get("/actuator/threaddump").text])[0]
    return busy, *(node for node in nodes if node is not busy)


def outcomes(record):
    return [attempt["outcome"] for attempt in record["attempts"]]


def seconds(instant):
    return datetime.fromisoformat(instant).timestamp()


def span(record):
    attempt = record["attempts"][-1]
    return seconds(attempt["startedAt"]), seconds(attempt["finishedAt"])


def most_at_once(records):
    spans = [span(record) for record in records]
    return max(sum(start <= moment < end for start, end in spans) for moment, _ in spans)


def readiness(daemon):
    return daemon.get("/actuator/health/readiness").status


def freeze(daemon):
    daemon.process.send_signal(signal.SIGSTOP)


def thaw(daemon):
    daemon.process.send_signal(signal.SIGCONT)


def answer_or_none(request):
    try:
        return request()
    except (OSError, http.client.HTTPException):
        return None


def gated(gate, **more):
    """A type whose tasks note their start in `gate`.starts, and run until the file `gate` exists."""
    script = 'echo >> "$0.starts"; until [ -e "$0" ]; do sleep 0.02; done; cat'
    return {"handler": "exec", "settings": {"command": ["sh", "-c", script, str(gate)]}, **more}


def starts(gate):
    file = gate.with_suffix(".starts")
    return file.read_text().count("\n") if file.exists() else 0
