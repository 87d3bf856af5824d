import os
import re
import subprocess
import sys

import harness
import pytest
from harness import BUILD, ROOT
from manual import broken_links
from operating import run_taskd
from program_kit import loaded


def make(*arguments):
    """`--old-file` keeps it from rebuilding the program under the other tests."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    command = ["make", "--old-file=all", f"BUILD={BUILD}", *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, check=True, capture_output=True)


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_installed_program_finds_its_own_plugins(taskd, tmp_path, monkeypatch):
    prefix = tmp_path / "prefix"
    make("install", f"PREFIX={prefix}")
    monkeypatch.setattr(harness, "TASKD", prefix / "bin" / "taskd")
    daemon = taskd((prefix / "etc/taskd/pools.yml").read_text())

    assert daemon.run("echo", "hello")["result"] == "hello"
    plugins = daemon.get("/actuator/plugins").json["plugins"]
    assert {plugin["name"] for plugin in plugins if plugin["state"] == "LOADED"} == {"demo", "exec", "http"}
    assert all(plugin["path"].startswith(str(prefix)) for plugin in plugins)
    (daemon.plugins / "own_tasks.py").write_text(
        "import taskd\n@taskd.task\ndef sdk(): return taskd.__file__"
    )
    assert "own-sdk/python/taskd" in loaded(daemon, "own_tasks").run("sdk")["result"]
    assert (prefix / "lib/taskd/own-sdk/node/serve.mjs").exists()
    assert run_taskd("check", "--config", prefix / "etc/taskd", program=prefix / "bin/taskd").returncode == 0

    search = {**os.environ, "PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = subprocess.check_output(["pkg-config", "--cflags", "taskd"], env=search, text=True).split()
    subprocess.run(
        ["cc", "-fsyntax-only", *flags, "-xc", "-"], input=b"#include <taskd/plugin.h>", check=True
    )


@pytest.mark.parametrize("prefix, etc", [("/opt/taskd", "/opt/taskd/etc"), ("/usr/local", "/etc")])
def test_a_staged_install_names_its_final_paths_and_can_be_undone(tmp_path, prefix, etc):
    places = [f"DESTDIR={tmp_path}", f"PREFIX={prefix}"]
    make("install", *places)
    unit = (tmp_path / prefix[1:] / "lib/systemd/system/taskd.service").read_text()
    assert f"ExecStart={prefix}/bin/taskd serve --config {etc}/taskd/\n" in unit
    assert f"ExecReload={prefix}/bin/taskd reload\n" in unit
    assert str(tmp_path) not in unit
    shared = files_under(tmp_path / prefix[1:] / "share")
    assert {"man/man1/taskd.1", "man/man1/taskd-submit.1", "bash-completion/completions/taskd"} <= shared

    make("uninstall", *places)
    assert files_under(tmp_path) == set()


def test_the_installed_manual_keeps_its_links_and_the_unit_names_it(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    assert broken_links(tmp_path / "share/doc/taskd") == []
    unit = (tmp_path / "lib/systemd/system/taskd.service").read_text()
    assert os.path.exists(re.search(r"^Documentation=file:(\S+)", unit, re.MULTILINE)[1])


def test_the_owners_configuration_outlives_install_and_uninstall(tmp_path):
    make("install", f"PREFIX={tmp_path}")
    (tmp_path / "etc/taskd/pools.yml").write_text("info.owner: me\n")
    make("install", f"PREFIX={tmp_path}")
    make("uninstall", f"PREFIX={tmp_path}")
    assert files_under(tmp_path) == {"etc/taskd/pools.yml"}
    assert (tmp_path / "etc/taskd/pools.yml").read_text() == "info.owner: me\n"


def test_plain_make_names_a_missing_library(tmp_path):
    hidden = {**os.environ, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": "", "MAKEFLAGS": ""}
    built = subprocess.run(
        ["make", f"BUILD={tmp_path}"], cwd=ROOT, env=hidden, capture_output=True, text=True
    )
    assert built.returncode != 0 and "libmicrohttpd-dev" in built.stderr
    assert files_under(tmp_path) == set()


def test_plain_make_names_a_library_that_is_too_old(tmp_path):
    (tmp_path / "sqlite3.pc").write_text("Name: SQLite\nDescription: An old one\nVersion: 3.9.2\n")
    old = {**os.environ, "PKG_CONFIG_PATH": str(tmp_path), "MAKEFLAGS": ""}
    built = subprocess.run(["make", f"BUILD={tmp_path}"], cwd=ROOT, env=old, capture_output=True, text=True)
    assert built.returncode != 0 and re.search(r"sqlite3 is 3\.9\.2, and taskd needs 3\.\d\d", built.stderr)
    assert files_under(tmp_path) == {"sqlite3.pc"}


@pytest.mark.parametrize(
    "calls, links",
    [
        ("a/f>b/g b/g>c/h a/f>c/h a/f>a/i a/i>a/f", set()),
        ("a/f>b/g b/g>c/h c/h>a/f c/h>d/i", {"a/ -> b/", "b/ -> c/", "c/ -> a/"}),
        ("a/x/f>a/y/g a/y/g>a/x/f", {"a/x/ -> a/y/", "a/y/ -> a/x/"}),
        ("a/f>a/x/g a/x/g>a/h", {"a/*.o -> a/x/", "a/x/ -> a/*.o"}),
        ("a/x/f>b/g b/g>a/y/h", {"a/ -> b/", "b/ -> a/"}),
    ],
    ids=["none", "of three", "of subfolders", "with the parent", "through two subfolders"],
)
def test_the_cycle_check_names_the_links_of_a_cycle(tmp_path, calls, links):
    pairs = [call.split(">") for call in calls.split()]
    files = {file for pair in pairs for file in pair}
    for file in files:
        body = "".join(f"void {to[-1]}(void); {to[-1]}();" for source, to in pairs if source == file)
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        code = f"void {file[-1]}(void) {{ {body} }}"
        subprocess.run(
            ["cc", "-c", "-xc", "-", "-o", tmp_path / f"{file}.o"], input=code.encode(), check=True
        )
    command = [sys.executable, ROOT / "scripts/check-cycles.py", *(f"{file}.o" for file in files)]
    check = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (check.returncode, check.stderr) == (bool(links), "")
    assert {line for line in check.stdout.splitlines() if " -> " in line} == links
    assert ("f uses g of g" in check.stdout) == bool(links)
