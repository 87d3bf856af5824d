"""Tasks that run after failures or gather their parents' outcomes, and the results of a batch."""

import base64
import hashlib
import json

import pytest
from flow_kit import json_batch
from gate import batch, finish_batch, hold, listed, pause, resume
from harness import until
from plugin_kit import start
from terminal import command, text

pytestmark = pytest.mark.every_store


def lines_of(data):
    return [json.loads(line) for line in data.splitlines()]


def gathered(daemon, task):
    assert daemon.wait(task)["state"] == "SUCCEEDED"
    return lines_of(daemon.get(f"/tasks/{task['id']}/result").body)


def ids(*subjects):
    return ",".join(subject["id"] for subject in subjects)


def test_run_if_decides_by_how_all_parents_ended(taskd):
    daemon = taskd()
    good, bad = daemon.run("echo", "baton"), daemon.run("fail")
    good_batch = batch(daemon, "noop", "ab")
    mixed_batch = json_batch(daemon, [{"type": "noop"}, {"type": "fail"}])
    for parents, all_succeeded in [
        ([good], 1),
        ([good, good_batch], 1),
        ([bad, good], 0),
        ([mixed_batch], 0),
    ]:
        for run_if, runs in ("succeeded", all_succeeded), ("ended", True), ("failed", not all_succeeded):
            record = daemon.run("echo", after=ids(*parents), run_if=run_if)
            assert record["state"] == ("SUCCEEDED" if runs else "CANCELLED"), (run_if, record)
    assert "run-if=failed" in daemon.run("echo", after=good["id"], run_if="failed")["error"]
    assert daemon.run("echo", after=good["id"], run_if="ended")["result"] == "baton"
    assert finish_batch(daemon, batch(daemon, "noop", "abc", after=bad["id"], run_if="failed")) == {
        "SUCCEEDED": 3
    }


def test_run_if_waits_for_a_parent_that_is_retried_meanwhile(taskd):
    daemon = taskd()
    first, second = hold(daemon), hold(daemon)
    report = daemon.submit("echo", after=ids(first, second), run_if="ended", gather="true")
    daemon.cancel(first)
    daemon.wait(first)
    until(lambda: second["id"] in daemon.task(report)["reason"])
    assert daemon.post(f"/tasks/{first['id']}/retry").status == 200
    daemon.cancel(second)
    until(lambda: first["id"] in daemon.task(report).get("reason", ""))
    daemon.cancel(first)
    assert [line["state"] for line in gathered(daemon, report)] == ["CANCELLED"] * 2


def test_gathered_lines_are_in_order_and_have_only_their_members(taskd):
    daemon = taskd()
    pause(daemon)
    binary = base64.b64encode(b"\xff\x00").decode()
    work = json_batch(
        daemon,
        [
            {"payload": 'é "\n'},
            {"payloadBase64": binary},
            {"type": "fail", "payload": "why"},
            {"payload": ""},
        ],
        type="echo",
    )
    single = daemon.submit("echo", "x" * 100_000)
    report = daemon.submit("echo", after=ids(single, work), run_if="ended", gather="true")
    others = json_batch(daemon, [{"gather": True}] * 3, type="echo", after=ids(single))
    unfinished = lines_of(daemon.get(f"/batches/{work['id']}/results").body)
    assert unfinished == [{"id": id, "state": "QUEUED"} for id in work["tasks"]]
    resume(daemon)

    lines = gathered(daemon, report)
    assert lines == [
        {"id": single["id"], "state": "SUCCEEDED", "result": "x" * 100_000},
        {"id": work["tasks"][0], "state": "SUCCEEDED", "result": 'é "\n'},
        {"id": work["tasks"][1], "state": "SUCCEEDED", "resultBase64": binary},
        {"id": work["tasks"][2], "state": "FAILED", "error": daemon.task(work["tasks"][2])["error"]},
        {"id": work["tasks"][3], "state": "SUCCEEDED", "result": ""},
    ]
    assert lines_of(daemon.get(f"/tasks/{report['id']}/payload").body) == lines
    assert lines_of(daemon.get(f"/batches/{work['id']}/results").body) == lines[1:]
    assert all(gathered(daemon, {"id": id}) == lines[:1] for id in others["tasks"])

    assert lines_of(text(daemon, "results", work["id"])) == lines[1:]
    assert text(daemon, "results", work["id"], "--dir", "out") == "Saved 3 results and 1 error.\n"
    assert {file.name: file.read_bytes() for file in (daemon.folder / "out").iterdir()} == {
        work["tasks"][0]: 'é "\n'.encode(),
        work["tasks"][1]: b"\xff\x00",
        work["tasks"][2] + ".error": lines[3]["error"].encode(),
        work["tasks"][3]: b"",
    }
    assert b"no batch" in command(daemon, "results", single["id"], status=1).stderr
    printed = text(
        daemon, "submit", "echo", "--gather", "--after", work["id"], "--run-if", "failed", "--wait"
    )
    assert lines_of(printed) == lines[1:]


def test_results_are_streamed_in_pieces(taskd):
    daemon = taskd()
    payloads = [f"{n}" * (200_000 if n % 1000 == 100 else 1) for n in range(2500)]
    work = batch(daemon, "echo", payloads)
    reply = daemon.get(f"/batches/{work['id']}/results", wait="60s")
    assert reply.headers["Transfer-Encoding"] == "chunked"
    assert [(line["id"], line["result"]) for line in lines_of(reply.body)] == list(
        zip(work["tasks"], payloads)
    )
    assert (
        daemon.run("sha256", after=work["id"], gather="true")["result"]
        == hashlib.sha256(reply.body).hexdigest()
    )
    assert daemon.request("HEAD", f"/batches/{work['id']}/results").status == 200
    # A client that goes away, and one that never reads, must not keep taskd from stopping.
    for leaves in True, False:
        connection = daemon.connect()
        connection.request("GET", f"/batches/{work['id']}/results")
        response = connection.getresponse()
        if leaves:
            response.close()
            connection.close()
    assert daemon.stop() == 0


def test_retention_spares_what_a_gatherer_needs(taskd, store):
    daemon = taskd({"taskd.store.keep-at-most": 10, "taskd.executors.slow.max-size": 8})
    pause(daemon, "slow")
    work = json_batch(daemon, [{"executor": "slow", "payload": f"{n}"} for n in range(100)], type="echo")
    late = daemon.submit("echo", delay="1h")
    report = daemon.submit("echo", after=ids(work, late), run_if="ended", gather="true", delay="1ms")
    resume(daemon, "slow")
    finish_batch(daemon, work)
    unneeded = daemon.run("echo")
    finish_batch(daemon, batch(daemon, "noop", range(50)))
    until(lambda: daemon.get(f"/tasks/{unneeded['id']}").status == 404)
    assert daemon.request("DELETE", f"/tasks/{work['tasks'][5]}").status == 409
    if store != "memory":
        daemon.kill()
        daemon.start()
    daemon.reconfigure({"taskd.executors.slow.max-size": 8})
    daemon.cancel(late)
    assert [line.get("result") for line in gathered(daemon, report)] == [*map(str, range(100)), None]

    daemon.reconfigure({"taskd.store.keep-at-most": 10})
    until(lambda: len(listed(daemon)) <= 10)
    daemon.reconfigure({"taskd.store.keep-at-most": 1000})
    lines = gathered(daemon, daemon.submit("echo", after=work["id"], gather="true"))
    assert len(lines) == 100 and lines[0] == {"id": work["tasks"][0], "pruned": True}


def test_gatherer_past_the_limit_fails_without_running_and_can_be_retried(taskd):
    daemon = taskd({"taskd.limits": {"payload-size": "64KB", "result-size": "64KB"}})
    work = batch(daemon, "echo", ["x" * 30_000] * 3)
    report = daemon.run("sha256", after=work["id"], gather="true", on_failure="echo")
    assert (report["state"], report["attempts"]) == ("FAILED", [])
    assert f"GET /batches/{work['id']}/results" in report["error"]
    (page,) = until(lambda: [task for task in listed(daemon, type="echo") if "batch" not in task])
    assert json.loads(daemon.wait(page)["result"])["error"] == report["error"]

    daemon.reconfigure({"taskd.limits.payload-size": "1MB"})
    assert daemon.post(f"/tasks/{report['id']}/retry").status == 200
    results = daemon.get(f"/batches/{work['id']}/results").body
    assert daemon.wait(report)["result"] == hashlib.sha256(results).hexdigest()


def test_contradictory_options_are_refused(taskd):
    daemon = taskd()
    parent = daemon.run("noop")["id"]
    for path, body, options, cause in [
        ("/tasks", "", {"gather": "true"}, "gather needs after"),
        ("/tasks", "", {"run_if": "ended"}, "run-if needs after"),
        ("/tasks", "", {"run_if": "always", "after": parent}, "succeeded, ended, failed"),
        ("/tasks", "own", {"gather": "true", "after": parent}, "cannot have its own"),
        ("/batches", "own", {"gather": "true", "after": parent}, "cannot have its own"),
        (
            "/batches",
            '{}\n{"payload":"own"}',
            {"gather": "true", "after": parent, "format": "json"},
            "its own",
        ),
    ]:
        reply = daemon.post(path, body, type="echo", **options)
        assert reply.status == 400 and cause in reply.json["detail"], reply
    assert len(listed(daemon)) == 1


def test_a_plugin_gathers_its_children(taskd):
    daemon = start(taskd, "gatherer")
    lines = gathered(daemon, daemon.submit("fan-in"))
    assert [(line["state"], line.get("result")) for line in lines] == [("SUCCEEDED", "yes"), ("FAILED", None)]
