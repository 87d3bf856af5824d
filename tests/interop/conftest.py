"""Real servers on loopback, each ended by its fixture."""

import contextlib
import json
import socket
import subprocess
import urllib.error
import urllib.request

import pytest
from harness import BUILD, Daemon, until

INTEROP = BUILD / "interop"


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"

    @contextlib.contextmanager
    def running(self, command, log, ready_path):
        with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            try:
                until(lambda: process.poll() is not None or self.answers(ready_path), patience=300)
                assert process.poll() is None, log.read_text()
                yield self
            finally:
                process.kill()

    def answers(self, path):
        with contextlib.suppress(OSError):
            return self.open(path).status == 200

    def open(self, path, method="GET", body=None, headers=None):
        request = urllib.request.Request(self.url + path, body, headers or {}, method=method)
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60)
        except urllib.error.HTTPError as refusal:
            return refusal

    def json(self, path):
        return json.load(self.open(path, headers={"Accept": "application/json"}))


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """start.taskd(...), start.spring(...) and start.prometheus(...) last until the module ends."""
    with contextlib.ExitStack() as stack:

        class Starter:
            def taskd(self, config):
                daemon = Daemon(tmp_path_factory.mktemp("taskd"), config)
                stack.callback(daemon.finish)
                return daemon.start()

            def spring(self, main, properties):
                server = Server()
                properties = {"server.address": "127.0.0.1", "server.port": server.port, **properties}
                command = ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{INTEROP}/classes:{INTEROP}/jars/*"]
                command += [f"interop.{main}", *(f"--{key}={value}" for key, value in properties.items())]
                log = tmp_path_factory.mktemp(main) / "log"
                return stack.enter_context(server.running(command, log, "/actuator/health"))

            def prometheus(self, config):
                server, folder = Server(), tmp_path_factory.mktemp("prometheus")
                (folder / "config.yml").write_text(json.dumps(config))
                command = [
                    "prometheus",
                    f"--config.file={folder}/config.yml",
                    f"--storage.tsdb.path={folder}/data",
                ]
                command += [f"--web.listen-address=127.0.0.1:{server.port}"]
                return stack.enter_context(server.running(command, folder / "log", "/-/ready"))

        yield Starter()
