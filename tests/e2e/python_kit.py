"""Serves Python tasks from a file in the plugin folder."""

import importlib.util
import json
import textwrap

from harness import until
from plugin_kit import status

PRELUDE = "import asyncio, logging, os, subprocess, sys, threading, time\nimport taskd\n"


def write_tasks(daemon, source, name="app_tasks"):
    (daemon.folder / "draft.py").write_text(PRELUDE + textwrap.dedent(source))
    return (daemon.folder / "draft.py").rename(daemon.plugins / f"{name}.py")


def await_plugin(daemon, name="app_tasks"):
    def settled():
        plugin = status(daemon, name)
        return (plugin.get("state") == "LOADED" or "error" in plugin) and plugin

    return until(settled)


def serve(taskd, source, config=None, isolation=None, **options):
    settings = {"taskd.plugins.app_tasks.isolation": isolation} if isolation else {}
    daemon = taskd(settings | (config or {}), start=False, **options)
    write_tasks(daemon, source)
    plugin = await_plugin(daemon.start())
    assert "error" not in plugin, plugin
    return daemon


def import_tasks(daemon, monkeypatch):
    """The same file as the caller's side sees it."""
    monkeypatch.setenv("TASKD_URL", daemon.url)
    spec = importlib.util.spec_from_file_location("app_tasks", daemon.plugins / "app_tasks.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def log_of(daemon, task):
    return daemon.get(f"/tasks/{task['id'] if isinstance(task, dict) else task}/log").text


def value_of(daemon, type, payload="", **options):
    record = daemon.run(type, payload if isinstance(payload, str) else json.dumps(payload), **options)
    assert record["state"] == "SUCCEEDED", record
    return json.loads(record["result"])
