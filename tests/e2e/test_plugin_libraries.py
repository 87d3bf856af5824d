"""A plugin and the libraries that come with it are one version."""

import os
import subprocess

import pytest
from harness import ROOT, until
from plugin_kit import HOSTED, ISOLATIONS, begin, put, result, status

SOURCE = ROOT / "tests/fixtures/plugins/small.c"


def link(output, *arguments, source=None):
    """Returns the bytes too. `source` is C text; without it, the plugin that answers with its helper."""
    inputs = ["-xc", "-", "-xnone"] if source else [f"-I{ROOT}/include", "-DANSWER=helper_answer()", SOURCE]
    subprocess.run(
        ["cc", "-shared", "-fPIC", *inputs, *arguments, "-o", output],
        input=source or "",
        text=True,
        check=True,
    )
    return output.read_bytes()


def helper(path, *arguments, function="helper_answer"):
    """Builds a library that answers 000000, and returns a function that gives its later editions."""
    built = link(path, *arguments, source=f'const char *{function}(void) {{ return "answer-000000" + 7; }}')
    return lambda number: built.replace(b"answer-000000", b"answer-%06d" % number)


def with_helper(taskd, isolation, config=None):
    daemon = taskd({"taskd.plugins.shop.isolation": isolation, **(config or {})}, start=False)
    edition = helper(daemon.plugins / "libhelper.so", "-Wl,-soname,libhelper.so")
    link(daemon.plugins / "shop.so", f"-L{daemon.plugins}", "-lhelper", "-Wl,-rpath,$ORIGIN")
    return daemon.start(), edition


def answers(daemon, number):
    until(lambda: int(result(daemon, "version")) == number)


def failed(daemon):
    return [plugin["name"] for plugin in daemon.get("/actuator/plugins").json["plugins"] if "error" in plugin]


def test_a_helper_is_no_failed_plugin_while_a_plugin_needs_it(taskd):
    daemon, _ = with_helper(taskd, "auto")
    assert result(daemon, "version") == "000000"
    assert failed(daemon) == [] and not status(daemon, "libhelper") and "cannot load" not in daemon.log

    (daemon.plugins / "shop.so").write_text("broken")
    until(lambda: failed(daemon) == ["shop"])
    (daemon.plugins / "shop.so").unlink()
    until(lambda: failed(daemon) == ["libhelper"] and "libhelper.so: it has no entry point" in daemon.log)


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_replaced_helper_makes_a_new_version(taskd, isolation, tmp_path):
    daemon, edition = with_helper(taskd, isolation)
    running = begin(daemon, "version", tmp_path / "gate")
    records = []
    for number in 1, 2:
        (daemon.plugins / "libhelper.so").write_bytes(edition(number))  # in place, under the running task
        daemon.post("/actuator/refresh")
        until(lambda n=number: records.append(daemon.run("version")) or int(records[-1]["result"]) == n)
    (tmp_path / "gate").touch()
    records.append(daemon.wait(running))
    pairs = {(record["attempts"][0]["plugin"], record["result"]) for record in records}
    assert sorted(answer for _, answer in pairs) == ["000000", "000001", "000002"]
    assert len({version for version, _ in pairs}) == 3
    until(lambda: len(list((daemon.state_dir / "plugin-copies").glob("*/*"))) == 1)
    daemon.stop()
    assert os.listdir(daemon.state_dir / "plugin-copies") == []


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_the_old_version_serves_and_takes_new_settings_while_its_helper_is_broken(taskd, isolation):
    daemon, edition = with_helper(taskd, isolation)
    before = status(daemon, "shop")["hash"]
    put(daemon.plugins, "libhelper", edition(1)[:5000])
    assert "libhelper.so: it is incomplete" in until(lambda: status(daemon, "shop").get("error"))
    other = "worker" if isolation == "none" else "none"
    daemon.reconfigure({"taskd.plugins.shop.isolation": other})
    until(lambda: status(daemon, "shop")["isolation"] == other)
    assert (result(daemon, "version"), status(daemon, "shop")["hash"]) == ("000000", before)
    put(daemon.plugins, "libhelper", edition(1))
    answers(daemon, 1)
    assert failed(daemon) == []


@pytest.mark.parametrize(
    "way",
    [
        "-L{0} -lhelper -Wl,-rpath,{0}",
        "-L{0} -lhelper -Wl,-rpath,{0},--disable-new-dtags",
        "-L{0} -lhelper",
        "{0}/libhelper.so",
    ],
)
def test_new_hosts_use_the_copy_however_the_helper_was_linked(taskd, way):
    daemon = taskd(start=False)
    edition = helper(daemon.plugins / "libhelper.so")
    link(daemon.plugins / "shop.so", *way.format(daemon.plugins).split())
    daemon.start()
    with (daemon.plugins / "libhelper.so").open("wb", buffering=0) as unfinished:
        assert [result(daemon, "version") for _ in range(4)] == ["000000"] * 4
        unfinished.write(edition(1))
    answers(daemon, 1)
    assert failed(daemon) == []


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_helpers_own_helper_in_another_folder_counts_too(taskd, isolation):
    daemon = taskd({"taskd.plugins.shop.isolation": isolation}, start=False)
    inner = daemon.folder / "lib/libinner.so.1"
    inner.parent.mkdir()
    edition = helper(inner, "-Wl,-soname,libinner.so.1,--default-symver", function="inner")
    outer = daemon.plugins / "libhelper.so.2"
    source = "const char *inner(void); const char *helper_answer(void) { return inner(); }"
    link(outer, inner, "-Wl,-soname,libhelper.so.2,-rpath,$ORIGIN/../lib", source=source)
    (daemon.plugins / "libhelper.so").symlink_to(outer.name)
    link(daemon.plugins / "shop.so", outer, "-Wl,-rpath,$ORIGIN")
    assert result(daemon.start(), "version") == "000000" and failed(daemon) == []
    inner.write_bytes(edition(1))
    answers(daemon, 1)


@pytest.mark.parametrize("isolation", HOSTED)
def test_a_plugin_loads_once_its_helper_arrives(taskd, isolation, tmp_path):
    daemon = taskd({"taskd.plugins.shop.isolation": isolation}, start=False)
    edition = helper(tmp_path / "libhelper.so")
    link(daemon.plugins / "shop.so", f"-L{tmp_path}", "-lhelper", "-Wl,-rpath,$ORIGIN")
    assert "libhelper.so, which was not found" in status(daemon.start(), "shop")["error"]
    put(daemon.plugins, "libhelper", edition(1))
    until(lambda: status(daemon, "shop")["state"] == "LOADED")
    assert result(daemon, "version") == "000001" and failed(daemon) == []


def test_a_helper_without_a_soname_is_refused_inside_the_daemon(taskd):
    daemon = taskd({"taskd.plugins.shop.isolation": "none"}, start=False)
    helper(daemon.plugins / "libhelper.so")
    link(daemon.plugins / "shop.so", f"-L{daemon.plugins}", "-lhelper", "-Wl,-rpath,$ORIGIN")
    assert "link it with -Wl,-soname,libhelper.so" in status(daemon.start(), "shop")["error"]
