"""For tests that act as the daemon's owner."""

import os
import subprocess

from harness import TASKD, until


def run_taskd(*arguments, cwd=None, env=None, program=TASKD):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TASKD_")}
    return subprocess.run(
        [program, *arguments],
        cwd=cwd,
        env={**inherited, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )


def failed_start(daemon, *arguments):
    return run_taskd("serve", *(arguments or ["--server.port=0"]), cwd=daemon.folder)


def pool(core_size):
    return f"spring:\n  task:\n    execution:\n      pool:\n        core-size: {core_size}\n"


def core_size(daemon):
    return daemon.get("/actuator/metrics/executor.pool.core").json["measurements"][0]["value"]


def await_core_size(daemon, size):
    until(lambda: core_size(daemon) == size)


def config_health(daemon):
    return daemon.get("/actuator/health").json["components"]["config"].get("details", {})
