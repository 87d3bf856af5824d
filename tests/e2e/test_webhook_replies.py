"""What the http plugin makes of a reply. Each task's payload is the reply that it gets."""

import gzip
import random
import time
import zlib
from datetime import datetime
from email.utils import formatdate

import pytest
from harness import until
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
