"""The package and `make install` as a new user meets them, under a real systemd. Needs root."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, ROOT, until
from manual import blocks, commands

SDBOX = Path(__file__).with_name("sdbox.sh")
POOLS = "/etc/taskd/pools.yml"
SHOUT = blocks("docs/plugins.md", "c")[0]


class Box:
    def __init__(self, root):
        self.root = root

    def attempt(self, script, timeout=180):
        command = [SDBOX, "run", self.root, "sh", "-c", f"PATH=/usr/local/bin:$PATH; cd /root; {script}"]
        return subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout
        )

    def run(self, script, **options):
        done = self.attempt(script, **options)
        assert done.returncode == 0, f"{script}\n{done.stdout}"
        return done.stdout.strip()

    def as_ann(self, script):
        return self.run(f"runuser --login ann --command {shlex.quote(script)}")

    def configure(self, addition):
        self.path(POOLS).write_text(f"{self.path(POOLS).read_text()}\n{addition}\n")
        self.run("systemctl reload taskd")

    def path(self, inside):
        return self.root / inside.lstrip("/")

    def curl(self, path, options=""):
        return json.loads(self.run(f"curl -sS {options} {shlex.quote('localhost:8080' + path)}"))

    def submit(self, query, payload=""):
        return self.curl(f"/tasks?{query}", f"--data-binary {shlex.quote(payload)}")

    def unit(self, property):
        return self.run(f"systemctl show taskd --value --property {property}")

    def core_size(self):
        return self.curl("/actuator/metrics/executor.pool.core")["measurements"][0]["value"]


@pytest.fixture(scope="session")
def package():
    return max(BUILD.glob("taskd-executor_*.deb"), key=os.path.getmtime)


@pytest.fixture(scope="session")
def pristine(package):
    """The box has no network, so all that the tests need goes in now. SDBOX_ROOT keeps it between runs."""
    assert os.geteuid() == 0, "booting systemd needs root"
    rows = [line.split() for line in (ROOT / "scripts/packages.txt").read_text().splitlines()]
    packages = [row[1] for row in rows if row[0] in ("build", "run")]
    depends = subprocess.check_output(["dpkg-deb", "--field", package, "Depends"], text=True)
    packages += [dependency.split()[0] for dependency in depends.split(",")]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(os.environ.get("SDBOX_ROOT", f"{folder}/root"))
        if not root.exists():
            subprocess.run(
                [SDBOX, "build", root, "make", "sudo", "polkitd", "libpam-systemd", "python3", *packages],
                check=True,
            )
        yield root


@pytest.fixture
def box(pristine):
    with tempfile.TemporaryDirectory() as folder:
        box = Box(Path(folder) / "root")
        subprocess.run(["cp", "-a", pristine, box.root], check=True)
        subprocess.run([SDBOX, "boot", box.root], check=True)
        yield box
        print(box.attempt("journalctl -u taskd --no-pager").stdout)
        subprocess.run([SDBOX, "stop", box.root], check=True)


@pytest.fixture
def installed(box, package):
    """The package is installed, and ann has joined its group."""
    shutil.copy(package, box.path("/root/taskd.deb"))
    box.run("apt-get install -y ./taskd.deb && systemctl start taskd")
    add_ann(box)
    box.run("usermod -aG taskd ann")
    return box


def add_ann(box):
    box.run("useradd --create-home ann && echo 'ann ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ann")


def use_as_a_newcomer(box):
    box.run("systemctl start taskd")
    assert box.curl("/actuator/health")["status"] == "UP"
    assert box.run(f"ps -o user= -p {box.unit('MainPID')}") == "taskd"
    assert box.submit("type=sha256&wait=30s", "abc")["result"].startswith("ba7816bf")
    stranger = "setpriv --reuid nobody --regid nogroup --clear-groups curl -s -o /dev/null -w '%{http_code}'"
    assert box.run(f"{stranger} -d x 'localhost:8080/tasks?type=noop'") in ("401", "403")

    assert "Permission denied" in box.attempt(f"runuser --user nobody cat {POOLS}").stdout

    box.path(POOLS).write_text("spring.task.execution.pool.core-size: 3\n")
    until(lambda: box.core_size() == 3)

    box.path(POOLS).write_text("spring.task.execution.pool.core-sise: 4\n")
    assert box.attempt("systemctl reload taskd").returncode != 0
    assert (box.unit("ActiveState"), box.core_size()) == ("active", 3)
    assert "refused" in box.unit("StatusText")
    until(lambda: "core-sise" in box.run("journalctl -u taskd --priority err --no-pager"))

    box.path(POOLS).write_text(
        "spring.task.execution.pool.core-size: 1\n"
        "taskd.tasks.whoami: {handler: exec, settings.command: [id, --user, --name]}\n"
    )
    box.run("systemctl reload taskd && taskd check && taskd reload")
    assert box.core_size() == 1
    assert box.submit("type=whoami&wait=30s")["result"] == "taskd\n"

    box.path("/root/shout.c").write_text(SHOUT)
    box.run('cc -shared -fPIC shout.c -o "$(pkg-config --variable plugindir taskd)/shout.so"')
    until(lambda: box.submit("type=shout&wait=30s", "hi").get("result") == "hi!")


def follow_the_manual(box):
    add_ann(box)
    box.path("/home/ann/shout.c").write_text(SHOUT)
    configuration = box.path(POOLS).read_text()
    box.run("umask 077 && echo PAGER_URL=http://127.0.0.1/ >/etc/taskd/environment")
    box.path(POOLS).write_text(
        configuration + 'taskd.tasks.page: {handler: http, settings.url: "${PAGER_URL}"}\n'
        "taskd.tasks.setuid: {handler: exec, settings.command: [sudo, id, --user]}\n"
    )
    box.run("echo 'taskd ALL=(ALL) NOPASSWD: /usr/bin/id' >/etc/sudoers.d/taskd && systemctl restart taskd")

    submit = "curl -s -d hi 'localhost:8080/tasks?type=echo&wait=30s'"
    assert json.loads(box.as_ann(submit))["status"] == 401
    for page in ("docs/operations.md", "docs/store.md"):
        for command, _ in commands(page):
            box.as_ann(command)
    assert json.loads(box.as_ann(submit))["result"] == "hi"
    assert box.path("/var/backups/taskd.db").exists()

    assert box.submit("type=setuid&wait=30s")["state"] == "FAILED"
    box.run("mkdir /etc/systemd/system/taskd.service.d")
    [loosening] = blocks("docs/operations.md", "ini")
    box.path("/etc/systemd/system/taskd.service.d/override.conf").write_text(loosening)
    box.run("systemctl daemon-reload && systemctl restart taskd")
    assert box.submit("type=setuid&wait=30s")["result"] == "0\n"
    box.run("rm -r /etc/systemd/system/taskd.service.d && systemctl daemon-reload")


def survives(box, disruption):
    process = box.unit("MainPID")
    executor = "curl -fsS -X POST localhost:8080/actuator/executors/applicationTaskExecutor"
    tasks = [box.submit("type=sleep", "1500")]
    box.run(f"{executor}/pause")
    tasks += [box.submit("type=shout", str(n)) for n in range(5)]
    assert box.curl(f"/tasks/{tasks[-1]['id']}")["attempts"] == []
    box.run(disruption)
    until(lambda: box.unit("MainPID") not in ("0", process) and box.unit("ActiveState") == "active")
    box.run(f"{executor}/resume")
    assert {box.curl(f"/tasks/{task['id']}?wait=30s")["state"] for task in tasks} == {"SUCCEEDED"}


def make_next_package(box):
    box.run("dpkg-deb -R taskd.deb next && sed -i 's/^Version: .*/&.1/' next/DEBIAN/control")
    box.run("dpkg-deb -Znone -b next next.deb")


def test_the_package_from_install_to_purge(box, package):
    shutil.copy(package, box.path("/root/taskd.deb"))
    box.run("apt-get install -y ./taskd.deb")
    assert box.unit("UnitFileState") == "enabled"
    use_as_a_newcomer(box)
    follow_the_manual(box)
    survives(box, "systemctl restart taskd")
    survives(box, "systemctl kill --signal KILL --kill-whom main taskd")

    configuration = box.path(POOLS).read_text()
    make_next_package(box)
    survives(box, "dpkg -i next.deb")
    assert box.path(POOLS).read_text() == configuration

    box.run("apt-get remove -y taskd-executor")
    assert box.attempt("pgrep -u taskd").returncode == 1
    assert box.path(POOLS).exists() and any(box.path("/var/lib/taskd").iterdir())
    box.run("apt-get purge -y taskd-executor")
    assert not box.path(POOLS).exists() and not box.path("/var/lib/taskd").exists()
    assert box.path("/etc/taskd/plugins/shout.so").exists()


@pytest.fixture
def old_package():
    if not (found := list(ROOT.glob("build-tools/release-0.1/taskd-executor_*.deb"))):
        pytest.skip("release 0.1's package is built from the git history, which is not here")
    return found[0]


def test_release_0_1_with_a_full_store_is_upgraded_and_comes_up_by_itself(old_package, package, box):
    shutil.copy(old_package, box.path("/root/old.deb"))
    shutil.copy(package, box.path("/root/new.deb"))
    shutil.copy(SDBOX.with_name("full_store.py"), box.path("/root"))
    box.run("apt-get install -y ./old.deb && systemctl start taskd")
    assert box.curl("/actuator/info")["build"]["version"] == "0.1.0"
    box.configure(
        "---\ntaskd.executors: {bulk.core-size: 2, held.core-size: 1}\n"
        "taskd.tasks.daily: {handler: echo, fixed-rate: 1d, payload: tick}\n"
        "taskd.tasks.leap-day: {handler: noop, cron: '0 0 0 29 2 *', zone: UTC}\n"
        "taskd.tasks.gated: {handler: exec, settings.command:\n"
        "  [sh, -c, 'until [ -e /var/lib/taskd/gate ]; do sleep 0.1; done']}\n"
        "spring.task.execution.shutdown.await-termination-period: 1s"
    )
    box.run("curl -fsS -X POST localhost:8080/actuator/executors/held/pause")
    batches = json.loads(box.run("python3 full_store.py fill", timeout=900))
    running = box.submit("type=gated")
    until(lambda: box.curl(f"/tasks/{running['id']}")["state"] == "RUNNING")
    before = json.loads(box.run("python3 full_store.py summarise", timeout=900))
    assert before["states"] == {"SUCCEEDED": 900_001, "FAILED": 95_000, "unfinished": 2_001}
    configuration, process = box.path(POOLS).read_text(), box.unit("MainPID")

    # The option gives dpkg's default answer to its question about the edited pools.yml.
    box.run("apt-get install -y -o Dpkg::Options::=--force-confold ./new.deb")
    until(
        lambda: box.unit("MainPID") not in ("0", process) and box.unit("ActiveState") == "active",
        patience=600,
    )
    began, ready = (int(box.unit(f"{event}TimestampMonotonic")) for event in ("ExecMainStart", "ActiveEnter"))
    print(f"The first start took {(ready - began) / 1e6:.1f} s")
    assert (box.unit("NRestarts"), box.unit("Result")) == ("0", "success")
    assert not re.search("timed out|Failed with result", box.run("journalctl -u taskd --no-pager"))
    assert box.curl("/actuator/info")["build"]["version"] == package.name.split("_")[1]
    assert box.path(POOLS).read_text() == configuration
    assert json.loads(box.run("python3 full_store.py summarise", timeout=900)) == before

    assert box.curl("/tasks/count?context.tenant=tenant-3") == {"count": 100_000}
    assert box.curl("/failures")["total"] == 95_000
    assert box.curl("/schedules/daily")["last"]["state"] == "SUCCEEDED"
    assert "-02-29T00:00:00" in box.curl("/schedules/leap-day")["nextAt"]
    assert box.curl(f"/batches/{batches['delayed']}")["states"]["SCHEDULED"] == 1000
    box.run("touch /var/lib/taskd/gate && curl -fsS -X POST localhost:8080/actuator/executors/held/resume")
    assert box.curl(f"/batches/{batches['held']}?wait=60s")["states"]["SUCCEEDED"] == 1000
    attempts = box.curl(f"/tasks/{running['id']}?wait=60s")["attempts"]
    assert [attempt["outcome"] for attempt in attempts] == ["INTERRUPTED", "SUCCEEDED"]


def test_make_install_from_start_to_uninstall(box):
    clutter = shutil.ignore_patterns(".git", "build-*", "data", "deb", "node_modules", "tests")
    shutil.copytree(ROOT, box.path("/root/taskd"), ignore=clutter)
    box.run("make -C taskd install")
    use_as_a_newcomer(box)
    survives(box, "systemctl restart taskd")

    box.run("systemctl stop taskd")
    assert (box.unit("Result"), box.unit("ExecMainStatus")) == ("success", "0")
    assert box.attempt("pgrep -u taskd").returncode == 1

    box.path(POOLS).write_text("spring: [unclosed\n")
    assert box.attempt("systemctl start taskd").returncode != 0
    assert (box.unit("ActiveState"), box.unit("ExecMainStatus")) == ("failed", "2")

    box.run("make -C taskd uninstall")
    assert box.run("find /usr/local -name '*taskd*'") == ""


def start_long_job(box):
    """It notes each start in /tmp/starts, and runs until /tmp/gate exists."""
    box.configure(
        "---\nspring.task.execution.shutdown.await-termination-period: 2s\n"
        "taskd.tasks.long: {handler: exec, await-termination-period: 1h, settings.command:\n"
        "  [sh, -c, 'echo started >>/tmp/starts; until [ -e /tmp/gate ]; do sleep 0.1; done']}"
    )
    task = box.submit("type=long")
    until(box.path("/tmp/starts").exists)
    return task


def test_restarts_and_an_upgrade_under_load_give_no_error_and_a_long_job_runs_once(installed):
    box = installed
    make_next_package(box)
    shutil.copy(SDBOX.with_name("load.py"), box.path("/root"))
    with ThreadPoolExecutor() as pool:
        load = pool.submit(box.run, "python3 load.py")
        try:
            processes = {
                box.run("systemctl restart taskd; systemctl show taskd -p MainPID") for _ in range(20)
            }
            assert len(processes) == 20
            task, process = start_long_job(box), box.unit("MainPID")
            assert "still restarting" in box.run("dpkg -i next.deb")
            box.run("for n in $(seq 20); do systemctl restart --no-block taskd; done")
            assert box.curl("/actuator/health/readiness")["status"] == "UP"
            assert box.submit("type=sha256&wait=30s")["state"] == "SUCCEEDED"
            assert box.unit("MainPID") == process
            box.run("touch /tmp/gate")
            until(lambda: box.unit("MainPID") != process and box.unit("ActiveState") == "active")
        finally:
            box.path("/root/enough").touch()
    seen = json.loads(load.result())
    print(f"{len(seen['ids'])} submissions")
    assert seen["errors"] == [] and len(set(seen["ids"])) > 100
    until(lambda: box.curl("/tasks?state=QUEUED")["tasks"] == box.curl("/tasks?state=RUNNING")["tasks"] == [])
    succeeded, cursor = set(), ""
    while cursor is not None:
        page = box.curl(f"/tasks?type=echo&state=SUCCEEDED&limit=1000{cursor}")
        succeeded |= {record["id"] for record in page["tasks"]}
        cursor = page.get("next") and f"&cursor={page['next']}"
    assert succeeded == set(seen["ids"])
    assert [attempt["outcome"] for attempt in box.curl(f"/tasks/{task['id']}")["attempts"]] == ["SUCCEEDED"]
    assert box.path("/tmp/starts").read_text() == "started\n"


def test_the_port_follows_the_configuration_and_closes_at_a_stop(installed):
    box, refused = installed, 7
    box.configure("---\nserver.address: 0.0.0.0\ntaskd.security.trust-local: true")
    box.run("systemctl restart taskd && curl -fsS 127.0.0.2:8080/actuator/health")
    box.configure("---\nserver.port: 8081")
    box.run("systemctl restart taskd && systemctl restart taskd && curl -fsS 127.0.0.1:8081/actuator/health")
    assert box.attempt("curl -m 10 127.0.0.1:8080").returncode == refused
    until(lambda: box.unit("NFileDescriptorStore") == "1")
    box.run("systemctl stop taskd")
    assert box.attempt("curl -m 10 127.0.0.1:8081").returncode == refused
    assert "no running daemon" in box.attempt("timeout 10 taskd status").stdout


@pytest.mark.parametrize("before", ["true", "systemctl restart --no-block taskd"])
def test_a_shutdown_does_not_wait_for_a_long_job(installed, before):
    box = installed
    task = start_long_job(box)
    box.run(before)
    subprocess.run([SDBOX, "stop", box.root], check=True)
    subprocess.run([SDBOX, "boot", box.root], check=True)
    box.run("systemctl start taskd")
    assert "taskd was stopped" in box.curl(f"/tasks/{task['id']}")["attempts"][0]["error"]


def command_in(page, word):
    [found] = [command for command, _ in commands(page) if word in command]
    return found


def test_the_backup_recipe_writes_its_archive_which_outlasts_a_purge(installed):
    box = installed
    box.run("mkdir /srv/shop && echo 7 >/srv/shop/orders")
    box.configure(blocks("docs/recipes.md", "yaml")[0])
    task = box.submit("type=backup&wait=10s")
    assert task["state"] == "SUCCEEDED", task
    box.run("apt-get purge -y taskd-executor")
    assert box.run("tar -xOf $(find /var/backups -name shop.tar.gz)") == "7"


def test_the_manuals_lists_of_files_reach_those_files(installed):
    box = installed
    sharing = command_in("docs/operations.md", "install -d")
    box.as_ann(sharing)
    here = f"set -e; cd {sharing.split()[-1]}\n"
    box.as_ann(here + "mkdir -m g+w photos logs; echo x | tee photos/a.jpg logs/a.log logs/b.log")
    box.configure(blocks("docs/recipes.md", "yaml")[1])
    box.configure(
        "---\ntaskd.tasks.resize: {handler: exec, settings: {command: [gzip], payload-as: argument}}"
    )

    batch = box.as_ann(here + command_in("docs/command-line.md", "photos")).split()[-1]
    assert box.curl(f"/batches/{batch}?wait=30s")["states"]["SUCCEEDED"] == 1
    assert box.as_ann(here + "zcat photos/a.jpg.gz") == "x"

    box.as_ann(here + "\n".join(command for command, _ in commands("docs/recipes.md") if "batch" in command))
    [summary] = box.curl("/tasks?type=summary")["tasks"]
    assert box.curl(f"/tasks/{summary['id']}?wait=30s")["result"] == "2\n"


def test_a_task_starts_the_one_service_that_the_manuals_rule_allows(installed):
    box = installed
    [command] = re.findall(r"`(\[systemctl.*?\])`", (ROOT / "docs/commands-and-webhooks.md").read_text())
    [rule] = blocks("docs/operations.md", "js")
    [rule_file] = re.findall(r"`(/etc/polkit.*?)`", (ROOT / "docs/operations.md").read_text())
    for name in ("NAME", "other"):
        box.path(f"/etc/systemd/system/{name}.service").write_text("[Service]\nExecStart=sleep 600\n")
        settings = f"settings.command: {command.replace('NAME', name)}"
        box.configure(f"---\ntaskd.tasks.start-{name.lower()}: {{handler: exec, {settings}}}")
    box.path(rule_file).write_text(rule)
    box.run("systemctl daemon-reload")

    assert box.submit("type=start-name&wait=30s")["state"] == "SUCCEEDED"
    assert box.run("systemctl is-active NAME") == "active"
    assert box.submit("type=start-other&wait=30s")["state"] == "FAILED"


def test_what_a_task_writes_in_tmp_is_seen_and_kept(installed):
    box = installed
    box.configure("---\ntaskd.tasks.note: {handler: exec, settings.command: [tee, /tmp/note]}")
    assert box.submit("type=note&wait=30s", "hello")["state"] == "SUCCEEDED"
    assert box.run("systemctl stop taskd && cat /tmp/note") == "hello"


def test_a_member_of_the_group_uses_the_command_line(installed):
    assert "applicationTaskExecutor" in installed.as_ann("taskd status")
    assert installed.as_ann("taskd submit echo hello --wait") == "hello"


@pytest.mark.parametrize("type", ["sleep", "pipeline"])
def test_the_units_limits_hold_the_most_threads_that_taskd_allows(installed, type):
    box, threads = installed, 2048
    box.configure(
        f"---\nspring.task.execution.pool: {{core-size: {threads}, max-size: {threads}}}\n"
        "taskd.tasks.pipeline: {handler: exec, settings.command: [sh, -c, 'sleep 600 | cat | cat']}"
    )
    box.as_ann(f"yes 600000 | head -{threads} | taskd submit {type} --lines")
    until(lambda: box.curl("/actuator/metrics/executor.active")["measurements"][0]["value"] == threads)
    awaited = "--exact sleep" if type == "pipeline" else "--exact taskd-host"
    until(lambda: int(box.attempt(f"pgrep --count --uid taskd {awaited}").stdout) >= threads, patience=300)
    assert box.curl("/tasks?state=FAILED")["tasks"] == []

    # Counted, since not every machine lets the box enforce these limits. Commands may want as much again.
    processes_and_threads = int(box.run("ps -L --no-headers -u taskd | wc -l"))
    descriptors = int(box.run(f"ls /proc/{box.unit('MainPID')}/fd | wc -l"))
    print(f"{processes_and_threads} processes and threads, {descriptors} descriptors")
    assert 2 * processes_and_threads <= int(box.unit("TasksMax"))
    assert descriptors <= int(box.unit("LimitNOFILE")) // 2
    box.run("systemctl kill --signal KILL taskd && systemctl stop taskd")
