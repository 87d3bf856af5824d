"""The messages of docs/protocol.md, on a blocking connection."""

import json
import socket
from typing import Any

VERSION = 1
Fields = dict[str, Any]
Message = tuple[bytes, Fields, bytes]

_parse_fields = json.JSONDecoder().raw_decode


def pack(verb: bytes, fields: Fields | None = None, body: bytes = b"") -> bytes:
    if fields:
        return b"%b %d %b\n%b" % (verb, len(body), json.dumps(fields).encode(), body)
    return b"%b %d\n%b" % (verb, len(body), body)


def text_body(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


class Connection:
    def __init__(self, accepted: socket.socket, buffered: bool = True) -> None:
        """Unbuffered, it reads no further than each message, so that poll tells of the next."""
        accepted.setblocking(True)  # The application may have set a default time-out.
        self.socket, self.send = accepted, accepted.sendall
        self._reader = open(accepted.fileno(), "rb", buffering=65536 if buffered else 0, closefd=False)

    def receive(self) -> Message | None:
        """None once taskd has closed the connection."""
        try:
            line = self._reader.readline()
            if line[-1:] != b"\n":
                return None
            verb, digits, fields = line.split(b" ", 2)
            if digits == b"0" and fields == b"{}\n":  # As both answers to a new step are.
                return verb, {}, b""
            body = self._reader.read(size := int(digits))
            while len(body) < size:
                if not (more := self._reader.read(size - len(body))):
                    return None
                body += more
        except ConnectionError:
            return None
        return verb, _parse_fields(fields.decode())[0], body

    def close(self) -> None:
        self.socket.close()
