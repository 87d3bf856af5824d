"""Runs taskd's commands as a script does, or as a person at a terminal does."""

import contextlib
import os
import pty
import re
import select
import subprocess
import termios
import time
import unicodedata

from harness import PATIENCE, TASKD


def environment(**more):
    kept = {k: v for k, v in os.environ.items() if not k.startswith("TASKD_") and k != "NO_COLOR"}
    return {**kept, "TERM": "xterm", "PATH": f"{TASKD.parent}:{kept['PATH']}", **more}


def command(daemon, *arguments, input=b"", status=0, **env):
    run = subprocess.run(
        [TASKD, *arguments],
        cwd=daemon.folder,
        env=environment(**env),
        input=input,
        capture_output=True,
        timeout=PATIENCE,
    )
    assert run.returncode == status and b"Sanitizer" not in run.stderr, run
    return run


def text(daemon, *arguments, **options):
    return command(daemon, *arguments, **options).stdout.decode()


def uncoloured(shown):
    return re.sub(r"\x1b\[\d+m", "", shown)


def width(line):
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in line
    )


class Terminal(contextlib.AbstractContextManager):
    def __init__(self, daemon, *arguments, size=(40, 120), stdin=None, program=TASKD, **env):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, size)
        self.process = subprocess.Popen(
            [program, *arguments],
            cwd=daemon.folder,
            env=environment(**env),
            stdin=stdin or slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
        )
        os.close(slave)
        self.received = b""

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    @property
    def shown(self):
        return self.received.decode(errors="replace").replace("\r\n", "\n")

    def _read(self):
        assert select.select([self.master], [], [], PATIENCE)[0], self.shown
        with contextlib.suppress(OSError):
            self.received += (more := os.read(self.master, 65536))
            return more

    def expect(self, pattern):
        """Reads on until it appears in what comes from now on."""
        self.received = b""
        self.await_text(pattern)

    def await_text(self, pattern):
        deadline = time.monotonic() + PATIENCE
        while not re.search(pattern, uncoloured(self.shown)):
            assert self._read() and time.monotonic() < deadline, self.shown[-3000:]

    def type(self, keys):
        os.write(self.master, keys.encode())

    def finish(self, status=0):
        while self._read():
            pass
        assert self.process.wait(PATIENCE) == status, self.shown
        return self.shown


def on_terminal(daemon, *arguments, status=0, **options):
    with Terminal(daemon, *arguments, **options) as terminal:
        return terminal.finish(status)
