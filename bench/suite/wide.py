"""Every feature through each interface, at small and large sizes. Most rows stand beside plain tasks."""

import dataclasses
import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from .model import BUILD, PROGRAMS, Fixed, Group, Row, Sample, Stage, Trial
from .processes import output_of
from .taskd import Taskd, load_trial, sleepers, submission, threads, trial_on

TYPES = (
    f"taskd.plugin-dirs={PROGRAMS / 'plugins'}",
    "taskd.tasks.true.handler=exec",
    "taskd.tasks.true.settings.command[0]=/bin/true",
    "taskd.tasks.fail.retry.max-attempts=3",
    "taskd.tasks.fail.retry.delay=1ms",
)
PLAIN = load_trial("plain", "plain tasks", TYPES)


def beside_plain(
    name: str, title: str, run: Callable[[Taskd], Sample], settings: tuple[str, ...] = TYPES
) -> Row:
    return Row(name, title, trial_on(name, "taskd", settings, run), PLAIN)


def variant(name: str, title: str, query: str = "type=noop", **options: object) -> Row:
    return beside_plain(name, title, lambda server: server.run_load(**submission(query, **options)))


def payload(name: str, size: int) -> Row:
    """Each client waits for its task, which bounds the bytes in flight. Large ones get a daemon apart."""
    options = submission("type=echo&wait=1m", payload=size)
    settings = TYPES if size <= 1024 else ()
    return beside_plain(
        f"payload-{name}", f"Echo of {size:,} bytes", lambda it: it.run_load(**options), settings
    )


def dd(size: int) -> Trial:
    def run(stage: Stage) -> Sample:
        count, path = max(1, int(stage.seconds * 250e6 / size)), stage.folder / "dd"
        began = time.monotonic()
        output_of(stage, "dd", "if=/dev/zero", f"of={path}", f"bs={size}", f"count={count}", "oflag=dsync")
        took = time.monotonic() - began
        path.unlink()
        return {"stored_mb": count * size / 1e6 / took}

    return Trial(f"dd-{size}", "dd oflag=dsync", run, is_peer=True)


def beside_disk(name: str, title: str, task_type: str, mib: int, copies: int) -> Row:
    """A task stores its bytes `copies` times. Clients wait, which bounds the bytes in flight."""
    size = mib << 20

    def run(server: Taskd) -> Sample:
        options = submission(f"type={task_type}&wait=1m", payload=size, connections=64 // mib)
        sample = server.run_load(**options)
        return sample | {"stored_mb": sample["rate"] * copies * size / 1e6}

    subject = trial_on(name, "taskd", (), run)
    return Row(name, title, subject, dd(size), at_least=0.8, figure="stored_mb", unit=" MB/s")


def with_goal(row: Row, at_least: float) -> Row:
    return dataclasses.replace(row, at_least=at_least)


def counted(server: Taskd, each_second: int) -> dict[str, float]:
    """For tasks that are much quicker to submit than to run, a count takes the place of the time."""
    return {"count": max(1, int(server.stage.seconds * each_second)), "seconds": 600}


def retries(server: Taskd) -> Sample:
    server.outcome = "FAILED"
    try:
        return server.run_load(**submission("type=fail", **counted(server, 10_000)))
    finally:
        server.outcome = "SUCCEEDED"


def family(children: int) -> Row:
    def run(server: Taskd) -> Sample:
        options = submission("type=family&wait=1m", text=children, connections=8)
        sample = server.run_load(completions_each=children + 1, **options)
        each = {key: sample[key] / (children + 1) for key in ("cpu_us", "flushes")}
        return each | {"rate": sample["rate"] * (children + 1)}

    return beside_plain(f"children-{children}", f"Parents and children, {children} each", run)


def meanwhile(name: str, title: str, method: str, target: str, rate: int) -> list[Row]:
    def run(server: Taskd) -> Sample:
        def both() -> Sample:
            with ThreadPoolExecutor() as pool:
                side = pool.submit(
                    server.load, method=method, target=target, rate=rate, connections=1, payload=0
                )
                return server.complete(server.load) | {"side_ms": side.result()["p50_ms"]}

        return server.measure(both)

    row = beside_plain(f"during-{name}", f"With {rate} {title} a second", run)
    latency = Row(f"during-{name}-p50", f"Those {title}, p50", row.subject, figure="side_ms", unit=" ms")
    return [row, latency]


def timed_commands(stage: Stage, count: int, *command: object, text: str) -> Sample:
    began = time.monotonic()
    output_of(stage, *command, text=text)
    return {"began": began, "accepted": count}


def xargs(stage: Stage) -> Sample:
    count = max(1, int(stage.seconds * 1500))
    sample = timed_commands(stage, count, "xargs", "-P8", "-n1", "/bin/true", text="x\n" * count)
    return {"rate": count / (time.monotonic() - sample["began"])}


def client(
    name: str,
    label: str,
    each_second: int,
    command: Callable[[str], list[object]],
    line: Callable[[int], str] = lambda _: "x" * 100,
) -> Trial:
    """`command` takes the daemon's address, and submits a task for each line of its input."""

    def run(server: Taskd) -> Sample:
        count = int(counted(server, each_second)["count"])
        words = command(f"http://127.0.0.1:{server.port}")
        text = "".join(f"{line(n)}\n" for n in range(count))
        return server.measure(
            lambda: server.complete(lambda: timed_commands(server.stage, count, *words, text=text))
        )

    return trial_on(name, label, TYPES, run)


def submit(url: str) -> list[object]:
    return [BUILD / "taskd", "submit", f"--url={url}", "noop"]


def json_line(number: int) -> str:
    return json.dumps({"payload": "x" * 100, "key": str(number), "priority": number % 5})


def curl(url: str) -> list[object]:
    return ["curl", "--fail", "--silent", "--noproxy", "*", url, "--data-binary"]


EXEC = trial_on(
    "exec", "taskd", TYPES, lambda it: it.run_load(**submission("type=true", **counted(it, 1500)))
)
UNPRUNED = Trial(
    "unpruned",
    "an empty store",
    lambda stage: stage.once(Taskd, "taskd.store.keep-at-most=1000000000").run_load(),
)
ONE_KEY = variant("keys-1", "One key for all", "type=noop&key=one&wait=1m")
IDEMPOTENCY = beside_plain(
    "idempotency",
    "An idempotency key for each",
    lambda server: server.run_load(header="Idempotency-Key: #", first=time.monotonic_ns()),
)

SIZES = [
    *(payload(*size) for size in {"0": 0, "1kb": 1 << 10, "64kb": 1 << 16}.items()),
    *(beside_disk(f"payload-{mib}mb", f"Payloads of {mib} MiB", "noop", mib, 1) for mib in (1, 16)),
    *(beside_disk(f"echo-{mib}mb", f"Echoes of {mib} MiB", "echo", mib, 2) for mib in (1, 16)),
    *(variant(f"connections-{n}", f"Connections: {n:,}", connections=n) for n in (1, 8, 512, 2000)),
    *(beside_plain(f"threads-{n}", f"Threads: {n:,}", Taskd.run_load, (threads(n),)) for n in (1, 64, 2000)),
    Row(
        "threads-busy",
        "200 ms tasks on 2,000 threads",
        sleepers("busy", 2000, 200),
        Fixed("the ideal", 10_000),
    ),
]
FEATURES = [
    Row("exec", "/bin/true, 8 at a time", EXEC, Trial("xargs", "xargs -P8", xargs, is_peer=True)),
    beside_plain("retries", "Three failed attempts each", retries),
    ONE_KEY,
    Row(
        "keys-1-flushes",
        "One key for all: flushes a task",
        ONE_KEY.subject,
        at_most=1.1,
        figure="flushes",
        unit="",
    ),
    variant("keys-100", "100 keys", "type=noop&key=#", distinct=100),
    variant("keys-all", "A key for each", "type=noop&key=#"),
    with_goal(IDEMPOTENCY, 0.85),
    variant("priorities", "1,000 priorities", "type=noop&priority=#", distinct=1000),
    variant("delay", "A delay of 5 ms", "type=noop&delay=5ms"),
    variant("timeout", "A time-out", "type=noop&timeout=1m"),
    variant("wait", "Submit and wait", "type=noop&wait=1m"),
    variant("follow-up", "A task and its follow-up", "type=noop&then=noop", completions_each=2),
    family(1),
    with_goal(family(100), 0.7),
    Row(
        "cli-each",
        "taskd submit, a process for each task",
        client("cli-each", "taskd", 60, lambda url: ["xargs", "-n1", *submit(url)]),
        client("curl-each", "curl", 60, lambda url: ["xargs", "-n1", *curl(f"{url}/tasks?type=noop")]),
        at_least=2,
    ),
    Row(
        "cli-lines",
        "taskd submit --lines",
        client("cli-lines", "taskd", 100_000, lambda url: [*submit(url), "--lines"]),
        PLAIN,
    ),
    Row(
        "cli-json",
        "taskd submit --format json, each line with its own options",
        client("cli-json", "taskd", 100_000, lambda url: [*submit(url), "--format=json"], json_line),
        PLAIN,
    ),
    *meanwhile("listings", "listings of 1,000", "GET", "/tasks", 10),
    *meanwhile("scrapes", "scrapes", "GET", "/actuator/prometheus", 100),
    *meanwhile("reloads", "reloads", "POST", "/actuator/refresh", 10),
    Row("pruning", "A full store, pruning", PLAIN, UNPRUNED),
]

GROUPS = [
    Group("sizes", "bench-wide", SIZES, default_seconds=1),
    Group("features", "bench-wide", FEATURES, default_seconds=1),
]
