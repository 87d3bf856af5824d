"""The longest that another client's task takes while one user's input is as large as the limits allow."""

import contextlib
import http.client
import json
import multiprocessing
import multiprocessing.connection
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from tests.e2e import postgres

from .model import Group, Row, Sample, Stage, Trial, TrialError
from .processes import PATIENCE_S, until
from .taskd import POOL, Taskd

STORES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
FULL_SIZE_RECORDS = 1_000_000
PAYLOAD_BYTES = 16 << 20
BATCH_LINES = 100_000
NAMES = 9_990
# The other client has an executor of its own, so that it waits only for what all tasks share.
SETTINGS = ("taskd.executors.other.core-size=1", "taskd.executors.side.core-size=1")
SIDE = "/actuator/executors/side"


def scaled(stage: Stage, full_size: int) -> int:
    return max(1, full_size * min(stage.records, FULL_SIZE_RECORDS) // FULL_SIZE_RECORDS)


def submit(server: Taskd, target: str, body: bytes = b"", headers: dict[str, str] | None = None) -> dict:
    status, reply = server.request("POST", target, body, headers)
    if status not in (200, 202):
        raise server.fault(f"{target[:100]} answered {status} {reply[:500]!r}")
    return json.loads(reply)


def wait_for(server: Taskd, task: str, state: str) -> None:
    until(lambda: server.call(f"/tasks/{task}")["state"] == state, f"a task to be {state}")


def lines(server: Taskd) -> bytes:
    return b"x\n" * scaled(server.stage, BATCH_LINES)


def shared_result(server: Taskd) -> None:
    server.call(f"{SIDE}/pause", "POST")
    parent = submit(server, "/tasks?type=echo&executor=side", bytes(scaled(server.stage, PAYLOAD_BYTES)))
    target = f"/tasks?type=noop&after={parent['id']}"
    children = [submit(server, target)["id"] for _ in range(75)]
    server.call(f"{SIDE}/resume", "POST")
    wait_for(server, parent["id"], "SUCCEEDED")
    # The later half comes all at once, and finds the result in the store.
    with ThreadPoolExecutor(75) as clients:
        children += clients.map(lambda _: submit(server, target)["id"], range(75))
    for child in children:
        wait_for(server, child, "SUCCEEDED")


def dependents(server: Taskd) -> None:
    """They stay queued: running them would be ordinary load."""
    for executor in POOL, SIDE:
        server.call(f"{executor}/pause", "POST")
    target = f"/batches?type=noop&after={submit(server, '/tasks?type=noop&executor=side')['id']}"
    batches = [submit(server, target, lines(server))["tasks"] for _ in range(19)]
    server.call(f"{SIDE}/resume", "POST")
    for tasks in batches:
        for task in tasks[0], tasks[-1]:
            wait_for(server, task, "QUEUED")


def chain(server: Taskd) -> None:
    first = last = submit(server, "/tasks?type=noop&delay=1h")["id"]
    for _ in range(scaled(server.stage, 10_000)):
        last = submit(server, f"/tasks?type=noop&after={last}")["id"]
    server.call(f"/tasks/{first}/cancel", "POST")
    wait_for(server, last, "CANCELLED")


def waiters(server: Taskd) -> None:
    server.call(f"{POOL}/pause", "POST")
    batch = submit(server, "/batches?type=noop", lines(server))["id"]
    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(scaled(server.stage, 7_400)):
            clients.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", server.port), PATIENCE_S))
            )
            clients[-1].sendall(f"GET /batches/{batch}?wait=5m HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        server.call(f"{POOL}/resume", "POST")
        for client in clients:
            reply = http.client.HTTPResponse(client)
            reply.begin()
            if not json.loads(body := reply.read()).get("done"):
                raise server.fault(f"a waiting client got {reply.status} {body[:500]!r}")


def long_options(server: Taskd) -> None:
    server.call(f"{POOL}/pause", "POST")
    submit(server, f"/batches?type=noop&key={'k' * 1024}", lines(server), {"X-Context-Note": "c" * 4000})


def json_lines(server: Taskd) -> None:
    server.call(f"{POOL}/pause", "POST")
    numbers = range(scaled(server.stage, BATCH_LINES))
    objects = ({"payload": f"{n:200}", "key": f"customer-{n}", "priority": n % 5} for n in numbers)
    submit(server, "/batches?type=noop&format=json", "\n".join(map(json.dumps, objects)).encode())


def read_configuration(server: Taskd) -> None:
    for path in "configprops", "env", "executors", "metrics", "prometheus", "health":
        if server.request("GET", f"/actuator/{path}")[0] != 200:
            raise server.fault(f"/actuator/{path} was refused")
    server.call("/types")
    with (server.folder / "pools.properties").open("a") as file:
        file.write("info.note=changed\n")
    if server.request("POST", "/actuator/refresh")[0] != 200:
        raise server.fault("the reload was refused")


def evictions(server: Taskd) -> None:
    """Each victim's payload has to be read back from the store, to be handed on."""
    server.call(f"{POOL}/pause", "POST")
    for _ in range(16):
        submit(server, "/tasks?type=noop", bytes(scaled(server.stage, PAYLOAD_BYTES)))
    if not server.call("/tasks?type=spill")["tasks"]:
        raise server.fault("no task was evicted")


def many(line: str) -> Callable[[Stage], list[str]]:
    return lambda stage: [line.format(number) for number in range(scaled(stage, NAMES))]


def evicting(_: Stage) -> list[str]:
    pool = [
        "core-size=1",
        "max-size=1",
        "queue-capacity=8",
        "rejection-policy=discard-oldest",
        "on-rejected=spill",
    ]
    spill = ["handler=noop", "executor=side"]
    return [f"spring.task.execution.pool.{it}" for it in pool] + [f"taskd.tasks.spill.{it}" for it in spill]


def other_client(port: int, pipe: multiprocessing.connection.Connection) -> None:
    """Runs a task every 10 ms until it is told to stop, then sends the longest time or what went wrong."""
    connection, longest = http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S), None
    try:
        while not pipe.poll(0.01):
            began = time.monotonic()
            connection.request("POST", "/tasks?type=noop&executor=other&wait=2m")
            reply = connection.getresponse()
            if json.loads(body := reply.read()).get("state") != "SUCCEEDED":
                pipe.send(f"got {reply.status} {body[:500]!r} after {time.monotonic() - began:.1f} s")
                return
            if longest is None:  # The first task started a thread and a host, and does not count.
                longest = 0.0
                pipe.send(longest)
            else:
                longest = max(longest, time.monotonic() - began)
        pipe.send(longest)
    except (OSError, http.client.HTTPException) as error:
        pipe.send(f"failed with {error!r}")


def longest_wait_ms(server: Taskd, work: Callable[[Taskd], None]) -> float:
    """The other client is a process, so that the work of this one does not delay it."""
    ours, theirs = multiprocessing.Pipe()
    client = multiprocessing.get_context("fork").Process(target=other_client, args=[server.port, theirs])
    client.start()
    try:
        if not isinstance(answer := ours.recv(), str):
            work(server)
            time.sleep(1)  # What the work leaves behind, such as a checkpoint, counts too.
            ours.send("stop")
            answer = ours.recv()
    finally:
        client.kill()
        client.join()
    if isinstance(answer, str):
        raise TrialError(f"the other client {answer}")
    return answer * 1000


def rows(
    name: str,
    title: str,
    work: Callable[[Taskd], None],
    settings: Callable[[Stage], list[str]] = lambda _: [],
) -> list[Row]:
    def row(store: str) -> Row:
        def run(stage: Stage) -> Sample:
            with contextlib.ExitStack() as stack:
                keys = [*SETTINGS, *settings(stage)]
                if store == "postgresql":
                    database = postgres.Server(fsync="on", shared_buffers="512MB", max_wal_size="4GB")
                    stack.callback(database.close)
                    keys.append(f"taskd.store.url={database.create_database().url}")
                server = stack.enter_context(contextlib.closing(Taskd(stage, *keys)))
                began = time.monotonic()
                return {"longest_ms": longest_wait_ms(server, work), "took_s": time.monotonic() - began}

        trial = Trial(f"stall-{name}-{store}", "taskd", run)
        return Row(
            trial.name, title, trial, at_most=250, figure="longest_ms", unit=" ms", column=STORES[store]
        )

    return [row(store) for store in STORES]


ROWS = [
    *rows("result", "150 tasks take their parent's 16 MB result", shared_result),
    *rows("dependents", "1,900,000 tasks wait for one, and are freed", dependents),
    *rows("chain", "A chain of 10,000 is cancelled", chain),
    *rows("waiters", "7,400 clients wait on a batch of 100,000", waiters),
    *rows("options", "A batch of 100,000 with the longest key and context", long_options),
    *rows("json", "A batch of 100,000 in JSON, each with its own options", json_lines),
    *rows(
        "types",
        "9,990 types are shown and reloaded",
        read_configuration,
        many("taskd.tasks.t{}.handler=noop"),
    ),
    *rows(
        "executors",
        "9,990 executors are shown and reloaded",
        read_configuration,
        many("taskd.executors.e{}.core-size=1"),
    ),
    *rows("evictions", "Tasks of 16 MB are evicted and handed on", evictions, evicting),
]

GROUPS = [Group("stalls", "bench-stalls", ROWS, default_rounds=1)]
