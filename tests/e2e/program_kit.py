"""Daemons with a program as a plugin."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BUILD, ROOT, until
from plugin_kit import put, result, small, status

UNRULY = ROOT / "tests/fixtures/programs/unruly.py"


@dataclass
class Program:
    name: str
    tool: str
    file: Path
    command: tuple = ()  # without one, the file goes into the plugin folder
    shares: bool = False  # one process for all tasks, unless the configuration says otherwise

    def require(self):
        if not shutil.which(self.tool) or not self.file.exists():
            pytest.skip(f"needs {self.tool} and {self.file.name}")
        if self.tool == "node" and node_version() < 20:
            pytest.skip("needs Node 20")
        return self

    def keys(self, **own):
        command = {"command": [*self.command, str(self.file)]} if self.command else {}
        return {f"taskd.plugins.{self.name}.{key}": value for key, value in {**command, **own}.items()}

    def start(self, taskd, config=None, **own):
        daemon = taskd({**self.keys(**own), **(config or {})}, start=False)
        put(daemon.plugins, "demo", small())  # the shipped one has some of the same handlers
        if not self.command:
            shutil.copy(self.file, daemon.plugins)
        return loaded(daemon.start(), self.name)


def node_version():
    return int(subprocess.check_output(["node", "--version"])[1:].split(b".")[0])


JAVA = ("java", "-Xshare:auto", "-XX:TieredStopAtLevel=1", "-jar")
PROGRAMS = {
    "example": Program("shout", "perl", ROOT / "examples/protocol/shout.pl", ("perl",)),
    "python": Program("conformance_tasks", "python3", ROOT / "sdk/python/tests/conformance_tasks.py"),
    "node": Program("conformance_tasks", "node", ROOT / "sdk/node/test/conformance_tasks.mjs", shares=True),
    "java": Program("conformance", "java", BUILD / "sdk/java/conformance.jar", JAVA, shares=True),
}


def verdict(daemon, name):
    return until(lambda: (plugin := status(daemon, name)).get("state", "STARTING") != "STARTING" and plugin)


def loaded(daemon, name):
    plugin = verdict(daemon, name)
    assert plugin["state"] == "LOADED", plugin
    return daemon


def unruly(mode="forking", handlers=None, name="unruly", **own):
    """The configuration for tests/fixtures/programs/unruly.py."""
    command = [
        sys.executable,
        "-u",
        str(UNRULY),
        mode,
        *([json.dumps(handlers).replace("$", "\\u0024")] if handlers else []),
    ]
    return {f"taskd.plugins.{name}": {"command": command, **own}}


def call(daemon, type, payload=None, **options):
    return json.loads(
        result(daemon, type, "" if payload is None else json.dumps(payload), **options) or "null"
    )


def reload_plugin(daemon, name):
    return daemon.post(f"/actuator/plugins/{name}/reload")
