"""The backend for Django's Tasks and the example shop, in the environment that `make test` installs."""

import contextlib
import email
import http.server
import json
import os
import shutil
import socket
import socketserver
import subprocess
import threading

import pytest
from gate import listed
from harness import PATIENCE, ROOT, TASKD, until
from python_kit import await_plugin, log_of

ENVIRONMENT = ROOT / "build-tools/django"
PYTHON = ENVIRONMENT / "bin/python"
SDK = {"PYTHONPATH": str(ROOT / "sdk/python")}
pytestmark = pytest.mark.skipif(not (ENVIRONMENT / "installed").exists(), reason="make django-environment")


def test_the_backend(tmp_path):
    project = shutil.copytree(ROOT / "tests/fixtures/django", tmp_path / "project")
    env = {"DJANGO_SETTINGS_MODULE": "settings", "DATABASE_FILE": tmp_path / "db", "TASKD_PROGRAM": TASKD}
    command = [
        PYTHON,
        "-m",
        "pytest",
        "-p",
        "taskd.testing",
        f"--basetemp={tmp_path}/inner",
        "backend_tests.py",
    ]
    subprocess.run(command, cwd=project, env=os.environ | SDK | env, check=True, timeout=PATIENCE * 4)


class Mailbox(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.received.append(
                    email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
                )
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


class Warehouse(http.server.BaseHTTPRequestHandler):
    """It is busy the first time."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.received.append((self.headers["Idempotency-Key"], body))
        self.send_response(429 if len(self.server.received) == 1 else 204)
        self.send_header("Retry-After", "0")
        self.end_headers()


@contextlib.contextmanager
def serving(handler):
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_the_shop(taskd):
    with serving(Mailbox) as mailbox, serving(Warehouse) as warehouse, contextlib.ExitStack() as cleanup:
        env = SDK | {
            "SHOP_SMTP_PORT": str(mailbox.port),
            "SHOP_WAREHOUSE_URL": f"http://127.0.0.1:{warehouse.port}",
        }
        sdk = f"--taskd.plugins.shop.env.PYTHONPATH={SDK['PYTHONPATH']}"
        daemon = taskd(args=["--config=pools.yml", sdk], env=env, start=False)
        local = shutil.ignore_patterns(".venv", "data", "media", "shop.sqlite3*")
        folder = shutil.copytree(ROOT / "examples/shop", daemon.folder, ignore=local, dirs_exist_ok=True)
        (folder / ".venv").symlink_to(ENVIRONMENT)
        assert "error" not in await_plugin(daemon.start(), "shop")

        in_shop = {"cwd": folder, "env": os.environ | env | {"TASKD_URL": daemon.url}}
        subprocess.run([PYTHON, "manage.py", "migrate", "--run-syncdb"], check=True, **in_shop)
        draw = "from PIL import Image; Image.new('RGB', (800, 600)).save('teapot.png')"
        subprocess.run([PYTHON, "-c", draw], check=True, **in_shop)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        site = subprocess.Popen([PYTHON, "manage.py", "runserver", "--noreload", address], **in_shop)
        cleanup.enter_context(site)
        cleanup.callback(site.kill)

        def curl(path, *words):
            command = ["curl", "--silent", "--noproxy", "*", *words, f"{address}/{path}"]
            return subprocess.run(command, capture_output=True, cwd=folder).stdout

        def job(created):
            daemon.wait(listed(daemon)[-1])
            return json.loads(curl(f"jobs/{json.loads(created)['job']}"))

        until(lambda: curl("jobs/none"))
        product = ["products", "-F", "name=Teapot", "-F", "stock=1", "-F"]
        assert job(curl(*product, "photo=@teapot.png")) == {"status": "SUCCESSFUL", "value": [160, 120]}
        assert (folder / "media/thumbnails/1.jpg").read_bytes().startswith(b"\xff\xd8")
        assert job(curl(*product, "photo=@manage.py"))["status"] == "FAILED"

        order = ["orders", "-d", "product=1", "-d", "email=ada@example.com"]
        assert [json.loads(curl(*order)) for _ in range(2)] == [{"order": 1}, {"error": "sold out"}]
        receipt, webhook = map(daemon.wait, listed(daemon, executor="io"))
        assert receipt["state"] == webhook["state"] == "SUCCEEDED"
        [mail] = mailbox.received
        assert mail["To"] == "ada@example.com" and "Teapot" in mail.get_payload()
        assert "sent the receipt for order 1" in log_of(daemon, receipt)
        assert warehouse.received == [(webhook["id"], {"order": 1, "product": 1})] * 2
        assert "imports for itself" not in daemon.log
