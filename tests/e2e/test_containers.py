"""The daemon in the surroundings that containers give it."""

import os
import signal
import subprocess

import pytest
from durability import sanitizer_option
from harness import PATIENCE, until
from plugin_kit import build, descendants, is_alive, result, start


def unshare(*options):
    command = ["unshare", *(["--map-root-user"] if os.getuid() else []), *options]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    return command


def test_as_pid_1_it_reaps_orphans_and_still_learns_how_hosts_end(taskd):
    wrapper = unshare("--pid", "--fork", "--mount-proc", "--kill-child")
    daemon = start(taskd, "rogue", "none", wrapper=wrapper)
    init = descendants(daemon.pid)[0]
    try:
        for _ in range(5):
            result(daemon, "script", "true & true &")
        until(lambda: all(map(is_alive, descendants(init))))
        daemon.reconfigure({})
        until(lambda: result(daemon, "pid") != "1")
        assert "status 7" in daemon.run("crash", "_exit")["error"]
        assert "SIGKILL" in daemon.run("crash", "kill-group")["error"]
        until(lambda: all(map(is_alive, descendants(init))))
    finally:
        os.kill(init, signal.SIGTERM)
    assert daemon.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"], "/proc is not mounted"),
        (["--pid", "--fork", "--kill-child"], "/proc belongs to another PID namespace"),
    ],
)
def test_without_a_proc_of_its_own_it_names_the_cause(taskd, options, cause):
    if os.environ.get("TASKD_BUILD", "").endswith("san"):
        pytest.skip("the sanitizers need /proc themselves")
    daemon = taskd(start=False, wrapper=unshare(*options))
    with pytest.raises(AssertionError, match=cause):
        daemon.start()
    assert daemon.process.returncode == 1


def test_where_close_range_is_denied_plugins_run_and_commands_name_the_cause(taskd, tmp_path):
    library = tmp_path / "no_close_range.so"
    library.write_bytes(build("../starts/no_close_range.c"))
    env = {"LD_PRELOAD": str(library), **sanitizer_option("verify_asan_link_order=0")}
    daemon = taskd({"taskd.tasks.cat": {"handler": "exec", "settings.command": ["cat"]}}, env=env)
    assert result(daemon, "echo", "a plugin") == "a plugin"
    assert "close_range" in daemon.run("cat")["error"]
