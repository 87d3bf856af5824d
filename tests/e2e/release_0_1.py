"""What release 0.1 stored, as kept in tests/fixtures/release-0.1, and ways to put it back."""

import hashlib
import json
import lzma
import subprocess
import tarfile

from harness import ROOT

FOLDER = ROOT / "tests/fixtures/release-0.1"
CONFIG = (FOLDER / "pools.yml").read_text()


def install_plugin(daemon):
    command = ["cc", "-shared", "-fPIC", FOLDER / "legacy.c", "-o", daemon.plugins / "legacy.so"]
    subprocess.run(command, check=True)


def restore_sqlite(state_dir):
    state_dir.mkdir(mode=0o700)
    with tarfile.open(FOLDER / "sqlite.tar.xz") as archive:
        for member in archive:
            (state_dir / member.name).write_bytes(archive.extractfile(member).read())


def restore_postgresql(database):
    database.sql(lzma.decompress((FOLDER / "postgresql.sql.xz").read_bytes()).decode())


def answers(store):
    """`ids` by name, the `replies` to GET by path, and the `requests` that had an idempotency key."""
    return json.loads(lzma.decompress((FOLDER / f"{store}-answers.json.xz").read_bytes()))


def summary(reply):
    """A reply as `answers` holds it."""
    if reply.status != 200:
        return reply.status
    if "json" in reply.headers["Content-Type"]:
        return reply.json
    return reply.body.decode("latin-1") if len(reply.body) < 2000 else hashlib.sha256(reply.body).hexdigest()
