"""Starts programs, and reads what they and their descendants cost."""

import contextlib
import http.client
import json
import mmap
import os
import re
import select
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from .model import BUILD, PROGRAMS, Sample, Stage, TrialError

PATIENCE_S = 180
# In smaps: a mapping's offset, device and inode; its resident size; the anonymous part of that.
MAPPING = re.compile(r"^\w+-\w+ \S+ (\w+ \S+ \d+).*?^Rss: +(\d+).*?^Anonymous: +(\d+)", re.M | re.S)


def until(condition: Callable[[], object], what: str) -> None:
    """Asks less often as time passes, so that asking costs little and the answer is at most 1% late."""
    began = time.monotonic()
    while not condition():
        waited = time.monotonic() - began
        if waited > PATIENCE_S:
            raise TrialError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(max(0.002, waited / 100))


def spelt(stage: Stage, *command: object) -> list[str]:
    words = [str(word) for word in command]
    if stage.verbose:
        print("$", shlex.join(words), flush=True)
    return words


def output_of(stage: Stage, *command: object, text: str = "", env: dict[str, str] | None = None) -> str:
    words = spelt(stage, *command)
    environment = os.environ | (env or {})
    done = subprocess.run(words, input=text, capture_output=True, text=True, env=environment, timeout=900)
    if done.returncode:
        raise TrialError(f"{shlex.join(words)} ended with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def perf_command(stage: Stage) -> list[str]:
    """What goes before a command, or before `-p PIDS`, to profile the current trial."""
    if not stage.perf:
        return []
    output = PROGRAMS / "perf" / f"{stage.trial_name}.data"
    output.parent.mkdir(exist_ok=True)
    print(f"perf writes to {output}")
    return ["perf", *shlex.split(stage.perf), "-o", str(output)]


def stat_fields(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def descendants(ancestors: list[int]) -> list[int]:
    """With the ancestors themselves."""
    pids = list(ancestors)
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{pid}/task").iterdir():
                with contextlib.suppress(OSError):
                    pids += map(int, (thread / "children").read_text().split())
    return pids


class Disk:
    """Counts and slows a program's flushes, through the `struct disk_faults` of tests/fixtures/disk."""

    WORDS, FLUSH_CALLS, FLUSH_DELAY_US = 15, 5, 9

    def __init__(self, path: Path) -> None:
        path.write_bytes(bytes(8 * self.WORDS))
        with path.open("r+b") as file:
            self.words = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.env = {"LD_PRELOAD": str(BUILD / "tests/fixtures/disk/faults.so"), "DISK_FAULTS": str(path)}

    @property
    def flushes(self) -> int:
        return self.words[self.FLUSH_CALLS]

    @contextlib.contextmanager
    def slowed(self, delay_ms: float) -> Iterator[None]:
        self.words[self.FLUSH_DELAY_US] = int(delay_ms * 1000)
        try:
            yield
        finally:
            self.words[self.FLUSH_DELAY_US] = 0


class Server:
    """One contestant: its processes, in a folder and on a port of their own, until it or the group closes."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.folder = Path(tempfile.mkdtemp(dir=stage.folder))
        self.disk = Disk(self.folder / "disk")
        self.processes: list[subprocess.Popen[str]] = []
        self.launched_at = 0.0
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        stage.cleanup.callback(self.close)

    def launch(self, *command: object, env: dict[str, str] | None = None, talks: bool = False) -> None:
        self.launched_at = time.monotonic()
        with (self.folder / "log").open("a") as log:
            self.processes.append(
                subprocess.Popen(
                    spelt(self.stage, *command),
                    cwd=self.folder,
                    env=os.environ | self.disk.env | (env or {}),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE if talks else log,
                    stderr=log,
                    text=True,
                )
            )

    def kill(self) -> None:
        while self.processes:
            with self.processes.pop() as process:
                process.kill()

    def close(self) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def fault(self, what: str) -> TrialError:
        return TrialError(f"{what}; its log ends:\n{(self.folder / 'log').read_text()[-2000:]}")

    def wait_until(self, is_ready: Callable[[], object]) -> float:
        """Returns the seconds since the launch."""

        def answers() -> object:
            if any(process.poll() is not None for process in self.processes):
                raise self.fault("the server ended")
            with contextlib.suppress(ConnectionError):
                return is_ready()

        until(answers, "the server to start")
        return time.monotonic() - self.launched_at

    def listens(self) -> bool:
        with socket.create_connection(("127.0.0.1", self.port)):
            return True

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE_S)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply.status, reply.read()

    def call(self, path: str, method: str = "GET") -> dict:
        status, body = self.request(method, path)
        if status != 200:
            raise self.fault(f"{path} answered {status} {body[:500]!r}")
        return json.loads(body)

    def ask(self, line: str) -> str:
        """A line to the last process launched, and its line in answer."""
        process = self.processes[-1]
        print(line, file=process.stdin, flush=True)
        if not select.select([process.stdout], [], [], PATIENCE_S)[0] or not (
            answer := process.stdout.readline()
        ):
            raise self.fault(f"no answer to {line!r}")
        return answer

    def pids(self) -> list[int]:
        return descendants([process.pid for process in self.processes])

    def cpu_seconds(self) -> float:
        """Of its processes, to the nanosecond, and of the children that they have reaped."""
        total = 0.0
        for pid in self.pids():
            with contextlib.suppress(OSError):
                total += time.clock_gettime((~pid << 3) | 2)  # as clock_getcpuclockid(3) does
                total += sum(map(int, stat_fields(pid)[13:15])) / os.sysconf("SC_CLK_TCK")
        return total

    def memory_mib(self, with_descendants: bool = True) -> float:
        """Resident memory. A file that several of its processes map, such as libc, counts once."""
        anonymous_kib, mapped_kib = 0, {}
        for pid in self.pids() if with_descendants else [self.processes[0].pid]:
            for place, resident, anonymous in MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text()):
                anonymous_kib += int(anonymous)
                mapped_kib[place] = max(mapped_kib.get(place, 0), int(resident) - int(anonymous))
        return (anonymous_kib + sum(mapped_kib.values())) / 1024

    def settle(self) -> float:
        """Lets leftover work end, so that it is charged here and slows no rival. Returns the CPU so far."""
        cpu = self.cpu_seconds()
        for _ in range(100):
            time.sleep(0.05)
            before, cpu = cpu, self.cpu_seconds()
            if cpu - before < 0.003:
                break
        return cpu

    @contextlib.contextmanager
    def profiled(self) -> Iterator[None]:
        if not (command := perf_command(self.stage)):
            yield
            return
        with subprocess.Popen([*command, "-p", ",".join(map(str, self.pids()))]) as perf:
            try:
                time.sleep(0.5)
                yield
            finally:
                perf.send_signal(signal.SIGINT)

    def measure(self, work: Callable[[], Sample], flush_ms: float = 0) -> Sample:
        """`work` gives `accepted`, `began` and `ended`, once all that it had accepted is complete."""
        cpu, flushes = self.settle(), self.disk.flushes
        with self.profiled(), self.disk.slowed(flush_ms):
            sample = work()
        tasks = sample["accepted"]
        if not tasks:
            raise self.fault("nothing was accepted")
        sample["rate"] = tasks / (sample.pop("ended") - sample.pop("began"))
        sample["cpu_us"] = (self.settle() - cpu) / tasks * 1e6
        sample["flushes"] = (self.disk.flushes - flushes) / tasks
        return sample

    def load(self, **options: object) -> Sample:
        options = {"port": self.port, "seconds": self.stage.seconds} | options
        words = [f"--{name}={value}" for name, value in options.items()]
        return json.loads(output_of(self.stage, PROGRAMS / "generator", *words))


class TaskServer(Server):
    """A server that runs the tasks itself, and counts those that it has completed."""

    def completed(self) -> int:
        raise NotImplementedError

    def complete(self, submit: Callable[[], Sample], completions_each: int = 1) -> Sample:
        before = self.completed()
        sample = submit()
        expected = before + int(sample["accepted"]) * completions_each
        until(lambda: self.completed() >= expected, "every accepted task to complete")
        sample["ended"] = time.monotonic()
        if self.completed() != expected:
            raise self.fault("more tasks completed than were accepted")
        return sample

    def run_load(self, flush_ms: float = 0, completions_each: int = 1, **options: object) -> Sample:
        return self.measure(lambda: self.complete(lambda: self.load(**options), completions_each), flush_ms)
