"""The manual's examples, run as they are written. tests/systemd runs those that need the service."""

import hashlib
import json
import os
import re
import shutil
import subprocess

import pytest
from gate import listed
from harness import BUILD, PATIENCE, ROOT, until
from manual import blocks, broken_links, commands, pages
from operating import run_taskd
from plugin_kit import put, small

SHIPPED = (ROOT / "conf/pools.yml").read_text()
# Pages whose YAML the reader is told to add to the shipped file.
ADDITIONS = ["docs/commands-and-webhooks.md", "docs/recipes.md"]
# These build, measure or debug, need root, or last until they are interrupted.
NOT_RUN = re.compile(r"^(make|perf|gdb|valgrind) |sudo|systemctl| --watch| --follow")


class Reader:
    """Someone at a shell in the source folder, with `make run` going."""

    def __init__(self, daemon):
        self.daemon, self.folder = daemon, daemon.folder
        shutil.copy(ROOT / "README.md", self.folder)
        (self.folder / "include").symlink_to(ROOT / "include")
        (self.folder / "build").symlink_to(BUILD)
        (self.folder / ".curlrc").write_text("fail-with-body\nsilent\nshow-error\n")

    def write(self, name, text=""):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def run(self, script):
        """Where the reader pauses for a second, the test waits for the event."""
        script = script.replace("localhost:8080", self.daemon.url).replace(" && sleep 1", "")
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script],
            cwd=self.folder,
            env={**os.environ, "PATH": f"{BUILD}:{os.environ['PATH']}", "CURL_HOME": self.folder},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, (script, done.stdout, done.stderr)
        return done.stdout

    def await_type(self, name):
        until(lambda: f'"{name}"' in self.daemon.get("/types").text)


def runnable(page):
    return [(command, shown) for command, shown in commands(page) if not NOT_RUN.search(command)]


def test_the_first_minute(taskd):
    # Whoever runs the tests may have made the README's edit already.
    unedited = SHIPPED.replace("core-size: 16", "core-size: 5").replace("max-size: 16", "max-size: 10")
    reader = Reader(daemon := taskd(unedited))
    (reader.folder / ".curlrc").unlink()
    hashing, writing, compiling, shouting, dropping, adding, *rest = dict(runnable("README.md"))
    filling, metrics, editing, status = rest
    digest = hashlib.sha256((ROOT / "README.md").read_bytes()).hexdigest()
    assert json.loads(reader.run(hashing))["result"] == digest
    reader.run(writing + compiling)
    reader.await_type("shout")
    assert json.loads(reader.run(shouting))["result"] == "hello!"
    reader.run(dropping)
    reader.await_type("total")
    assert json.loads(reader.run(adding))["result"] == "42"
    assert reader.run(filling).split() == ["202"] * 30 + ["429"] * 2
    meters = json.loads(reader.run(metrics))["executors"]["applicationTaskExecutor"]
    assert [meters[f"executor.{name}"] for name in ("active", "completed", "queued", "rejected")] == [
        10,
        3,
        20,
        2,
    ]
    reader.run(editing)
    until(lambda: daemon.meters()["executor.active"] == 16)
    assert re.search(r"applicationTaskExecutor +running +16 ", reader.run(status))


def test_the_plugin_guide(taskd):
    reader = Reader(taskd(SHIPPED))
    plugin, parent, steps = blocks("docs/plugins.md", "c")
    reader.write("shout.c", plugin)
    (compiling, _), (trying, shown), (shouting, _) = runnable("docs/plugins.md")
    reader.run(compiling)
    assert reader.run(trying) == shown.strip()
    reader.await_type("shout")
    assert json.loads(reader.run(shouting))["result"] == "hello!"

    handler = f"static int parent(taskd_task *task) {{ {parent} taskd_write(task, result, size); return 0; }}"
    start = 'TASKD_PLUGIN(plugin) { taskd_register(plugin, "parent", parent); return 0; }'
    reader.write("parent.c", f"#include <taskd/plugin.h>\n{handler}\n{start}")
    reader.run(compiling.replace("shout", "parent"))
    reader.await_type("parent")
    assert reader.daemon.run("parent")["result"] == "hi!"

    reader.write(
        "steps.c", plugin.replace("    size_t size;", f"{steps} size_t size;").replace("shout", "steps")
    )
    reader.run(compiling.replace("shout", "steps"))
    assert reader.run(trying.replace("shout", "steps") + " --signal approved=1") == shown.strip()


def test_the_misspelt_key(taskd):
    daemon = taskd("taskd:\n  executors:\n    io:\n      queue-capcity: 1\n", start=False)
    [(command, shown)] = commands("docs/configuration.md")
    assert run_taskd(*command.split()[1:], cwd=daemon.folder).stderr == shown


# Tested above, or in test_examples.py.
SPECIAL = ["README.md", "docs/plugins.md", "docs/configuration.md", "examples/README.md"]


@pytest.mark.parametrize("page", [page for page in pages() if page not in SPECIAL and runnable(page)])
def test_every_command_succeeds(taskd, page):
    additions = blocks(page, "yaml") if page in ADDITIONS else []
    nowhere = {"WEBHOOK_URL": "http://127.0.0.1:0/", "PAGER_URL": "http://127.0.0.1:0/"}
    daemon = taskd(SHIPPED + "".join(additions), env=nowhere, start=False)
    put(daemon.plugins, "images", small(name="resize"))
    reader = Reader(daemon.start())
    for file in ("logs/a.log", "photos/a.jpg", "src/main/resources/application.yml"):
        reader.write(file)
    reader.run("\n".join(command for command, _ in runnable(page)))
    assert listed(daemon, state="FAILED") == []


def examples_of_configuration():
    for page in pages():
        for number, yaml in enumerate(blocks(page, "yaml"), 1):
            if yaml.startswith("command:"):
                yaml = "taskd.tasks.exec.settings:\n" + re.sub(r"(?m)^(?=.)", "  ", yaml)
            if not yaml.startswith("scrape_configs:"):
                yield pytest.param(yaml, id=f"{page}-{number}")


@pytest.mark.parametrize("yaml", examples_of_configuration())
def test_every_configuration_passes_without_a_warning(taskd, yaml):
    daemon = taskd(yaml.replace("/etc/taskd/", ""), start=False)
    for file in re.findall(r"/etc/taskd/([\w.]+)", yaml):
        (daemon.folder / file).write_text("a secret")
    variables = {name: f"http://127.0.0.1/{name}" for name in re.findall(r"\$\{([A-Z_]+)\}", yaml)}
    check = run_taskd("check", cwd=daemon.folder, env=variables)
    assert (check.returncode, check.stderr) == (0, "")


def test_prometheus_accepts_its_configuration(tmp_path):
    [yaml] = [block for block in blocks("docs/monitoring.md", "yaml") if block.startswith("scrape_configs:")]
    (tmp_path / "prometheus.yml").write_text(yaml)
    shutil.copy(ROOT / "monitoring/alerts.yml", tmp_path)
    subprocess.run(["promtool", "check", "config", tmp_path / "prometheus.yml"], check=True)


def test_the_sql_submits_a_receipt(node, database):
    daemon = node({"taskd.tasks.send-receipt.handler": "echo"})
    sql = blocks("docs/cluster.md", "sql")[0].replace("TO shop", "TO CURRENT_USER")
    database.sql(f"CREATE TEMPORARY TABLE orders (id int, total numeric); {sql}")
    [task] = listed(daemon, type="send-receipt")
    assert daemon.wait(task)["result"] == "17"


def test_every_make_target_that_is_named_exists():
    text = "".join((ROOT / page).read_text() for page in pages())
    named = set(re.findall(r"(?:`|\$ |&& )(?:sudo )?make ([a-z][a-z0-9-]*)", text))
    rules = subprocess.run(
        ["make", "--print-data-base", "--question", "clean"], cwd=ROOT, capture_output=True, text=True
    )
    assert named and not named - set(re.findall(r"^([a-z0-9-]+):", rules.stdout, re.MULTILINE))


def test_every_link_leads_somewhere():
    assert broken_links(ROOT) == []


def test_every_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    code = "".join(file.read_text() for file in (ROOT / "tests").glob("*/test_*.py"))
    assert named and not named - set(re.findall(r"def (test_\w+)", code))
