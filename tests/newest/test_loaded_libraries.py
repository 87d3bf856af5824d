"""Under `make test-newest-libraries`, the programs really run with the libraries that it fetched."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import BUILD, Daemon

FETCHED = Path(os.environ["LD_LIBRARY_PATH"]).resolve()


def copies_of(library, text):
    return {Path(path).resolve() for path in re.findall(rf"/\S*/{library}\.so\S*", text)}


def fetched(library):
    [link] = FETCHED.glob(f"{library}.so*")
    assert link.resolve(strict=True).is_relative_to(FETCHED.parent)
    return {link.resolve()}


@pytest.mark.parametrize("library", ["libsqlite3", "libmicrohttpd"])
def test_the_daemon_has_loaded(library, tmp_path):
    daemon = Daemon(tmp_path).start()
    try:
        assert copies_of(library, Path(f"/proc/{daemon.pid}/maps").read_text()) == fetched(library)
    finally:
        daemon.finish()


@pytest.mark.parametrize("test, library", [("test_store", "libsqlite3"), ("test_http", "libmicrohttpd")])
def test_the_unit_tests_load(test, library):
    linked = subprocess.check_output(["ldd", BUILD / "tests/unit" / test], text=True)
    assert copies_of(library, linked) == fetched(library)
