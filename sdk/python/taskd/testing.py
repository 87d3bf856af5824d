"""A pytest plugin whose fixture, `taskd_daemon`, starts throwaway daemons."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import pytest

from ._client import Client
from ._errors import Unavailable
from ._route import Record

_PLUGIN = "under-test"
_PATIENCE_S = 60
_DAEMONS_VARIABLES = ("TASKD_", "SERVER_", "SPRING_", "STATE_DIRECTORY", "RUNTIME_DIRECTORY", "NOTIFY_SOCKET")


class Daemon:
    """A real taskd on a port and a store of its own, which serves the tasks of `targets`."""

    def __init__(
        self, folder: Path, targets: tuple[str, ...], config: Mapping[str, Any], env: Mapping[str, str]
    ) -> None:
        program = os.environ.get("TASKD_PROGRAM") or shutil.which("taskd")
        if not program:
            raise FileNotFoundError("taskd is not on the PATH: install it, or name it in TASKD_PROGRAM")
        # Holding the port keeps it from others, but not from a server that also reuses addresses.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        self._reservation.bind(("127.0.0.1", 0))
        port = self._reservation.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.client = Client(self.url, patience=0)
        self._log_file = folder / "taskd.log"

        # Nothing in the environment may point it at a real store.
        inherited = {name: it for name, it in os.environ.items() if not name.startswith(_DAEMONS_VARIABLES)}
        # The plugin has the test's environment, by placeholders so that no secret is written down. It imports
        # what the test can, and its own submissions come back here.
        variables = {
            name: f"${{{name}}}" for name, it in inherited.items() if name.isidentifier() and "${" not in it
        }
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        variables |= {"PYTHONPATH": path, "TASKD_URL": self.url, **env}
        plugin = {"command": [sys.executable, "-m", "taskd", *targets], "directory": os.getcwd()}
        documents = [{f"taskd.plugins.{_PLUGIN}": plugin | {"env": variables}}, dict(config)]
        (folder / "pools.yml").write_text("\n---\n".join(json.dumps(it, default=str) for it in documents))
        with self._log_file.open("wb") as log:
            self._process = subprocess.Popen(
                [os.path.abspath(program), "serve", "--config=pools.yml", f"--server.port={port}"],
                cwd=folder,
                env=inherited,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def _get(self, target: str) -> Record:
        return self.client._remote.run(self.client._remote.get_json(target))

    def _await_plugin(self) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                plugins = self._get("/actuator/plugins")["plugins"]
            except Unavailable:
                plugins = []
            plugin: Record = next((it for it in plugins if it["name"] == _PLUGIN), {})
            if "error" in plugin:
                raise RuntimeError(f"the tasks do not load: {plugin['error']}")
            if plugin.get("state") == "LOADED":
                return
            time.sleep(0.01)
        raise RuntimeError(f"taskd did not start:\n{self.log}")

    def tasks(self, **filters: Any) -> list[Record]:
        """The records, oldest first. The filters are those of GET /tasks."""
        return self.client.tasks(limit=None, **filters)[::-1]

    def drain(self, timeout: float = _PATIENCE_S) -> list[Record]:
        """Waits until every task is final, also those that they submit, and gives all the records."""
        deadline, records = time.monotonic() + timeout, None
        # A listing takes time, so one that shows only final tasks may have missed a new one.
        while (latest := self.tasks()) != records or any("finishedAt" not in it for it in latest):
            if time.monotonic() > deadline:
                unfinished = [f"{it['type']} is {it['state']}" for it in latest if "finishedAt" not in it]
                raise TimeoutError(f"after {timeout} s, {', '.join(unfinished[:10]) or 'tasks still arrive'}")
            records = latest
            time.sleep(0.01)
        return latest

    def stop(self) -> None:
        # The second signal ends the grace period of running tasks.
        self._process.send_signal(signal.SIGINT)
        self._process.send_signal(signal.SIGTERM)
        try:
            self._process.wait(_PATIENCE_S)
        finally:
            self._process.kill()
            self._reservation.close()
            self.client.close()


class StartDaemon(Protocol):
    def __call__(
        self, *targets: str, config: Mapping[str, Any] = ..., env: Mapping[str, str] = ...
    ) -> Daemon: ...


@pytest.fixture
def taskd_daemon(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[StartDaemon]:
    """`taskd_daemon("shop.tasks")` starts a taskd that serves that module, and points TASKD_URL at it."""
    daemons: list[Daemon] = []

    def start(*targets: str, config: Mapping[str, Any] = {}, env: Mapping[str, str] = {}) -> Daemon:
        monkeypatch.delenv("TASKD_TOKEN", raising=False)
        daemons.append(daemon := Daemon(tmp_path_factory.mktemp("taskd"), targets, config, env))
        monkeypatch.setenv("TASKD_URL", daemon.url)
        daemon._await_plugin()
        return daemon

    yield start
    for daemon in daemons:
        daemon.stop()
        print(daemon.log)  # pytest shows it if the test has failed.
