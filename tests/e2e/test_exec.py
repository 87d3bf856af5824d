import os
import random
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from harness import until
from plugin_kit import is_alive
from shipped import RETRIED, assert_failed, configuration, each_isolation, part, shell

pytestmark = each_isolation

# Three processes that ignore SIGTERM: a child, a grandchild, and an orphan in a session of its own.
STUBBORN = """
trap '' TERM
echo $$ >>pids
sh -c 'sleep 300 & echo $! >>pids; wait' &
(setsid sh -c 'echo $$ >>pids; exec sleep 300' &)
until [ "$(wc -l <pids)" = 3 ]; do sleep 0.01; done
"""


@pytest.fixture
def serve(taskd, isolation):
    def start(types, limits=None, **options):
        return taskd(configuration("exec", isolation, types, limits), **options)

    return start


def recorded_processes(daemon):
    file = daemon.folder / "pids"
    until(lambda: file.exists() and file.read_text().count("\n") == 3)
    return file.read_text().split()


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def survivors(pids):
    """Zombies count."""
    return [pid for pid in pids if Path("/proc", pid).exists()]


def test_input_output_log_and_exit_status(serve):
    daemon = serve(
        {
            "tee": {"command": ["tee", "/dev/stderr"]},
            "deaf": {"command": "true"},
            "literal": {"command": ["printf", "[%s]", "a b", "", "$HOME;*", "1,2"]},
            "three": shell("echo why >&2; exit 3") | RETRIED,
            "escaped": shell(r"echo \${TASKD_TASK_TYPE}"),
            "shot": shell("kill -USR1 $$"),
        },
        {"result-size": "4MB"},
    )
    payload = random.Random(1).randbytes(3_000_000)
    task = daemon.run("tee", payload)
    assert part(daemon, task, "result") == payload
    assert len(part(daemon, task, "log")) < 70_000
    assert daemon.run("deaf", payload)["state"] == "SUCCEEDED"
    assert daemon.run("literal")["result"] == "[a b][][$HOME;*][1,2]"
    assert daemon.run("escaped")["result"] == "escaped\n"

    task = daemon.run("three")
    assert_failed(task, "exit status 3", attempts=2)
    assert b"why\n" in part(daemon, task, "log")
    assert_failed(daemon.run("shot"), "SIGUSR1")

    tasks = [daemon.submit("tee", str(number)) for number in range(40)]
    assert [daemon.wait(task)["result"] for task in tasks] == [str(number) for number in range(40)]


def test_a_payload_is_one_argument_and_never_an_option(serve):
    show = ["sh", "-c", 'printf "[%s]" "$@"; cat', "sh"]
    daemon = serve(
        {
            "show": {"command": show, "payload-as": "argument"} | RETRIED,
            "guarded": {"command": [*show, "--"], "payload-as": "argument"},
        }
    )
    assert daemon.run("show", "a b; $(id)")["result"] == "[a b; $(id)]"
    assert daemon.run("show")["result"] == "[]"
    assert daemon.run("guarded", "-n")["result"] == "[--][-n]"
    assert_failed(daemon.run("show", "--help"), "option")
    assert_failed(daemon.run("show", "a\0b"), "NUL")
    assert_failed(daemon.run("show", "a" * 200_000), "128KB")


def test_a_command_starts_clean(serve, tmp_path):
    daemon = serve(
        {
            "env": {"command": ["env"], "env": {"Mixed_Case": "a=b", "HOME": "/elsewhere"}},
            "fds": {"command": ["ls", "/proc/self/fd"]},
            "signals": {"command": ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]},
            "place": shell("pwd; ulimit -n", directory=str(tmp_path)),
        },
        env={"DAEMON_ONLY": "1"},
    )
    task = daemon.run("env")
    variables = dict(line.split("=", 1) for line in task["result"].splitlines())
    for name in ["USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR"]:
        assert variables.pop(name, None) == os.environ.get(name)
    assert variables == {
        "PATH": os.environ["PATH"],
        "HOME": "/elsewhere",
        "Mixed_Case": "a=b",
        "TASKD_TASK_ID": task["id"],
        "TASKD_TASK_TYPE": "env",
        "TASKD_TASK_ATTEMPT": "1",
    }
    assert daemon.run("fds")["result"].split() == ["0", "1", "2", "3"]  # the last is ls's own
    assert daemon.run("signals")["result"].split()[1::2] == ["0" * 16] * 2
    assert daemon.run("place")["result"].split() == [str(tmp_path), "1024"]


def test_bad_settings_are_explained_but_not_quoted(serve, tmp_path):
    script = tmp_path / "SECRET"
    script.write_text("echo no first line")
    script.chmod(0o755)
    cases = {
        "absent": ({"command": ["SECRET"]}, "not found"),
        "one-string": ({"command": "echo SECRET"}, "write a list"),
        "no-file": ({"command": ["/SECRET"]}, "No such file"),
        "no-shebang": ({"command": [str(script)]}, "#!/bin/sh"),
        "no-folder": (shell("true", directory="/SECRET"), "settings.directory"),
    }
    daemon = serve({name: keys for name, (keys, _) in cases.items()})
    for name, (_, cause) in cases.items():
        assert_failed(daemon.run(name), cause)
    assert_failed(daemon.run("exec", "echo hi"), "settings.command")
    assert "SECRET" not in daemon.log


@pytest.mark.parametrize("ending", ["CANCELLED", "TIMED_OUT", "FAILED"])
def test_no_process_outlives_its_task(serve, ending):
    script = STUBBORN + ("exit 1" if ending == "FAILED" else "wait")
    daemon = serve({"stubborn": shell(script) | {".kill-after": "600ms"}})
    task = daemon.submit("stubborn", **({"timeout": "1s"} if ending == "TIMED_OUT" else {}))
    pids = recorded_processes(daemon)
    if ending == "CANCELLED":
        daemon.cancel(task)
    assert daemon.wait(task)["state"] == ending
    assert survivors(pids) == []
    assert (b"left processes running" in part(daemon, task, "log")) == (ending == "FAILED")


def test_no_process_outlives_a_killed_daemon(serve):
    daemon = serve({"stubborn": shell(STUBBORN + "wait") | {".kill-after": "1h"}})
    daemon.submit("stubborn")
    pids = recorded_processes(daemon)
    daemon.kill()
    until(lambda: not survivors(pids))


def test_no_process_outlives_a_killed_host(serve, isolation):
    if isolation == "none":
        pytest.skip("there is no host")
    daemon = serve({"stubborn": shell(STUBBORN + "wait") | {".kill-after": "1h"}})
    task = daemon.submit("stubborn")
    pids = recorded_processes(daemon)
    os.kill(parent_of(parent_of(pids[0])), signal.SIGKILL)
    assert daemon.wait(task)["state"] == "FAILED"
    assert survivors(pids) == []


def test_a_commands_process_group_ends_with_a_killed_reaper(serve):
    daemon = serve({"rash": shell("sleep 100 & echo $! >&2; kill -9 $PPID; wait")})
    task = daemon.run("rash")
    assert task["state"] == "FAILED"
    until(lambda: not is_alive(int(part(daemon, task, "log").split()[0])))


def test_a_stopped_command_may_tidy_up_and_spares_its_neighbours(serve):
    tidy = "trap 'echo tidied >&2; exit 0' TERM; touch ready; while :; do sleep 0.01; done"
    daemon = serve({"tidy": shell(tidy), "patient": shell("until [ -e go ]; do sleep 0.01; done")})
    neighbour, task = daemon.submit("patient"), daemon.submit("tidy")
    until((daemon.folder / "ready").exists)
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED"
    assert b"tidied" in part(daemon, task, "log")
    (daemon.folder / "go").touch()
    assert [attempt["outcome"] for attempt in daemon.wait(neighbour)["attempts"]] == ["SUCCEEDED"]


def test_a_command_that_stops_its_reaper_can_still_be_cancelled(serve):
    daemon = serve({"rash": shell("kill -STOP $PPID; touch ready; sleep 300") | {".kill-after": "1h"}})
    task = daemon.submit("rash")
    until((daemon.folder / "ready").exists)
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED"


def test_a_killed_host_does_not_look_like_the_end_of_the_payload(serve):
    await_end_of_input = """
        import os, pathlib, select
        hangup = select.poll()
        hangup.register(0, 0)
        pathlib.Path("pid").write_text(str(os.getpid()))
        hangup.poll()
        open("end", "w")"""
    daemon = serve({"read": {"command": [sys.executable, "-c", textwrap.dedent(await_end_of_input)]}})
    daemon.submit("read", bytes(1_000_000))
    pid = until(lambda: (daemon.folder / "pid").exists() and (daemon.folder / "pid").read_text())
    host = parent_of(parent_of(pid))
    if host == daemon.pid:
        daemon.kill()
    else:
        os.kill(host, signal.SIGKILL)
    until(lambda: not is_alive(pid))
    assert not (daemon.folder / "end").exists()


def test_a_relative_path_entry_starts_in_the_directory(serve, tmp_path):
    (tmp_path / "app/bin").mkdir(parents=True)
    for name in ["date", "only-here"]:
        (tmp_path / "app/bin" / name).write_text("#!/bin/sh\necho ours")
        (tmp_path / "app/bin" / name).chmod(0o755)
    place = {"directory": "../app", "env": {"PATH": "bin:/usr/bin:/bin"}}
    daemon = serve({name: {"command": [name], **place} for name in ["date", "only-here", "pwd"]})
    assert [daemon.run(name)["result"] for name in ["date", "only-here"]] == ["ours\n"] * 2
    assert daemon.run("pwd")["result"] == f"{tmp_path}/app\n"


def test_the_key_and_the_context_are_variables(serve):
    daemon = serve({"env": {"command": ["env"]}})
    headers = {
        "X-Context-Request-Origin": "a=b c",
        "X-Context-Baggage": "shadowed",
        "X-Request-Id": "r1",
        "traceparent": "00-ab-cd-01",
        "tracestate": "v=1",
        "baggage": "user=7",
    }
    lines = daemon.run("env", key="customer 9", headers=headers)["result"].splitlines()
    assert {
        line for line in lines if line.startswith(("TASKD_CONTEXT", "TASKD_TASK_KEY", "TRACE", "BAG"))
    } == {
        "TASKD_TASK_KEY=customer 9",
        "TASKD_CONTEXT_REQUEST_ORIGIN=a=b c",
        "TASKD_CONTEXT_X_REQUEST_ID=r1",
        "TASKD_CONTEXT_TRACEPARENT=00-ab-cd-01",
        "TASKD_CONTEXT_TRACESTATE=v=1",
        "TASKD_CONTEXT_BAGGAGE=user=7",
        "TRACEPARENT=00-ab-cd-01",
        "TRACESTATE=v=1",
        "BAGGAGE=user=7",
    }
