"""The peers: fetched on first use into a cache, started, and warmed up."""

import hashlib
import os
import runpy
import sysconfig
from pathlib import Path
from typing import Any

from .model import PROGRAMS, ROOT, Stage
from .processes import Server, TaskServer, output_of

SOURCES = ROOT / "bench" / "peers"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "taskd-bench"


def installed(stage: Stage, kind: str) -> Path:
    files = [SOURCES / "install.sh", *sorted(SOURCES.glob(f"{kind}/*"))]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    stamp = CACHE / kind / "built-from"
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing peers into {stamp.parent}", flush=True)
        output_of(stage, SOURCES / "install.sh", kind, stamp.parent)
        stamp.write_text(digest)
    return stamp.parent


def launch_debian(server: Server, program: str, *arguments: object) -> None:
    root = installed(server.stage, "debian")
    libraries = root / "usr/lib" / sysconfig.get_config_var("MULTIARCH")
    server.launch(root / program, *arguments, env={"LD_LIBRARY_PATH": str(libraries)})
    server.wait_until(server.listens)


def postgres(stage: Stage) -> Any:  # noqa: ANN401
    """The tests' server, for one contestant. It flushes every commit."""
    harness = runpy.run_path(str(ROOT / "tests/e2e/postgres.py"))
    server = harness["Server"](fsync="on", shared_buffers="512MB", max_wal_size="4GB")
    server.password = harness["PASSWORD"]
    stage.cleanup.callback(server.close)
    return server


def java(stage: Stage) -> list[str]:
    root = installed(stage, "java")
    return ["java", "-cp", f"{root}/classes:{root}/jars/*"]


class Spring(TaskServer):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self.launch(
            *java(stage),
            "bench.Tasks",
            f"--server.port={self.port}",
            "--server.address=127.0.0.1",
            # Otherwise Tomcat closes each connection after 100 requests.
            "--server.tomcat.max-keep-alive-requests=-1",
            "--management.endpoints.web.exposure.include=health,metrics",
        )
        self.ready_s = self.wait_until(lambda: self.request("GET", "/actuator/health")[0] == 200)

    def completed(self) -> int:
        meter = self.call("/actuator/metrics/executor.completed?tag=name:applicationTaskExecutor")
        return int(meter["measurements"][0]["value"])


def warm_spring(stage: Stage, target: str) -> Spring:
    """In bursts, since on a small machine the compiler needs the pauses to catch up."""
    server = stage.once(Spring)
    for _ in range(12):
        server.run_load(target=target)
    return server


def beanstalkd(stage: Stage, durable: bool) -> Server:
    server = Server(stage)
    binlog = ["-b", server.folder, "-f0"] if durable else []
    launch_debian(server, "usr/bin/beanstalkd", "-l", "127.0.0.1", "-p", server.port, *binlog)
    return server


def gearmand(stage: Stage, threads: int) -> Server:
    server = Server(stage)
    place = ["--listen=127.0.0.1", f"--port={server.port}", "--log-file=stderr"]
    launch_debian(server, "usr/sbin/gearmand", *place, f"--threads={threads}", "--hashtable-buckets=1048573")
    return server


def bare_http(stage: Stage) -> Server:
    server = Server(stage)
    server.launch(PROGRAMS / "bare_http", server.port)
    server.wait_until(server.listens)
    return server
