"""When a command's task ends, with which outcome, and where its output goes."""

import lzma
import os
import random
import signal

import pytest
from harness import until
from plugin_kit import exists, log_of, outcomes, put, status
from shipped import RETRIED, assert_failed, build_impatient, configuration, part, shell

GATE = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def serve(taskd):
    def start(types, limits=None, more=None, **options):
        return taskd(configuration("exec", None, types, limits) | (more or {}), **options)

    return start


def number_in(daemon, name):
    file = daemon.folder / name
    return int(until(lambda: file.exists() and file.read_text()))


def await_reason(daemon, task, text):
    record = until(lambda: text in (now := daemon.task(task)).get("reason", "") and now)
    assert record["state"] == "RUNNING"


def test_commands_and_webhooks_share_a_host(taskd):
    daemon = taskd()
    assert [status(daemon, name)["isolation"] for name in ["exec", "http"]] == ["plugin"] * 2


def test_stdout_goes_to_the_log_live_and_in_order(serve):
    script = f"for n in $(seq 100); do echo out $n; echo err $n >&2; done; {GATE}"
    daemon = serve({"chatty": shell(script, stdout="log")}, {"result-size": "100B"})
    task = daemon.submit("chatty")
    expected = "".join(f"out {n}\nerr {n}\n" for n in range(1, 101)).encode()
    until(lambda: expected in log_of(daemon, task))
    (daemon.folder / "go").touch()
    record = daemon.wait(task)
    assert (record["state"], record.get("result", "")) == ("SUCCEEDED", "")


def test_the_end_of_the_output_is_logged_unless_the_attempt_succeeds(serve):
    daemon = serve(
        {
            "good": shell("echo fine"),
            "bad": shell("printf oops >&2; echo row 7 is bad; exit 1"),
            "long": shell("echo cause >&2; seq 100000; kill -KILL $$"),
            "slow": shell("trap 'echo tidied; exit' TERM; echo so far; touch ready; sleep 300 & wait"),
            "deaf": shell("trap '' TERM; echo so far; sleep 300")
            | {".timeout": "1s", ".kill-after": "200ms"},
        }
    )
    assert log_of(daemon, daemon.run("good")) == b""
    assert log_of(daemon, daemon.run("bad")) == b"oops\nexec: standard output:\nrow 7 is bad\n"
    log = log_of(daemon, daemon.run("long"))
    assert log.startswith(b"cause\nexec: the end of standard output:\n") and log.endswith(
        b"\n99999\n100000\n"
    )

    task = daemon.submit("slow")
    until((daemon.folder / "ready").exists)
    daemon.cancel(task)
    log = log_of(daemon, daemon.wait(task))
    assert (log.count(b"so far\n"), log.count(b"tidied\n")) == (1, 1)
    task = daemon.run("deaf")
    assert task["state"] == "TIMED_OUT" and b"so far\n" in log_of(daemon, task)


@pytest.mark.every_store
def test_exit_codes_are_recorded_and_some_are_never_retried(serve):
    daemon = serve({"exit": shell('eval "$(cat)"') | {"give-up-on": [2, 64]} | RETRIED})
    for script, codes in [
        ("exit 0", [0]),
        ("exit 1", [1, 1]),
        ("exit 2", [2]),
        ("exit 64", [64]),
        ("kill -INT $$", [None, None]),
    ]:
        assert [attempt.get("exitCode") for attempt in daemon.run("exit", script)["attempts"]] == codes


def test_output_past_the_limit_does_not_stop_the_command(serve):
    daemon = serve(
        {
            "exact": {"command": ["head", "-c", "1024", "/dev/zero"]},
            "over": {"command": ["head", "-c", "1025", "/dev/zero"]},
            "flood": shell("seq 1000000 && touch done") | RETRIED,
            "endless": shell("while seq 1000; do sleep 0.01; done") | {".timeout": "500ms"},
        },
        {"result-size": "1KB"},
    )
    assert part(daemon, daemon.run("exact"), "result") == bytes(1024)
    assert_failed(daemon.run("over"), "stdout: log")
    task = daemon.run("flood")
    assert_failed(task, "stdout: log")
    assert (daemon.folder / "done").exists() and log_of(daemon, task).endswith(b"\n1000000\n")
    assert daemon.run("endless")["state"] == "TIMED_OUT"


def test_a_task_lasts_until_its_background_processes_have_ended(serve):
    compress = "import lzma, sys; sys.stdout.buffer.write(lzma.compress(sys.stdin.buffer.read()))"
    daemon = serve(
        {
            "archive": {
                "command": [
                    "bash",
                    "-c",
                    f'tee >(exec >a.xz; {GATE}; python3 -c "$0"; echo late >&2) | wc -c',
                    compress,
                ]
            },
            "several": shell("for n in 1 2 3 4 5 6; do sleep 300 & done"),
            "unlucky": shell("(while kill -0 $$; do sleep 0.01; done 2>&-; exit 3) &"),
        }
    )
    payload = random.Random(1).randbytes(30_000)
    task = daemon.submit("archive", payload)
    await_reason(daemon, task, "background processes: bash (pid ")
    (daemon.folder / "go").touch()
    record = daemon.wait(task)
    assert (record["result"], record.get("reason"), log_of(daemon, task)) == ("30000\n", None, b"late\n")
    assert lzma.decompress((daemon.folder / "a.xz").read_bytes()) == payload

    task = daemon.submit("several")
    await_reason(daemon, task, ") and 2 more")
    daemon.cancel(task)
    assert daemon.wait(task)["state"] == "CANCELLED"
    assert b"a background process failed with exit status 3" in log_of(daemon, daemon.run("unlucky"))


def test_daemons_are_ended_at_once_even_beside_a_background_process(serve):
    daemonize = """setsid sh -c "trap '' TERM; echo \\$\\$ >$1; exec sleep 300" &"""
    script = f"""start() {{ {daemonize} }}
        start early; until [ -s early ]; do sleep 0.01; done
        (until [ -e more ]; do sleep 0.01; done; start late; {GATE}; echo whole) &"""
    daemon = serve({"mixed": shell(script) | {".kill-after": "1s"}})
    task = daemon.submit("mixed")
    until(lambda: not exists(number_in(daemon, "early")))
    (daemon.folder / "more").touch()
    until(lambda: not exists(number_in(daemon, "late")))
    (daemon.folder / "go").touch()
    assert daemon.wait(task)["result"] == "whole\n"
    assert b"left processes running" in log_of(daemon, task)


def test_background_processes_and_floods_have_the_timeout_or_an_hour(serve, tmp_path):
    lingering = shell("sleep 300 & echo $! >pid")
    daemon = serve(
        {
            "plain": lingering,
            "timed": lingering | {".timeout": "500ms"},
            "patient": shell("sleep 0.5 &") | {".timeout": "1h"},
            "slow": shell("sleep 0.5"),
            "endless": {"command": ["yes"]} | RETRIED,
        },
        {"result-size": "1KB"},
        start=False,
    )
    put(daemon.plugins, "exec", build_impatient("exec", tmp_path, "WAIT_MAX_MS 3600000", 200))
    daemon.start()
    for name in ["plain", "timed"]:
        task = daemon.run(name)
        assert task["state"] == "TIMED_OUT" and not exists(number_in(daemon, "pid"))
        assert b"stopped before they had finished: sleep (pid " in log_of(daemon, task)
    assert [daemon.run(name)["state"] for name in ["patient", "slow"]] == ["SUCCEEDED"] * 2
    assert_failed(daemon.run("endless"), "stdout: log")


def test_a_killed_reaper_is_no_success_for_a_command_that_has_exited(serve):
    daemon = serve({"lingering": shell("sleep 300 & echo $! >pid; echo $PPID >reaper")})
    task = daemon.submit("lingering")
    await_reason(daemon, task, "sleep")
    os.kill(number_in(daemon, "reaper"), signal.SIGKILL)
    assert_failed(daemon.wait(task), "was killed")
    until(lambda: not exists(number_in(daemon, "pid")))


@pytest.mark.both_stores
@pytest.mark.parametrize(
    "work", ["trap 'exit 0' TERM; echo $$ >ready; sleep 300 & wait", "sleep 300 & echo $$ >ready"]
)
def test_work_that_a_shutdown_cuts_short_is_repeated_despite_exit_0(serve, work):
    grace = {"spring.task.execution.shutdown.await-termination-period": "1ms"}
    daemon = serve({"work": shell(f"[ -e ready ] && echo whole && exit; {work}")}, more=grace)
    task = daemon.submit("work")
    number_in(daemon, "ready")
    daemon.stop()
    record = daemon.start().wait(task)
    assert (outcomes(record), record["result"]) == (["INTERRUPTED", "SUCCEEDED"], "whole\n")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to run a command as another user")
@pytest.mark.parametrize("has_neighbour", [False, True])
def test_a_command_that_cannot_be_killed_keeps_its_task_running_and_spares_its_neighbour(
    serve, has_neighbour
):
    foreign = shell("echo $$ >pid; exec setpriv --reuid nobody sh -c 'echo started >&2; exec sleep 100'")
    daemon = serve(
        {
            "foreign": foreign | {".kill-after": "100ms"},
            "neighbour": shell(f"echo $$ >>starts; {GATE}"),
            "quick": shell(":"),
        },
        wrapper=["setpriv", "--bounding-set=-kill"],
    )
    if has_neighbour:
        neighbour = daemon.submit("neighbour")
        number_in(daemon, "starts")
    task = daemon.submit("foreign")
    until(lambda: b"started" in log_of(daemon, task))
    pid = number_in(daemon, "pid")
    try:
        daemon.cancel(task)
        until(lambda: "kill" in daemon.task(task).get("reason", ""))
        if has_neighbour:
            await_reason(daemon, task, f"sleep (pid {pid})")
        assert daemon.run("quick")["state"] == "SUCCEEDED"
        (daemon.folder / "go").touch()
        if has_neighbour:
            assert outcomes(daemon.wait(neighbour)) == ["SUCCEEDED"]
        assert daemon.task(task, wait="300ms")["state"] == "RUNNING"
    finally:
        os.kill(pid, signal.SIGKILL)
    assert daemon.wait(task)["state"] == "CANCELLED"
