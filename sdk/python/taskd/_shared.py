"""One process for all tasks: a thread for each connection, and one event loop for every async handler."""

import asyncio
import itertools
import signal
import socket
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from . import _attempt
from ._attempt import Attempt, current_or_none, in_context
from ._protocol import Connection, pack
from ._worker import Outcome, Plugin, Worker, print_traceback, run_number_cell

T = TypeVar("T")


class SharedWorker(Worker):
    def __init__(self, plugin: Plugin, connection: Connection, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(plugin, connection, run_number_cell())
        self._loop = loop
        self.work_in_threads: set[Future[Any]] = set()

    def is_on_shared_loop(self) -> bool:
        return threading.current_thread() is threading.main_thread()

    def run_coroutine(self, coroutine: Coroutine[Any, Any, Outcome]) -> Outcome:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def begin(self, attempt: Attempt) -> None:
        in_context.set(attempt)

    def finish(self, attempt: Attempt) -> bool:
        # Cancelling a coroutine does not stop its to_thread. While the attempt lasts, taskd can kill that.
        if attempt._interrupted:
            wait(self.work_in_threads.copy())
        if attempt._unfinished_line:
            attempt._log(b"\n")
        return False

    def stop(self, run: int) -> None:
        self.stopped_run[0] = run
        if attempt := self.attempt:
            attempt._interrupt()


class _TrackingExecutor(ThreadPoolExecutor):
    """The loop's default executor."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future = super().submit(function, *args, **kwargs)
        if (attempt := current_or_none()) and isinstance(worker := attempt._worker, SharedWorker):
            worker.work_in_threads.add(future)
            future.add_done_callback(worker.work_in_threads.discard)
        return future


def serve_shared(plugin: Plugin, listener: socket.socket, control: Connection) -> None:
    _attempt.is_shared_process = True
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.set_default_executor(_TrackingExecutor())
    workers: dict[int, SharedWorker] = {}
    ending = threading.Event()

    def end() -> None:
        ending.set()
        loop.call_soon_threadsafe(loop.stop)

    def serve(number: int, worker: SharedWorker) -> None:
        try:
            worker.connection.send(pack(b"ready", {"worker": number}))
            worker.serve()
        finally:
            del workers[number]
            worker.connection.close()

    def accept() -> None:
        try:
            for number in itertools.count(1):
                worker = workers[number] = SharedWorker(plugin, Connection(listener.accept()[0]), loop)
                threading.Thread(
                    target=serve, args=(number, worker), name=f"taskd-{number}", daemon=True
                ).start()
        finally:
            end()

    def read_control() -> None:
        while message := control.receive():
            if message[0] == b"stop" and (worker := workers.get(message[1]["worker"])):
                worker.stop(message[1]["run"])
        end()

    loop.add_signal_handler(signal.SIGTERM, end)
    threading.Thread(target=accept, name="taskd-accept", daemon=True).start()
    threading.Thread(target=read_control, name="taskd-control", daemon=True).start()
    while not ending.is_set():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:  # From an asyncio task that one handler started.
            print_traceback(error)
