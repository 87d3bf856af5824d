"""taskd, River and Graphile Worker on one private PostgreSQL server that flushes every commit. Prints JSON.

A task counts once its outcome is stored. Each figure is the median of its rounds, each in a new database.
"""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from gate import batch
from harness import Daemon, until
from postgres import Database, Server, program

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taskd-bench"
POOL = "/actuator/executors/applicationTaskExecutor"
Figures = dict[str, float]


def build_peers() -> None:
    commands = {"river": "go build -buildvcs=false -o river", "graphile": "npm install --silent --no-audit"}
    for peer, command in commands.items():
        shutil.copytree(HERE / peer, PEERS / peer, dirs_exist_ok=True)
        subprocess.run(command.split(), cwd=PEERS / peer, check=True, stdout=sys.stderr)


def server_cpu_seconds(server: Server) -> float:
    """Of the server's processes, living and ended."""
    leader = (server.folder / "data" / "postmaster.pid").read_text().split()[0]
    ticks = 0
    for pid in [leader, *Path(f"/proc/{leader}/task/{leader}/children").read_text().split()]:
        with contextlib.suppress(OSError):
            ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def measure(database: Database, run: Callable[[], tuple[int, float]]) -> Figures:
    database.server.admin.sql("CHECKPOINT")
    cpu = server_cpu_seconds(database.server)
    tasks, seconds = run()
    cpu = server_cpu_seconds(database.server) - cpu
    return {"tasksPerSecond": tasks / seconds, "databaseMicrosecondsPerTask": cpu / tasks * 1e6}


class Peer:
    def __init__(self, *command: object) -> None:
        self.command = command

    def call(self, database: Database, *arguments: object) -> str:
        words = [str(word) for word in (*self.command, database.url, *arguments)]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, timeout=600).stdout

    def timed(self, database: Database, *arguments: object) -> tuple[int, float]:
        answer = json.loads(self.call(database, *arguments))
        return answer["tasks"], answer["seconds"]

    def drain(self, database: Database, count: int) -> Figures:
        self.call(database, "fill", count)
        database.sql("VACUUM ANALYZE")
        return measure(database, lambda: self.timed(database, "drain", count))

    def stream(self, database: Database, seconds: int, clients: int) -> Figures:
        self.call(database, "drain", 0)
        return measure(database, lambda: self.timed(database, "stream", seconds, clients))


class Taskd:
    """With its default settings but for the isolation."""

    def __init__(self, isolation: str = "worker") -> None:
        self.isolation = isolation

    @contextlib.contextmanager
    def nodes(self, database: Database, size: int = 1, threads: int = 8) -> Iterator[list[Daemon]]:
        config = {
            "spring.task.execution.pool.core-size": threads,
            "taskd.plugins.demo.isolation": self.isolation,
        }
        with tempfile.TemporaryDirectory(prefix="taskd-bench-") as folder, contextlib.ExitStack() as stack:
            nodes = [Daemon(f"{folder}/{i}", config, store_url=database.url) for i in range(size)]
            for node in nodes:
                stack.callback(node.start().finish)
            yield nodes

    def finish(
        self, database: Database, nodes: list[Daemon], at_least: int, began: float
    ) -> tuple[int, float]:
        def all_ran() -> bool:
            """Asks seldom while the end is far off, since asking takes CPU from what is measured."""
            ran = sum(node.meters()["executor.completed"] for node in nodes)
            left = (time.monotonic() - began) * max(at_least - ran, 0) / max(ran, 1)
            time.sleep(min(left / 4, 0.2))
            return ran >= at_least

        until(all_ran, patience=600)
        until(lambda: database.sql("SELECT max(id) FROM taskd.task") == "")
        seconds = time.monotonic() - began
        return int(database.sql("SELECT count(*) FROM taskd.finished WHERE state = 4")), seconds

    def drain(self, database: Database, count: int, task: str = "'noop', '{}'", **cluster: int) -> Figures:
        with self.nodes(database, **cluster) as nodes:
            nodes[0].post(f"{POOL}/pause")
            database.sql(
                f"SELECT count(taskd.submit({task})) FROM generate_series(1, {count}); VACUUM ANALYZE"
            )

            def run() -> tuple[int, float]:
                began = time.monotonic()
                nodes[0].post(f"{POOL}/resume")
                return self.finish(database, nodes, count, began)

            return measure(database, run)

    def stream(self, database: Database, seconds: int, clients: int) -> Figures:
        with self.nodes(database) as nodes:
            wrk = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "-s", HERE / "post.lua"]

            def run() -> tuple[int, float]:
                began = time.monotonic()
                report = subprocess.check_output([*wrk, f"{nodes[0].url}/tasks?type=noop"], text=True)
                assert "Non-2xx" not in report, report
                return self.finish(
                    database, nodes, int(report.partition(" requests in")[0].split()[-1]), began
                )

            return measure(database, run)

    def stream_by_sql(self, database: Database, seconds: int, clients: int) -> Figures:
        """A transaction for each task, as with the peers, on as many connections as Graphile has."""
        with self.nodes(database) as nodes:
            options = ["-n", "-Mprepared", f"-c{min(clients, 25)}", f"-T{seconds}", "-f-", database.url]

            def run() -> tuple[int, float]:
                began = time.monotonic()
                script = "SELECT taskd.submit('noop', '{}'::text)"
                report = subprocess.check_output([program("pgbench"), *options], input=script, text=True)
                return self.finish(database, nodes, int(report.partition("processed: ")[2].split()[0]), began)

            return measure(database, run)

    def bulk(self, database: Database, count: int) -> Figures:
        """The database's CPU for a cancel of queued tasks, and then for their retry."""
        with self.nodes(database) as nodes:
            nodes[0].post(f"{POOL}/pause")
            batch(nodes[0], "noop", range(count))
            figures = {}
            for action, state in {"cancel": "QUEUED", "retry": "CANCELLED"}.items():
                before = server_cpu_seconds(database.server)
                assert nodes[0].post(f"/tasks/{action}", state=state).json["count"] == count
                figures[f"{action}Ms"] = (server_cpu_seconds(database.server) - before) * 1000
            return figures

    def sleepers(self, database: Database, seconds: int, count: int) -> Figures:
        tasks = seconds * 20 * 32 * count
        return self.drain(database, tasks, "'sleep', '50'", size=count, threads=32)

    def pick_up(self, database: Database) -> Figures:
        """From taskd.submit on an idle cluster to the start of the handler."""
        with self.nodes(database) as nodes:
            ids = database.sql("SELECT taskd.submit('noop');\n\\! sleep 0.05\n" * 41).split()
            records = [nodes[0].wait(id) for id in ids]
        instant = datetime.fromisoformat
        waits = [instant(task["attempts"][0]["startedAt"]) - instant(task["submittedAt"]) for task in records]
        return {"milliseconds": statistics.median(waits).total_seconds() * 1000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backlog", type=int, default=200_000)
    parser.add_argument("--seconds", type=int, default=5)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--only", default="", help="run the cases whose names hold this, such as taskd or drain"
    )
    options = parser.parse_args()

    taskd = Taskd()
    river, graphile = Peer(PEERS / "river" / "river"), Peer("node", PEERS / "graphile" / "main.js")
    cases = {}
    for name, system in {"taskd": taskd, "river": river, "graphile": graphile}.items():
        cases[f"drain/{name}"] = (system.drain, options.backlog)
        cases[f"one-by-one/{name}"] = (system.stream, options.seconds, options.clients)
    cases["by-sql/taskd"] = (taskd.stream_by_sql, options.seconds, options.clients)
    cases["bulk/taskd"] = (taskd.bulk, options.backlog // 2)
    cases["drain-in-process/taskd"] = (Taskd("none").drain, options.backlog)
    for count in (1, 4):
        cases[f"50ms-on-{count}-nodes/taskd"] = (taskd.sleepers, options.seconds, count)
    cases["pick-up/taskd"] = (taskd.pick_up,)
    cases = {name: case for name, case in cases.items() if options.only in name}
    if not all(name.endswith("/taskd") for name in cases):
        build_peers()

    rounds: dict[str, list[Figures]] = {name: [] for name in cases}
    with contextlib.closing(Server(fsync="on", shared_buffers="512MB", max_wal_size="4GB")) as server:
        for _ in range(options.rounds):
            for name, (case, *arguments) in cases.items():
                database = server.create_database()
                rounds[name].append(case(database, *arguments))
                server.admin.sql(f"DROP DATABASE {database.name} WITH (FORCE)")
    medians = {
        name: {key: round(statistics.median(figures[key] for figures in results), 1) for key in results[0]}
        for name, results in sorted(rounds.items())
    }
    print(json.dumps(medians, indent=2))


if __name__ == "__main__":
    main()
