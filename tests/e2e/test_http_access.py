"""Who may do what."""

import base64
import json
import os
import re
import signal
import socket
import ssl
import subprocess
from http.client import HTTPSConnection
from urllib.parse import urlsplit

import pytest
from fake_clock import stopped_clocks
from harness import PATIENCE, Daemon, until
from wire import NOBODY, begin, exchange, head, problem, receive

TOKENS = {
    "taskd.security.tokens.watcher": {"secret": "watcher-secret-0123456789", "role": "read"},
    "taskd.security.tokens.shop": {
        "secret": "shop-secret-0123456789",
        "role": "submit",
        "types": ["echo", "slow"],
    },
    "taskd.security.tokens.mail": {"secret": "mail-secret-0123456789", "role": "submit"},
    "taskd.security.tokens.site": {"secret": "site-secret-0123456789", "role": "app"},
    "taskd.security.tokens.boss": {"secret": "boss-secret-0123456789", "role": "admin"},
    "taskd.tasks.slow": {"handler": "noop", "timeout": "1m"},
}
PROXIED = {"X-Forwarded-For": "192.0.2.7"}


def bearer(name):
    return {"Authorization": f"Bearer {name}-secret-0123456789"}


# Headers, and the user who owns the socket. Tokens come by proxy, so that nothing else counts.
CALLERS = {
    "owner": ({}, None),
    "admin": (bearer("boss") | PROXIED, None),
    "read": (bearer("watcher") | PROXIED, None),
    "submit": (bearer("mail") | PROXIED, None),
    "app": (bearer("site") | PROXIED, None),
    "neighbour": ({}, NOBODY),
    "proxied": (PROXIED, None),
    "forwarded": ({"Forwarded": "for=192.0.2.7"}, None),
    "foreign host": ({"Host": "elsewhere.example"}, None),
    "wrong token": (bearer("nobody"), None),
    "other origin": (bearer("boss") | {"Origin": "http://elsewhere.example"}, None),
}
# Who may call beside the owner and admins; the first match counts. A new route fails until it is listed.
RULES = [
    (r"GET /actuator/health(/.*)?", set(CALLERS) - {"other origin"}),
    (r"GET /actuator(/|/info|/metrics.*|/prometheus)?", {"read", "neighbour"}),
    (
        r"GET /actuator/(env|configprops|loggers|threaddump|scheduledtasks"
        r"|executors|types|plugins|nodes)(/.*)?",
        {"read"},
    ),
    (r"POST /actuator/(refresh|shutdown|loggers/.*|executors/.*|plugins/.*)", set()),
    (r"GET /(tasks/{id}/(result|payload|log|steps/{name})|batches/{id}/results)", {"submit", "app"}),
    (r"GET /(tasks(/count|/{id})?|failures|batches/{id}|types|openapi\.json)", {"read", "submit", "app"}),
    (r"GET /groups", {"read"}),
    (r"GET /tasks(/{id})?/dependents", {"app"}),
    (r"POST /tasks/{id}/signals/{name}", {"app"}),
    (r"POST /(tasks|batches)", {"submit", "app"}),
    (r"POST /tasks(/{id})?/(cancel|retry)", {"app"}),
    (r"DELETE /tasks/{id}", set()),
    (r"GET /schedules(/.*)?", {"read", "submit", "app"}),
    (r"(PUT|DELETE|POST) /schedules/.*", {"app"}),
    (r"GET /(ui/.*)?", {"read", "submit", "app", "neighbour", "proxied", "forwarded"}),
]


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    config = TOKENS | {
        "taskd.security.trust-local": True,
        "management.endpoint.shutdown.access": "unrestricted",
    }
    daemon = Daemon(tmp_path_factory.mktemp("access"), config).start()
    yield daemon
    assert daemon.finish() == 0, daemon.log


def private(daemon):
    return {"Authorization": "Bearer " + json.loads((daemon.state_dir / "daemon.json").read_text())["token"]}


@pytest.mark.parametrize("caller", CALLERS)
def test_every_described_route_admits_exactly_the_callers_it_should(daemon, caller):
    headers, uid = CALLERS[caller]
    paths = daemon.get("/openapi.json").json["paths"]
    routes = [(method.upper(), path) for path, operations in paths.items() for method in operations]
    assert ("POST", "/actuator/shutdown") in routes and ("POST", "/tasks") in routes
    for method, path in routes:
        rule = next((who for pattern, who in RULES if re.fullmatch(pattern, f"{method} {path}")), None)
        assert rule is not None, f"say in RULES who may call {method} {path}"
        # Access is judged first, so a body too large for any route keeps an admitted call from acting.
        reply = exchange(
            daemon, method, re.sub("{.*?}", "x", path), headers | {"Content-Length": 1 << 40}, uid
        )
        if caller in rule | {"owner", "admin"}:
            assert reply.status in (400, 413), (method, path, reply)
        else:
            problem(reply, 403 if caller in ("read", "submit", "app", "other origin") else 401)


@pytest.mark.parametrize(
    ("headers", "uid", "status", "advice"),
    [
        ({"Host": "elsewhere.example"}, None, 401, "Host"),
        ({"Host": "localhost.elsewhere.example:80"}, None, 401, "Host"),
        ({"Host": "localhost:80@elsewhere.example"}, None, 401, "Host"),
        ({"Origin": "http://elsewhere.example"}, None, 403, "origin"),
        ({"Origin": "http://localhost:1"}, None, 403, "origin"),
        ({"Origin": "https://localhost"}, None, 403, "origin"),
        ({"Origin": "null"}, None, 403, "origin"),
        ({"Sec-Fetch-Site": "cross-site"}, None, 403, "origin"),
        ({"Sec-Fetch-Site": "same-site"}, None, 403, "origin"),
        (PROXIED, None, 401, "proxy"),
        ({}, NOBODY, 401, "group named taskd"),
    ],
)
def test_web_pages_and_other_users_can_neither_submit_nor_list(daemon, headers, uid, status, advice):
    assert advice in problem(exchange(daemon, "POST", "/tasks?type=sha256", headers, uid), status)
    problem(exchange(daemon, "GET", "/tasks", headers, uid), status)
    assert daemon.get("/tasks", type="sha256").json["tasks"] == []


def test_the_owner_needs_no_set_up(taskd):
    daemon = taskd()
    command = ["curl", "-sS", "--noproxy", "*", "-d", "hi", f"{daemon.url}/tasks?type=echo&wait=1m"]
    assert json.loads(subprocess.check_output(command))["result"] == "hi"
    for headers in (
        {"Host": "LOCALHOST.:1234"},
        {"Host": "[::1]:8080"},
        {"Host": socket.gethostname()},
        {"Host": "localhost:81", "Origin": "http://localhost:81", "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
    ):
        assert exchange(daemon, "GET", "/tasks", headers).status == 200, headers


@pytest.mark.parametrize("peer", ["::1", "127.0.0.1", "::ffff:127.0.0.1"])
def test_the_owner_is_known_over_both_kinds_of_address(taskd, peer):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    daemon = taskd({"server.address": "::1" if peer == "::1" else "127.0.0.1"})
    with socket.create_connection((peer, urlsplit(daemon.url).port)) as connection:
        connection.sendall(head("GET", "/tasks"))
        assert connection.recv(100).startswith(b"HTTP/1.1 200")


def test_a_user_who_closes_at_once_does_not_pass_for_root(taskd):
    daemon = taskd()
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        begin(daemon, head("POST", "/tasks?type=noop"), NOBODY).close()
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    mine = daemon.run("echo")
    assert [task["id"] for task in daemon.get("/tasks").json["tasks"]] == [mine["id"]]


def test_a_member_of_the_group_is_trusted(taskd, tmp_path):
    if os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        pytest.skip("the daemon needs a mount namespace, to see a group file of the test's own")
    groups = tmp_path / "group"
    groups.write_text("taskd:x:64000:nobody\n")
    daemon = taskd(
        wrapper=["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/group && exec "$@"', groups]
    )
    assert exchange(daemon, "GET", "/tasks", uid=NOBODY).status == 200
    problem(exchange(daemon, "GET", "/tasks", uid=1), 401)


def test_a_foreign_host_gets_only_the_bare_status(daemon):
    foreign = {"Host": "elsewhere.example"}
    health = exchange(daemon, "GET", "/actuator/health", foreign).json
    assert health["status"] == "UP" and "components" not in health
    problem(exchange(daemon, "GET", "/nowhere", foreign), 401)
    problem(exchange(daemon, "OPTIONS", "/tasks", foreign), 401)
    assert exchange(daemon, "GET", "/tasks", foreign | bearer("watcher")).status == 200


def test_a_page_behind_a_proxy_that_ends_tls_is_its_own_origin(daemon):
    headers = PROXIED | bearer("boss") | {"Origin": "https://tasks.example"}
    assert exchange(daemon, "GET", "/tasks", headers | {"Sec-Fetch-Site": "same-origin"}).status == 200
    problem(exchange(daemon, "GET", "/tasks", headers), 403)


def test_nothing_that_is_read_may_be_framed_or_sniffed(daemon):
    for path in ("/tasks", "/actuator/prometheus", "/nowhere"):
        headers = daemon.get(path).headers
        assert (headers["X-Frame-Options"], headers["X-Content-Type-Options"]) == ("DENY", "nosniff")
        assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]


def test_a_token_comes_as_bearer_or_as_the_basic_password(daemon):
    def status(authorization):
        return exchange(daemon, "GET", "/tasks", {"Authorization": authorization}).status

    def basic(pair):
        return "Basic " + base64.b64encode(pair).decode()

    secret = "boss-secret-0123456789"
    for good in (f"bearer  {secret} ", basic(b"anyone:" + secret.encode()), basic(b":" + secret.encode())):
        assert status(good) == 200
    for bad in (secret[:-1], secret + "0", secret * 2, secret.upper(), ""):
        assert status(f"Bearer {bad}") == 401
    for bad in (secret, "Basic !", basic(secret.encode()), basic(b":" + secret.encode() + b"\0")):
        assert status(bad) == 401


def test_only_a_person_opening_a_page_is_asked_for_a_password(daemon):
    def schemes(headers):
        reply = exchange(daemon, "GET", "/tasks", PROXIED | headers)
        return sorted(challenge.split()[0] for challenge in reply.headers.get_all("WWW-Authenticate"))

    assert schemes({"Sec-Fetch-Mode": "navigate"}) == ["Basic", "Bearer"]
    assert schemes({"Sec-Fetch-Mode": "cors"}) == schemes({"X-Requested-With": "fetch"}) == ["Bearer"]


def test_a_read_token_sees_records_without_results(daemon):
    task = daemon.run("echo", "private")
    seen = daemon.task(task, headers=bearer("watcher"))
    assert seen == {name: value for name, value in task.items() if name != "result"}


def test_a_submit_token_keeps_to_its_types_executor_and_timeout(daemon):
    shop = bearer("shop")
    for route in ("/tasks", "/batches"):
        for options, cause in [
            ({"type": "noop"}, "tokens.shop.types"),
            ({"type": "no-such-type"}, "tokens.shop.types"),
            ({"type": "echo", "then": "noop"}, "noop"),
            ({"type": "echo", "on_failure": "noop"}, "noop"),
            ({"type": "echo", "executor": "applicationTaskExecutor"}, "executor"),
            ({"type": "slow", "timeout": "61s"}, "1m or less"),
            ({"type": "slow", "timeout": "0"}, "1m or less"),
        ]:
            assert cause in problem(daemon.post(route, "x", headers=shop, **options), 403)
    assert daemon.submit("slow", headers=shop, timeout="60s", then="echo")["owner"] == "shop"
    assert daemon.submit("echo", headers=shop, timeout="1h")["timeoutMs"] == 3600000
    assert [type["name"] for type in daemon.get("/types", headers=shop).json["types"]] == ["echo", "slow"]


def test_a_submit_token_sees_only_its_own(daemon):
    shop, mail, key = bearer("shop"), bearer("mail"), {"Idempotency-Key": "same"}
    task = daemon.submit("echo", "order", headers=shop | key, wait="1m")
    batch = daemon.post("/batches", "a", headers=shop, type="echo").json["id"]
    for path in [
        f"/batches/{batch}",
        *(f"/tasks/{task['id']}{part}" for part in ("", "/result", "/payload", "/log")),
    ]:
        assert daemon.get(path, headers=shop).status == 200
        problem(daemon.get(path, headers=mail), 404)
    for parent in (task["id"], batch):
        problem(daemon.post("/tasks", headers=mail, type="echo", after=parent), 404)
    other = daemon.submit("echo", "order", headers=mail | key)
    assert other["id"] != task["id"]
    assert [listed["id"] for listed in daemon.get("/tasks", headers=mail).json["tasks"]] == [other["id"]]
    assert daemon.get("/tasks", headers=mail, batch=batch).json["tasks"] == []


def test_a_reload_changes_access_on_open_connections_but_never_locks_the_owner_out(taskd):
    daemon = taskd()
    assert daemon.get("/tasks").status == 200
    daemon.reconfigure(TOKENS)
    assert "trust-local" in problem(daemon.get("/tasks"), 401)
    assert daemon.get("/actuator/metrics").status == 200
    assert daemon.get("/tasks", headers=bearer("boss")).status == 200

    daemon.write_config(
        {
            "taskd.security.tokens.boss": {"secret": "new-secret-0123456789", "role": "read"},
            "management.endpoints.web": {"base-path": "/manage", "exposure.include": "health"},
        }
    )
    assert daemon.post("/actuator/refresh", headers=private(daemon)).status == 200
    problem(daemon.get("/tasks", headers=bearer("boss")), 401)
    problem(daemon.post("/tasks", headers=bearer("new"), type="noop"), 403)
    described = daemon.get("/openapi.json", headers=bearer("new")).json["paths"]
    assert "/manage/health" in described and "/manage/refresh" not in described
    assert daemon.post("/actuator/refresh", headers=private(daemon)).status == 200


def test_changes_are_logged_with_their_author_but_submissions_and_secrets_are_not(taskd):
    daemon = taskd(TOKENS | {"taskd.security.trust-local": True, "logging.level.taskd": "debug"})
    task = daemon.submit("sleep", "600000 PAYLOAD-MARKER", delay="1h")
    daemon.post(f"/tasks/{task['id']}/cancel", headers=bearer("boss"))
    daemon.post("/tasks/retry", state="FAILED")
    daemon.post("/tasks/retry", headers=bearer("wrong"))
    shown = "".join(
        daemon.get(path).text for path in ("/tasks", f"/tasks/{task['id']}", "/types", "/openapi.json")
    )
    until(lambda: "answered 401" in daemon.log)
    assert re.search(
        rf"token boss at 127.0.0.1:\d+: POST /tasks/{task['id']}/cancel answered 200", daemon.log
    )
    assert re.search(
        rf"uid {os.geteuid()} at \S+ POST /tasks/retry\?state=FAILED answered 200: 0 tasks", daemon.log
    )
    assert "POST /tasks?" not in daemon.log
    for secret in ("PAYLOAD-MARKER", "secret-0123456789", private(daemon)["Authorization"].split()[1]):
        assert secret not in daemon.log + shown


def make_certificate(folder, name):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=localhost"
    )
    command = [
        *request.split(),
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    subprocess.run(command, check=True, capture_output=True)
    return certificate, key


def secure(certificate, key):
    return {"server.ssl.certificate": str(certificate), "server.ssl.certificate-private-key": str(key)}


def post_securely(daemon, context, path, body=b""):
    connection = HTTPSConnection(urlsplit(daemon.url).netloc, context=context)
    connection.request("POST", path, body)
    return json.load(connection.getresponse())


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion.TLSv1_1 is deprecated")
def test_tls_starts_at_1_2(taskd, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    daemon = taskd(secure(certificate, key))
    assert daemon.url.startswith("https://")

    def hash_with(version):
        context = ssl.create_default_context(cafile=certificate)
        context.set_ciphers("ALL:@SECLEVEL=0")
        context.minimum_version = context.maximum_version = version
        return post_securely(daemon, context, "/tasks?type=sha256&wait=1m", bytes(1 << 20))["result"]

    assert hash_with(ssl.TLSVersion.TLSv1_2).startswith("30e14955")
    assert hash_with(ssl.TLSVersion.TLSv1_3).startswith("30e14955")
    with pytest.raises((ssl.SSLError, ConnectionError)):
        hash_with(ssl.TLSVersion.TLSv1_1)


def test_tls_records_wait_for_no_timer_while_another_request_waits(taskd, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    in_memory = {"spring.task.execution.pool.durable": False}
    daemon = taskd(secure(certificate, key) | in_memory, env=stopped_clocks())
    context = ssl.create_default_context(cafile=certificate)
    waiter, client = (
        HTTPSConnection(urlsplit(daemon.url).netloc, context=context, timeout=PATIENCE) for _ in range(2)
    )
    client.connect()
    task = post_securely(daemon, context, "/tasks?type=noop&delay=1h")
    waiter.request("GET", f"/tasks/{task['id']}?wait=1m")
    post_securely(daemon, context, "/tasks?type=noop&delay=1h")  # by now the waiter has been read

    payload = os.urandom(1 << 20)
    client.request("POST", "/tasks?type=noop&delay=1h", payload)
    client.request("GET", f"/tasks/{json.load(client.getresponse())['id']}/payload")
    assert client.getresponse().read() == payload

    daemon.process.send_signal(signal.SIGSTOP)  # so that it finds all the records at once
    for byte in head("GET", "/actuator/health"):
        client.sock.sendall(bytes([byte]))
    daemon.process.send_signal(signal.SIGCONT)
    assert receive(client.sock).status == 200
    daemon.kill()  # A graceful stop needs a clock.


def test_a_reload_takes_a_renewed_certificate_and_keeps_the_old_over_a_broken_one(taskd, tmp_path):
    certificate, key = make_certificate(tmp_path, "server")
    daemon = taskd(secure(certificate, key))
    old = ssl.create_default_context(cafile=certificate)
    new_certificate, new_key = make_certificate(tmp_path, "renewed")
    new_certificate.rename(certificate)
    post_securely(daemon, old, "/actuator/refresh")
    until(lambda: "keeping the certificate in use" in daemon.log)
    key.unlink()
    os.mkfifo(key)  # opening it would block
    post_securely(daemon, old, "/actuator/refresh")
    assert "not a regular file" in daemon.log
    new_key.rename(key)
    post_securely(daemon, old, "/actuator/refresh")
    assert "id" in post_securely(daemon, ssl.create_default_context(cafile=certificate), "/tasks?type=noop")


def test_a_key_of_another_certificate_stops_the_start(taskd, tmp_path):
    daemon = taskd(
        secure(make_certificate(tmp_path, "a")[0], make_certificate(tmp_path, "b")[1]), start=False
    )
    with pytest.raises(AssertionError, match="a.crt with the key .*b.key"):
        daemon.start()
