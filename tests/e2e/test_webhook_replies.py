"""What the http plugin makes of a reply. Each task's payload is the reply that it gets."""

import gzip
import os
import random
import signal
import socket
import time
import zlib
from datetime import datetime
from email.utils import formatdate
from pathlib import Path

import pytest
from harness import PATIENCE, until
from plugin_kit import descendants, outcomes
from shipped import RETRIED, assert_failed, configuration, part
from test_webhooks import receiving

TEXT = random.Random(1).randbytes(100_000).hex().encode()


def reply(body=b"", *headers, status=200, framed=True):
    lines = [
        f"HTTP/1.1 {status} X",
        "Connection: close",
        *headers,
        *[f"Content-Length: {len(body)}"] * framed,
    ]
    return "\r\n".join([*lines, "", ""]).encode() + body


@pytest.fixture
def daemon(taskd):
    with receiving() as server:
        types = {"echo": {"url": f"{server.url}/verbatim"} | RETRIED}
        yield taskd(configuration("http", None, types, {"result-size": "1MB"}))


def test_compressed_replies_are_unpacked_within_the_limit(daemon):
    for encoding, body in [
        ("gzip", gzip.compress(TEXT)),
        ("X-GZIP", gzip.compress(TEXT[:16384]) + gzip.compress(TEXT[16384:])),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", zlib.compress(TEXT)[2:-4]),
        ("identity", TEXT),
        ("UTF-8", TEXT),
    ]:
        task = daemon.run("echo", reply(body, f"Content-Encoding: {encoding}"))
        assert part(daemon, task, "result") == TEXT
    assert daemon.run("echo", reply(b"", "Content-Encoding: gzip"))["state"] == "SUCCEEDED"

    huge = gzip.compress(b"x" * 20_000_000)
    assert_failed(daemon.run("echo", reply(huge, "Content-Encoding: gzip")), "result-size")
    task = daemon.run("echo", reply(huge, "Content-Encoding: gzip", status=400))
    assert_failed(task, "400")
    assert part(daemon, task, "log").count(b"x") == 4096
    for encoding in ["br", "gzip, gzip"]:
        assert_failed(daemon.run("echo", reply(huge, f"Content-Encoding: {encoding}")), "cannot unpack")
    assert_failed(daemon.run("echo", reply(TEXT, "Content-Encoding: gzip")), "corrupt", attempts=2)


def test_a_reply_that_is_cut_short_is_no_success_and_its_start_is_logged(daemon):
    packed = gzip.compress(TEXT)
    for cut in [
        reply(TEXT)[:-1],
        reply(b"%x\r\n%s\r\n" % (len(TEXT), TEXT), "Transfer-Encoding: chunked", framed=False),
        reply(packed[:-5000], "Content-Encoding: gzip", framed=False),
        reply(packed[:-1], "Content-Encoding: gzip"),
    ]:
        task = daemon.run("echo", cut)
        assert (task["state"], len(task["attempts"])) == ("FAILED", 2)
        assert TEXT[:4096] in part(daemon, task, "log")
    for cut in [b"HTTP/1.1 200 OK\r\nServer: x\r\n", b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nServ"]:
        task = daemon.run("echo", cut)
        assert (task["state"], len(task["attempts"])) == ("FAILED", 2)
    assert daemon.run("echo", b"HTTP/1.1 103 Hints\r\n\r\n" + reply(b"whole"))["result"] == "whole"


@pytest.mark.every_store
def test_retry_after_is_heeded_in_both_forms_up_to_a_day(daemon):
    def seconds(instant):
        return datetime.fromisoformat(instant.replace("Z", "+00:00")).timestamp()

    def first_failure(value, status):
        task = daemon.submit("echo", reply(b"", f"retry-after: {value}", status=status))
        record = until(lambda: (now := daemon.task(task))["state"] == "SCHEDULED" and now)
        return seconds(record["attempts"][0]["startedAt"]), seconds(record["dueAt"])

    for value, wait in [("300", 300), ("43200 ", 43200), ("20300101", 86400), ("9" * 30, 86400)]:
        start, retry = first_failure(value, 429)
        assert wait <= retry - start < wait + 100
    date = int(time.time()) + 7200
    assert date <= first_failure(formatdate(date, usegmt=True), 503)[1] < date + 100
    for value in ["0", "-5", "soon", "", formatdate(0, usegmt=True)]:
        assert_failed(daemon.run("echo", reply(b"", f"Retry-After: {value}", status=429)), "429", attempts=2)
    assert_failed(daemon.run("echo", reply(b"", "Retry-After: 300", status=400)), "400")


def is_frozen(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/stat")
    return all(stat.read_text().rpartition(") ")[2][0] == "T" for stat in threads)


@pytest.mark.both_stores
@pytest.mark.parametrize(
    "answer, outcome",
    [(reply(b"whole"), "SUCCEEDED"), (reply(b"whole")[:-1], "INTERRUPTED")],
    ids=["whole", "part"],
)
def test_a_reply_that_arrives_with_the_end_of_a_shutdown_counts_if_it_is_whole(taskd, answer, outcome):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE)
        types = {"hook": {"url": f"http://127.0.0.1:{server.getsockname()[1]}", ".kill-after": "1h"}}
        grace = {"spring.task.execution.shutdown.await-termination-period": "1ms"}
        daemon = taskd(configuration("http", None, types) | grace)
        task = daemon.submit("hook")
        connection, _ = server.accept()
        with connection:
            assert connection.recv(4096).startswith(b"POST")
            # While the host is frozen, both the reply and the request to stop reach it.
            hosts = [
                pid for pid in descendants(daemon.pid) if "libcurl" in Path(f"/proc/{pid}/maps").read_text()
            ]
            assert hosts
            try:
                for pid in hosts:
                    os.kill(pid, signal.SIGSTOP)
                until(lambda: all(map(is_frozen, hosts)))
                connection.sendall(answer)
                daemon.process.terminate()
                until(lambda: daemon.task(task).get("reason"))
            finally:
                for pid in hosts:
                    os.kill(pid, signal.SIGCONT)
            assert daemon.process.wait(PATIENCE) == 0
    assert outcomes(daemon.start().wait(task))[0] == outcome
