"""What the RFCs ask of a server: content encodings, request targets, dates and the form of a key."""

import gzip
import random
import time
from email.utils import parsedate_to_datetime

import pytest
from harness import until
from wire import exchange, problem

KB = 1 << 10
GZIP = {"Content-Encoding": "gzip"}


def payload(daemon, reply):
    assert reply.status in (200, 202), reply
    return daemon.get(f"/tasks/{reply.json['id']}/payload").body


def test_a_gzip_body_is_unpacked_on_every_route(taskd):
    daemon = taskd()
    batch = daemon.post("/batches", gzip.compress(b"a\nb\n"), headers=GZIP, type="echo").json
    assert [daemon.wait(task)["result"] for task in batch["tasks"]] == ["a", "b"]
    level = gzip.compress(b'{"configuredLevel":"WARN"}')
    assert daemon.post("/actuator/loggers/taskd.http", level, headers=GZIP).status == 204
    assert daemon.get("/actuator/loggers/taskd.http").json["configuredLevel"] == "WARN"
    for name in ("GZip ", "x-gzip"):
        reply = daemon.post("/tasks", gzip.compress(b"hi"), headers={"Content-Encoding": name}, type="noop")
        assert payload(daemon, reply) == b"hi"
    for headers in ({}, {"Content-Encoding": "identity"}):
        packed = gzip.compress(b"hi")
        assert payload(daemon, daemon.post("/tasks", packed, headers=headers, type="noop")) == packed


def test_any_sequence_of_gzip_streams_gives_its_content(taskd):
    daemon, dice = taskd(), random.Random(1)
    sizes = [0, 1, 64 * KB - 23, 64 * KB - 1, 64 * KB, 64 * KB + 1, 300 * KB]
    for _ in range(60):
        parts = [dice.choice([bytes, dice.randbytes])(dice.choice(sizes)) for _ in range(dice.randint(1, 4))]
        packed = [gzip.compress(part, dice.choice([0, 1])) for part in parts]
        body = dice.choice([b"".join, iter])(packed)  # an iterator goes out in chunks
        assert payload(daemon, daemon.post("/tasks", body, headers=GZIP, type="noop")) == b"".join(parts)


def test_a_packed_body_is_held_to_the_limits_and_a_broken_one_creates_nothing(taskd):
    daemon = taskd("taskd.limits.payload-size: 200KB")

    def post(body, path="/tasks"):
        return daemon.post(path, body, headers=GZIP, type="noop")

    def memory_used():
        return daemon.get("/actuator/metrics/taskd.memory.used").json["measurements"][0]["value"]

    assert "payload-size" in problem(post(gzip.compress(bytes(200 * KB + 1))), 413)
    assert "four times" in problem(post(gzip.compress(b"x\n" * 10_000 * KB), "/batches"), 413)
    whole = gzip.compress(bytes(200 * KB))
    for broken in (b"plain", whole[:-1], whole[:50], whole[:-5] + b"wrong", whole + b"tail", whole + b"\x1f"):
        assert "gzip" in problem(post(broken), 400)
    assert daemon.get("/tasks").json["tasks"] == []
    until(lambda: memory_used() == 0)
    assert len(payload(daemon, post(whole))) == 200 * KB


def test_other_encodings_are_refused(taskd):
    daemon = taskd()
    twice = {"Content-Encoding": "gzip", "content-encoding": "gzip"}
    for headers in (*({"Content-Encoding": name} for name in ("br", "deflate", "gzip, gzip")), twice):
        reply = daemon.post("/batches", gzip.compress(gzip.compress(b"a")), headers=headers, type="noop")
        assert "Content-Encoding" in problem(reply, 415)
        assert reply.headers["Accept-Encoding"] == "gzip"
    assert daemon.get("/tasks").json["tasks"] == []


def test_replies_are_dated(taskd):
    daemon = taskd()
    before = time.time()
    for reply in (daemon.get("/types"), daemon.get("/nowhere"), daemon.post("/tasks", type="noop")):
        assert abs(parsedate_to_datetime(reply.headers["Date"]).timestamp() - before) < 3600


def test_an_absolute_target_works_and_its_host_counts_in_place_of_the_header(taskd):
    daemon = taskd()
    foreign = {"Host": "elsewhere.example"}
    reply = exchange(daemon, "POST", "HTTP://localhost:1/tasks?type=noop&wait=1m", foreign)
    assert reply.json["state"] == "SUCCEEDED"
    assert "Host" in problem(exchange(daemon, "GET", "http://elsewhere.example/tasks"), 401)
    for bare in ("http://localhost", "https://localhost?"):
        assert exchange(daemon, "GET", bare).status == exchange(daemon, "GET", "/").status
    for wrong in ("http:///tasks", "http://me@localhost/tasks", "ftp://localhost/tasks", "*"):
        problem(exchange(daemon, "GET", wrong), 400)
    assert exchange(daemon, "OPTIONS", "*").status == 204


@pytest.mark.parametrize("size", [13 * KB, 20 * KB, 1000 * KB])
def test_a_url_that_is_too_long_is_a_414(taskd, size):
    reply = exchange(taskd(), "POST", f"/tasks?type=noop&key={'x' * size}")
    assert reply.status == 414
    if size < 15 * KB:
        assert "URL" in problem(reply, 414)


def submit_under(daemon, key):
    return daemon.submit("noop", headers={"Idempotency-Key": key})["id"]


@pytest.mark.every_store
def test_an_idempotency_key_is_the_same_in_quotes(taskd):
    daemon = taskd()
    assert submit_under(daemon, '"abc"') == submit_under(daemon, "abc")
    assert submit_under(daemon, 'a"b\\') == submit_under(daemon, r'"a\"b\\"')
    others = ["abc", '"abc', '"abc"d', r'"a\bc"', '"abc\\']
    assert len({submit_under(daemon, key) for key in others}) == len(others)
    problem(daemon.post("/tasks", type="noop", headers={"Idempotency-Key": '""'}), 400)


@pytest.mark.both_stores
def test_a_key_that_was_stored_with_its_quotes_still_matches(taskd):
    daemon = taskd()
    assert submit_under(daemon, r'"\"abc\""') == submit_under(daemon, '"abc"')
