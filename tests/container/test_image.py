"""Follows the Dockerfile and the manual's Python image in fresh roots, and runs taskd as PID 1. Needs root.

No container engine takes part, so its own defaults, such as its seccomp profile, are not tried.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, until
from manual import blocks

ENTER = Path(__file__).with_name("enter.sh")
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TOKEN = ["TASKD_SECURITY_TOKENS_ADMIN_SECRET=" + "5" * 64, "TASKD_SECURITY_TOKENS_ADMIN_ROLE=admin"]
OUTSIDE = "192.0.2.1"  # Given to the container's own loopback device, in its own network namespace.


@dataclass
class Image:
    root: Path
    user: str = "0:0"
    folder: str = "/"
    env: tuple = (PATH,)
    commands: dict = field(default_factory=dict)

    def path(self, inside):
        return self.root / os.path.join(self.folder, inside).lstrip("/")

    def enter(self, *command):
        namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        return [*namespaces, ENTER, self.root, self.user, self.folder, *self.env, *command]


def copy(words, context, images, image):
    if words[0].startswith("--from="):
        context = images[words.pop(0).split("=")[1]].root
    ignored = [f"--exclude={pattern}" for pattern in (ROOT / ".dockerignore").read_text().split()]
    for source in (context / word.lstrip("/") for word in words[:-1]):
        argument = f"{source}/" if source.is_dir() else source
        filters = ignored if context == ROOT else []
        subprocess.run(["rsync", "-a", *filters, argument, f"{image.path(words[-1])}/"], check=True)


def build(dockerfile, context, images, folder):
    image = None
    for line in dockerfile.replace("\\\n", "").splitlines():
        verb, _, rest = line.partition(" ")
        if verb == "FROM":
            base = images[rest.split()[0]]
            image = replace(base, root=Path(tempfile.mkdtemp(dir=folder)) / "root")
            subprocess.run(["cp", "-a", base.root, image.root], check=True)
            if " AS " in rest:
                images[rest.split()[-1]] = image
        elif verb == "RUN":
            subprocess.run(image.enter("sh", "-c", rest), check=True)
        elif verb == "COPY":
            copy(rest.split(), context, images, image)
        elif verb == "WORKDIR":
            image.folder = rest
            image.path(".").mkdir(parents=True, exist_ok=True)
        elif verb == "USER":
            image.user = rest
        elif verb == "ENV":
            image.env += tuple(shlex.split(rest))
        elif verb in ("ENTRYPOINT", "CMD", "HEALTHCHECK"):
            image.commands = {**image.commands, verb: json.loads(rest[rest.index("[") :])}
        else:
            assert verb in ("", "#", "VOLUME", "EXPOSE"), line
    return image


@pytest.fixture(scope="module")
def images():
    """CONTAINER_ROOTS names a folder that keeps the roots for a look afterwards."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("CONTAINER_ROOTS", scratch))
        debian = folder / "debian"
        if not debian.exists():
            subprocess.run([ROOT / "scripts/debootstrap.sh", "bookworm", debian], check=True)
            (debian / "etc/dpkg/dpkg.cfg.d/unsafe-io").write_text("force-unsafe-io\n")
            shutil.copy("/etc/hosts", debian / "etc")
        images = {"debian:12-slim": Image(debian)}
        images["taskd"] = build((ROOT / "Dockerfile").read_text(), ROOT, images, folder)
        (folder / "shop_tasks.py").write_text(
            "import taskd\n\n@taskd.task\ndef double(n):\n    return 2 * n\n"
        )
        images["python"] = build(blocks("docs/containers.md", "dockerfile")[0], folder, images, folder)
        yield images


class Container:
    def __init__(self, image):
        self.image = image
        network = f'ip link set lo up && ip address add {OUTSIDE}/32 dev lo && exec "$@"'
        command = image.enter(*TOKEN, *image.commands["ENTRYPOINT"], *image.commands["CMD"])
        self.process = subprocess.Popen(["unshare", "--net", "sh", "-c", network, "sh", *command])
        self.pid = None

    def await_health(self):
        find = ["pgrep", "--parent", str(self.process.pid), "--exact", "taskd"]
        self.pid = int(until(lambda: subprocess.run(find, capture_output=True).stdout))
        until(lambda: self.attempt(*self.image.commands["HEALTHCHECK"]).returncode == 0)
        return self

    def attempt(self, *command):
        user, group = self.image.user.split(":")
        inside = ["nsenter", f"-t{self.pid}", "--net", "--pid", "--root", "--wd", f"-S{user}", f"-G{group}"]
        return subprocess.run(
            [*inside, "env", "-i", *self.image.env, *command], capture_output=True, text=True
        )

    def run(self, *command):
        done = self.attempt(*command)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def stop(self):
        if not self.pid:
            self.process.kill()
        elif self.process.poll() is None:
            os.kill(self.pid, signal.SIGTERM)
        return self.process.wait(PATIENCE)


@pytest.fixture
def start(images):
    containers = []
    yield lambda name: containers.append(Container(images[name])) or containers[-1].await_health()
    assert {container.stop() for container in containers} == {0}


def test_it_serves_as_pid_1_asks_outsiders_for_a_token_and_keeps_its_tasks(start):
    container = start("taskd")
    assert container.run("cat", "/proc/1/comm") == "taskd"
    submit = ["curl", "-sS", "-d", "hi", f"http://{OUTSIDE}:8080/tasks?type=echo&wait=30s"]
    assert json.loads(container.run(*submit))["status"] == 401
    assert json.loads(container.run(*submit, "-H", "Authorization: Bearer " + "5" * 64))["result"] == "hi"
    for probe in ("liveness", "readiness"):
        container.run("curl", "-fsS", f"http://{OUTSIDE}:8080/actuator/health/{probe}")

    added = "taskd.tasks.whoami: {handler: exec, settings.command: [id, -un], cron: 0 3 * * *, zone: Japan}"
    container.image.path("/etc/taskd/application.yml").write_text(added)
    until(lambda: container.attempt("taskd", "submit", "whoami", "--wait").stdout == "taskd\n")

    later = container.run("taskd", "submit", "echo", "kept", "--delay", "1h")
    assert container.stop() == 0
    assert json.loads(start("taskd").run("taskd", "show", later, "--json"))["state"] == "SCHEDULED"


def test_the_manuals_image_runs_python_tasks(start):
    container = start("python")
    until(lambda: container.attempt("taskd", "submit", "double", "21", "--wait").stdout.strip() == "42")
