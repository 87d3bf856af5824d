"""The README's first minute, run as it is written, and the manual's references."""

import hashlib
import json
import re
import shutil
import subprocess

from harness import BUILD, ROOT, until

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_first_minute(taskd):
    daemon = taskd((ROOT / "conf/pools.yml").read_text())
    shutil.copy(ROOT / "README.md", daemon.folder)
    (daemon.folder / "include").symlink_to(ROOT / "include")
    (daemon.folder / "build").symlink_to(BUILD)
    section = README.partition("## The first minute")[2]
    commands = "".join(re.findall(r"```console\n(.*?)```", section, re.DOTALL)).split("$ ", 1)[1].split("\n$ ")

    def run(command):
        # Where the reader pauses for a second, the test waits for the event.
        command = command.replace("localhost:8080", daemon.url).removesuffix(" && sleep 1")
        return subprocess.run(["sh", "-ec", command], cwd=daemon.folder, capture_output=True, text=True, check=True).stdout

    hashing, writing, compiling, shouting, filling, metrics, editing, status = commands
    assert json.loads(run(hashing))["result"] == hashlib.sha256(README.encode()).hexdigest()
    run(writing), run(compiling)
    until(lambda: "shout" in daemon.get("/types").text)
    assert json.loads(run(shouting))["result"] == "hello!"
    assert run(filling).split() == ["202"] * 30 + ["429"] * 2
    meters = json.loads(run(metrics))["executors"]["applicationTaskExecutor"]
    assert [meters[f"executor.{name}"] for name in ("active", "completed", "queued", "rejected")] == [10, 2, 20, 2]
    run(editing)
    until(lambda: daemon.meters()["executor.active"] == 16)
    assert "applicationTaskExecutor" in run(status)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())]
    assert links
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, link)


def test_every_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/guarantees.md").read_text()))
    code = "".join(file.read_text() for file in (ROOT / "tests").glob("*/test_*.py"))
    assert named and not named - set(re.findall(r"def (test_\w+)", code))
