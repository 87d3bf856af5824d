import base64
import contextlib
import importlib
import queue
import random
import re
import shutil
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from harness import PATIENCE, ROOT
from plugin_kit import put
from shipped import RETRIED, assert_failed, build_impatient, configuration, each_isolation, part


class Receiver(BaseHTTPRequestHandler):
    """Echoes the body. The path names a status, or a way to misbehave; /verbatim makes it the whole reply."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.put((self.command, self.headers, body, self.client_address))
        action = urlsplit(self.path).path.split("/")[1]
        self.close_connection = not action.isdigit()
        if action == "hang":
            self.rfile.read()
            self.server.seen.put("closed")
            return
        if action in ("drop", "verbatim"):
            self.wfile.write(body if action == "verbatim" else b"")
            return
        self.send_response(int(action) if action.isdigit() else 200)
        self.send_header("Location", "/200")
        self.send_header("Content-Length", len(body) if action.isdigit() else 1 << 30)
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(bytes(8 << 20) if action == "flood" else b"" if self.command == "HEAD" else body)

    do_POST = do_PUT = do_GET = do_HEAD = answer


@contextlib.contextmanager
def receiving(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.seen = queue.Queue()
        server.next = lambda: server.seen.get(timeout=PATIENCE)
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def server():
    with receiving() as server:
        yield server


@pytest.fixture
def refusing_url():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"


@each_isolation
def test_the_payload_is_sent_and_the_reply_is_the_result(taskd, isolation, server, refusing_url):
    url = f"{server.url}/200"
    headers = {"content-type": "text/csv", "X-Key": "k\n", "User-Agent": ""}
    types = {
        "post": {"url": url},
        "put": {"url": url, "method": "put", "headers": headers},
        "get": {"url": url, "method": "GET"},
        "head": {"url": url, "method": "HEAD"},
    }
    daemon = taskd(configuration("http", isolation, types), env={"http_proxy": refusing_url})
    payload = random.Random(1).randbytes(2_000_000)
    task = daemon.run("post", payload, headers={"X-Request-Id": "r1"})
    assert part(daemon, task, "result") == payload
    method, sent, _, _ = server.next()
    assert (method, sent["Content-Type"], sent["Expect"]) == ("POST", "application/octet-stream", None)
    assert (sent["X-Task-Id"], sent["X-Request-Id"]) == (task["id"], "r1")

    assert daemon.run("put", "a,b")["result"] == "a,b"
    method, sent, _, _ = server.next()
    assert (method, sent.get_all("Content-Type"), sent["X-Key"]) == ("PUT", ["text/csv"], "k")
    assert "User-Agent" not in sent and "X-Request-Id" not in sent
    for name in ["get", "head"]:
        assert daemon.run(name)["state"] == "SUCCEEDED"
        method, sent, _, _ = server.next()
        assert (method, sent["Content-Length"]) == (name.upper(), None)

    for _ in range(24):
        daemon.run("post")
    assert len({server.next()[3] for _ in range(24)}) <= (8 if isolation == "worker" else 1)


@each_isolation
def test_only_passing_faults_are_retried_and_none_shows_the_address(taskd, isolation, server, refusing_url):
    cases = {
        f"status-{status}": ({"url": f"{server.url}/{status}/SECRET"}, str(status), attempts)
        for status, attempts in {302: 1, 400: 1, 404: 1, 408: 2, 429: 2, 500: 2, 503: 2}.items()
    } | {
        "refused": ({"url": f"{refusing_url}/SECRET"}, "Connection refused", 2),
        "cut": ({"url": f"{server.url}/cut/SECRET"}, "request failed", 2),
        "flood": ({"url": f"{server.url}/flood/SECRET"}, "result-size", 1),
        "spaced": ({"url": f"{server.url}/SECRET x"}, "not a valid address", 1),
        "header": ({"url": server.url, "headers": {"A": "SECRET\r\nB: c"}}, "settings.headers", 1),
    }
    types = {name: keys | RETRIED for name, (keys, _, _) in cases.items()}
    daemon = taskd(configuration("http", isolation, types, {"result-size": "1MB"}))
    for name, (_, cause, attempts) in cases.items():
        assert_failed(daemon.run(name), cause, attempts)
    assert_failed(daemon.run("http", server.url), "settings.url")
    assert "SECRET" not in daemon.log

    task = daemon.run("status-400", "x" * 100_000)
    assert_failed(task, "400")
    assert part(daemon, task, "log").count(b"x") == 4096


@each_isolation
def test_a_cancel_or_time_out_closes_the_connection(taskd, isolation, server):
    daemon = taskd(
        configuration("http", isolation, {"hang": {"url": f"{server.url}/hang", ".kill-after": "1h"}})
    )
    task = daemon.submit("hang")
    server.next()
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED"
    assert server.next() == "closed"
    assert daemon.run("hang", timeout="100ms")["state"] == "TIMED_OUT"


def test_a_proxy_gets_the_request_whatever_the_environment_excepts(taskd, server, refusing_url):
    url = f"{refusing_url}/200"
    types = {
        "proxied": {"url": url, "proxy": server.url.replace("//", "//name:SECRET@")},
        "absent": {"url": f"{server.url}/200", "proxy": f"{refusing_url}/SECRET"} | RETRIED,
    }
    daemon = taskd(configuration("http", "none", types), env={"no_proxy": "*"})
    assert daemon.run("proxied", "hi")["result"] == "hi"
    _, headers, _, _ = server.next()
    assert headers["Host"] == urlsplit(url).netloc
    assert headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'name:SECRET').decode()}"
    assert_failed(daemon.run("absent"), "Connection refused", 2)
    assert server.seen.empty()


def test_a_silent_server_is_given_up_on_unless_the_type_has_a_timeout(taskd, server, tmp_path):
    plugin = build_impatient(
        "http", tmp_path, "DEFAULT_TIMEOUT_MS 60000L", "200L", "-lcurl", "-lnettle", "-lz"
    )
    url = {"url": f"{server.url}/hang"}
    types = {"plain": url | RETRIED, "patient": url | {".timeout": "1s"}}
    daemon = taskd(configuration("http", "plugin", types), start=False)
    put(daemon.plugins, "http", plugin)
    assert_failed(daemon.start().run("plain"), "timed out", 2)
    assert daemon.run("patient")["state"] == "TIMED_OUT"


def make_authority(folder, name):
    """Returns a self-signed certificate for 127.0.0.1, and a server's context that presents it."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *request.split(), *names, "-out", certificate, "-keyout", key], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return certificate, tls


def test_https_checks_the_certificate(taskd, tmp_path):
    certificate, tls = make_authority(tmp_path, "private")
    unrelated, _ = make_authority(tmp_path, "unrelated")
    bundle = shutil.copy(unrelated, tmp_path / "bundle.pem")
    with receiving(tls) as server:
        stranger = {"url": f"{server.url}/200"} | RETRIED
        types = {"stranger": stranger, "trusted": stranger | {"ca-file": str(bundle)}}
        daemon = taskd(configuration("http", "plugin", types))
        assert_failed(daemon.run("stranger"), "ca-file")
        assert_failed(daemon.run("trusted"), "ca-file")
        shutil.copy(certificate, bundle)
        assert daemon.run("trusted", "hi")["result"] == "hi"


def test_a_ca_file_takes_the_place_of_the_systems_authorities(taskd, tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private_mounts, "true"], check=False).returncode:
        pytest.skip("needs a mount namespace")
    public, tls = make_authority(tmp_path, "public")
    unrelated, _ = make_authority(tmp_path, "unrelated")
    system = tmp_path / "certs"
    system.mkdir()
    shutil.copy(public, system / "ca-certificates.crt")
    subprocess.run(["openssl", "rehash", system], check=True)
    with receiving(tls) as server:
        plain = {"url": f"{server.url}/200"}
        daemon = taskd(
            configuration("http", None, {"plain": plain, "pinned": plain | {"ca-file": str(unrelated)}}),
            wrapper=[*private_mounts, "sh", "-c", 'mount --bind "$0" /etc/ssl/certs && exec "$@"', system],
        )
        assert daemon.run("plain", "hi")["result"] == "hi"
        assert_failed(daemon.run("pinned"), "not trusted")


def test_a_request_is_sent_once_in_an_attempt(taskd, server):
    types = {"good": {"url": f"{server.url}/200"}, "dropped": {"url": f"{server.url}/drop"}}
    daemon = taskd(configuration("http", None, types))
    daemon.run("good")
    assert_failed(daemon.run("dropped", "pay"), "may have got the request")
    daemon.run("good", "last")
    first, second, third = server.next(), server.next(), server.next()
    assert first[3] == second[3], "the connection was not reused"
    assert (second[2], third[2]) == (b"pay", b"last")


def test_the_context_stays_at_home_unless_it_is_passed(taskd, server):
    plain = {"url": f"{server.url}/500"} | RETRIED
    passed = plain | {"pass-context": True, "headers": {"X-Context-Fixed": "ours"}}
    daemon = taskd(configuration("http", None, {"plain": plain, "passed": passed}))
    public = {"traceparent": "00-ab-cd-01", "tracestate": "v=1", "X-Request-Id": "r1"}
    private = {"baggage": "user=7", "X-Context-Tenant": "acme", "X-Context-Fixed": "theirs"}
    for name, expected in [
        ("plain", public),
        ("passed", public | private | {"X-Context-Fixed": "ours", "X-Task-Key": "k 9"}),
    ]:
        daemon.run(name, key="k 9", headers=public | private)
        for attempt in "12":
            sent = server.next()[1]
            found = {
                name: ",".join(sent.get_all(name))
                for name in [*public, *private, "X-Task-Key"]
                if name in sent
            }
            assert (found, sent["X-Task-Attempt"]) == (expected, attempt)


def test_tracing_headers_are_joined_and_never_get_a_submission_refused(taskd):
    daemon = taskd()
    headers = {"tracestate": "a=1", "TraceState": "b=2", "baggage": "k=" + "v" * 5000}
    assert daemon.run("echo", headers=headers)["context"] == {"tracestate": "a=1,b=2"}
    assert "context" not in daemon.run("echo", headers={"baggage": b"k=\xff"})


def test_the_standard_webhooks_library_verifies_the_signatures(taskd, server, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "build-tools/standardwebhooks")  # `make test` installs it
    library = importlib.import_module("standardwebhooks")
    old, new, wrong = (
        base64.b64encode(random.Random(size).randbytes(size)).decode() for size in [24, 64, 32]
    )
    secrets = [f"whsec_{old}", new.rstrip("=")]
    url = {"url": f"{server.url}/500"}
    types = {
        "rotating": url | {"signing-secret": secrets} | RETRIED,
        "bodiless": url | {"signing-secret": secrets[0], "method": "HEAD"},
        "plain": url,
        "clashing": url | {"signing-secret": secrets[0], "headers": {"Webhook-Id": "1"}},
    }
    daemon = taskd(configuration("http", None, types))
    task = daemon.run("rotating", b'{"name": "Zo\xc3\xab"}\0\xff')
    for _ in range(2):
        _, sent, body, _ = server.next()
        assert sent["webhook-id"] == task["id"]
        for secret in secrets:
            library.Webhook(secret).verify(body, dict(sent), json_parse=False)
        for secret, content in [(wrong, body), (old, body + b" ")]:
            with pytest.raises(library.WebhookVerificationError):
                library.Webhook(secret).verify(content, dict(sent), json_parse=False)

    daemon.run("bodiless", "not sent")
    library.Webhook(old).verify(b"", dict(server.next()[1]), json_parse=False)
    daemon.run("plain")
    assert "webhook-signature" not in server.next()[1]
    assert_failed(daemon.run("clashing"), "settings.headers")
    assert old not in daemon.log + daemon.get("/actuator/configprops").text + daemon.get("/actuator/env").text


def test_the_manuals_command_feeds_its_webhook(taskd, server):
    manual = (ROOT / "docs/commands-and-webhooks.md").read_text()
    daemon = taskd(re.search("```yaml\n(.*?)```", manual, re.S)[1], env={"WEBHOOK_URL": f"{server.url}/200"})
    task = daemon.run("top-words", "b a b c b a d d b d")
    assert task["result"].split() == ["4", "b", "3", "d", "2", "a"]
    _, headers, body, _ = server.next()
    assert (headers["Content-Type"], body.decode()) == ("text/plain", task["result"])
