"""`python -m taskd`: the plugin's start, and its choice of how to serve."""

import faulthandler
import os
import signal
import socket
import sys

from . import _attempt, _forking, _output
from ._loading import LoadError, load
from ._own_process import serve_single
from ._protocol import VERSION, Connection, pack, text_body
from ._worker import Plugin, describe, print_traceback

USAGE = """\
Only taskd can start this program. Name it in taskd's configuration:

    taskd.plugins.shop.command: [{python}, -m, taskd, shop.tasks]

or put a file whose name ends in _tasks.py into a plugin folder."""


def _take_listener() -> socket.socket:
    if not os.environ.pop("TASKD_PROTOCOL", None):
        sys.exit(USAGE.format(python=sys.executable))
    listener = socket.socket(fileno=os.dup(0))
    listener.setblocking(True)
    null = os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    return listener


def _on_terminate(number: int, _: object) -> None:
    """Exits through atexit. In a handler, though, SystemExit would only fail the task."""
    if not (_attempt.sole_worker and _attempt.sole_worker.attempt):
        sys.exit(0)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def main(targets: list[str]) -> None:
    listener = _take_listener()
    control = Connection(listener.accept()[0], buffered=False)
    if not (message := control.receive()):
        return
    start = message[1]
    shared = start.get("isolation") == "plugin"
    faulthandler.enable(2)
    _output.prepare_streams(shared)
    sockets = _forking.open_sockets()
    try:
        plugin = Plugin(load(targets, start.get("source")), start.get("settings") or {})
    except BaseException as error:
        if not isinstance(error, LoadError):
            print_traceback(error)
        sys.stdout.flush()
        reason = str(error) if isinstance(error, LoadError) else describe(error)
        control.send(pack(b"fail", None, text_body(reason)))
        os._exit(1)  # Threads of the import would hold up a plain exit.
    _output.capture_logging()
    if any(handler.is_async for handler in plugin.handlers.values()):
        import asyncio  # noqa: F401  Once, rather than in each worker.

    mode = "shared" if shared else "forking"
    if not shared and (obstacles := _forking.obstacles(sockets)):
        mode = "single"
        note = (
            f"importing left {' and '.join(obstacles)}, so forking is not safe and each worker imports for "
            "itself; to start workers faster and in less memory, create these at first use"
        )
        control.send(pack(b"log", None, text_body(note)))
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _on_terminate)
    sys.stdout.flush()
    handlers = {name: handler.keys for name, handler in plugin.handlers.items()}
    control.send(pack(b"hello", {"protocol": VERSION, "mode": mode, "handlers": handlers}))

    if mode == "forking":
        _forking.Parent(plugin, listener, control).serve()
    elif mode == "single":
        serve_single(plugin, listener, control)
    else:
        from ._shared import serve_shared

        serve_shared(plugin, listener, control)
