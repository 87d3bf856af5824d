"""Local users' groups come from a name service that hangs."""

import os
import select
import socket

import pytest
from durability import sanitizer_option
from harness import until
from plugin_kit import build
from wire import NOBODY, begin, exchange, head, problem, receive


@pytest.fixture
def gate(tmp_path):
    """A look-up lasts until this pipe has been opened and closed."""
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


@pytest.fixture
def serve(taskd, tmp_path, gate):
    (tmp_path / "slow.so").write_bytes(build("../groups/slow.c"))
    env = {"LD_PRELOAD": str(tmp_path / "slow.so"), "GROUPS_GATE": str(gate)}
    return lambda config="": taskd(config, env=env | sanitizer_option("verify_asan_link_order=0"))


def test_a_look_up_holds_up_only_its_own_user_whose_connections_share_it(serve, gate):
    daemon = serve()
    waiting = [begin(daemon, head("POST", "/tasks?type=noop&delay=1h"), NOBODY) for _ in range(10)]
    waiting[0].shutdown(socket.SHUT_WR)
    with gate.open("w"):
        assert exchange(daemon, "GET", "/tasks").json["tasks"] == []
        assert not select.select(waiting, [], [], 0)[0]
    for connection in waiting:
        with connection:
            assert receive(connection).status == 202


def test_a_look_up_that_hangs_grants_nothing_until_it_ends_and_does_not_hold_up_a_stop(serve, gate):
    daemon = serve()
    with begin(daemon, head("GET", "/tasks"), NOBODY) as connection:
        problem(receive(connection), 401)
        assert f"groups of uid {NOBODY}" in daemon.log
        assert exchange(daemon, "GET", "/actuator/health", uid=NOBODY).status == 200
        gate.write_text("")
        until(lambda: connection.sendall(head("GET", "/tasks")) or receive(connection).status == 200)
    with begin(daemon, head("GET", "/tasks"), NOBODY), gate.open("w"):
        assert daemon.stop() == 0


def test_without_trust_in_local_users_nothing_is_looked_up(serve):
    daemon = serve("taskd.security.trust-local: false")
    assert exchange(daemon, "GET", "/actuator/health", uid=NOBODY).status == 200
    assert "groups of uid" not in daemon.log
