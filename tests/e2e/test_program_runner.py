"""The daemon's side of programs, with one that misbehaves and with files in the plugin folder."""

import json
import os
import signal
import subprocess

import pytest
from harness import TASKD, until
from plugin_kit import begin, descendants, is_alive, log_of, outcomes, result, start, status, threads
from program_kit import loaded, reload_plugin, unruly, verdict
from sdks import needs_node

MODES = [("forking", "worker"), ("single", "worker"), ("shared", "plugin")]
ANNOUNCE = "link.send('log', b'%d' % os.getpid())"


def serving(taskd, mode="forking", isolation="worker", config=None, **own):
    return loaded(taskd({**unruly(mode, isolation=isolation, **own), **(config or {})}), "unruly")


def do(daemon, expression="", **options):
    return json.loads(result(daemon, "do", expression, **options))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import missing_module", ["exited with status 1", "No module named 'missing_module'"]),
        ("print('last words'); os.abort()", ["SIGABRT", "last words"]),
        ("print('connecting'); time.sleep(600)", ["within 2s", "start-timeout", "connecting"]),
        ("control.send('fail', b'no licence'); time.sleep(600)", ["no licence"]),
        ("control.socket.sendall(b'Hello, world\\n')", ['"Hello, world", which is not VERB SIZE']),
        ("control.socket.sendall(b'hello 0 [1\\n')", ["not a JSON object"]),
        ("control.socket.sendall(b'x' * 2_000_000)", ["over 1MB"]),
        ("control.send('done')", ['"done" out of turn']),
        ("HELLO['protocol'] = 2", ["needs protocol 2"]),
        ("HELLO['mode'] = 'fast'", ["single, forking or shared"]),
        ("HELLO['isolation'] = 'plugin'", ["in mode forking it cannot share"]),
        ("HELLO['handlers'] = {}", ["0 handlers"]),
        ("HELLO['handlers'] = {'a b': {}}", ['"a b" must have a name']),
        ("HELLO['handlers'] = {'do': {'timout': '1s'}}", ["the handler do", "did you mean timeout?"]),
        ("HELLO['handlers'] = {'do': {'timeout': 'soon'}}", ["the handler do", "timeout", "soon"]),
        ("HELLO['handlers'] = {'do': {'executor': 'mail'}}", ["the handler do", "mail"]),
        ("HELLO['handlers'] = {'noop': {}}", ["already offered"]),
    ],
)
def test_a_program_that_does_not_start_says_why_and_harms_no_other(taskd, code, words):
    limit = "2s" if "connecting" in code else "1m"
    daemon = taskd(unruly(**{"start-timeout": limit}), start=False)
    (daemon.folder / "start").write_text(code)
    plugin = verdict(daemon.start(), "unruly")
    assert plugin["state"] == "FAILED" and all(word in plugin["error"] for word in words), plugin
    assert result(daemon, "echo", "x") == "x"
    (daemon.folder / "start").unlink()
    assert reload_plugin(daemon, "unruly").json["handlers"] == ["do"]
    assert do(daemon, "1") == 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"command": ["no-such-interpreter"]}, "cannot run no-such-interpreter: No such file"),
        ({"command": "python3 -m shop"}, "write `command` as a list"),
        ({"command": ["true"], "directory": "/no/such"}, "cannot enter /no/such"),
        ({"command": ["sh", "-c", "echo ' a, b '; exit 4"]}, "status 4\na, b"),
    ],
)
def test_a_command_that_is_no_plugin_says_why(taskd, keys, words):
    assert words in verdict(taskd({"taskd.plugins.broken": keys}), "broken")["error"]


def test_a_slow_start_delays_nothing_else(taskd):
    daemon = taskd({**unruly(), **threads(1)}, start=False)
    (daemon.folder / "start").write_text("while not Path('gate').exists(): time.sleep(0.01)")
    daemon.start()
    assert status(daemon, "unruly")["state"] == "STARTING" and result(daemon, "echo", "x") == "x"
    assert daemon.post("/tasks", type="do").status == 503
    (daemon.folder / "gate").touch()
    program = do(loaded(daemon, "unruly"), "os.getppid()")
    assert daemon.post("/tasks", type="missing").status == 404

    (daemon.folder / "gate").unlink()
    os.kill(program, signal.SIGKILL)
    until(lambda: status(daemon, "unruly")["hostRestarts"])
    task = daemon.submit("do")
    assert result(daemon, "echo", "x") == "x"
    (daemon.folder / "gate").touch()
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]


@pytest.mark.both_stores
def test_after_a_restart_tasks_wait_for_a_program_that_cannot_start(taskd):
    daemon = serving(taskd, handlers={"do": {"timeout": "7s"}})
    until(lambda: list(daemon.state_dir.glob("program-handlers/*.json")))
    daemon.stop()
    (daemon.folder / "start").write_text("sys.exit('the database is down')")
    task = daemon.start().submit("do", "run['timeoutMs']")
    assert "the database is down" in verdict(daemon, "unruly")["error"]
    assert not daemon.task(task).get("attempts")
    (daemon.folder / "start").unlink()
    record = daemon.wait(task)
    assert (outcomes(record), record["result"]) == (["SUCCEEDED"], "7000")


@pytest.mark.parametrize(("mode", "isolation"), MODES)
def test_tasks_wait_while_a_program_cannot_start_again(taskd, mode, isolation):
    daemon = serving(taskd, mode, isolation, threads(1))
    program = do(daemon, "os.getppid()" if mode == "forking" else "")
    (daemon.folder / "start").write_text("sys.exit('the database is down')")
    os.kill(program, signal.SIGKILL)
    until(lambda: status(daemon, "unruly")["hostRestarts"])
    task = daemon.submit("do")
    until(lambda: "the database is down" in status(daemon, "unruly").get("error", ""))
    (daemon.folder / "start").unlink()
    assert outcomes(daemon.wait(task)) == ["SUCCEEDED"]


@pytest.mark.parametrize(("mode", "isolation"), MODES)
def test_garbage_fails_only_its_own_task(taskd, mode, isolation):
    daemon = serving(taskd, mode, isolation, threads(1))
    for expression, words in [
        (r"raw(b'Traceback\x1b\n')", r'"Traceback\x1b", which is not VERB SIZE'),
        (r"raw(b'done -1\n')", "not VERB SIZE"),
        (r"raw(b'done 0 {\n')", "not a JSON object"),
        ("link.send('ready')", '"ready", which is unknown, out of turn'),
        ("link.send('progress', fraction='half')", "lacks a field"),
        ("link.socket.shutdown(2) or time.sleep(600)", "closed"),
        (r"raw(b'done 999999999999\nshort') or os._exit(0)", "ended" if mode == "forking" else "status 0"),
    ]:
        record = daemon.run("do", expression)
        assert outcomes(record) == ["FAILED"] and words in record["error"], record
        assert do(daemon, "1") == 1
    assert do(daemon, r"raw(b'done 1\n1done 1\n2')") == 1
    assert do(daemon, "3") == 3


def test_each_way_to_end_an_attempt(taskd):
    daemon = serving(taskd, config={"taskd.tasks.do.retry": {"max-attempts": 2, "delay": "1ms"}})
    record = daemon.run("do", r"link.send('fail', b'\xff' + b'x' * 9000, giveUp=True, exitCode=3)")
    assert len(record["attempts"]) == 1 and record["attempts"][0]["exitCode"] == 3
    assert record["error"].startswith("\ufffdxxx") and len(record["error"]) <= 8192
    assert outcomes(daemon.run("do", "link.send('fail', timedOut=True)")) == ["TIMED_OUT"] * 2
    assert (
        do(daemon, r"[raw(bytes([byte])) or time.sleep(0.001) for byte in b'done 2 {}\n42'] and None") == 42
    )


@pytest.mark.parametrize("mode", ["forking", "single"])
def test_a_workers_processes_end_with_it(taskd, mode):
    daemon = serving(taskd, mode, config={**threads(1), "taskd.tasks.do.kill-after": "1ms"})
    left = do(daemon, "link.send('done', b'%d' % leave_process(), spent=True)")
    assert not is_alive(left)
    tell = "link.send('log', b'%d' % leave_process())"
    crashed = daemon.run("do", f"{tell} or os._exit(1)")
    assert not is_alive(int(log_of(daemon, crashed)))
    stuck = daemon.wait(daemon.cancel(begin(daemon, "do", f"{tell} or time.sleep(600)")))
    assert outcomes(stuck) == ["CANCELLED"] and not is_alive(int(log_of(daemon, stuck)))
    left = do(daemon, "leave_process()")
    assert reload_plugin(daemon, "unruly").status == 200
    until(lambda: not is_alive(left))


def test_what_a_program_of_one_thread_prints_is_in_its_tasks_log(taskd):
    daemon = serving(taskd, "single")
    record = daemon.run("do", r"print('one') or link.send('log', b'two\n') or 1")
    assert log_of(daemon, record) == b"one\ntwo\n"
    assert log_of(daemon, daemon.run("do", "print('last words') or os._exit(1)")) == b"last words\n"
    assert do(daemon, "print('x' * 1_000_000) or 1") == 1


def test_the_death_of_the_parent_interrupts_its_workers(taskd):
    daemon = serving(taskd)
    task = begin(
        daemon,
        "do",
        f"{ANNOUNCE} or time.sleep(600) if run['attempt'] == 1 and not Path('gate').exists() else 1",
    )
    (daemon.folder / "gate").touch()
    os.kill(do(daemon, "os.getppid()"), signal.SIGKILL)
    assert outcomes(daemon.wait(task)) == ["INTERRUPTED", "SUCCEEDED"]


@pytest.mark.every_store
def test_requests_about_children(taskd):
    daemon = serving(taskd, config={**threads(1), "taskd.limits.payload-size": "1KB"})

    def await_child(options, wait="", payload=b"x"):
        return do(daemon, f"link.ask('await', id=link.ask('submit', {payload}, {options})['id'], {wait})")

    assert await_child("type='echo', then='noop', timeout='1m'") == {"verb": "ok", "body": "x"}
    assert await_child("type='do'", payload=b"link.send('fail', b'no')") == {
        "verb": "error",
        "code": "failed",
        "state": "FAILED",
        "body": "no",
    }
    for wait in 0, 20:
        assert await_child("type='echo', delay='1h'", f"timeoutMs={wait}")["code"] == "timeout"
    second = "link.ask('submit', type='echo', after=[link.ask('submit', b'first', type='echo')['id']])"
    assert do(daemon, f"link.ask('await', id={second}['id'])")["body"] == "first"

    for request, code, words in [
        ("'submit'", 400, "needs a type"),
        ("'submit', type='missing'", 404, "no type"),
        ("'submit', type='echo', wait='1s'", 400, 'no option "wait"'),
        ("'submit', type='echo', delay='soon'", 400, "delay=soon"),
        ("'submit', type='echo', key='a\\0b'", 400, "U+0000"),
        ("'submit', type='echo', after=run['id']", 400, "ancestor"),
        ("'submit', b'x' * 3_000_000, type='echo'", 413, "payload-size"),
        ("'await', id=run['id']", 404, "only the children"),
        ("'context', name='a', value='b\\nc=d'", 400, "control character"),
    ]:
        answer = do(daemon, f"link.ask({request})")
        assert (answer["code"], answer["status"]) == ("refused", code) and words in answer["body"], answer


def test_declared_keys_follow_the_code_and_give_way_to_the_configuration(taskd):
    declared = {"timeout": "7s", "retry.delay": "2h", "settings.a": "${kept}", "settings.b": 1.5}
    config = {"taskd.task-defaults.timeout": "1h", "taskd.executors.mail": {"core-size": 1}}
    daemon = serving(taskd, config=config, handlers={"do": declared})
    seen = "[run['timeoutMs'], run.get('settings')]"
    assert do(daemon, seen) == [7000, {"a": "${kept}", "b": "1.5"}]
    assert do(daemon, seen, timeout="9s")[0] == 9000

    own = {"taskd.tasks.do": {"timeout": "8s", "settings.b": "mine", "retry.max-delay": "1m"}}
    daemon.reconfigure({**config, **own, **unruly(handlers={"do": declared}, isolation="worker")})
    assert do(daemon, seen) == [8000, {"a": "${kept}", "b": "mine"}]

    later = unruly(handlers={"do": {"executor": "mail"}, "tick": {"fixed-rate": "10ms", "payload": "1"}})
    daemon.reconfigure({**config, **later})
    until(lambda: daemon.get("/tasks", type="tick", state="SUCCEEDED").json.get("tasks"))
    assert daemon.run("do")["executor"] == "mail" and do(daemon, seen) == [3_600_000, None]
    daemon.write_config(later)
    assert "the handler do of unruly" in daemon.post("/actuator/refresh").json["detail"]
    daemon.reconfigure({})
    until(lambda: daemon.post("/tasks", type="do").status == 404)


def test_a_watched_file_replaces_the_program(taskd, tmp_path):
    (tmp_path / "app").mkdir()
    daemon = serving(taskd, directory=str(tmp_path / "app"), watch=["REVISION"])
    for change in lambda path: path.write_text("1"), lambda path: os.utime(path, (1, 1)):
        before = do(daemon, "os.getppid()")
        change(tmp_path / "app/REVISION")
        until(lambda before=before: do(daemon, "os.getppid()") != before)


def test_code_that_taskd_cannot_see_gets_a_new_hash_at_each_start(taskd):
    daemon = serving(taskd)
    labels = [daemon.run("do")["attempts"][0]["plugin"]]
    for _ in range(2):
        assert reload_plugin(daemon, "unruly").status == 200
        labels.append(daemon.run("do")["attempts"][0]["plugin"])
    assert daemon.stop() == 0
    labels.append(loaded(daemon.start(), "unruly").run("do")["attempts"][0]["plugin"])
    assert len(set(labels)) == 4 and labels[-1] == "unruly@" + status(daemon, "unruly")["hash"][:6]


def test_a_watched_file_names_the_version_until_a_reload_that_it_does_not_explain(taskd, tmp_path):
    (tmp_path / "REVISION").write_text("1")
    first, second = (serving(taskd, watch=[str(tmp_path / "REVISION")]) for _ in range(2))
    assert status(first, "unruly")["hash"] == status(second, "unruly")["hash"]
    assert reload_plugin(first, "unruly").status == 200
    assert status(first, "unruly")["hash"] != status(second, "unruly")["hash"]


def test_a_program_is_told_its_daemons_url_unless_its_env_has_another(taskd):
    daemon = serving(taskd)
    assert do(daemon, "os.environ['TASKD_URL']") == daemon.url
    other = serving(taskd, env={"TASKD_URL": daemon.url})
    assert do(other, "os.environ['TASKD_URL']") == daemon.url


def test_a_file_in_the_plugin_folder_needs_no_configuration(taskd):
    daemon = taskd()
    source = "import taskd, helper\n@taskd.task\ndef answer():\n    return helper.BASE + {}\n"
    (daemon.plugins / "helper.py").write_text("BASE = 40\n")
    for name in "shop_tasks.py", "test_shop_tasks.py", ".shop_tasks.py":
        (daemon.plugins / name).write_text(source.format(1))
    assert result(loaded(daemon, "shop_tasks"), "answer") == "41"
    assert len(daemon.get("/actuator/plugins").json["plugins"]) == 4

    (daemon.plugins / "shop_tasks.py").write_text("def broken(:\n")
    until(lambda: "SyntaxError" in status(daemon, "shop_tasks").get("error", ""))
    assert result(daemon, "answer") == "41"
    assert "SyntaxError" in reload_plugin(daemon, "shop_tasks").json["detail"]
    (daemon.plugins / "shop_tasks.py").write_text(source.format(2))
    until(lambda: result(daemon, "answer") == "42")
    (daemon.plugins / "shop_tasks.py").unlink()
    until(lambda: not status(daemon, "shop_tasks"))
    until(lambda: daemon.post("/tasks", type="answer").status == 404)


def test_the_command_line_reloads_any_plugin_and_gives_the_verdict(taskd):
    daemon = loaded(start(taskd, "rogue", config=unruly()), "unruly")

    def reload(name):
        command = [TASKD, "reload", "--url", daemon.url, "--plugin", name]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout + done.stderr

    before = result(daemon, "pid")
    code, text = reload("rogue")
    assert code == 0 and "Reloaded rogue@" in text and result(daemon, "pid") != before
    (daemon.folder / "start").write_text("sys.exit('bad deployment')")
    code, text = reload("unruly")
    assert code == 2 and "bad deployment" in text and do(daemon, "1") == 1
    assert "no plugin" in reload("missing")[1]


def test_a_reload_that_waits_does_not_hold_up_a_stop(taskd):
    daemon = serving(taskd)
    (daemon.folder / "start").write_text("Path('starting').touch(); time.sleep(600)")
    connection = daemon.connect()
    connection.request("POST", "/actuator/plugins/unruly/reload")
    until((daemon.folder / "starting").exists)
    processes = descendants(daemon.pid)
    assert daemon.stop() == 0 and connection.getresponse().status == 503
    assert not any(map(is_alive, processes))


def test_replacements_and_kills_leave_no_descriptor(taskd):
    daemon = serving(taskd, config={**threads(1), "taskd.tasks.do.kill-after": "1ms"})

    def cycle():
        daemon.run("do", "time.sleep(600)", timeout="1ms")
        assert reload_plugin(daemon, "unruly").status == 200
        do(daemon)
        until(lambda: status(daemon, "unruly")["hosts"] == 1)

    def held():
        kinds = [os.path.realpath(fd.path) for fd in os.scandir(f"/proc/{daemon.pid}/fd")]
        return sum("pipe" in kind or "pidfd" in kind or "socket" in kind for kind in kinds)

    cycle()
    before = held()
    for _ in range(5):
        cycle()
    until(lambda: held() <= before)


@needs_node
def test_files_that_differ_only_in_their_extension_both_serve(taskd):
    daemon = taskd()
    (daemon.plugins / "shop_tasks.mjs").write_text('import { task } from "taskd"; task("first", () => 1);')
    assert result(loaded(daemon, "shop_tasks"), "first") == "1"
    (daemon.plugins / "shop_tasks.py").write_text("import taskd\n@taskd.task\ndef second(): return 2\n")
    until(lambda: status(daemon, "shop_tasks.mjs").get("handlers") == ["first"])
    assert status(daemon, "shop_tasks")["handlers"] == ["second"]
    assert (result(daemon, "first"), result(daemon, "second")) == ("1", "2")

    (daemon.plugins / "shop_tasks.py").unlink()
    until(lambda: status(daemon, "shop_tasks").get("handlers") == ["first"])
    assert not status(daemon, "shop_tasks.mjs") and result(daemon, "first") == "1"
