"""The Python clients, against the daemon and against a server that answers by a script."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
import taskd as sdk
from client_checks import check_searches, check_signals_and_cascades
from gate import listed, pause, resume
from harness import PATIENCE, until
from scheduling import NEVER, check_operated


class Awaited:
    """Lets one test drive both clients."""

    def __init__(self, target, loop):
        self.target, self.loop = target, loop

    def __getattr__(self, name):
        def call(*args, **kwargs):
            value = member(*args, **kwargs)
            value = self.loop.run_until_complete(value) if asyncio.iscoroutine(value) else value
            return (
                Awaited(value, self.loop)
                if isinstance(value, sdk.AsyncHandle | sdk.AsyncBatch | sdk.AsyncSchedule)
                else value
            )

        return call if callable(member := getattr(self.target, name)) else member


@pytest.fixture(params=["sync", "async"])
def connect(request):
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        if request.param == "sync":
            yield sdk.Client
        else:
            yield lambda *args, **kwargs: Awaited(sdk.AsyncClient(*args, **kwargs), loop)
        loop.run_until_complete(loop.shutdown_asyncgens())


def answer(status, body, *headers):
    kind = "problem+json" if status >= 400 and isinstance(body, dict) else "json"
    text = json.dumps(body)
    lines = [f"HTTP/1.1 {status} X", f"Content-Type: application/{kind}", f"Content-Length: {len(text)}"]
    return "\r\n".join([*lines, *headers, "", text]).encode()


ACCEPTED, SILENCE = answer(202, {"id": "A", "state": "QUEUED"}), b""


@pytest.fixture
def scripted():
    """Gives each answer on a connection of its own, and keeps the requests with their times."""
    listener, requests = socket.create_server(("127.0.0.1", 0)), []

    def serve(answers):
        for reply in answers:
            try:
                connection = listener.accept()[0]
            except OSError:
                return
            with connection:
                requests.append((time.monotonic(), connection.recv(65536)))
                connection.sendall(reply.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))

    def start(*answers):
        threading.Thread(target=serve, args=[answers], daemon=True).start()
        return f"http://127.0.0.1:{listener.getsockname()[1]}", requests

    with listener:
        yield start
        listener.shutdown(socket.SHUT_RDWR)


def test_a_tasks_whole_life(taskd, connect):
    client = connect((daemon := taskd()).url)
    options = {"priority": 3, "key": "a b&é", "context": {"tenant": "acme", "X-Request-Id": "r1"}}
    handle = client.submit("echo", {"a": [1, 2**70]}, **options)
    assert handle.result() == client.handle(handle.id).result() == {"a": [1, 2**70]}
    record = handle.record()
    assert (record["priority"], record["key"]) == (3, "a b&é")
    assert record["context"] == {"x-context-tenant": "acme", "x-request-id": "r1"}
    assert client.submit("echo", large := os.urandom(3 << 20)).result() == large
    assert client.submit("echo", 5, wait=10).result() == 5
    assert client.submit("noop").result() is None
    assert client.map("echo", range(50)).results() == list(range(50))

    later = client.submit("echo", 1, delay="1h")
    for timeout in (0, 0.05):
        with pytest.raises(TimeoutError, match="still SCHEDULED"):
            later.result(timeout)
    assert later.cancel()["state"] == "CANCELLED"
    with pytest.raises(sdk.TaskFailed) as caught:
        later.result()
    assert (caught.value.id, caught.value.state) == (later.id, "CANCELLED")
    failed = client.submit("fail", b"no luck", wait=10)
    with pytest.raises(sdk.TaskFailed, match="no luck"):
        failed.result()
    failed.retry()
    assert len(daemon.wait(failed.id)["attempts"]) == 2 and isinstance(failed.log(), str)


def test_refusals_carry_the_daemons_words(taskd, connect, monkeypatch):
    token = {"taskd.security.tokens.shop": {"secret": "s" * 32, "role": "submit"}}
    monkeypatch.setenv("TASKD_URL", taskd(token | {"taskd.limits.payload-size": "1KB"}).url)
    with pytest.raises(sdk.Refused) as caught:
        connect().submit("echo")
    assert caught.value.status == 401
    monkeypatch.setenv("TASKD_TOKEN", "s" * 32)
    client = connect()
    with pytest.raises(sdk.Refused, match='no type "ech"'):
        client.submit("ech")
    with pytest.raises(sdk.Refused, match="dealy"):
        client.submit("echo", dealy="1s")
    with pytest.raises(sdk.Refused) as caught:
        client.submit("echo", bytes(20 << 20))
    assert caught.value.status == 413
    with pytest.raises(ValueError, match="line end"):
        client.submit("echo", idempotency_key="a\r\nb: c")
    assert client.submit("echo", 1).result() == 1


def test_it_rides_out_a_restart(taskd, connect):
    daemon = taskd()
    client, port = connect(daemon.url), urlsplit(daemon.url).port
    pause(daemon)
    before = client.submit("echo", 1)
    daemon.kill()
    # The harness asks for a free port, and a repeated argument would be joined to that.
    daemon.wrapper = ["bash", "-c", f'exec "${{@/--server.port=0/--server.port={port}}}"', "-"]
    with ThreadPoolExecutor() as pool:
        back = pool.submit(lambda: resume(daemon.start()))
        assert client.submit("echo", 2).result() == 2
        back.result()
    assert before.result() == 1
    assert len(listed(daemon, type="echo")) == 2


def test_it_waits_for_room(taskd, connect):
    daemon = taskd({"spring.task.execution.pool": {"core-size": 1, "max-size": 1, "queue-capacity": 1}})
    pause(daemon)
    daemon.submit("echo")
    with pytest.raises(sdk.Refused) as caught:
        connect(daemon.url, patience=0).submit("echo", 1)
    assert caught.value.status == 429
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: until(lambda: daemon.meters()["executor.rejected"] > 1) and resume(daemon))
        assert connect(daemon.url).submit("echo", 2).result() == 2


def test_it_waits_as_long_as_it_is_told(scripted, connect):
    url, requests = scripted(
        answer(429, {"detail": "full"}, "Retry-After: 1"), answer(503, {"a": 1}), ACCEPTED
    )
    assert connect(url).submit("echo").id == "A"
    assert requests[1][0] - requests[0][0] >= 1


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (SILENCE, sdk.Unconfirmed),
        (ACCEPTED[:-3], sdk.Unconfirmed),
        (answer(503, "a proxy's page"), sdk.Unconfirmed),
        (answer(429, {"detail": "diverted", "onRejected": True}, "Retry-After: 0"), sdk.Refused),
    ],
    ids=["silence", "cut-off", "proxy", "diverted"],
)
def test_what_may_have_been_stored_is_not_sent_again(scripted, connect, reply, error):
    url, requests = scripted(reply, ACCEPTED)
    with pytest.raises(error):
        connect(url).submit("echo")
    assert len(requests) == 1


def test_an_idempotency_key_makes_it_safe(scripted, connect):
    url, requests = scripted(SILENCE, answer(502, "a proxy's page"), ACCEPTED)
    assert connect(url).submit("echo", idempotency_key="order-17").id == "A"
    [request] = {request for _, request in requests}
    assert len(requests) == 3 and b"Idempotency-Key: order-17\r\n" in request


def test_a_signal_whose_answer_was_lost_has_succeeded_though_it_ended_the_task(scripted, connect):
    too_late = answer(409, {"detail": "it has ended", "duplicate": True})
    handle = connect(scripted(SILENCE, too_late, too_late)[0]).handle("A")
    handle.signal("go", 1)
    with pytest.raises(sdk.Refused, match="it has ended"):
        handle.signal("go", 1)


def test_a_proxys_path_and_chunks(scripted, connect):
    head = b"HTTP/1.1 202 X\r\nTransfer-Encoding: chunked\r\n\r\n"
    url, requests = scripted(head + b'6\r\n{"id":\r\n4;x\r\n"A"}\r\n0\r\n\r\n')
    assert connect(f"{url}/jobs/").submit("echo").id == "A"
    assert requests[0][1].startswith(b"POST /jobs/tasks?type=echo ")


def test_an_absent_daemon_is_named(connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(sdk.Unavailable, match=f"{url}.*TASKD_URL"):
            connect(url, patience=0.1).submit("echo")
        with pytest.raises(TimeoutError):
            connect(url, patience="1h").handle("A").result(timeout=0.1)


def test_https_checks_the_certificate(taskd, connect, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    words = [*request.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(["openssl", *words], check=True, capture_output=True)
    daemon = taskd({"server.ssl": {"certificate": str(certificate), "certificate-private-key": str(key)}})
    with pytest.raises(sdk.Unavailable, match="certificate"):
        connect(daemon.url, patience="1h").submit("echo")
    monkeypatch.setenv("CURL_CA_BUNDLE", str(certificate))
    assert connect(daemon.url).map("echo", [1, 2]).results() == [1, 2]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_threads_and_forks_share_a_client(taskd):
    client = sdk.Client(taskd().url)

    def echoes(first):
        return all(client.submit("echo", n).result(PATIENCE) == n for n in range(first, first + 30))

    assert echoes(0)
    if not (child := os.fork()):
        try:
            os._exit(0 if echoes(1000) else 1)
        finally:
            os._exit(1)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(echoes, [100, 200, 300, 400]))
    assert os.waitpid(child, 0)[1] == 0


def test_an_async_client_outlasts_cancels_and_its_loops(taskd):
    client = sdk.AsyncClient(taskd().url)

    async def work():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for((await client.submit("echo", delay="1h")).result(), 0.02)
        handles = await asyncio.gather(*(client.submit("echo", n) for n in range(20)))
        return await asyncio.gather(*(handle.result() for handle in handles))

    open_before = len(os.listdir("/proc/self/fd"))
    for _ in range(3):
        assert asyncio.run(work()) == list(range(20))
    assert len(os.listdir("/proc/self/fd")) <= open_before


def test_a_client_keeps_a_schedule(connect, taskd):
    daemon = taskd()
    client = connect(daemon.url)
    schedule = client.schedule("user:7")
    answers = [schedule.set("echo", {"user": 7}, cron=NEVER, timeout=2, group="acme"), schedule.pause()]
    answers.append(schedule.run(datetime(2026, 3, 1, tzinfo=UTC)).result())
    answers += [schedule.resume(), schedule.record(), client.schedules()]
    schedule.delete()
    check_operated(daemon, *answers)


def test_searches_signals_and_flow_control(taskd, connect):
    client = connect((daemon := taskd()).url)
    methods = {"list": "tasks", "cancel": "cancel_all", "retry": "retry_all"}
    check_searches(daemon, lambda what, **it: getattr(client, methods.get(what, what))(**it), sdk.Refused)
    check_signals_and_cascades(
        daemon,
        lambda id, name, value: client.handle(id).signal(name, value),
        lambda id: client.handle(id).retry(cascade=True),
        sdk.Refused,
    )
    twins = [client.submit("noop", unique="u", group="g", delay="1h", expires=7200) for _ in range(2)]
    assert [(twin.id, twin.duplicate) for twin in twins] == [(twins[0].id, False), (twins[0].id, True)]

    failures = client.map("fail", [1, 2])
    with pytest.raises(sdk.TaskFailed, match="is FAILED: 1$"):
        failures.results()
    lines = client.submit("echo", b"", after=failures.id, run_if="failed", gather=True).result().splitlines()
    assert [json.loads(line)["error"] for line in lines] == ["1", "2"]
    with pytest.raises(TimeoutError, match="not final yet"):
        client.map("echo", [1], delay="1h").results(timeout=0.01)


def test_a_cut_count_is_no_number(scripted, connect):
    url, _ = scripted(answer(200, {"count": 5, "partial": True}))
    with pytest.raises(sdk.Incomplete) as caught:
        connect(url).count(error="late")
    assert caught.value.found == 5
