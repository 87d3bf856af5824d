"""HTTP/1.1 exchanges on kept connections. http.client needs several times the CPU, and cannot be awaited."""

from __future__ import annotations

import contextlib
import os
import re
import select
import socket
import weakref
from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, NamedTuple, cast
from urllib.parse import urlsplit

if TYPE_CHECKING:
    import asyncio
    import ssl

_CONNECT_TIMEOUT_S = 5
_READ_SIZE = 65536
_IDLE_MAX = 64
_STATUS = re.compile(rb"HTTP/1\.([01]) (\d\d\d)")
_LENGTH = re.compile(rb"\r\ncontent-length:\s*(\d+)")


class Reply(NamedTuple):
    status: int
    head: bytes  # in lower case
    body: bytes

    def header(self, name: bytes) -> bytes:
        return self.head.partition(b"\r\n%b:" % name)[2].partition(b"\r\n")[0].strip()


class Lost(NamedTuple):
    """No answer came. `sent` says whether the whole request may have arrived."""

    cause: Exception
    sent: bool


def _more(data: bytearray) -> Generator[None, bytes, None]:
    if not (received := (yield)):
        raise ConnectionError("the connection was closed before the answer had come")
    data += received


def _parse() -> Generator[None, bytes, tuple[Reply, bool]]:
    """Is sent what arrives, and b"" at the end. Also gives whether the connection can be used again."""
    data = bytearray()
    while (end := data.find(b"\r\n\r\n")) < 0:
        yield from _more(data)
    if not (start := _STATUS.match(data)):
        raise ConnectionError("the answer is not HTTP")
    status, head = int(start[2]), bytes(data[:end]).lower()
    reusable = start[1] == b"1" and b"\r\nconnection: close" not in head
    del data[: end + 4]
    if length := _LENGTH.search(head):
        while len(data) < int(length[1]):
            yield from _more(data)
    elif b"\r\ntransfer-encoding:" in head:
        data = yield from _unchunk(data)
    elif status != 204:
        reusable = False
        while received := (yield):
            data += received
    return Reply(status, head, bytes(data)), reusable


def _unchunk(data: bytearray) -> Generator[None, bytes, bytearray]:
    body = bytearray()
    while True:
        while (end := data.find(b"\r\n")) < 0:
            yield from _more(data)
        if not (digits := re.match(rb"[0-9a-fA-F]+", data)):
            raise ConnectionError("the answer has a broken chunk")
        if not (size := int(digits[0], 16)):
            while b"\r\n\r\n" not in data:
                yield from _more(data)
            return body
        while len(data) < end + size + 4:
            yield from _more(data)
        body += data[end + 2 : end + 2 + size]
        del data[: end + size + 4]


def _is_stale(descriptor: int) -> bool:
    """An idle connection that can be read has been closed by the other side."""
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


class Connections:
    """The idle connections to one address, for any number of threads and event loops."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
            raise ValueError("taskd's URL must be like http://localhost:8080, with no user or password")
        self.host_header, self.base_path = parts.netloc, parts.path.rstrip("/")
        self._address = (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        self._tls = _tls_context() if parts.scheme == "https" else None
        self._idle: list[socket.socket] = []
        self._streams: dict[asyncio.AbstractEventLoop, _IdleStreams] = {}
        _all_connections.add(self)
        weakref.finalize(self, _close_sockets, self._idle)

    def close(self) -> None:
        _close_sockets(self._idle)

    async def aclose(self) -> None:
        import asyncio

        if streams := self._streams.get(asyncio.get_running_loop()):
            await streams.closer.aclose()

    def is_fatal(self, cause: Exception) -> bool:
        """Waiting does not mend a certificate."""
        if not self._tls:
            return False
        import ssl

        return isinstance(cause, ssl.SSLCertVerificationError)

    def _take(self) -> socket.socket:
        while self._idle:
            try:
                connection = self._idle.pop()
            except IndexError:  # Another thread took the last.
                break
            if not _is_stale(connection.fileno()):
                return connection
            connection.close()
        connection = socket.create_connection(self._address, _CONNECT_TIMEOUT_S)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return (
            self._tls.wrap_socket(connection, server_hostname=self._address[0]) if self._tls else connection
        )

    def exchange(self, request: bytes, timeout: float) -> Reply | Lost:
        try:
            connection = self._take()
        except OSError as error:
            return Lost(error, sent=False)
        reusable, sent = False, True
        try:
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            try:
                connection.sendall(request)
            except ConnectionError:  # A refusal may have come before the body was read.
                sent = False
            parser = _parse()
            next(parser)
            while True:
                parser.send(connection.recv(_READ_SIZE))
        except StopIteration as end:
            reply, reusable = end.value
            return cast(Reply, reply)
        except OSError as error:
            return Lost(error, sent)
        finally:
            if reusable and sent and len(self._idle) < _IDLE_MAX:
                self._idle.append(connection)
            else:
                connection.close()

    async def aexchange(self, request: bytes, timeout: float) -> Reply | Lost:
        import asyncio

        loop = asyncio.get_running_loop()
        if loop not in self._streams:
            await anext(_IdleStreams(self._streams, loop).closer)
        idle = self._streams[loop].idle
        while idle and (idle[-1][1].is_closing() or _is_stale(idle[-1][1].get_extra_info("socket").fileno())):
            idle.pop()[1].transport.abort()
        try:
            reader, writer = idle.pop() if idle else await self._open_stream()
        except (OSError, asyncio.TimeoutError) as error:
            return Lost(error, sent=False)
        reusable = False
        # Failing the reader, unlike wait_for, costs no task.
        timer = loop.call_later(timeout, reader.set_exception, TimeoutError("timed out"))
        try:
            writer.write(request)
            parser = _parse()
            next(parser)
            while True:
                parser.send(await reader.read(_READ_SIZE))
        except StopIteration as end:
            reply, reusable = end.value
            return cast(Reply, reply)
        except OSError as error:
            return Lost(error, sent=True)
        finally:
            timer.cancel()
            if reusable and len(idle) < _IDLE_MAX and not writer.transport.get_write_buffer_size():
                idle.append((reader, writer))
            else:
                writer.transport.abort()

    async def _open_stream(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        import asyncio

        opening = asyncio.open_connection(*self._address, ssl=self._tls)
        return await asyncio.wait_for(opening, _CONNECT_TIMEOUT_S)


class _IdleStreams:
    """One loop's. The only notice of a loop's end is that it closes its unfinished generators."""

    def __init__(
        self, owner: dict[asyncio.AbstractEventLoop, _IdleStreams], loop: asyncio.AbstractEventLoop
    ) -> None:
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.closer = self._until_closed(owner, loop)
        owner[loop] = self

    async def _until_closed(
        self, owner: dict[asyncio.AbstractEventLoop, _IdleStreams], loop: asyncio.AbstractEventLoop
    ) -> AsyncGenerator[None, None]:
        try:
            yield
        finally:
            owner.pop(loop, None)
            while self.idle:
                self.idle.pop()[1].transport.abort()


def _tls_context() -> ssl.SSLContext:
    import ssl

    return ssl.create_default_context(cafile=os.environ.get("CURL_CA_BUNDLE") or None)


def _close_sockets(sockets: list[socket.socket]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            sockets.pop().close()


def close_idle_connections() -> None:
    for connections in _all_connections:
        connections.close()


_all_connections: weakref.WeakSet[Connections] = weakref.WeakSet()
# Two processes on one connection would read each other's answers.
os.register_at_fork(after_in_child=close_idle_connections)
