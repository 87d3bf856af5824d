import signal
import subprocess

import pytest
from harness import ROOT, TASKD
from plugin_kit import build, put, sha


@pytest.fixture
def attempt(tmp_path, monkeypatch):
    # Each nested child holds a lock, and this detector can follow only 64.
    monkeypatch.setenv("TSAN_OPTIONS", "detect_deadlocks=0")
    for name in "probe", "rogue":
        put(tmp_path, name, build(f"{name}.c"))

    def run(*arguments, payload=b""):
        done = subprocess.run(
            [TASKD, "try", *arguments], input=payload, capture_output=True, cwd=tmp_path, timeout=60
        )
        return done.returncode, done.stdout.decode(), done.stderr.decode()

    return run


def test_the_result_goes_to_standard_output_and_the_log_to_standard_error(attempt):
    payload = bytes(range(256)) * 1000
    assert attempt(ROOT / "plugins/demo.so", "sha256", payload=payload) == (0, sha(payload), "")
    assert attempt("probe.so", "log", payload=b"2") == (0, "", "línea 1\nlínea 2\n")
    assert attempt("probe.so", "give-up", payload=b"no") == (1, "", "taskd: gave up: no\n")


def test_settings_context_children_and_time_outs_work_without_a_daemon(attempt):
    assert attempt("probe.so", "settings", "page-size=a=b", "words[0]=x", "env.K=v")[1] == "a=b x K=v"
    assert '"state":"hi"' in attempt("probe.so", "describe", "greeting=hi")[1]
    assert attempt("probe.so", "context", "--context", "tenant=a")[1] == "tenant=a;tenant is a"
    assert attempt("probe.so", "recurse", payload=b"3")[:2] == (0, "3 2 1 0")
    assert "64 deep" in attempt("probe.so", "recurse", payload=b"65")[2]
    assert "echo is none" in attempt("probe.so", "call", payload=b"echo x")[2]
    assert "EINTR" in attempt("probe.so", "block", "--timeout=300ms")[2]


def test_all_that_a_handler_says_of_its_attempt_is_shown(attempt):
    def error(handler, payload):
        status, _, text = attempt("probe.so", handler, payload=payload)
        assert status == 1
        return text.removeprefix("taskd: ").strip()

    assert error("retry-in", b"90000") == "failed, retry in 1m30s: busy for 90000"
    assert error("retry-in", b"-5") == "failed: busy for -5"
    assert error("retry-in", b"%d" % (2**63 - 1)).startswith("failed, retry in 3650d: ")
    assert error("time-out", b"the bank") == "timed out: no answer from the bank"
    assert error("exit-with", b"3") == "failed, exit code 3: the program failed"
    assert error("return", b"3") == "failed: the handler returned 3 without saying why"
    assert attempt("probe.so", "explain", payload=b"/")[2].startswith("taskd: waiting for the gate\n")
    assert attempt("probe.so", "key", "--key=customer-9")[1] == "customer-9"
    assert attempt("probe.so", "key")[1] == "no key"


def test_a_crash_is_left_to_the_debugger(attempt):
    assert attempt("rogue.so", "crash", payload=b"abort")[0] == -signal.SIGABRT


@pytest.mark.parametrize(
    "arguments, phrase",
    [
        (["absent.so", "x"], "No such file"),
        ([ROOT / "Makefile", "x"], "text"),
        (["probe.so", "describ"], "\ndescribe\n"),
        (["probe.so", "describe", "hello"], "standard input"),
        (["probe.so", "describe", "--timeout=5"], "--timeout"),
    ],
)
def test_bad_usage_says_what_to_do(attempt, arguments, phrase):
    status, _, error = attempt(*arguments)
    assert status == 2 and phrase in error


@pytest.mark.parametrize(
    ("handler", "settings", "cause"),
    [
        ("exec", ["command=true", "payload-as=SECRET"], "stdin or argument"),
        ("exec", ["command=true", "stdout=SECRET"], "result or log"),
        ("exec", ["command=true", "give-up-on=256"], "1 to 255"),
        ("http", ["url=file:///SECRET"], "http://"),
        ("http", ["url=http://127.0.0.1:0", "method=GET /SECRET"], "settings.method"),
        ("http", ["url=http://127.0.0.1:0", "signing-secret=SECRET!"], "base64"),
    ],
)
def test_the_shipped_handlers_refuse_bad_settings_that_no_check_has_seen(attempt, handler, settings, cause):
    status, _, log = attempt(ROOT / f"plugins/{handler}.so", handler, *settings)
    assert status == 1 and "gave up" in log and cause in log and "SECRET" not in log
