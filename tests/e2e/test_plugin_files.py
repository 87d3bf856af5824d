"""Files come, go, change and are broken in every way, and what served goes on serving."""

import os
import resource
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from harness import BUILD, ROOT, until
from plugin_kit import (
    ISOLATIONS,
    begin,
    build,
    churn,
    descendants,
    is_sanitized,
    put,
    replacement_cycle,
    resident_kb,
    result,
    sha,
    small,
    start,
    status,
    threads,
)


def serves(daemon, version, type="version"):
    def answers():
        reply = daemon.post("/tasks", type=type, wait="30s")
        return reply.status == 200 and int(reply.json["result"]) == version

    return until(answers)


def error_of(daemon, name):
    return until(lambda: status(daemon, name).get("error"))


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_running_task_finishes_on_the_version_that_was_overwritten(taskd, isolation, tmp_path):
    daemon = start(taskd, "small", isolation)
    running = begin(daemon, "version", tmp_path / "gate")
    (daemon.plugins / "small.so").write_bytes(small(2))
    serves(daemon, 2)
    assert daemon.run("version")["attempts"][0]["plugin"] == f"small@{sha(small(2))[:6]}"
    (tmp_path / "gate").touch()
    record = daemon.wait(running)
    assert record["result"] == "000000"
    assert record["attempts"][0]["plugin"] == f"small@{sha(build('small.c'))[:6]}"


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_no_task_fails_whatever_replaces_the_file(taskd, isolation, tmp_path):
    daemon = start(taskd, "small", isolation)
    target, new = daemon.plugins / "small.so", tmp_path / "new.so"
    records, done = [], threading.Event()

    def submit():
        while not done.wait(0.002):
            records.append(daemon.post("/tasks", type="version", wait="30s").json)

    clients = [threading.Thread(target=submit) for _ in range(2)]
    for client in clients:
        client.start()
    try:
        for version, tool in enumerate([["cp"], ["mv"], ["install"], ["ln", "-sf"]], 1):
            new.write_bytes(small(version))
            subprocess.run([*tool, new, target], check=True)
            serves(daemon, version)
        new.write_bytes(small(5))
        serves(daemon, 5)
        source = ROOT / "tests/fixtures/plugins/small.c"
        subprocess.run(["cc", "-shared", "-fPIC", f"-I{ROOT}/include", source, "-o", target], check=True)
        serves(daemon, 0)
    finally:
        done.set()
        for client in clients:
            client.join()
    assert records
    assert [
        record for record in records if record.get("state") != "SUCCEEDED" or len(record["attempts"]) > 1
    ] == []


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_new_version_shares_no_cpp_statics_with_the_old(taskd, isolation):
    daemon = taskd({"taskd.plugins.statics.isolation": isolation, **threads(1)}, start=False)
    put(daemon.plugins, "statics", small(1, source="statics.cpp"))
    daemon.start()
    assert [result(daemon, "count") for _ in range(3)] == [f"version-000001 {n}" for n in (1, 2, 3)]
    second = small(2, source="statics.cpp")
    put(daemon.plugins, "statics", second)
    until(lambda: status(daemon, "statics")["hash"] == sha(second))
    assert result(daemon, "count") == "version-000002 1"
    if isolation != "none":
        assert "SIGABRT" in daemon.run("count", "throw")["error"]


def library(folder, *flags):
    folder.mkdir()
    source = b"int from_elsewhere(void) { return 0; }"
    subprocess.run(
        ["cc", "-shared", "-fPIC", *flags, "-xc", "-", "-o", folder / "libelsewhere.so"],
        input=source,
        check=True,
    )
    return "-DAT_START=from_elsewhere()", f"-L{folder}", "-lelsewhere"


def test_each_bad_file_is_listed_with_its_real_cause(taskd, tmp_path):
    good = small()
    foreign = (62 if good[18] != 62 else 183).to_bytes(2, "little")
    files = {
        "text": (b"not a library\n", "text"),
        "empty": (b"", "empty"),
        "half": (good[: len(good) // 2], "truncated"),
        "foreign": (good[:18] + foreign + good[20:], "another architecture"),
        "object": (build("small.c", "-c"), "object file"),
        "library": (build("small.c", *library(tmp_path / "lib")), "libelsewhere.so, which was not found"),
        "symbol": (build("small.c", "-DAT_START=from_elsewhere()"), "undefined symbol: from_elsewhere"),
        "entry": (good.replace(b"taskd_plugin_", b"other_plugin_"), "no entry point"),
        "newer": (build("newer.c"), "newer plugin interface"),
        "name": (small(name="two words"), '"two words"'),
        "twice": (build("small.c", "-DAT_START=taskd_register(plugin, NAME, answer)"), "twice"),
        "idle": (build("small.c", "-DAT_START=return TASKD_OK"), "no handler"),
        "refuses": (
            build("small.c", '-DAT_START=return taskd_plugin_fail(plugin, "no %s", "key")'),
            "no key",
        ),
        "crashes": (build("small.c", "-DAT_LOAD=*(volatile int *)8 = 1"), "SIGSEGV"),
        "exits": (build("small.c", "-DAT_START=exit(3)"), "exit(3)"),
    }
    daemon = taskd({"taskd.plugins.crashes.isolation": "none"}, start=False)
    for name, (content, _) in files.items():
        put(daemon.plugins, name, content)
    put(daemon.plugins, "good", good)
    os.mkfifo(daemon.plugins / "pipe.so")
    (daemon.plugins / "link.so").symlink_to("nothing")
    (daemon.plugins / "notes.txt").write_text("no plugin")
    daemon.start()

    listed = {plugin["name"]: plugin for plugin in daemon.get("/actuator/plugins").json["plugins"]}
    causes = {name: cause for name, (_, cause) in files.items()} | {
        "pipe": "regular file",
        "link": "link to nothing",
    }
    for name, cause in causes.items():
        assert listed[name]["state"] == "FAILED"
        assert cause in listed[name]["error"].partition(f"{name}.so: ")[2], listed[name]
        assert listed[name]["error"].splitlines()[0] in daemon.log
    assert set(listed) == {*causes, "good", "demo", "exec", "http"}
    assert result(daemon, "version") == "000000"
    assert "plugin-copies" not in Path(f"/proc/{daemon.pid}/maps").read_text()
    until(lambda: len(os.listdir(daemon.state_dir / "plugin-copies")) == 4)


def test_a_huge_file_that_is_no_plugin_is_not_read_into_memory(taskd):
    daemon = taskd()
    before = resident_kb(daemon.pid, "VmHWM")
    for name, size in {"under": 1 << 30, "over": 4 << 30}.items():
        os.truncate(draft := put(daemon.folder, name, b"\xff"), size)
        draft.rename(daemon.plugins / draft.name)
    assert "not an ELF" in error_of(daemon, "under") and "over 1GB" in error_of(daemon, "over")
    assert is_sanitized(daemon) or resident_kb(daemon.pid, "VmHWM") < before + 10_000


def test_plugins_that_hang_while_loading_or_stopping_are_given_up_on(taskd):
    daemon = taskd({"taskd.plugins.inside.isolation": "none"}, start=False)
    put(daemon.plugins, "small", small(1, flags=("-DAT_STOP=for (;;) pause()",)))
    daemon.start()
    processes = len(descendants(daemon.pid))
    put(daemon.plugins, "hangs", build("small.c", "-DAT_LOAD=for (;;) pause()"))
    put(daemon.plugins, "inside", build("small.c", f"-DAT_START=while (getpid() == {daemon.pid}) pause()"))
    put(daemon.plugins, "small", small(2))
    serves(daemon, 2)
    assert "did not finish loading" in error_of(daemon, "hangs")
    assert "did not finish loading" in error_of(daemon, "inside")
    assert "stop hook" in daemon.log
    until(lambda: len(descendants(daemon.pid)) == processes)


def test_the_old_version_serves_while_the_file_is_incomplete_or_broken(taskd):
    daemon = start(taskd, "small")
    path, content = daemon.plugins / "small.so", small(2)
    with path.open("wb", buffering=0) as file:
        file.truncate(len(content))
        file.write(content[:1000])
        put(daemon.plugins, "other", small(7, "other"))
        serves(daemon, 7, "other")
        assert result(daemon, "version") == "000000" and "error" not in status(daemon, "small")
        file.write(content[1000:])
    serves(daemon, 2)

    path.write_bytes(content[:5000])
    assert "truncated" in error_of(daemon, "small")
    daemon.reconfigure({"taskd.plugins.small.isolation": "worker"})
    after = until(lambda: (now := status(daemon, "small"))["isolation"] == "worker" and now)
    assert (after["state"], after["hash"]) == ("LOADED", sha(content)) and "truncated" in after["error"]
    assert result(daemon, "version") == "000002"
    path.write_bytes(content)
    until(lambda: "error" not in status(daemon, "small"))


def test_deleting_a_file_removes_its_types_but_lets_its_tasks_finish(taskd, tmp_path):
    daemon = start(taskd, "small", config=threads(1))
    running = begin(daemon, "version", tmp_path / "gate")
    queued = daemon.submit("version")
    (daemon.plugins / "small.so").unlink()
    until(lambda: not status(daemon, "small"))
    assert daemon.post("/tasks", type="version").status == 404
    (tmp_path / "gate").touch()
    assert daemon.wait(running)["state"] == "SUCCEEDED"
    daemon.wait_for_state(queued, "WAITING")
    put(daemon.plugins, "renamed", small(3))
    assert daemon.wait(queued)["result"] == "000003"


def test_the_plugin_that_had_a_name_keeps_it(taskd):
    daemon = taskd(start=False)
    put(daemon.plugins, "a-newer", small(1))
    os.utime(put(daemon.plugins, "z-older", small(2, flags=("-DAT_LOAD=usleep(100000)",))), (1e9, 1e9))
    daemon.start()
    assert result(daemon, "version") == "000002"
    loser = status(daemon, "a-newer")
    assert loser["state"] == "FAILED" and "a-newer.so" in loser["error"] and "z-older.so" in loser["error"]

    os.utime(put(daemon.plugins, "oldest", small(3, "echo")), (1, 1))
    assert "demo.so" in error_of(daemon, "oldest")
    (daemon.plugins / "z-older.so").unlink()
    serves(daemon, 1)
    assert "error" not in status(daemon, "a-newer")


def test_a_file_takes_the_place_of_a_shipped_plugin_until_it_goes(taskd):
    daemon = taskd()
    path = put(daemon.plugins, "demo", small(4))
    serves(daemon, 4)
    assert daemon.post("/tasks", type="echo").status == 404
    path.unlink()
    until(lambda: "echo" in status(daemon, "demo")["handlers"])


def test_a_folder_may_appear_late_and_be_a_swapped_link(taskd, tmp_path):
    current = tmp_path / "current"
    daemon = taskd({"taskd.plugin-dirs": str(current)})
    for version in 1, 2:
        release = tmp_path / f"release-{version}"
        release.mkdir()
        put(release, "small", small(version))
        (tmp_path / "next").symlink_to(release)
        (tmp_path / "next").rename(current)
        serves(daemon, version)


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_a_library_beside_the_plugin_is_found_through_origin(taskd, isolation):
    daemon = taskd({"taskd.plugins.small.isolation": isolation}, start=False)
    flags = library(daemon.folder / "lib", *["-Wl,-soname,libelsewhere.so"] * (isolation == "none"))
    put(daemon.plugins, "small", build("small.c", *flags, "-Wl,-rpath,/nowhere:$ORIGIN/../lib"))
    assert result(daemon.start(), "version") == "000000"


def test_keys_for_a_plugin_that_is_not_there_get_a_warning(taskd):
    daemon = taskd({"taskd.plugins.dmeo.isolation": "worker"})
    assert "holds dmeo.so; did you mean demo?" in daemon.log
    put(daemon.plugins, "small", small())
    daemon.reconfigure({"taskd.plugins": {"small.isolation": "worker", "absent.isolation": "worker"}})
    assert "holds absent.so\n" in daemon.log and "holds small.so" not in daemon.log


def test_a_host_that_cannot_be_spawned_is_tried_again(taskd, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    for program in "taskd", "taskd-host":
        shutil.copy(BUILD / program, home)
    monkeypatch.setattr("harness.TASKD", home / "taskd")
    (home / "taskd-host").chmod(0o644)
    daemon = start(taskd, "small", "worker")
    assert "taskd-host: Permission denied" in status(daemon, "small")["error"]
    (home / "taskd-host").chmod(0o755)
    until(lambda: status(daemon, "small")["state"] == "LOADED")

    (home / "taskd-host").rename(home / "away")
    task = daemon.submit("version")
    assert "No such file" in error_of(daemon, "small")
    (home / "away").rename(home / "taskd-host")
    assert daemon.wait(task)["state"] == "SUCCEEDED"


def test_a_task_waits_while_the_daemon_has_no_descriptor_for_a_host(taskd):
    daemon = start(taskd, "small", "worker", {"taskd.executors.applicationTaskExecutor.durable": False})
    daemon.get("/actuator/health")
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (8, limits[1]))
    task = daemon.submit("version")
    assert "Too many open files" in error_of(daemon, "small")
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    assert daemon.wait(task)["state"] == "SUCCEEDED"


@pytest.mark.parametrize("isolation", ISOLATIONS)
def test_replacements_leave_nothing_behind(taskd, isolation):
    daemon = start(taskd, "small", isolation, threads(1))
    churn(daemon, replacement_cycle(daemon), 15, slack_kb=1024)


def test_copies_that_were_tidied_away_are_made_again(taskd):
    daemon = start(taskd, "small", "worker")
    # The daemon may make a copy again before the folder has gone.
    shutil.rmtree(daemon.state_dir / "plugin-copies", ignore_errors=True)
    result(daemon, "version")
