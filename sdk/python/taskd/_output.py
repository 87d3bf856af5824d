"""Gets what a handler prints and logs into its task's log."""

import io
import logging
import os
import sys
from typing import Any

from . import _attempt
from ._attempt import current_or_none
from ._protocol import text_body


class _ByAttempt(io.RawIOBase):
    """Where tasks share a process, its descriptors cannot tell them apart."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """One task must not close it for all."""

    def write(self, data: Any) -> int:
        data = bytes(data)
        if attempt := current_or_none():
            attempt._log(data)
            return len(data)
        return os.write(self._descriptor, data)


class _ByThread(io.TextIOWrapper):
    """A worker's descriptors lead to its task's log, where a background thread's output does not belong."""

    def write(self, text: str) -> int:
        worker = _attempt.sole_worker
        if not (worker and worker.is_on_background_thread()):
            return super().write(text)
        worker.log_to_daemon(text_body(text))
        return len(text)


def prepare_streams(shared: bool) -> None:
    """Before the import, which may keep references to them."""
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        old = getattr(sys, name)
        old.flush()
        raw: Any = _ByAttempt(descriptor) if shared else io.FileIO(descriptor, "w", closefd=False)
        if shared:
            stream = io.TextIOWrapper(raw, write_through=True)
        else:
            stream = (
                _ByThread(raw, write_through=True) if old.write_through else _ByThread(io.BufferedWriter(raw))
            )
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


class _TaskLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (current_or_none() or record.levelno >= logging.WARNING) and not _is_printed(record):
            try:
                print(f"{self.format(record)}\n", end="", file=sys.__stderr__)
            except Exception:
                self.handleError(record)


def _is_printed(record: logging.LogRecord) -> bool:
    """Whether one of the application's own handlers has put it on standard output or error."""
    logger: logging.Logger | None = logging.getLogger(record.name)
    while logger:
        for handler in logger.handlers:
            printing = getattr(handler, "stream", None) in (sys.stdout, sys.stderr)
            if printing and record.levelno >= handler.level and handler.filter(record):
                return True
        logger = logger.parent
    return False


def capture_logging() -> None:
    """After the import, so that the application's own configuration stands."""
    root = logging.getLogger()
    if not root.handlers and root.level == logging.WARNING:
        root.setLevel(logging.INFO)
    handler = _TaskLogHandler()
    handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    root.addHandler(handler)
