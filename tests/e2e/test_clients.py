"""The client commands, as scripts use them."""

import http.server
import json
import os
import re
import ssl
import subprocess
import threading
import time

import pytest
from harness import PATIENCE, TASKD, until
from operating import run_taskd
from terminal import Terminal, command, environment, text

IO = {"taskd.executors.io": {"core-size": 2}}


def script(source, **more):
    return {"handler": "exec", "settings.command": ["sh", "-c", source], **more}


def submit(daemon, *arguments, **options):
    return text(daemon, "submit", *arguments, **options).strip()


def test_wait_prints_the_results_exact_bytes(taskd):
    daemon = taskd()
    for payload in [b"", b"no newline", b"a\0b\xff\x1b[0m\r\n", os.urandom(3_000_000)]:
        assert command(daemon, "submit", "echo", "--wait", input=payload).stdout == payload
    assert text(daemon, "submit", "echo", "argument", "--wait", input=b"ignored") == "argument"
    assert text(daemon, "submit", "echo", "-", "--wait", input=b"piped") == "piped"
    assert text(daemon, "submit", "echo", "--wait", "--delay=400ms", "--", "--late") == "--late"

    task = submit(daemon, "echo", input=b"\xff\0")
    assert text(daemon, "wait", task) == f"{task}  SUCCEEDED\n"
    for part in ["--result", "--payload"]:
        assert command(daemon, "show", task, part).stdout == b"\xff\0"


def test_big_integers_keep_their_digits(taskd):
    daemon = taskd()
    result = '{"n":12345678901234567890123,"m":9007199254740993}'
    record = json.loads(text(daemon, "submit", "echo", result, "--wait", "--json"))
    assert record["result"] == result
    assert result in text(daemon, "show", record["id"])
    assert json.loads(text(daemon, "show", record["id"], "--json")) == daemon.task(record)


def test_every_submit_option_reaches_the_task(taskd):
    daemon = taskd(IO)
    first, second = (submit(daemon, "noop", "--delay", "1h") for _ in range(2))
    options = ["echo", "x", "--executor=io", "--priority", "-3", "--timeout=90s", "--key", "a&b=c d"]
    options += ["--at", "2099-01-01T01:00:00+01:00", "--after", first, "--after", second, "--then=noop"]
    options += ["--on-failure=echo", "--context=user=ann", "--context=shop=7", "--request-id=r1"]
    options += ["--traceparent=00-1", "--idempotency-key=once"]
    task = submit(daemon, *options)
    expected = {
        "executor": "io",
        "priority": -3,
        "timeoutMs": 90000,
        "key": "a&b=c d",
        "dueAt": "2099-01-01T00:00:00.000Z",
        "after": [first, second],
        "then": "noop",
        "onFailure": "echo",
        "context": {
            "x-context-user": "ann",
            "x-context-shop": "7",
            "x-request-id": "r1",
            "traceparent": "00-1",
        },
    }
    record = daemon.task(task)
    assert {name: record[name] for name in expected} == expected
    assert submit(daemon, *options) == task
    assert f"After       {first}, {second}\n" in text(daemon, "show", task)

    routes = daemon.get("/openapi.json").json["paths"]["/tasks"]["post"]["parameters"]
    explained = text(daemon, "submit", "--help")
    for name in {route["name"] for route in routes if route["in"] == "query"} - {"type"}:
        assert f"--{name} " in explained


def test_failures_are_status_1_and_bad_requests_status_2(taskd):
    daemon = taskd(
        {"taskd.executors.tiny": {"core-size": 1, "queue-capacity": 1, "rejection-policy": "discard"}}
    )
    failed = command(daemon, "submit", "fail", "out of paper", "--wait", status=1)
    assert failed.stdout == b"" and b"FAILED: out of paper" in failed.stderr
    assert b'no type "nope"' in command(daemon, "submit", "nope", status=1).stderr
    assert b"delay=5" in command(daemon, "submit", "noop", "--delay=5", status=2).stderr
    assert b"choose among" in command(daemon, "list", "--state=done", status=2).stderr
    for name in ["show", "log", "wait", "cancel", "retry", "pause", "resume"]:
        for unknown in ["0000000000001", "", "..", "a/b?c"]:
            assert command(daemon, name, unknown, status=1).stdout == b""

    text(daemon, "pause", "tiny")
    submit(daemon, "noop", "--executor=tiny")
    assert b"DISCARDED" in command(daemon, "submit", "noop", "--executor=tiny", status=1).stderr


@pytest.mark.parametrize(
    "arguments, advice",
    [
        ("submit", "submit needs TYPE"),
        ("submit echo a --lines", "takes no PAYLOAD"),
        ("submit echo --idempotency-key=", "one line of text"),
        ("submit echo --request-id=a\nb", "one line of text"),
        ("submit echo --context=a:b", "write NAME=VALUE"),
        ("cancel", "say which tasks"),
        ("cancel 1 --type=echo", "either ids"),
        ("cancel --type=a --type=b", "--type is given twice"),
        ("list --limit=0", "a whole number from 1"),
        ("wait 1 --timeout=5", "--timeout 5"),
        ("status --url=ftp://127.0.0.1", "must look like"),
    ],
)
def test_bad_usage_is_told_without_a_daemon(arguments, advice, tmp_path):
    run = run_taskd(*arguments.split(" "), env={"TASKD_STATE_DIR": str(tmp_path)})
    assert (run.returncode, run.stdout) == (2, "") and advice in run.stderr


def test_lines_make_a_batch_whose_results_keep_their_order(taskd):
    daemon = taskd({"taskd.tasks.picky": script('read n; [ "$n" != 2 ] && echo "got $n"')})
    lines = "".join(f"{n}\n" for n in range(200))
    assert text(daemon, "submit", "echo", "--lines", "--wait", input=lines.encode()) == lines
    assert (
        text(daemon, "submit", "picky", "--lines", "--wait", input=b"1\n2\n3", status=1) == "got 1\n\ngot 3\n"
    )

    batch = submit(daemon, "noop", "--lines", "--delay=1h", input=b"a\n\nb\n")
    assert "2 SCHEDULED" in text(daemon, "show", batch)
    assert text(daemon, "wait", batch, "--timeout=50ms", status=1) == f"{batch}  2 SCHEDULED\n"
    assert text(daemon, "cancel", batch) == "Cancelled 2 tasks.\n"
    assert json.loads(text(daemon, "wait", batch, "--json", status=1))["states"] == {"CANCELLED": 2}


def test_list_filters_and_pages(taskd):
    daemon = taskd()
    assert json.loads(text(daemon, "list", "--json")) == {"tasks": [], "next": None}
    batch = json.loads(submit(daemon, "noop", "--lines", "--delay=1h", "--json", input=b"x\n" * 2100))
    failed = daemon.run("fail", "why")["id"]
    newest_first = [failed, *reversed(batch["tasks"])]

    def ids(*options):
        return [row.split()[0] for row in text(daemon, "list", *options).splitlines()[1:]]

    assert ids("--all") == newest_first
    assert ids("--state=failed", "--state=timed_out") == ids("--type=fail") == [failed]
    assert ids("--batch", batch["id"], "--limit=2") == newest_first[1:3]
    cursor = re.search(r"--cursor (\w+)", command(daemon, "list").stderr.decode())[1]
    assert ids("--cursor", cursor) == newest_first[50:100]
    listing = json.loads(text(daemon, "list", "--limit=1500", "--json"))
    assert [task["id"] for task in listing["tasks"]] + ids(
        "--all", "--cursor", listing["next"]
    ) == newest_first


def test_cancel_and_retry_by_id_and_by_filter(taskd):
    daemon = taskd(IO)
    assert text(daemon, "pause", "io").startswith("Paused io")
    one, two, other = (submit(daemon, type, "--executor=io") for type in ["echo", "echo", "noop"])
    assert "executor io is paused" in text(daemon, "show", one)
    command(daemon, "cancel", "--type=", "--executor=io", status=2)
    assert text(daemon, "cancel", "0000000000001", one, status=1).startswith(f"{one}  CANCELLED")
    assert json.loads(text(daemon, "cancel", "--type=echo", "--json")) == {"count": 1}
    assert daemon.task(other)["state"] == "QUEUED"
    assert text(daemon, "retry", one).startswith(f"{one}  QUEUED")
    assert text(daemon, "retry", "--state=cancelled") == "Retried 1 task.\n"
    assert text(daemon, "resume", "io").startswith("Resumed io")
    assert text(daemon, "wait", one, two, other).count("SUCCEEDED") == 3
    command(daemon, "retry", one, status=1)


def test_a_wait_outlasts_a_restart(taskd):
    daemon = taskd(IO)
    text(daemon, "pause", "io")
    with Terminal(daemon, "submit", "echo", "survived", "--executor=io", "--wait") as terminal:
        terminal.expect("QUEUED: executor io is paused")
        daemon.kill()
        terminal.expect("trying\\s+again")
        text(daemon.start(), "resume", "io")
        assert terminal.finish().endswith("survived\n")


def test_log_gives_all_attempts_or_one(taskd):
    retried = script('printf "try $(ls try* 2>&- | wc -l)" >&2; touch try$$; exit 1')
    daemon = taskd({"taskd.tasks.t": {**retried, "retry": {"max-attempts": 2, "delay": "1ms"}}})
    task = submit(daemon, "t")
    assert text(daemon, "log", task, "--follow", status=1) == text(daemon, "log", task) == "try 0\ntry 1\n"
    assert text(daemon, "log", task, "--attempt=2", "--raw") == "try 1"
    assert json.loads(text(daemon, "log", task, "--attempt=1", "--json")) == {"attempt": 1, "log": "try 0"}
    command(daemon, "log", task, "--attempt=3", status=1)


def test_follow_loses_no_line_of_a_log_that_outgrows_its_limit(taskd, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    daemon = taskd({"taskd.limits.log-size": "1KB", "taskd.tasks.t": script(f"cat {pipe} >&2")})
    lines = [f"{n} {'é' * 150}\n" for n in range(6)]
    with Terminal(daemon, "log", submit(daemon, "t"), "--follow") as terminal:
        with pipe.open("wb", buffering=0) as writer:
            for line in lines:
                writer.write(line.encode())
                terminal.await_text(line)
            writer.write(b"x" * 5000 + b"end\n")
        shown = terminal.finish()
    assert shown.startswith("".join(lines)) and shown.endswith("xend\n")
    left_out = sum(map(int, re.findall(r"(\d+) bytes left out", shown)))
    assert left_out and left_out + shown.count("x") == 5000


def test_status_shows_what_needs_attention(taskd):
    daemon = taskd({**IO, "taskd.tasks.tick": {"handler": "fail", "payload": "boom", "fixed-rate": "1h"}})
    text(daemon, "pause", "io")
    submit(daemon, "noop", "--executor=io")
    (daemon.plugins / "broken.so").write_text("not a library\n")
    daemon.write_config({"taskd.executors.io.core-sise": 1})
    command(daemon, "reload", status=2)
    shown = until(lambda: "Failed plugin broken" in (now := text(daemon, "status")) and "boom" in now and now)
    for line in [r"Health +UP", r"Unfinished +1 QUEUED", r"The last reload was refused", r"  .*core-sise"]:
        assert re.search(f"^{line}", shown, re.M), shown
    for line in [r"io +paused +0 +\d +1 ", r"tick +every 1h +in .* FAILED .*: boom", "Advice for io"]:
        assert re.search(f"^{line}", shown, re.M), shown
    status = json.loads(text(daemon, "status", "--json"))
    assert status["unfinished"]["QUEUED"] == 1 and status["health"]["status"] == "UP"
    assert {"executors", "schedules", "plugins", "nodes"} <= status.keys()


def test_status_names_a_type_whose_handler_is_missing(taskd):
    daemon = taskd({"taskd.tasks.backup.handler": "exce", "taskd.tasks.echo.timeout": "1m"})
    assert re.findall(r"^  (\w+) needs (\w+)$", text(daemon, "status"), re.M) == [("backup", "exce")]
    daemon.reconfigure({"taskd.tasks.backup.handler": "noop"})
    assert " needs " not in text(daemon, "status")


def test_options_may_come_before_the_command(taskd):
    daemon = taskd()
    task = json.loads(text(daemon, "--url", daemon.url, "--json", "submit", "echo", "list", "--wait"))
    assert task["result"] == "list"
    assert task["id"] in text(daemon, "--type=echo", "list")


@pytest.mark.parametrize("broken", ["taskd: [", "taskd.tasks.page.settings.url: ${ONLY_THE_SERVICE_KNOWS}"])
def test_a_broken_configuration_does_not_prevent_a_backup(taskd, broken):
    daemon = taskd()
    daemon.write_config(broken)
    run = command(daemon, "store", "backup", "saved.db", "--json")
    assert json.loads(run.stdout) == {"stateDir": "data", "file": "saved.db"} and b"warning" in run.stderr
    assert (daemon.folder / "saved.db").read_bytes().startswith(b"SQLite")


def test_a_broken_configuration_never_leads_a_backup_to_another_store(taskd):
    daemon = taskd()
    for key, value, status in [("state-dir", "elsewhere", 1), ("store.url", "${ONLY_THE_SERVICE_KNOWS}", 2)]:
        daemon.write_config({f"taskd.{key}": value, "taskd.nonsense": 1})
        command(daemon, "store", "backup", "saved.db", status=status)
    command(daemon, "store", "backup", "saved.db", "--config=mistyped.yml", status=2)
    assert not (daemon.folder / "saved.db").exists()


def test_status_lists_the_nodes_of_a_cluster(node):
    first, _ = node(), node()
    shown = until(lambda: (now := text(first, "status")).count(" alive ") == 2 and now)
    assert shown.count("(this one)") == 1


def test_a_token_and_an_address_take_the_place_of_the_record(taskd):
    secret = "0123456789abcdef0123456789abcdef"
    daemon = taskd({"taskd.security.tokens.app": {"secret": secret, "role": "submit", "types": ["echo"]}})
    assert text(daemon, "submit", "echo", "hi", "--wait", TASKD_URL=daemon.url, TASKD_TOKEN=secret) == "hi"
    command(daemon, "status", "--url", daemon.url, TASKD_TOKEN=secret, status=1)
    assert "UP" in text(daemon, "status")
    daemon.stop()
    assert (
        b"no answer from"
        in command(daemon, "list", "--url", daemon.url, status=1, TASKD_STATE_DIR="data").stderr
    )


@pytest.mark.parametrize("options", [[], ["--json"], ["--lines"]])
def test_a_wait_shows_the_log_of_a_task_that_does_not_succeed(taskd, options):
    daemon = taskd({"taskd.tasks.job": script(r'printf "row 7\033" >&2; read status; exit $status')})
    failed = command(daemon, "submit", "job", "--wait", *options, input=b"3\n", status=1)
    assert failed.stderr.startswith(b"row 7\\x1b\n")
    assert command(daemon, "submit", "job", "--wait", *options, input=b"0\n").stderr == b""


def full_pool(taskd, **more):
    daemon = taskd({"taskd.executors.tiny": {"core-size": 1, "max-size": 1, "queue-capacity": 1, **more}})
    text(daemon, "pause", "tiny")
    submit(daemon, "noop", "--executor=tiny")
    return daemon


def test_submit_waits_for_room(taskd):
    daemon = full_pool(taskd)
    arguments = ["submit", "echo", "late", "--executor=tiny", "--wait"]
    assert b"queue is full" in command(daemon, *arguments, "--retry-for=0", status=1).stderr
    assert b"--retry-for 5" in command(daemon, *arguments, "--retry-for=5", status=2).stderr
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([TASKD, *arguments], cwd=daemon.folder, env=environment(), **pipes) as waiting:
        assert b"trying again in 1s" in waiting.stderr.readline()
        text(daemon, "resume", "tiny")
        assert waiting.communicate(timeout=PATIENCE)[0] == b"late"
    assert len(daemon.get("/tasks", type="echo").json["tasks"]) == 1


def test_a_payload_that_went_to_on_rejected_is_not_sent_again(taskd):
    daemon = full_pool(taskd, **{"on-rejected": "sha256"})
    assert b"trying again" not in command(daemon, "submit", "echo", "x", "--executor=tiny", status=1).stderr
    assert len(until(lambda: daemon.get("/tasks", type="sha256").json["tasks"])) == 1


class ScriptedHandler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.arrivals.append(time.monotonic())
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, headers, body = self.server.replies.pop(0)
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST


@pytest.fixture
def scripted():
    """A server that gives the (status, headers, body) in `replies`, in order."""
    with http.server.HTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.replies, server.arrivals = [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_submit_waits_as_long_as_retry_after_asks(scripted):
    scripted.replies += [(429, {"Retry-After": "2"}, {}), (202, {}, {"id": "A"})]
    assert run_taskd("submit", "echo", "x", "--url", scripted.url).stdout == "A\n"
    assert scripted.arrivals[1] - scripted.arrivals[0] >= 2


@pytest.mark.parametrize(
    "status, headers", [(429, {}), (429, {"Retry-After": "301"}), (503, {"Retry-After": "1"})]
)
def test_submit_does_not_repeat_what_is_unasked_too_late_or_unsafe(scripted, status, headers):
    scripted.replies.append((status, headers, {}))
    assert run_taskd("submit", "echo", "x", "--url", scripted.url).returncode == 1
    assert len(scripted.arrivals) == 1


def test_a_retry_that_stops_early_gives_the_count_and_why(scripted):
    scripted.replies.append((200, {}, {"count": 100, "stopped": "no room"}))
    retry = run_taskd("retry", "--type=mail", "--url", scripted.url)
    assert (retry.returncode, retry.stdout) == (1, "Retried 100 tasks.\n") and "no room" in retry.stderr


def test_show_gives_an_attempts_exit_code(scripted):
    attempts = [{"number": 1, "outcome": "FAILED", "exitCode": 3}, {"number": 2, "outcome": "TIMED_OUT"}]
    scripted.replies.append((200, {}, {"id": "A", "state": "TIMED_OUT", "attempts": attempts}))
    assert re.findall(r"\w+, exit \d+", run_taskd("show", "A", "--url", scripted.url).stdout) == [
        "FAILED, exit 3"
    ]


def make_certificate(folder, name, subject="localhost"):
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = "req -x509 -newkey ed25519 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1 -subj"
    subprocess.run(
        ["openssl", *request.split(), f"/CN={subject}", "-out", certificate, "-keyout", key], check=True
    )
    return certificate, key


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to have system authorities of its own")
def test_a_bundle_takes_the_place_of_the_systems_authorities(scripted, tmp_path):
    (system := tmp_path / "system").mkdir()
    certificate, key = make_certificate(system, "ca-certificates")
    subprocess.run(["openssl", "rehash", system], check=True)
    unrelated, _ = make_certificate(tmp_path, "unrelated", subject="elsewhere")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    scripted.socket = context.wrap_socket(scripted.socket, server_side=True)
    scripted.replies += [(202, {}, {"id": "A"})] * 3

    def status(bundle):
        private = ["--mount", "sh", "-c", 'mount --bind "$0" /etc/ssl/certs && exec "$@"', system, TASKD]
        arguments = ["submit", "echo", "x", "--url", scripted.url.replace("http", "https")]
        return run_taskd(*private, *arguments, program="unshare", env={"CURL_CA_BUNDLE": bundle}).returncode

    assert [status(""), status(certificate), status(unrelated)] == [0, 0, 1]
