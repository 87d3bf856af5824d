"""What is particular to handlers in Node. test_programs.py has what all SDKs share."""

import json
import os
import subprocess
import textwrap

import pytest
from harness import ROOT, until
from manual import blocks
from sdks import needs_node

pytestmark = needs_node

PRELUDE = """\
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { task, taskType } from "taskd";
task("pid", () => process.pid);
task("neighbour", async (path, { log }) => {
  log("waiting");
  while (!existsSync(path)) await sleep(5);
  console.log("neighbour's line");
  return process.pid;
});
"""


@pytest.fixture
def serve(taskd):
    def make(code, config="", waits=True):
        daemon = taskd(config, start=False)
        (daemon.plugins / "shop_tasks.mjs").write_text(PRELUDE + textwrap.dedent(code))
        daemon.start()
        until(lambda: not waits or '"pid"' in daemon.get("/types").text)
        return daemon

    return make


def log_of(daemon, task):
    return daemon.get(f"/tasks/{task['id']}/log").text


def start_neighbour(daemon, gate):
    task = daemon.submit("neighbour", json.dumps(str(gate)))
    until(lambda: "waiting" in log_of(daemon, task))
    return task


STRAYS = {
    "timer": "new Promise(() => setTimeout(() => { throw new Error('stray') }))",
    "rejection": "{ Promise.reject(new Error('stray')); return 'too soon' }",
    "rejection-while-waiting": "{ Promise.reject('stray'); return sleep(60_000, 0, { signal }) }",
    "error-event": "new Promise(() => setImmediate(() => new Emitter().emit('error', Error('stray'))))",
    "microtask": "new Promise(() => queueMicrotask(() => { throw new Error('stray') }))",
    "tick": "new Promise(() => process.nextTick(() => { throw new Error('stray') }))",
}


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_error_fails_only_its_own_task(serve, tmp_path, stray):
    code = f"""
        import Emitter from "node:events";
        task("stray", {{ killAfter: "100ms" }}, (_, {{ signal }}) => {STRAYS[stray]});"""
    daemon = serve(code)
    neighbour = start_neighbour(daemon, tmp_path / "gate")
    failed = daemon.run("stray")
    assert failed["state"] == "FAILED" and "stray" in failed["error"]
    (tmp_path / "gate").touch()
    assert [it["outcome"] for it in daemon.wait(neighbour)["attempts"]] == ["SUCCEEDED"]
    assert "stray" not in log_of(daemon, neighbour) and "neighbour's line" in log_of(daemon, neighbour)
    assert daemon.run("pid")["state"] == "SUCCEEDED"


def test_what_a_task_leaves_behind_touches_no_later_task(serve, tmp_path):
    daemon = serve(f"""
        task("litter", () => void (async () => {{
          while (!existsSync("{tmp_path}/late")) await sleep(5);
          console.log("late line");
          await taskType("pid").submit();
        }})());""")
    litter = daemon.run("litter")
    neighbour = start_neighbour(daemon, tmp_path / "gate")
    (tmp_path / "late").touch()
    until(lambda: f"Uncaught after task {litter['id']}" in daemon.log and "late line" in daemon.log)
    (tmp_path / "gate").touch()
    old_pid = daemon.wait(neighbour)["result"]
    assert "late line" not in log_of(daemon, neighbour)
    assert daemon.run("pid")["result"] != old_pid


def test_each_task_has_its_own_console(serve):
    daemon = serve("""
        task("talk", async (name) => {
          for (let line = 0; line < 3; line++, await sleep(2)) console.error("%s %d", name, line);
          await new Promise((done) => process.stdout.write("21", "hex", done));
        });""")
    tasks = {name: daemon.submit("talk", json.dumps(name)) for name in "abcdef"}
    for name, task in tasks.items():
        assert daemon.wait(task)["state"] == "SUCCEEDED"
        assert log_of(daemon, task).strip() == f"{name} 0\n{name} 1\n{name} 2\n!"


def test_a_blocked_event_loop_is_stopped(serve):
    daemon = serve('task("block", { timeout: 100, killAfter: 100 }, () => { for (;;); });')
    old_pid = daemon.run("pid")["result"]
    assert daemon.run("block")["state"] == "TIMED_OUT"
    assert daemon.run("pid")["result"] != old_pid


def test_only_work_marked_complete_succeeds_after_a_shutdowns_abort(serve):
    daemon = serve("""
        task("outlast", async (isWhole, { signal, number, log, markComplete }) => {
          log("waiting");
          if (number === 1) await new Promise((resolve) => (signal.onabort = resolve));
          if (isWhole) markComplete();
        });""")
    tasks = [daemon.submit("outlast", payload) for payload in ("true", "false")]
    until(lambda: all("waiting" in log_of(daemon, task) for task in tasks))
    daemon.finish()
    daemon.start()
    outcomes = [[it["outcome"] for it in daemon.wait(task)["attempts"]] for task in tasks]
    assert outcomes == [["SUCCEEDED"], ["INTERRUPTED", "SUCCEEDED"]]


def test_large_integers_are_carried_whole_or_refused(serve):
    daemon = serve("""
        task("same", (value) => value);
        task("kinds", (values) => values.map((it) => typeof it));
        task("rounded", { maxAttempts: 3 }, ({ id }) => ({ ids: [Number(id)] }));""")
    text = (
        '{"a":[9007199254740993,-9223372036854775808],"b":"9007199254740993 \\" 9007199254740993","c":1e+300}'
    )
    assert daemon.run("same", text)["result"] == text
    kinds = daemon.run("kinds", "[9007199254740991, 9007199254740992, 0.12345678901234567]")
    assert json.loads(kinds["result"]) == ["number", "bigint", "number"]
    rounded = daemon.run("rounded", '{"id": 9007199254740993}')
    assert "value.ids[0]" in rounded["error"] and "BigInt" in rounded["error"]
    assert len(rounded["attempts"]) == 1
    assert "too large" in daemon.run("same", "1e999")["error"]


def test_what_json_cannot_hold_is_refused_by_its_place(serve):
    values = ["NaN", "new Map()", "() => 1", "Buffer.from('a')", "new Date(NaN)", "[undefined]", "cycle"]
    daemon = serve(f"""
        const cycle = {{}};
        cycle.self = cycle;
        task("give", (index) => ({{ at: [{", ".join(values)}, new Date(0)][index], absent: undefined }}));""")
    for index in range(len(values)):
        assert "the result cannot be encoded as JSON: value.at" in daemon.run("give", str(index))["error"]
    assert daemon.run("give", str(len(values)))["result"] == '{"at":"1970-01-01T00:00:00.000Z"}'


def test_a_bad_payload_fails_for_good_without_being_quoted(serve):
    daemon = serve('task("same", { maxAttempts: 3 }, (value) => value);')
    for payload in (b"hunter2", b'{"password": hunter2}', b'"hunter2\xff"'):
        task = daemon.run("same", payload)
        assert "the payload is not JSON" in task["error"] and len(task["attempts"]) == 1
        assert "hunter2" not in task["error"] + log_of(daemon, task)


def test_a_task_can_run_after_a_batch_of_children_or_an_empty_one(serve):
    daemon = serve("""
        const same = task("same", (value) => value);
        task("follow", async (items) => {
          const batch = await same.options({ delay: 50 }).map(items);
          await (await same.options({ after: batch }).submit(0)).result();
          return batch.results({ timeout: 0 });
        });""")
    for items in "[1,2]", "[]":
        assert daemon.run("follow", items)["result"] == items


def test_a_declared_schedule_takes_any_value_as_its_payload(serve):
    daemon = serve('task("tick", { fixedRate: 100, payload: { dryRun: [1] } }, (value) => value);')
    runs = until(lambda: daemon.get("/tasks", type="tick", state="SUCCEEDED").json["tasks"])
    assert daemon.wait(runs[0])["result"] == '{"dryRun":[1]}'


def test_only_gathered_lines_come_as_a_list(serve):
    daemon = serve('task("same", (value) => value);')
    line = {"id": "05GZV84WY0000", "state": "SUCCEEDED", "result": "1"}
    assert json.loads(daemon.run("same", json.dumps(line) + "\n")["result"]) == [line]
    for own in {"id": 7, "state": "FAILED"}, {"id": "oak", "pruned": True}, line | {"type": "echo"}:
        assert json.loads(daemon.run("same", json.dumps(own) + "\n")["result"]) == own


def test_children_can_be_raced_timed_out_and_left_unawaited(serve):
    daemon = serve("""
        const nap = task("nap", (ms, { signal }) => sleep(ms, ms, { signal }));
        task("parent", async () => {
          const [slow, quick] = await Promise.all([nap.submit(600_000), nap.submit(1)]);
          const late = await slow.result({ timeout: 10 }).catch((error) => error.name);
          const first = await Promise.race([slow.result(), quick.result()]);
          nap.options({ key: "unawaited" }).submit(1);
          return [late, first];
        });""")
    assert json.loads(daemon.run("parent")["result"]) == ["WaitTimeout", 1]
    children = daemon.get("/tasks", type="nap").json["tasks"]
    assert [child.get("key") for child in children] == ["unawaited", None, None]


BROKEN = {
    "syntax": ("const = 1;", f"shop_tasks.mjs:{len(PRELUDE.splitlines()) + 1}: SyntaxError"),
    "import": ('import "nonesuch";', "Cannot find package 'nonesuch'"),
    "throw": ('throw new Error("no database");', "no database"),
    "twins": ('task("pid", () => 1);', "two tasks are named pid"),
    "nameless": ("task(() => 1);", "a task needs a name"),
    "key": ('task("odd", { maxAtempts: 3 }, () => 1);', "max-atempts"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_file_that_cannot_start_says_why(serve, fault):
    code, reason = BROKEN[fault]
    daemon = serve(code, waits=False)
    until(lambda: reason in daemon.get("/actuator/plugins").text)
    assert daemon.run("echo")["state"] == "SUCCEEDED"


def test_the_package_installs_and_serves_outside_the_checkout(taskd, tmp_path):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True, **options)

    package = run("npm", "pack", "--silent", ROOT / "sdk/node").stdout.strip()
    (tmp_path / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--offline", "--no-audit", f"./{package}")
    assert (tmp_path / "node_modules/taskd/types.d.ts").exists()
    (tmp_path / "tasks.js").write_text("""
        import { task } from "taskd";
        console.log("a greeting at the start");
        export const double = task(async function double(n) { return n * 2; });""")
    daemon = taskd(
        {
            "taskd.plugins.shop": {
                "command": ["node_modules/.bin/taskd-node", "tasks.js"],
                "directory": str(tmp_path),
            }
        }
    )
    until(lambda: '"double"' in daemon.get("/types").text)
    (tmp_path / "main.js").write_text("""
        import { configure } from "taskd";
        import { double } from "./tasks.js";
        configure({ url: process.argv[2] });
        const handle = await double.submit(2);
        console.log(await double(1), await handle.result(), await (await double.map([3, 4])).results());""")
    assert run("node", "main.js", daemon.url, timeout=60).stdout.endswith("2 4 [ 6, 8 ]\n")


def test_the_manuals_examples_run(taskd, tmp_path):
    definition, calls, workflow = blocks("docs/node.md", "js")
    daemon = taskd()
    (daemon.plugins / "mail_tasks.mjs").write_text(definition + workflow)
    until(lambda: '"send-receipt"' in daemon.get("/types").text)
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/taskd").symlink_to(ROOT / "sdk/node")
    for name, text in {
        "package.json": '{"type": "module"}',
        "tasks.js": definition,
        "main.js": calls,
    }.items():
        (tmp_path / name).write_text(text)
    environment = os.environ | {"TASKD_URL": daemon.url}
    subprocess.run(["node", "main.js"], cwd=tmp_path, env=environment, check=True, timeout=60)
    states = sorted(task["state"] for task in daemon.get("/tasks").json["tasks"])
    assert states == ["SCHEDULED", *["SUCCEEDED"] * 3]
    order = daemon.submit("fulfil", '{"id": 17}')
    daemon.post(f"/tasks/{order['id']}/signals/approved", "true")
    assert daemon.wait(order)["result"] == '{"receipt":"paid 17","sent":[{"sent":17}],"answer":true}'
