"""The Node and Java clients, against taskd and against a server that misbehaves on cue."""

import base64
import contextlib
import json
import os
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from client_checks import check_searches, check_signals_and_cascades
from gate import ms
from postgres import free_port
from scheduling import NEVER, check_operated
from sdks import JARS, JAVA, NODE_SDK, needs_java, needs_node

COMMANDS = {
    "node": ["node", NODE_SDK / "test" / "driver.mjs"],
    "java": [*JAVA, "-cp", JARS / "conformance.jar", "conformance.Driver"],
}
SECRET = "a-secret-that-is-long-enough-for-taskd"


class ClientError(Exception):
    pass


class Driver:
    def __init__(self, language, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen(COMMANDS[language], env=os.environ | (env or {}), **pipes)

    def __call__(self, verb, **fields):
        print(json.dumps({"do": verb, **fields}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise ClientError(f"{answer['error']}: {answer['message']}")
        return answer.get("value")

    def connect(self, url, retry_ms=30_000, **fields):
        self("connect", url=url, retryFor=retry_ms, **fields)

    def submit(self, type, value=None, **fields):
        return self("submit", type=type, values=[value], **fields)

    def close(self):
        """Its idle connections must not keep it alive."""
        self.process.communicate(timeout=30)
        assert self.process.returncode == 0


@pytest.fixture(
    scope="module", params=[pytest.param("node", marks=needs_node), pytest.param("java", marks=needs_java)]
)
def language(request):
    return request.param


@pytest.fixture(scope="module")
def client(language):
    with contextlib.closing(Driver(language)) as driver:
        yield driver


def reply(status, body, *headers):
    kind = "application/json" if status < 400 else "application/problem+json"
    text = json.dumps(body)
    lines = [f"HTTP/1.1 {status} X", f"Content-Type: {kind}", f"Content-Length: {len(text)}", *headers]
    return "\r\n".join([*lines, "", text]).encode()


ACCEPTED = reply(202, {"id": "A"})
HANG_UP = b""
BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n"


class Scripted(socketserver.StreamRequestHandler):
    def handle(self):
        while head := b"".join(iter(lambda: self.rfile.readline().lstrip(b"\r\n"), b"")).decode().lower():
            self.rfile.read(int(head.partition("content-length:")[2].split()[0]))
            self.server.requests.append((time.monotonic(), head))
            answer = self.server.script.pop(0)
            self.wfile.write(answer)
            if answer == HANG_UP or b"Connection: close" in answer:
                return


@pytest.fixture
def server(client):
    """Gives the answers of its `script` in turn."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Scripted) as scripted:
        scripted.daemon_threads, scripted.requests = True, []
        threading.Thread(target=scripted.serve_forever, args=[0.01]).start()
        client.connect(f"http://127.0.0.1:{scripted.server_address[1]}/behind/")
        yield scripted
        scripted.shutdown()


def encoded(*payloads):
    return [base64.b64encode(payload).decode() for payload in payloads]


def test_values_come_back_whole(taskd, client):
    daemon = taskd()
    client.connect(daemon.url)
    values = [
        {"id": 2**63 - 1, "low": -(2**63), "digits": "9007199254740993"},
        "é\n☃",
        0.1,
        None,
        "x" * 200_000,
    ]
    for value in values:
        assert client("result", id=client.submit("echo", value)) == value
    assert client("map", type="echo", values=values) == values
    assert client("map", type="echo", values=[]) == []
    raw = encoded(bytes(range(256)), b"", b"a\r")
    assert client("result", id=client.submit("echo", raw[0], raw=True), raw=True) == raw[0]
    assert client("map", type="echo", values=raw, raw=True) == raw


def test_options_and_context_reach_the_record_and_a_wait_can_time_out(taskd, client):
    daemon = taskd()
    client.connect(daemon.url)
    options = {"delay": "1h", "priority": 5, "key": "a b+c&d=é", "on-failure": "noop"}
    task = client.submit("echo", 1, options=options, context={"x-context-tenant": "acme"}, key="once")
    record = daemon.task(task)
    assert (record["state"], record["priority"], record["key"]) == ("SCHEDULED", 5, "a b+c&d=é")
    assert (record["onFailure"], record["context"]) == ("noop", {"x-context-tenant": "acme"})
    assert client.submit("echo", 1, options=options, context={"x-context-tenant": "acme"}, key="once") == task
    short = client.submit("echo", 1, context={"tenant": "acme", "X-Request-Id": "7"})
    assert daemon.task(short)["context"] == {"x-context-tenant": "acme", "x-request-id": "7"}
    with pytest.raises(ClientError, match="Timeout: .* has not ended"):
        client("result", id=task, timeout=20)
    assert client("cancel", id=task)["state"] == "CANCELLED"
    with pytest.raises(ClientError, match="Failed: .* is CANCELLED"):
        client("result", id=task)


def test_refusals_give_the_reason_and_store_nothing(taskd, client):
    daemon = taskd({"taskd.limits.payload-size": "1KB"})
    client.connect(daemon.url)
    with pytest.raises(ClientError, match="Refused: .*nonesuch"):
        client.submit("nonesuch")
    with pytest.raises(ClientError, match="Refused: .*colour"):
        client.submit("echo", options={"colour": "red"})
    with pytest.raises(ClientError, match="Refused: .*payload-size"):
        client.submit("echo", "x" * 8_000_000)
    with pytest.raises(ClientError, match="Idempotency-Key"):
        client.submit("echo", key="two\r\nlines")
    assert daemon.get("/tasks").json["tasks"] == []
    with pytest.raises(ClientError, match="is not JSON"):
        client("result", id=daemon.submit("echo", "plain text")["id"])
    with pytest.raises(ClientError, match="TASKD_URL"):
        client.connect("localhost:8080")


def test_the_environment_names_the_daemon_and_the_token(taskd, language):
    daemon = taskd({"taskd.security.tokens.shop": {"secret": SECRET, "role": "submit"}})
    with contextlib.closing(Driver(language, {"TASKD_URL": daemon.url, "TASKD_TOKEN": SECRET})) as client:
        task = client.submit("echo", 7)
        assert client("result", id=task) == 7
    assert daemon.task(task, headers={"Authorization": f"Bearer {SECRET}"})["owner"] == "shop"


def test_a_restart_is_ridden_out(taskd, client):
    daemon = taskd(wrapper=["bash", "-c", f'exec "${{@/port=0/port={free_port()}}}"', "on-a-fixed-port"])
    client.connect(daemon.url)
    first = client.submit("echo", 1, options={"delay": "500ms"})
    for call in (lambda: client("result", id=first), lambda: client("result", id=client.submit("echo", 1))):
        daemon.kill()
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(call)
            daemon.start()
            assert answer.result() == 1
    assert len(daemon.get("/tasks").json["tasks"]) == 2


def test_a_daemon_that_stays_down_is_unreachable(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client.connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", retry_ms=100)
        with pytest.raises(ClientError, match="Unreachable: cannot reach taskd at .*127.0.0.1"):
            client.submit("echo")


@pytest.mark.parametrize("answer", [HANG_UP, BAD_GATEWAY], ids=["hang-up", "502"])
def test_what_may_be_stored_is_sent_again_only_with_a_key(client, server, answer):
    server.script = [answer, answer, ACCEPTED]
    with pytest.raises(ClientError, match="OutcomeUnknown: .*may have been stored"):
        client.submit("echo")
    assert len(server.requests) == 1
    assert client.submit("echo", key="k") == "A"
    assert ["idempotency-key: k" in head for _, head in server.requests] == [False, True, True]


def test_a_signal_whose_answer_was_lost_has_succeeded_though_it_ended_the_task(client, server):
    too_late = reply(409, {"detail": "it has ended", "duplicate": True})
    server.script = [HANG_UP, too_late, too_late]
    client("signal", id="A", name="go", values=[1])
    with pytest.raises(ClientError, match="it has ended"):
        client("signal", id="A", name="go", values=[1])


def test_refusals_that_pass_are_waited_out(client, server):
    server.script = [
        reply(503, {"detail": "stopping"}),
        reply(429, {"detail": "full"}, "Retry-After: 1"),
        ACCEPTED,
    ]
    assert client.submit("echo") == "A"
    (_, head), (refused_at, _), (again_at, _) = server.requests
    assert head.startswith("post /behind/tasks?type=echo ")
    assert again_at - refused_at >= 1


def test_a_diverted_payload_and_a_long_retry_after_are_not_waited_out(client, server):
    server.script = [
        reply(429, {"detail": "diverted", "onRejected": True}, "Retry-After: 1"),
        reply(429, {"detail": "come back tomorrow"}, "Retry-After: 86400"),
    ]
    for detail in ("diverted", "come back tomorrow"):
        with pytest.raises(ClientError, match=f"Refused: {detail}"):
            client.submit("echo")


def test_replies_as_a_proxy_may_frame_them(client, server):
    server.script = [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 202 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
        b'5;x=y\r\n{"id"\r\n5\r\n:"B"}\r\n0\r\nTrailer: t\r\n\r\n',
        b'HTTP/1.1 202 OK\r\nConnection: close\r\n\r\n{"id":"C"}',
        ACCEPTED,
    ]
    assert [client.submit("echo") for _ in range(3)] == ["B", "C", "A"]


def test_https_needs_a_trusted_certificate_for_that_name(language, client, server, tmp_path):
    key, certificate, store = tmp_path / "key.pem", tmp_path / "certificate.pem", tmp_path / "trust.p12"
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    making += " -addext subjectAltName=DNS:localhost"
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    if language == "java":
        importing = "keytool -importcert -noprompt -storepass public"
        subprocess.run([*importing.split(), "-file", certificate, "-keystore", store], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    accept = server.get_request
    server.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    server.script, port = [ACCEPTED, ACCEPTED], server.server_address[1]
    trust = {
        "NODE_EXTRA_CA_CERTS": str(certificate),
        "JAVA_TOOL_OPTIONS": f"-Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=public",
    }
    with contextlib.closing(Driver(language, trust)) as trusting:
        for driver, host in ((client, "localhost"), (trusting, "127.0.0.1")):
            driver.connect(f"https://{host}:{port}", retry_ms=3_600_000)
            with pytest.raises(ClientError, match="Unreachable"):
                driver.submit("echo")
        trusting.connect(f"https://localhost:{port}")
        assert [trusting.submit("echo"), trusting.submit("echo")] == ["A", "A"]


def test_a_client_keeps_a_schedule(client, taskd):
    daemon = taskd()
    client.connect(daemon.url)
    options = {"cron": NEVER, "timeout": "2s", "group": "acme"}
    fields = {"type": "echo", "values": [{"user": 7}], "options": options}
    check_operated(daemon, *client("schedule", name="user:7", at="2026-03-01T00:00:00Z", **fields))


def test_searches_signals_and_flow_control(client, taskd):
    daemon = taskd()
    client.connect(daemon.url)
    check_searches(daemon, lambda what, **filter: client("search", what=what, filter=filter), ClientError)
    check_signals_and_cascades(
        daemon,
        lambda id, name, value: client("signal", id=id, name=name, values=[value]),
        lambda id: client("retry", id=id),
        ClientError,
    )
    options = {"unique": "u", "group": "g", "delay": "1h", "expires": "2h"}
    assert [client("duplicate", type="noop", values=[1], options=options) for _ in range(2)] == [False, True]
    with pytest.raises(ClientError, match="Failed: .* is FAILED: 1$"):
        client("map", type="fail", values=[1, 2])


@needs_java
def test_java_has_a_method_for_each_option(taskd):
    daemon = taskd()
    with contextlib.closing(Driver("java", {"TASKD_URL": daemon.url})) as java:
        replaced, replacement, report = map(daemon.task, java("debounce", type="echo"))
    assert (replaced["state"], replaced["group"], replaced["unique"]) == ("CANCELLED", "g", "u")
    assert ms(replaced["expiresAt"]) - ms(replaced["submittedAt"]) == 7_200_000
    assert (replacement["state"], replacement["expiresAt"]) == ("SCHEDULED", "2100-01-01T00:00:00.000Z")
    assert json.loads(daemon.wait(report)["result"])["error"] == replaced["error"]


def test_a_batch_takes_two_requests_and_a_cut_count_is_no_number(client, server):
    lines = b'{"id":"A","state":"SUCCEEDED","result":"1"}\n{"id":"B","pruned":true}\n'
    server.script = [
        reply(202, {"id": "X", "tasks": ["A", "B"]}),
        reply(200, {"done": True}),
        b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(lines), lines),
        reply(404, {"detail": "B is gone"}),
        reply(200, {"count": 5, "partial": True}),
    ]
    with pytest.raises(ClientError, match="B is gone"):
        client("map", type="echo", values=[1, 2])
    assert server.requests[2][1].startswith("get /behind/batches/x/results ")
    with pytest.raises(ClientError, match="Incomplete"):
        client("search", what="count", filter={"error": "late"})
