"""A Spring Boot application's own jar, as a plugin and as a client. Few tests, since each starts a JVM."""

import contextlib
import json
import os
import subprocess
import urllib.request
from pathlib import Path

from harness import PATIENCE, until
from postgres import free_port
from sdks import JARS, JAVA, needs_java

pytestmark = needs_java

SHOP = [*JAVA, "-jar", str(JARS / os.environ.get("SHOP_JAR", "shop.jar"))]
TRACE = "0af7651916cd43dd8448eb211c80319c"


def log_of(daemon, task):
    return daemon.get(f"/tasks/{task['id']}/log").text


def tcp_listeners(pid):
    held = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(str(descriptor.readlink()))
    rows = [
        line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()
    ]
    return [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in held]


def check_a_task(daemon):
    headers = {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01", "X-Request-Id": "r-1"}
    order = {"id": 2**63 - 1, "amounts": [1], "placedAt": "2030-01-02T10:00:00Z"}
    task = daemon.run("sendReceipt", json.dumps(order), headers=headers)
    receipt = json.loads(task["result"])
    assert (receipt["order"], receipt["placedAt"]) == (order["id"], order["placedAt"])
    assert receipt["sender"] == "the shop"
    assert {"taskId": task["id"], "traceId": TRACE, "x-request-id": "r-1"}.items() <= receipt["mdc"].items()
    assert f"sending {order['id']}" in log_of(daemon, task)
    for _ in range(10):
        assert json.loads(daemon.run("sendReceipt", '{"id": 1}')["result"])["mdc"].keys() == {
            "taskId",
            "taskType",
        }
    return receipt["pid"]


def check_bad_payloads(daemon):
    for payload, reason in {
        "hunter2": "is not JSON",
        '{"id": 1, "amounts": [hunter2]}': "is not JSON",
        '{"id": 1} "hunter2"': "does not fit",
        "": "is empty",
        "{}": "value.id should be of type long",
        '{"id": "hunter2"}': "value.id should be of type long",
        '{"id": "1"}': "value.id should be of type long",
        '{"id": 1.5}': "value.id should be of type long",
        '{"id": 9223372036854775808}': "value.id",
        '{"id": 1, "amounts": [1, 4294967296]}': "value.amounts[1] is out of range",
        '{"id": 1, "placedAt": "hunter2"}': "value.placedAt",
        '{"id": 1, "colour": "hunter2"}': "value.colour is unknown",
    }.items():
        task = daemon.run("sendReceipt", payload)
        assert reason in task["error"] and len(task["attempts"]) == 1, payload
        assert "hunter2" not in task["error"] + log_of(daemon, task)


def check_children_from_another_thread(daemon):
    parent = daemon.run("resend", "7")
    assert parent["result"] == "7" and "on another thread" in log_of(daemon, parent)
    (note,) = daemon.get("/tasks", type="note").json["tasks"]
    assert note["parent"] == parent["id"] and "resending" in log_of(daemon, note)


def place_order(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with (
        contextlib.suppress(OSError),
        opener.open(f"http://127.0.0.1:{port}/orders/17", b"", PATIENCE) as reply,
    ):
        return json.load(reply)


def test_one_jar_is_both_the_web_application_and_the_plugin(taskd, tmp_path):
    port, plugin_folder, web_folder = free_port(), tmp_path / "plugin", tmp_path / "web"
    plugin_folder.mkdir(), web_folder.mkdir()
    command = [*SHOP, f"--server.port={port}", "--server.address=127.0.0.1"]
    plugin = {"command": command, "directory": str(plugin_folder), "settings.sender": "the shop"}
    daemon = taskd({"taskd.plugins.shop": plugin, "taskd.task-defaults.retry.max-attempts": 3})
    with subprocess.Popen([*command, f"--taskd.url={daemon.url}"], cwd=web_folder) as web:
        try:
            until(lambda: "sendReceipt" in daemon.get("/types").text)
            pid = check_a_task(daemon)
            check_bad_payloads(daemon)
            check_children_from_another_thread(daemon)

            receipt = until(lambda: place_order(port))
            assert (receipt["order"], receipt["pid"], receipt["mdc"]["x-context-tenant"]) == (17, pid, "acme")
            assert "user" not in receipt["mdc"]
            until(lambda: {file.name for file in web_folder.iterdir()} == {"runner-ran", "scheduler-ran"})
            assert list(plugin_folder.iterdir()) == []
            assert tcp_listeners(web.pid) and not tcp_listeners(pid)
        finally:
            web.kill()


def test_an_application_that_cannot_start_says_why(taskd):
    daemon = taskd({"taskd.plugins.shop.command": [*SHOP, "--spring.profiles.active=mistaken"]})
    until(lambda: "remove @Async" in daemon.get("/actuator/plugins").text)
    assert daemon.run("echo")["state"] == "SUCCEEDED"
