"""Runs the real daemon in a folder of its own and talks to it over HTTP."""

import contextlib
import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import textwrap
import threading
import time
import uuid
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import yaml

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TASKD_BUILD", "build")
TASKD = BUILD / "taskd"
PATIENCE = int(os.environ.get("TASKD_PATIENCE", "60"))
FINAL = {"SUCCEEDED", "FAILED", "TIMED_OUT", "CANCELLED", "DISCARDED"}


def until(condition, patience=PATIENCE):
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true"
        time.sleep(0.01)
    return value


def relay(source, outlet):
    """A daemon would block once a few of its notifications lay unread."""
    with source, outlet:
        while message := source.recv(4096):
            with contextlib.suppress(OSError):
                outlet.send(message, socket.MSG_DONTWAIT)


def keys_of(tree, prefix=""):
    """Every key of a configuration, written out with dots."""
    for key, value in tree.items() if isinstance(tree, dict) else ():
        yield f"{prefix}{key}"
        yield from keys_of(value, f"{prefix}{key}.")


def memory_only(config):
    """Puts a document before `config` that makes its executors memory-only. The later document wins."""
    names = {"applicationTaskExecutor", "taskScheduler"}
    with contextlib.suppress(yaml.YAMLError):  # A broken configuration is for the daemon to refuse.
        for document in yaml.load_all(config, yaml.CBaseLoader):
            names.update(*(re.findall(r"^taskd\.executors\.([^.]+)", key) for key in keys_of(document)))
    return (
        json.dumps({f"taskd.executors.{name}.durable": False for name in sorted(names)}) + f"\n---\n{config}"
    )


class Reply:
    def __init__(self, response):
        self.status, self.headers, self.body = response.status, response.headers, response.read()

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        return json.loads(self.body)

    def __repr__(self):
        return f"<{self.status} {self.body[:500]!r}>"


class Daemon:
    def __init__(self, folder, config="", args=(), env=None, wrapper=(), store_url=None, in_memory=False):
        self.folder, self.in_memory = Path(folder), in_memory
        self.args, self.env, self.wrapper = list(args), dict(env or {}), list(wrapper)
        if store_url:
            self.env["TASKD_STORE_URL"] = store_url
        self.plugins = self.folder / "plugins"
        self.state_dir = self.folder / "data"
        self.config_file = self.folder / "conf" / "pools.yml"
        self.log_file = self.folder / "taskd.log"
        self.process = self.url = self.listener = self.notify = None
        self.connections = threading.local()
        self.plugins.mkdir(parents=True, exist_ok=True)
        self.config_file.parent.mkdir(exist_ok=True)
        self.write_config(config)

    def write_config(self, config):
        """Takes YAML text or a dictionary, whose keys may hold dots."""
        text = json.dumps(config) if isinstance(config, dict) else textwrap.dedent(config)
        draft = self.folder / "draft"
        draft.write_text(memory_only(text) if self.in_memory else text)
        draft.rename(self.config_file)

    def reconfigure(self, config):
        self.write_config(config)
        reply = self.post("/actuator/refresh")
        # If the daemon saw the file first, its tokens have shut this caller out.
        assert reply.status == 200 or reply.status == 401 and "token" in str(config), reply

    def start(self):
        name = f"taskd-test-{uuid.uuid4()}"
        self._stop_listening()
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.listener.bind(f"\0{name}")
        self.notify, outlet = socket.socketpair(type=socket.SOCK_DGRAM)
        threading.Thread(target=relay, args=[self.listener, outlet], daemon=True).start()
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.wrapper, TASKD, "serve", "--server.port=0", *self.args],
                cwd=self.folder,
                env={**os.environ, "NOTIFY_SOCKET": f"@{name}", **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        until(self._is_ready)
        self.url = json.loads((self.state_dir / "daemon.json").read_text())["url"]
        self.connections = threading.local()
        return self

    def _stop_listening(self):
        if self.listener:
            self.listener.shutdown(socket.SHUT_RDWR)
            self.notify.close()
            self.listener = None

    def _is_ready(self):
        assert self.process.poll() is None, f"taskd ended with {self.process.returncode}:\n{self.log}"
        return select.select([self.notify], [], [], 0.2)[0] and b"READY=1" in self.notify.recv(4096)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self):
        return self.stop(signal.SIGKILL)

    def finish(self):
        """Stops it with no grace period, so that sanitizers get to report. Returns the exit status."""
        if not self.process or self.process.poll() is not None:
            self._stop_listening()
            return 0
        try:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(signal.SIGINT)
            return self.stop()
        finally:
            self.process.kill()
            self._stop_listening()

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=PATIENCE + 10)

    def request(self, method, path, body=None, headers=None, **query):
        """Underscores in query names become dashes. Each thread keeps one connection."""
        connection = getattr(self.connections, "kept", None)
        self.connections.kept = None
        if not connection or (connection.sock and select.select([connection.sock], [], [], 0)[0]):
            connection = self.connect()
        if query:
            path += "?" + urlencode({name.replace("_", "-"): value for name, value in query.items()})
        connection.request(method, path, body.encode() if isinstance(body, str) else body, headers or {})
        reply = Reply(connection.getresponse())
        self.connections.kept = connection
        return reply

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, body=b"", **options):
        return self.request("POST", path, body, **options)

    def submit(self, type, payload=b"", **options):
        reply = self.post("/tasks", payload, type=type, **options)
        assert reply.status in (200, 202), reply
        return reply.json

    def task(self, task, **options):
        """`task` is an id or a record."""
        reply = self.get(f"/tasks/{task['id'] if isinstance(task, dict) else task}", **options)
        assert reply.status == 200, reply
        return reply.json

    def wait(self, task):
        record = self.task(task, wait=f"{PATIENCE}s")
        assert record["state"] in FINAL, record
        return record

    def run(self, type, payload=b"", **options):
        return self.wait(self.submit(type, payload, **options))

    def wait_for_state(self, task, state):
        return until(lambda: (record := self.task(task))["state"] == state and record)

    def cancel(self, task):
        reply = self.post(f"/tasks/{task['id']}/cancel")
        assert reply.status == 200, reply
        return reply.json

    def meters(self, executor="applicationTaskExecutor"):
        return self.get("/actuator/metrics").json["executors"][executor]
