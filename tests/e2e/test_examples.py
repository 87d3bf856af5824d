"""Builds each example with the command that its README gives, and runs it."""

import gzip
import json
import re
import shutil
import subprocess

import pytest
from harness import ROOT, until
from shipped import assert_failed, part


@pytest.fixture
def serve(taskd):
    def start(compiler, source="", config=""):
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        readme = (ROOT / "examples/README.md").read_text()
        command = re.search(rf"^(\S+=\S+ )?{re.escape(compiler)} .*{source}.*", readme, re.M)[0]
        daemon = taskd(config, start=False)
        for folder in ["examples", "include"]:
            shutil.copytree(ROOT / folder, daemon.folder / folder)
        subprocess.run(["sh", "-c", command], cwd=daemon.folder, check=True)
        return daemon.start()

    return start


def test_c_gzip(serve):
    daemon = serve("cc")
    for payload in [b"", " ".join(map(str, range(100_000))).encode()]:
        assert gzip.decompress(part(daemon, daemon.run("gzip", payload), "result")) == payload


def test_c_import_resumes_from_its_checkpoint(serve, tmp_path):
    source, ledger = tmp_path / "amounts", tmp_path / "ledger"
    lines = [f"{number}\n" for number in range(200_000)]
    source.write_text("".join(lines[:150_500]) + "oops\n")
    ledger.write_text("earlier\n")
    daemon = serve("cc", "import.c", {"taskd.tasks.import.settings.ledger": str(ledger)})
    task = daemon.submit("import", str(source))
    until(lambda: ledger.stat().st_size > 20_000)
    daemon.kill()
    assert daemon.start().wait(task)["error"] == "line 150501 is no number"

    # A run that began again would stumble over the first line.
    source.write_text("x\n" + "".join(lines[1:]))
    assert daemon.post(f"/tasks/{task['id']}/retry").status == 200
    assert daemon.wait(task)["result"] == "200000"
    assert part(daemon, task, "log").endswith(b"resuming after line 150000\n")
    assert ledger.read_text().splitlines(keepends=True) == ["earlier\n", *lines]


def test_cpp_word_count(serve):
    assert serve("c++").run("word-count", "to be or\nnot to be")["result"] == "2 be\n2 to\n1 not\n1 or\n"


def test_rust_stats(serve):
    daemon = serve("rustc")
    summary = json.loads(daemon.run("stats", "3 1 4.5 -1")["result"])
    assert summary == {"count": 4, "min": -1, "median": 2, "max": 4.5}
    assert_failed(daemon.run("stats", "1 two"), "item 2")


def test_go_image_size(serve):
    daemon = serve("go")
    size = json.loads(daemon.run("image-size", b"GIF89a\x03\0\x02\0\0\0\0")["result"])
    assert size == {"format": "gif", "width": 3, "height": 2}
    assert_failed(daemon.run("image-size", "text"), "unknown format")
