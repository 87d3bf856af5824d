"""A worker with a process to itself: forked, or started for one pool thread."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import glob
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _attempt
from ._attempt import Attempt
from ._protocol import Connection, pack
from ._worker import Outcome, Plugin, Worker, run_number_cell

if TYPE_CHECKING:
    import asyncio

# One that applications have no use for.
STOP_SIGNAL = signal.SIGRTMIN + 7
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _children() -> set[str]:
    pids = set()
    for path in glob.glob("/proc/self/task/*/children"):
        with contextlib.suppress(OSError):
            pids.update(Path(path).read_text().split())
    return pids


class SoleWorker(Worker):
    may_interrupt = True

    def __init__(
        self, plugin: Plugin, connection: Connection, stopped_run: memoryview, log: Callable[[bytes], object]
    ) -> None:
        """`log` writes to the daemon's log."""
        super().__init__(plugin, connection, stopped_run)
        self.log_to_daemon = log
        self._background_threads = self._other_threads()
        self._children_of_import = _children() if has_children() else None
        self._streams = sys.stdout, sys.stderr
        _prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        signal.signal(STOP_SIGNAL, self._on_stop_signal)
        _attempt.sole_worker = self

    def _other_threads(self) -> set[threading.Thread]:
        return {thread for thread in threading.enumerate() if thread.ident != self.thread}

    def is_on_background_thread(self) -> bool:
        """One that the import or an earlier task has left running belongs to no task."""
        return bool(self._background_threads) and threading.current_thread() in self._background_threads

    def _note_background_threads(self) -> None:
        """A ThreadPoolExecutor's are left out, since they work for whichever task calls on them."""
        pooled = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
        self._background_threads = {
            it for it in self._other_threads() if it in self._background_threads or it not in pooled
        }

    def _on_stop_signal(self, *_: object) -> None:
        if attempt := self.attempt:
            attempt._interrupt()

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """It outlasts each task, since what a module keeps, such as a pool of connections, is bound to it."""
        import asyncio

        return asyncio.new_event_loop()

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Outcome]) -> Outcome:
        return self._loop.run_until_complete(coroutine)

    def finish(self, attempt: Attempt) -> bool:
        if threading.active_count() > 1:
            self._note_background_threads()
        try:
            for stream in self._streams:
                stream.flush()
        except (OSError, ValueError):
            return True
        # An exception at an arbitrary point may have left locks held, or threads at work.
        if attempt._interrupted:
            return True
        return has_children() and (
            not self._children_of_import or not _children() <= self._children_of_import
        )


def serve_single(plugin: Plugin, listener: socket.socket, control: Connection) -> None:
    stopped_run, main_thread = run_number_cell(), threading.get_ident()

    def read_control() -> None:
        while message := control.receive():
            if message[0] == b"stop":
                stopped_run[0] = message[1]["run"]
                signal.pthread_kill(main_thread, STOP_SIGNAL)

    def log(text: bytes) -> None:
        if text.strip():
            control.send(pack(b"log", None, text.rstrip()))

    signal.signal(STOP_SIGNAL, lambda *_: None)
    threading.Thread(target=read_control, name="taskd-control", daemon=True).start()
    while True:
        worker = SoleWorker(plugin, Connection(listener.accept()[0]), stopped_run, log)
        stopped_run[0] = 0
        worker.connection.send(pack(b"ready", {"worker": os.getpid()}))
        worker.serve()
        worker.connection.close()
