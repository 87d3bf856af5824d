"""Large, slow, stalled, vanishing and numerous clients."""

import contextlib
import os
import resource
import select
import signal
import socket
from http.client import IncompleteRead
from pathlib import Path

import pytest
from harness import until
from wire import begin, dial, exchange, head, problem, receive

FEW_DESCRIPTORS = ["prlimit", "--nofile=128:128"]
KB, MB = 1 << 10, 1 << 20


@pytest.fixture
def sockets():
    """A list whose members are closed at the end."""
    opened = []
    yield opened
    for connection in opened:
        connection.close()


def upload(daemon, declared, sent=0, headers=None):
    return begin(
        daemon,
        head("POST", "/tasks?type=noop", {"Content-Length": declared, **(headers or {})}) + bytes(sent),
    )


def is_readable(connection):
    return bool(select.select([connection], [], [], 0)[0])


def cpu_seconds(daemon):
    fields = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_a_body_at_the_limit_is_taken_and_one_byte_more_is_not(taskd):
    daemon = taskd("taskd.limits.payload-size: 100KB")
    for wrap in (bytes, lambda body: iter([body[:1000], body[1000:]])):  # an iterator goes out in chunks
        assert daemon.post("/tasks", wrap(bytes(100 * KB)), type="noop").status in (200, 202)
        assert "payload-size" in problem(daemon.post("/tasks", wrap(bytes(100 * KB + 1)), type="noop"), 413)
        lines = (b"x" * (KB - 1) + b"\n") * 400
        assert daemon.post("/batches", wrap(lines), type="noop", delay="1h").json["accepted"] == 400
        assert "four times" in problem(daemon.post("/batches", wrap(lines + b"x"), type="noop"), 413)
    assert len(daemon.get("/tasks").json["tasks"]) == 802

    daemon.reconfigure("taskd.limits.payload-size: 1MB")
    assert daemon.run("noop", bytes(MB))["state"] == "SUCCEEDED"
    problem(daemon.post("/actuator/loggers/taskd", bytes(MB)), 413)


def test_a_body_far_over_the_limit_is_refused_unread_and_the_client_hears_why(taskd):
    daemon = taskd("taskd.limits.payload-size: 1MB")
    with upload(daemon, 100 << 30, headers={"Expect": "100-continue"}) as connection:
        assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 413"
    # This client reads only once it has sent everything.
    problem(daemon.post("/tasks", bytes(64 * MB), type="noop"), 413)
    problem(daemon.post("/tasks", iter([bytes(MB)] * 32), type="noop"), 413)
    assert daemon.get("/tasks").json["tasks"] == []


def test_headers_at_the_limit_are_answered_and_larger_ones_create_nothing(taskd):
    daemon = taskd()
    for size, statuses in ((12000, (200, 202)), (12300, (431,)), (MB, (431,))):
        assert exchange(daemon, "POST", "/tasks?type=noop", {"X-Padding": "x" * size}).status in statuses
    assert len(daemon.get("/tasks").json["tasks"]) == 1


def test_a_request_that_could_be_framed_two_ways_is_refused(taskd):
    daemon = taskd()
    for headers in (
        {"Content-Length": 0, "Transfer-Encoding": "chunked"},
        {"Content-Length": 0, "content-length": 5},
        {"Transfer-Encoding": "gzip"},
        {"Content-Length ": 5},
        {"host": "elsewhere.example"},
    ):
        # Newer versions of libmicrohttpd refuse some of these themselves.
        assert exchange(daemon, "POST", "/tasks?type=noop", headers).status in (400, 501), headers
    assert daemon.get("/tasks").json["tasks"] == []


def test_requests_sent_back_to_back_are_answered_in_order(taskd):
    daemon = taskd()
    requests = [head("POST", f"/tasks?type=noop&wait=1m&priority={n}") for n in range(20)]
    with begin(daemon, b"".join(requests) + head("GET", "/nowhere", {"Connection": "close"})) as connection:
        replies = connection.makefile("rb").read().split(b'"priority":')[1:]
    assert [int(reply.partition(b",")[0]) for reply in replies] == list(range(20))


def test_a_client_that_has_finished_sending_still_gets_its_answer(taskd):
    with begin(taskd(), head("POST", "/tasks?type=noop&delay=1h&wait=5m")) as connection:
        connection.shutdown(socket.SHUT_WR)
        assert receive(connection).status == 202


@pytest.mark.parametrize("count", [128, 256])
def test_a_full_batch_of_ready_requests_is_answered(taskd, sockets, count):
    daemon = taskd()
    sockets += [begin(daemon, head("GET", "/types")) for _ in range(count)]
    assert {receive(connection).status for connection in sockets} == {200}
    daemon.process.send_signal(signal.SIGSTOP)
    until(lambda: "(stopped)" in Path(f"/proc/{daemon.pid}/status").read_text())
    for connection in sockets:
        connection.sendall(head("GET", "/types"))
    daemon.process.send_signal(signal.SIGCONT)
    assert {receive(connection).status for connection in sockets} == {200}


def test_waiting_requests_hold_no_thread_and_are_all_answered(taskd, sockets):
    daemon = taskd()
    task = daemon.submit("noop", delay="1h")
    sockets += [begin(daemon, head("GET", f"/tasks/{task['id']}?wait=5m")) for _ in range(300)]
    assert exchange(daemon, "GET", "/tasks").status == 200
    assert len(os.listdir(f"/proc/{daemon.pid}/task")) < 50
    daemon.cancel(task)
    assert {receive(connection).json["state"] for connection in sockets} == {"CANCELLED"}


def test_waits_are_capped_and_a_vanished_client_frees_its_place(taskd, sockets):
    daemon = taskd(wrapper=FEW_DESCRIPTORS)
    task = daemon.submit("noop", delay="1h")
    path = f"/tasks/{task['id']}"
    sockets += [begin(daemon, head("GET", f"{path}?wait=5m")) for _ in range(49)]
    (refused,) = select.select(sockets, [], [])[0]
    assert "48 requests are waiting" in problem(receive(refused), 429)
    problem(daemon.post("/tasks", type="echo", wait="1s"), 429)
    assert daemon.get("/tasks", type="echo").json["tasks"] == []

    next(connection for connection in sockets if connection is not refused).close()
    until(lambda: daemon.get(path, wait="1ms").status == 200)


def test_a_stop_answers_those_who_wait_and_is_not_held_up_by_the_rest(taskd, sockets):
    daemon = taskd()
    large, task = daemon.run("echo", bytes(15 * MB)), daemon.submit("noop", delay="1h")
    waiter = begin(daemon, head("GET", f"/tasks/{task['id']}?wait=5m"))
    sockets += [
        waiter,
        dial(daemon),
        upload(daemon, 10, 5),
        begin(daemon, head("GET", f"/tasks/{large['id']}/result")),
    ]
    until(lambda: is_readable(sockets[-1]))
    assert daemon.stop() == 0
    assert receive(waiter).json["state"] == "SCHEDULED"


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /tasks HTTP/1.1\r\nHo", head("POST", "/tasks?type=noop", {"Content-Length": 9}) + b"half"],
    ids=["silent", "in the headers", "in the body"],
)
def test_stalled_clients_starve_nobody(taskd, sockets, sent):
    daemon = taskd(wrapper=FEW_DESCRIPTORS)
    sockets += [begin(daemon, sent) for _ in range(100)]
    assert exchange(daemon, "POST", "/tasks?type=noop&wait=1m").json["state"] == "SUCCEEDED"
    # Answered through others making way, not through their time running out.
    assert not is_readable(sockets[-1])


def test_running_out_of_descriptors_harms_no_task_and_passes_unaided(taskd, sockets):
    daemon = taskd(wrapper=FEW_DESCRIPTORS)
    running = daemon.submit("sleep", "500")
    cpu_before, log_before = cpu_seconds(daemon), len(daemon.log.splitlines())
    sockets += [dial(daemon) for _ in range(300)]
    # This one needs a new host, and so descriptors.
    assert "settings.command" in exchange(daemon, "POST", "/tasks?type=exec&wait=1m").json["error"]
    until(lambda: all(map(is_readable, sockets)))
    assert cpu_seconds(daemon) - cpu_before < 3
    assert len(daemon.log.splitlines()) - log_before < 5
    assert "limit on open files" in daemon.log
    daemon.kill()
    assert [attempt["outcome"] for attempt in daemon.start().task(running)["attempts"]] == ["SUCCEEDED"]


def test_a_process_with_no_descriptor_left_waits_quietly_and_recovers(taskd, sockets):
    daemon = taskd()
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    sockets.append(begin(daemon, head("GET", "/types")))
    until(lambda: "have to wait (Too many open files)" in daemon.log)
    cpu_before = cpu_seconds(daemon)
    assert not select.select(sockets, [], [], 1)[0]
    assert cpu_seconds(daemon) - cpu_before < 0.2
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    assert receive(sockets[0]).status == 200
    assert daemon.log.count("have to wait") == 1


def test_stalled_uploads_give_their_memory_to_others(taskd, sockets):
    daemon = taskd("taskd.limits: {payload-size: 1MB, memory: 2MB}")
    sockets += [upload(daemon, MB) for _ in range(10)]
    assert (
        daemon.post("/tasks", bytes(MB), type="noop", wait="1m").status == 200
    )  # a mere claim holds nothing

    stalled = [upload(daemon, MB, MB - 1) for _ in range(2)]
    sockets += stalled
    until(
        lambda: daemon.get("/actuator/metrics/taskd.memory.used").json["measurements"][0]["value"] == 2 * MB
    )
    assert daemon.post("/actuator/loggers/taskd", "{}").status == 204
    until(lambda: daemon.post("/tasks", bytes(KB), type="noop").status < 300)
    for connection in stalled:
        connection.sendall(b"x")
    assert any("too slowly" in receive(connection).text for connection in stalled)


def test_a_body_for_which_memory_has_no_room_gets_429(taskd):
    daemon = taskd(
        {"taskd.limits": {"payload-size": "1MB", "memory": "2MB"}, "taskd.executors.mem.durable": False}
    )
    for _ in range(2):
        daemon.submit("noop", bytes(800 * KB), executor="mem", delay="1h")
    assert "taskd.limits.memory" in problem(daemon.post("/tasks", bytes(MB), type="noop"), 429)
    daemon.post("/tasks/cancel", executor="mem")
    assert daemon.run("noop", bytes(MB))["state"] == "SUCCEEDED"


def test_clients_that_never_read_cannot_pile_up_replies(taskd, sockets):
    daemon = taskd()
    path = f"/tasks/{daemon.run('echo', bytes(16 * MB))['id']}/result"
    for _ in range(18):
        sockets.append(begin(daemon, head("GET", path)))
        assert select.select(sockets[-1:], [], [], 60)[0]
    assert len(until(lambda: (reply := daemon.get(path)).status == 200 and reply).body) == 16 * MB
    whole = 0
    for connection in sockets:
        with contextlib.suppress(IncompleteRead, ConnectionError):
            whole += len(receive(connection).body) == 16 * MB
    assert 0 < whole < 16


def test_a_port_in_use_is_named(taskd):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        daemon = taskd(start=False, wrapper=["sh", "-c", f'exec "$0" serve --server.port={port}'])
        with pytest.raises(AssertionError, match=f"port {port}: Address already in use.*server.port"):
            daemon.start()


def test_a_crowd_of_half_closed_clients_is_answered(taskd, sockets):
    daemon = taskd()
    for _ in range(400):
        sockets.append(begin(daemon, head("GET", "/actuator/health")))
        assert receive(sockets[-1]).status == 200
    daemon.process.send_signal(signal.SIGSTOP)  # so that it finds them all at once
    for connection in sockets:
        connection.sendall(head("POST", "/tasks?type=noop"))
        connection.shutdown(socket.SHUT_WR)
    daemon.process.send_signal(signal.SIGCONT)
    assert {receive(connection).status for connection in sockets} == {202}
