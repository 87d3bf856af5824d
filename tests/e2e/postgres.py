"""A private PostgreSQL server on loopback, and a proxy that can cut the way to it."""

import contextlib
import itertools
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

PASSWORD = "hush-7c1f0e"
# A statement that a failed test left running would hold its locks against the next test.
END_OTHER_SESSIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()"""


def program(name):
    """Debian keeps the server's programs off the PATH, in a folder for each version."""
    return max(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """`settings` override the defaults, which trade safety from power cuts for speed."""

    def __init__(self, standby_of=None, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="taskd-postgres-"))
        self.port = free_port()
        self.numbers = itertools.count()
        self.spare, self.lent = [], []
        self.running = False
        self.user = "postgres" if os.geteuid() == 0 else None
        (self.folder / "password").write_text(PASSWORD)
        if self.user:
            shutil.chown(self.folder, self.user)
            shutil.chown(self.folder / "password", self.user)
        if standby_of:
            self._run("pg_basebackup", "-NR", "--checkpoint=fast", "-d", standby_of.admin.url)
        else:
            self._run("initdb", "-NU", "admin", "-Apassword", "--pwfile=password", "-EUTF8", "--no-locale")
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
            **settings,
        }
        with (self.folder / "data" / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()
        self.admin = Database(self, "postgres", "admin")
        if not standby_of:
            self.admin.sql(f"SET password_encryption = md5; CREATE ROLE taskd LOGIN PASSWORD '{PASSWORD}'")

    def _run(self, name, *args):
        command = [program(name), "-D", "data", *args]
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        if not self.running:
            self._run("pg_ctl", "-l", "log", "start")
        self.running = True

    def stop(self, mode="fast"):
        if self.running:
            self._run("pg_ctl", "-m", mode, "stop")
        self.running = False

    def promote(self):
        self._run("pg_ctl", "promote")

    def set(self, name, value):
        self.admin.sql(f"ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf()")

    def close(self):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def create_database(self):
        """Owned by a role with no special rights."""
        if self.spare:
            database = self.spare.pop()
            database.sql(f"{END_OTHER_SESSIONS}; DROP SCHEMA IF EXISTS taskd CASCADE")
        else:
            database = Database(self, f"test{next(self.numbers)}")
            self.admin.sql(f"CREATE DATABASE {database.name} OWNER taskd")
        self.lent.append(database)
        return database

    def take_back(self):
        """Emptying a database is much quicker than making and removing one."""
        self.start()
        self.spare += self.lent
        self.lent = []


class Database:
    def __init__(self, server, name, role="taskd"):
        self.server, self.name, self.role = server, name, role
        self.url = self.url_through(server)

    def url_through(self, *ways):
        hosts = ",".join(f"127.0.0.1:{way.port}" for way in ways)
        return f"postgresql://{self.role}:{PASSWORD}@{hosts}/{self.name}?sslmode=disable"

    @property
    def psql(self):
        return [program("psql"), "-XAtq", "-vON_ERROR_STOP=1", self.url]

    def attempt(self, statements):
        return subprocess.run(self.psql, input=statements, capture_output=True, text=True, check=False)

    def sql(self, statements):
        done = self.attempt(statements)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()


class Proxy:
    """Passes connections on to the server until it is cut."""

    def __init__(self, server):
        self.target = ("127.0.0.1", server.port)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.lock = threading.Lock()
        self.sockets = set()
        self.is_cut = False
        self.trap = self.reply_trap = self.held = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        with self.lock:
            self.is_cut = True
            for end in self.sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def restore(self):
        self.is_cut = False

    def close(self):
        self.cut()
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def drop_at(self, marker, delivered, stay_cut=False):
        """Ends the connection that next sends `marker`: before the server sees it, or before the reply."""
        self.trap = (marker, delivered, stay_cut)

    def drop_reply_with(self, marker):
        self.reply_trap = marker

    @contextlib.contextmanager
    def holding_reply_to(self, marker):
        """The server gets what has `marker` in it, and its reply is passed on afterwards."""
        released = threading.Event()
        self.held = (marker, released)
        try:
            yield
        finally:
            released.set()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self.listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(self.target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self.lock:
                if self.is_cut:
                    return
                self.sockets |= {client, server}
            try:
                while self._pass_on(client, server):
                    pass
            finally:
                with self.lock:
                    self.sockets -= {client, server}

    def _pass_on(self, client, server):
        source = select.select([client, server], [], [])[0][0]
        data = source.recv(1 << 20)
        if source is server and self.reply_trap and self.reply_trap in data:
            self.reply_trap = None
            return False
        trap = self.trap
        if source is server or not trap or trap[0] not in data:
            (client if source is server else server).sendall(data)
            if source is client and self.held and self.held[0] in data:
                self.held[1].wait()
            return bool(data)
        self.trap = None
        _, delivered, stay_cut = trap
        if delivered:
            server.sendall(data)
            # The server says "ready, in no transaction" once it has committed.
            while (reply := server.recv(1 << 20)) and not reply.endswith(b"Z\0\0\0\5I"):
                pass
        if stay_cut:
            self.cut()
        return False
