"""taskd's HTTP routes, and when a request may be sent again."""

import base64
import functools
import os
import re
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from . import _json
from ._errors import Refused, TaskFailed, Unavailable, Unconfirmed
from ._http import Connections, Lost, Reply
from ._options import milliseconds
from ._route import FINAL, Record, Route, Steps

DEFAULT_URL = "http://localhost:8080"
DEFAULT_PATIENCE_S = 30.0

_ANSWER_TIMEOUT_S = 60.0
_WAIT_MAX_S = 60.0
_FIRST_PAUSE_S, _PAUSE_MAX_S = 0.02, 0.5
_CONTEXT_HEADERS = ("traceparent", "tracestate", "baggage", "x-request-id")
_HEADER = re.compile(r"[\w.-]+: [^\x00-\x08\x0a-\x1f\x7f]*", re.ASCII)


def context_header(name: str) -> str:
    name = name.lower()
    return name if name in _CONTEXT_HEADERS or name.startswith("x-context-") else f"x-context-{name}"


def _header_line(name: str, value: str) -> str:
    if not _HEADER.fullmatch(line := f"{name}: {value}"):
        raise ValueError(f"the header {name!r} has a character that HTTP does not allow, such as a line end")
    return f"{line}\r\n"


def task_path(id: str) -> str:
    return f"/tasks/{quote(id, safe='')}"


class Remote(Route):
    """Its steps are a request with its time-out, or seconds to pause."""

    def __init__(self, url: str, token: str | None, patience: float) -> None:
        self.url, self.patience = url, patience
        self.connections = Connections(url)
        self._headers = _header_line("Host", self.connections.host_header)
        if token:
            self._headers += _header_line("Authorization", f"Bearer {token.strip()}")

    def _perform(self, step: Any) -> Any:
        return self.connections.exchange(*step) if type(step) is tuple else time.sleep(step)

    def _aperform(self, step: Any) -> Any:
        import asyncio

        return self.connections.aexchange(*step) if type(step) is tuple else asyncio.sleep(step)

    def head(self, method: str, target: str, headers: str = "") -> bytes:
        return f"{method} {self.connections.base_path}{target} HTTP/1.1\r\n{self._headers}{headers}".encode()

    def send(
        self, head: bytes, body: bytes, repeatable: bool, wait_s: float = 0, deadline: float | None = None
    ) -> Steps[bytes]:
        """Gives the body of a successful answer."""
        request = b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body)
        timeout = _ANSWER_TIMEOUT_S + wait_s
        if deadline is not None:
            timeout = min(timeout, max(deadline - time.monotonic(), 0) + 1)
        pause, give_up_at, maybe_stored = _FIRST_PAUSE_S, None, False
        while True:
            answer: Reply | Lost = yield request, timeout
            if isinstance(answer, Reply) and 200 <= answer.status < 300:
                return answer.body
            if maybe_stored and isinstance(answer, Reply) and _problem(answer).get("duplicate"):
                return b""  # The try that got no answer has succeeded.
            failure, least_pause = self._judge(answer)
            maybe_stored |= isinstance(failure, Unconfirmed)
            if least_pause is None or (maybe_stored and not repeatable):
                raise failure
            now = time.monotonic()
            give_up_at = give_up_at or now + self.patience
            if now + max(pause, least_pause) > give_up_at:
                if head.startswith(b"GET") and not isinstance(failure, Refused):
                    raise Unavailable(f"taskd at {self.url} does not answer: {_cause(answer)}")
                raise self._unconfirmed(answer) if maybe_stored and not head.startswith(b"GET") else failure
            if deadline is not None and now + max(pause, least_pause) > deadline:
                raise TimeoutError(f"the time is up, and taskd at {self.url} says nothing: {_cause(answer)}")
            yield max(pause, least_pause)
            pause = min(pause * 2, _PAUSE_MAX_S)

    def _judge(self, answer: Reply | Lost) -> tuple[Exception, float | None]:
        """What to raise, and the least pause before another try, or None if that is of no use."""
        if isinstance(answer, Lost):
            if answer.sent:
                return self._unconfirmed(answer), 0
            message = f"cannot reach taskd at {self.url}: {_cause(answer)}; start it, or set TASKD_URL"
            return Unavailable(message), None if self.connections.is_fatal(answer.cause) else 0
        problem = _problem(answer)
        if not problem and answer.status >= 500:  # A proxy's answer, which may have passed the request on.
            return self._unconfirmed(answer), 0
        refusal = Refused(_cause(answer), answer.status)
        if answer.status not in (429, 503) or problem.get("onRejected"):
            return refusal, None
        asked = answer.header(b"retry-after")
        return refusal, int(asked) if asked.isdigit() else 0

    def _unconfirmed(self, answer: Reply | Lost) -> Unconfirmed:
        return Unconfirmed(
            f"taskd at {self.url} may or may not have carried out the request: {_cause(answer)}; "
            "a submission with an idempotency_key is safe to repeat"
        )

    def get(self, target: str, wait_s: float = 0, deadline: float | None = None) -> Steps[bytes]:
        return self.send(self.head("GET", target), b"", True, wait_s, deadline)

    def get_json(self, target: str) -> Steps[Record]:
        return _record((yield from self.get(target)))

    def post(self, target: str, repeatable: bool) -> Steps[Record]:
        return _record((yield from self.send(self.head("POST", target), b"", repeatable)))

    def submitter(self, type: str, options: dict[str, str]) -> "_Submitter":
        return _Submitter(self, type, options)

    def outcomes(self, batch: str, deadline: float | None) -> Steps[bytes]:
        """Waits for all of a batch's tasks, and gives a line for each."""
        path = f"/batches/{quote(batch, safe='')}"
        while not (yield from self._await(path, deadline))["done"]:
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"some tasks of batch {batch} are not final yet")
        return (yield from self.get(f"{path}/results"))

    def _await(self, path: str, deadline: float | None) -> Steps[Record]:
        wait_s = _WAIT_MAX_S if deadline is None else min(deadline - time.monotonic(), _WAIT_MAX_S)
        query = f"?wait={milliseconds(wait_s)}ms" if wait_s > 0 else ""
        return _record((yield from self.get(path + query, _WAIT_MAX_S, deadline)))

    def result(self, known: Record, deadline: float | None) -> Steps[bytes]:
        record, path = known, task_path(known["id"])
        while record.get("state") not in FINAL:
            if deadline is not None and time.monotonic() >= deadline and record is not known:
                raise TimeoutError(f"task {record['id']} is still {record['state']}")
            record = yield from self._await(path, deadline)
        if record["state"] != "SUCCEEDED":
            raise TaskFailed(record["id"], record["state"], record.get("error", ""))
        if "result" in record:
            return str(record["result"]).encode()
        return (yield from self.get(f"{path}/result"))


class _Submitter:
    def __init__(self, remote: Remote, type: str, options: dict[str, str]) -> None:
        query, self._headers = {"type": type}, ""
        for name, value in options.items():
            if name == "idempotency-key":
                self._headers += _header_line("Idempotency-Key", value)
            elif name.startswith("context."):
                self._headers += _header_line(context_header(name.removeprefix("context.")), value)
            else:
                query[name] = value
        self._remote, self._query = remote, urlencode(query, quote_via=quote)
        self._head = remote.head("POST", f"/tasks?{self._query}", self._headers)
        self._repeatable = bool(options.get("idempotency-key"))
        self._wait_s = milliseconds(options["wait"]) / 1000 if "wait" in options else 0

    def submit(self, payload: bytes) -> Steps[Record]:
        return _record((yield from self._remote.send(self._head, payload, self._repeatable, self._wait_s)))

    def submit_all(self, payloads: Sequence[bytes], raw: bool) -> Steps[tuple[str | None, list[str]]]:
        if not payloads:
            return None, []
        if raw:
            payloads = [b'{"payloadBase64":"%b"}' % base64.b64encode(payload) for payload in payloads]
        head = self._remote.head("POST", f"/batches?{self._query}{'&format=json' * raw}", self._headers)
        body = yield from self._remote.send(head, b"\n".join(payloads), self._repeatable, self._wait_s)
        batch = _record(body)
        return batch["id"], batch.get("tasks", [])


def _record(body: bytes) -> Record:
    record: Record = _json.decode(body, "the answer from taskd's URL")
    return record


def _problem(reply: Reply) -> Record:
    return (
        _record(reply.body) if reply.header(b"content-type").startswith(b"application/problem+json") else {}
    )


def _cause(answer: Reply | Lost) -> str:
    if isinstance(answer, Lost):
        return str(answer.cause) or "timed out"
    return str(_problem(answer).get("detail", f"the answer has the status {answer.status}"))


@functools.lru_cache(maxsize=8)
def shared_remote(url: str, token: str | None) -> Remote:
    return Remote(url, token, DEFAULT_PATIENCE_S)


def address(url: str | None = None, token: str | None = None) -> tuple[str, str | None]:
    return url or os.environ.get("TASKD_URL") or DEFAULT_URL, token or os.environ.get("TASKD_TOKEN")


def default_remote() -> Remote:
    return shared_remote(*address())
