"""The parent that has imported the application, and forks a worker for each connection."""

import contextlib
import functools
import gc
import mmap
import os
import select
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

from ._http import close_idle_connections
from ._own_process import STOP_SIGNAL, SoleWorker, has_children
from ._protocol import Connection, pack
from ._worker import Plugin, print_traceback, run_number_cell


def open_sockets() -> set[int]:
    found = set()
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):
                found.add(int(name))
    return found


def _peer_of(descriptor: int) -> str | None:
    # Wrapping a socket makes it non-blocking, if the application has set a default time-out.
    was_blocking = os.get_blocking(descriptor)
    try:
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            peer = copy.getpeername()
    except OSError:
        return None
    finally:
        os.set_blocking(descriptor, was_blocking)
    return f"{peer[0]}:{peer[1]}" if isinstance(peer, tuple) else str(peer or "a socket pair")


def _other_threads() -> list[str]:
    """Native ones too. A thread that has just been joined takes a moment to leave the kernel's list."""
    for _ in range(10):
        names = {str(thread.native_id): thread.name for thread in threading.enumerate()}
        others = set(os.listdir("/proc/self/task")) - {str(threading.get_native_id())}
        if not others or others & names.keys():
            break
        time.sleep(0.005)
    return sorted({names.get(thread, "a library's own") for thread in others})


def _has_sqlite_connection() -> bool:
    if sqlite3 := sys.modules.get("sqlite3"):
        for thing in gc.get_objects():
            if issubclass(type(thing), sqlite3.Connection):
                with contextlib.suppress(sqlite3.Error):  # It is closed.
                    return bool(thing.total_changes >= 0)
    return False


def obstacles(sockets_before: set[int]) -> list[str]:
    """What the import has left that a fork would lose, or that forks would garble by sharing."""
    close_idle_connections()
    gc.collect()
    found = [f"a thread ({name})" for name in _other_threads()]
    peers = {_peer_of(descriptor) for descriptor in open_sockets() - sockets_before}
    found += sorted(f"a connected socket ({peer})" for peer in peers if peer)
    return found + ["an SQLite connection"] * _has_sqlite_connection() + ["a child process"] * has_children()


class Parent:
    def __init__(self, plugin: Plugin, listener: socket.socket, control: Connection) -> None:
        self._plugin, self._listener, self._control = plugin, listener, control
        # For each worker's process id, memory that the two share.
        self._stopped_runs: dict[int, memoryview] = {}
        self._wake_reader, self._wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def serve(self) -> None:
        self._on_child_signal = signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._wake_writer, warn_on_full_buffer=False)
        # A worker inherits this, and so outlives a stop that comes before it has its own handler.
        signal.signal(STOP_SIGNAL, lambda *_: None)
        # The collector would otherwise write to every object, and so copy the pages that workers share.
        gc.freeze()
        poll = select.poll()
        for source in (self._listener, self._control.socket, self._wake_reader):
            poll.register(source, select.POLLIN)
        while True:
            for descriptor, _ in poll.poll():
                if descriptor == self._wake_reader:
                    self._reap()
                elif descriptor == self._listener.fileno():
                    self._fork()
                elif not self._read_control():
                    return

    def _read_control(self) -> bool:
        if not (message := self._control.receive()):
            return False
        verb, fields, _ = message
        if verb == b"stop" and fields["worker"] in self._stopped_runs:
            self._stopped_runs[fields["worker"]][0] = fields["run"]
            os.kill(fields["worker"], STOP_SIGNAL)
        return True

    def _reap(self) -> None:
        os.read(self._wake_reader, 4096)
        with contextlib.suppress(ChildProcessError, ConnectionError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                self._stopped_runs.pop(pid, None)
                cause = {"signal": -code} if code < 0 else {"status": code}
                self._control.send(pack(b"exited", {"worker": pid, **cause}))

    def _fork(self) -> None:
        with self._listener.accept()[0] as accepted:
            sys.stdout.flush()
            sys.stderr.flush()
            try:
                stopped_run = run_number_cell(mmap.mmap(-1, 8))
                pid = os.fork()
            except OSError as error:  # The other workers go on, and taskd asks again.
                self._control.send(pack(b"log", None, f"cannot fork a worker: {error}".encode()))
                return
            if not pid:
                self._become_worker(accepted, stopped_run)
            self._stopped_runs[pid] = stopped_run

    def _become_worker(self, accepted: socket.socket, stopped_run: memoryview) -> NoReturn:
        status = 1
        try:
            self._drop_parents_things()
            log = functools.partial(os.write, os.dup(2))
            output, inlet = os.pipe()
            os.dup2(inlet, 1)
            os.dup2(inlet, 2)
            worker = SoleWorker(self._plugin, Connection(accepted), stopped_run, log)
            socket.send_fds(accepted, [pack(b"ready", {"worker": os.getpid()})], [output])
            os.close(output)
            os.close(inlet)
            worker.serve()
            status = 0
        except BaseException as error:
            print_traceback(error)
        finally:
            os._exit(status)

    def _drop_parents_things(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, self._on_child_signal)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.close(self._wake_reader)
        os.close(self._wake_writer)
        self._listener.close()
        self._control.close()
        self._stopped_runs.clear()
        # Python's own generator is seeded anew at a fork. With NumPy's, all workers would draw the same.
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed()
