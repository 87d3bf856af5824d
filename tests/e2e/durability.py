"""Load that remembers what it was told, and disks that misbehave."""

import collections
import http.client
import itertools
import mmap
import os
import random
import struct
import subprocess
import threading
import time
from pathlib import Path

from harness import BUILD, FINAL, until


def sanitizer_option(option):
    return {"ASAN_OPTIONS": f"{os.environ.get('ASAN_OPTIONS', '')}:{option}"}


def health(daemon):
    return daemon.get("/actuator/health").status


def store_bytes(daemon):
    return sum(file.stat().st_size for file in daemon.state_dir.glob("taskd.db*"))


def every_task(daemon, **query):
    while True:
        page = daemon.get("/tasks", limit=1000, **query).json
        yield from page["tasks"]
        if not page.get("next"):
            return
        query["cursor"] = page["next"]


class Load:
    """Inside `with`, clients submit tasks until the daemon stops answering. The answers are kept."""

    def __init__(self, daemon, clients=8, pause=0.0):
        self.daemon, self.clients, self.pause = daemon, clients, pause
        self.numbers = itertools.count()
        self.acknowledged = {}  # id: the result that it must give
        self.shown_final = {}
        self.refusals = []

    def __enter__(self):
        self.ending = threading.Event()
        self.threads = [threading.Thread(target=self._submit) for _ in range(self.clients)]
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.ending.set()
        for thread in self.threads:
            thread.join()

    def _submit(self):
        while not self.ending.wait(self.pause):
            number = next(self.numbers)
            type, payload = ("sleep", "5") if number % 8 == 0 else ("echo", f"task {number}")
            options = {"wait": "100ms"} if number % 3 == 0 else {}
            try:
                reply = self.daemon.post("/tasks", payload, type=type, **options)
            except (OSError, http.client.HTTPException):
                return
            if reply.status not in (200, 202):
                self.refusals.append(reply.status)
                self.ending.wait(0.02)
                continue
            record = reply.json
            self.acknowledged[record["id"]] = payload if type == "echo" else None
            if record["state"] in FINAL:
                self.shown_final[record["id"]] = record

    def verify(self):
        """Every acknowledged task ends with its own result, and none that was shown as final has changed."""
        records = []
        for id, result in self.acknowledged.items():
            record = self.daemon.wait(id)
            outcomes = [attempt["outcome"] for attempt in record["attempts"]]
            if record["state"] == "SUCCEEDED":
                assert outcomes.count("SUCCEEDED") == 1 and result in (None, record.get("result")), record
            else:
                assert len(outcomes) >= 10 and set(outcomes) == {"INTERRUPTED"}, record
            assert self.shown_final.get(id, record) == record
            records.append(record)
        return records


def kill_repeatedly(daemon, kills, seed):
    """Returns the load, with the daemon running again."""
    dice, load = random.Random(seed), Load(daemon)
    for _ in range(kills):
        with load:
            time.sleep(dice.uniform(0, 0.12))
            daemon.kill()
        daemon.start()
    assert not load.refusals
    return load


def starts_config(starts):
    """The type `note` adds its task's id to that file as it starts, and must never start twice."""
    command = ["sh", "-c", f'echo "$TASKD_TASK_ID" >> {starts}; sleep 0.01']
    return {"taskd.tasks.note": {"handler": "exec", "on-interrupt": "fail", "settings.command": command}}


def kill_beside_side_effects(daemon, starts, kills, seed):
    """Returns the records of all tasks, having checked that each ended and none started twice."""
    dice, ids = random.Random(seed), []
    for _ in range(kills):
        size = starts.stat().st_size if starts.exists() else 0
        ids += [daemon.submit("note")["id"] for _ in range(12)]
        until(lambda size=size: starts.exists() and starts.stat().st_size > size)
        time.sleep(dice.uniform(0, 0.03))
        daemon.kill()
        daemon.start()
    records = [daemon.wait(id) for id in ids]
    counts = collections.Counter(starts.read_text().split())
    assert max(counts.values()) == 1
    for record in records:
        (attempt,) = record["attempts"]
        assert (attempt["outcome"], counts[record["id"]]) == ("SUCCEEDED", 1) or attempt[
            "outcome"
        ] == "INTERRUPTED"
    return records


class FaultyDisk:
    """Controls tests/fixtures/disk/faults.so. Give `env` to the daemon."""

    FIELDS = ("calls", "fail_first", "fail_last", "error", "delay_us")
    CALLS = ("write", "flush", "read")

    def __init__(self, folder):
        library = BUILD / "tests/fixtures/disk/faults.so"
        assert library.exists(), f"make {library.relative_to(BUILD.parent)} first"
        path = Path(folder) / "disk-faults"
        path.write_bytes(bytes(struct.calcsize("q") * len(self.FIELDS) * len(self.CALLS)))
        with path.open("r+b") as file:
            self.numbers = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self.env = {
            "LD_PRELOAD": str(library),
            "DISK_FAULTS": str(path),
            **sanitizer_option("verify_asan_link_order=0"),
        }

    def _place(self, call, field):
        return self.CALLS.index(call) * len(self.FIELDS) + self.FIELDS.index(field)

    def count(self, call):
        return self.numbers[self._place(call, "calls")]

    def slow(self, call, seconds):
        self.numbers[self._place(call, "delay_us")] = round(seconds * 1e6)

    def fail(self, call, error, nth=1, times=10**15):
        """Counts from now. Returns the number of the first call that will fail."""
        first = self.count(call) + nth
        for field, value in {"error": error, "fail_first": first, "fail_last": first + times - 1}.items():
            self.numbers[self._place(call, field)] = value
        return first

    def mend(self):
        for call in self.CALLS:
            self.numbers[self._place(call, "fail_last")] = 0


class SmallDisk:
    """A file system of `size` that only processes started through `wrapper` see at `inside`."""

    def __init__(self, folder, size):
        self.inside = Path(folder) / "small-disk"
        self.inside.mkdir()
        script = f'mount -t tmpfs -o size={size} tmpfs "$0" && echo mounted && exec cat'
        self.holder = subprocess.Popen(
            ["unshare", "--map-root-user", "--mount", "sh", "-c", script, self.inside],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.mounted = self.holder.stdout.readline() == b"mounted\n"
        self.outside = Path(f"/proc/{self.holder.pid}/root{self.inside}")
        self.wrapper = ["nsenter", f"-t{self.holder.pid}", "-U", "-m", "--preserve-credentials", "--wd=."]

    def fill(self):
        with (self.outside / "filler").open("wb", buffering=0) as file:
            while os.statvfs(self.outside).f_bavail:
                file.write(bytes(4096))

    def free(self):
        (self.outside / "filler").unlink()

    def close(self):
        self.holder.communicate()
