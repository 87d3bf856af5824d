"""HTTP by hand, for clients that are slow, rude or someone else."""

import contextlib
import http.client
import os
import socket
from urllib.parse import urlsplit

import pytest
from harness import PATIENCE, Reply

NOBODY = 65534


def dial(daemon, uid=None):
    """A connection that the kernel counts as `uid`'s."""
    if uid is not None and os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    with contextlib.ExitStack() as stack:
        if uid is not None:
            os.seteuid(uid)
            stack.callback(os.seteuid, 0)
        connection = socket.socket()
    connection.settimeout(PATIENCE)
    connection.connect(("127.0.0.1", urlsplit(daemon.url).port))
    return connection


def head(method, path, headers=None):
    lines = [f"{name}: {value}\r\n" for name, value in {"Host": "localhost", **(headers or {})}.items()]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode("latin-1")


def begin(daemon, data, uid=None):
    connection = dial(daemon, uid)
    connection.sendall(data)
    return connection


def receive(connection, method=None):
    response = http.client.HTTPResponse(connection, method=method)
    response.begin()
    return Reply(response)


def exchange(daemon, method, path, headers=None, uid=None):
    with begin(daemon, head(method, path, headers), uid) as connection:
        return receive(connection, method)


def problem(reply, status):
    """Checks that the reply is a problem with that status, and returns its detail."""
    assert reply.status == status, reply
    assert reply.headers["Content-Type"] == "application/problem+json"
    assert reply.json["status"] == status
    return reply.json["detail"]
