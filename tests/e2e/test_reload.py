import concurrent.futures
import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import threading
import time

import pytest
from harness import PATIENCE, until
from operating import await_core_size, config_health, core_size, failed_start, pool, run_taskd

# Several quiet periods: long enough for a reload that must not happen to have happened.
SETTLE_SECONDS = 0.6


def write_in_place(file, text):
    file.write_text(text)


def rename_over(file, text):
    file.with_name("draft.tmp").write_text(text)
    file.with_name("draft.tmp").rename(file)


def move_away_and_write(file, text):
    file.rename(file.with_name("pools.yml~"))
    file.write_text(text)


def edit_with_sed(file, text):
    subprocess.run(["sed", "-i", f"s/core-size: .*/core-size: {text.split()[-1]}/", file], check=True)


def replace_the_folder(file, text):
    shutil.rmtree(file.parent)
    file.parent.mkdir()
    file.write_text(text)


@pytest.mark.parametrize(
    "save", [write_in_place, rename_over, move_away_and_write, edit_with_sed, replace_the_folder]
)
def test_a_saved_file_goes_live_however_it_is_saved(taskd, save):
    daemon = taskd(pool(2))
    for size in 3, 4:
        save(daemon.config_file, pool(size))
        await_core_size(daemon, size)


def swap_link(link, target):
    os.symlink(target, f"{link}.new")
    os.rename(f"{link}.new", link)


@pytest.mark.parametrize("linked", ["file", "folder"])
def test_swapped_links_and_edits_behind_them_go_live(taskd, linked):
    daemon = taskd(start=False)
    for size in 2, 3:
        (daemon.folder / f"v{size}").mkdir()
        (daemon.folder / f"v{size}" / "pools.yml").write_text(pool(size))
    daemon.config_file.unlink()
    if linked == "file":
        link = daemon.config_file.with_name("..data")
        daemon.config_file.symlink_to("..data/pools.yml")
    else:
        link = daemon.config_file.parent
        link.rmdir()
    link.symlink_to(daemon.folder / "v2")
    assert core_size(daemon.start()) == 2
    time.sleep(SETTLE_SECONDS)

    swap_link(link, daemon.folder / "v3")
    await_core_size(daemon, 3)
    time.sleep(SETTLE_SECONDS)
    (daemon.folder / "v3" / "pools.yml").write_text(pool(4))
    await_core_size(daemon, 4)


def test_a_new_file_in_the_folder_goes_live(taskd):
    daemon = taskd("info.owner: me")
    daemon.config_file.with_name("application.properties").write_text(
        "spring.task.execution.pool.core-size=3"
    )
    await_core_size(daemon, 3)


def test_a_file_that_is_still_being_written_is_not_applied(taskd):
    daemon = taskd(pool(2))
    with daemon.config_file.open("w") as file:
        file.write(pool(1).rstrip())
        file.flush()
        time.sleep(SETTLE_SECONDS)
        assert core_size(daemon) == 2
        file.write("2\n")
    await_core_size(daemon, 12)


def test_a_busy_neighbour_does_not_put_a_reload_off(taskd):
    daemon = taskd(pool(2))
    done = threading.Event()

    def scribble():
        while not done.wait(0.02):
            daemon.config_file.with_name("notes.log").write_text("busy")

    neighbour = threading.Thread(target=scribble)
    neighbour.start()
    try:
        daemon.write_config(pool(3))
        await_core_size(daemon, 3)
        time.sleep(SETTLE_SECONDS)
    finally:
        done.set()
        neighbour.join()
    assert daemon.log.count("reloaded") == 1


@pytest.mark.parametrize(
    "spoil",
    [lambda file: file.write_text(""), lambda file: file.unlink(), lambda file: shutil.rmtree(file.parent)],
)
def test_an_emptied_or_vanished_configuration_is_refused(taskd, spoil):
    daemon = taskd(pool(2))
    spoil(daemon.config_file)
    until(lambda: "is empty or gone" in config_health(daemon).get("refusedReload", ""))
    reload = run_taskd("reload", cwd=daemon.folder)
    assert reload.returncode == 2 and "only a comment" in reload.stderr
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.log.count("reload refused") == 3)
    assert core_size(daemon) == 2

    daemon.config_file.parent.mkdir(exist_ok=True)
    daemon.write_config("# nothing, on purpose")
    await_core_size(daemon, 8)
    assert "refusedReload" not in config_health(daemon)


def test_one_file_of_several_may_be_removed_by_hand_but_not_emptied(taskd):
    daemon = taskd(pool(2), start=False)
    extra = daemon.config_file.with_name("pools-default.yml")
    extra.write_text(pool(3))
    daemon.start()
    extra.write_text("")
    assert daemon.post("/actuator/refresh").status == 400
    extra.unlink()
    until(lambda: "run `taskd reload`" in config_health(daemon)["refusedReload"])
    assert core_size(daemon) == 3
    assert daemon.post("/actuator/refresh").status == 200
    assert core_size(daemon) == 2


def test_a_config_folder_that_appears_goes_live(taskd):
    daemon = taskd(pool(2))
    (daemon.config_file.parent / "config").mkdir()
    (daemon.config_file.parent / "config/pools.yml").write_text(pool(3))
    await_core_size(daemon, 3)


@pytest.mark.every_store
def test_defaults_reach_types_that_are_not_configured(taskd):
    daemon = taskd()
    daemon.reconfigure(
        {"taskd.task-defaults": {"retry": {"max-attempts": 2, "delay": "1ms"}, "on-failure": "echo"}}
    )
    failed = daemon.run("fail")
    assert len(failed["attempts"]) == 2
    (follow_up,) = until(lambda: daemon.get("/tasks", type="echo").json["tasks"])
    assert failed["id"] in daemon.wait(follow_up)["result"]

    daemon.reconfigure({"taskd.task-defaults.on-failure": "fail"})
    daemon.run("fail")
    assert len(daemon.get("/tasks", type="fail").json["tasks"]) == 2


def test_a_misspelt_key_is_named_by_the_check_a_start_and_a_reload(taskd):
    daemon = taskd(pool(2))
    daemon.write_config(pool(3) + "        queue-capcity: 10\n")
    check = run_taskd("check", cwd=daemon.folder)
    start = failed_start(daemon)
    reload = run_taskd("reload", cwd=daemon.folder)

    assert (check.returncode, start.returncode, reload.returncode) == (2, 2, 2)
    refusal = config_health(daemon)["refusedReload"]
    for report in check.stderr + check.stdout, start.stderr, reload.stderr, daemon.log, refusal:
        assert "pools.yml:6" in report and "queue-capcity" in report and "queue-capacity" in report
    assert core_size(daemon) == 2
    assert daemon.get("/actuator/health").status == 200

    daemon.write_config(pool(2))
    until(lambda: "refusedReload" not in config_health(daemon))


def test_a_key_that_needs_a_restart_is_pending_while_the_rest_applies(taskd):
    daemon = taskd(pool(2))
    daemon.write_config(pool(3) + "taskd.state-dir: elsewhere\n")
    reload = run_taskd("reload", cwd=daemon.folder)

    assert reload.returncode == 0
    assert "Pending until a restart:\n  taskd.state-dir" in reload.stdout
    assert config_health(daemon)["pendingRestart"] == ["taskd.state-dir"]
    assert core_size(daemon) == 3
    assert not (daemon.folder / "elsewhere").exists()

    daemon.write_config(pool(3))
    until(lambda: "pendingRestart" not in config_health(daemon))


def test_no_setting_locks_the_owner_out_of_a_reload(taskd):
    daemon = taskd("""
        taskd.security.tokens.ops: {secret: 0123456789abcdef0123456789abcdef, role: read}
        management.endpoints.web: {base-path: /manage, exposure.include: health}
    """)
    assert daemon.post("/actuator/refresh").status in (401, 404)
    reload = run_taskd("reload", "--json", cwd=daemon.folder, env={"http_proxy": daemon.url})
    assert (reload.returncode, reload.stdout) == (0, "[]\n")


def test_a_client_takes_its_address_and_token_from_the_user(taskd):
    secret = "0123456789abcdef0123456789abcdef"
    daemon = taskd({"taskd.security.tokens.ops": {"secret": secret, "role": "admin"}})
    no_record = {"TASKD_STATE_DIR": str(daemon.plugins)}

    assert run_taskd("reload", "--url", daemon.url, env=no_record).returncode == 1
    with_token = {**no_record, "TASKD_TOKEN": secret}
    assert run_taskd("reload", "--url", daemon.url + "/", env=with_token).returncode == 0
    assert run_taskd("reload", env={**with_token, "TASKD_URL": daemon.url}).returncode == 0
    assert run_taskd("reload", "--url", "not an address", env=no_record).returncode == 2


def test_a_client_does_not_trust_the_record_of_a_dead_daemon(taskd):
    daemon = taskd()
    daemon.kill()
    reload = run_taskd("reload", env={"TASKD_STATE_DIR": str(daemon.state_dir)})
    assert reload.returncode == 1 and "no daemon is running" in reload.stderr


@contextlib.contextmanager
def stalled_reload(daemon):
    """A refresh whose opening of the file blocks on a lease, as it might on a network file system."""
    with concurrent.futures.ThreadPoolExecutor() as threads, daemon.config_file.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        first = threads.submit(daemon.post, "/actuator/refresh")
        until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        yield threads, first


def test_a_slow_reading_holds_up_nobody_and_a_later_caller_gets_a_new_one(taskd):
    daemon = taskd(pool(2))
    with stalled_reload(daemon) as (threads, first):
        daemon.write_config("taskd.tsaks: {}")
        second = threads.submit(daemon.post, "/actuator/refresh")
        assert daemon.run("echo")["state"] == "SUCCEEDED"
        assert daemon.get("/actuator/prometheus").status == 200
        assert not first.done()
    assert (first.result().status, second.result().status) == (200, 400)


def test_a_stop_during_a_reading_applies_nothing(taskd):
    daemon = taskd(pool(2))
    with stalled_reload(daemon) as (_, first):
        daemon.process.terminate()
        until(lambda: "stopping on SIGTERM" in daemon.log)
    assert first.result().status == 503
    assert daemon.process.wait(PATIENCE) == 0 and "reloaded" not in daemon.log


def test_every_endpoint_lists_each_of_many_executors(taskd):
    names = [f"e{number}" for number in range(450)]
    daemon = taskd()
    daemon.reconfigure({f"taskd.executors.{name}": {} for name in names})
    beans = daemon.get("/actuator/configprops").json["contexts"]["application"]["beans"]
    assert list(beans["taskd.executors"]["properties"]) == names
    assert [executor["name"] for executor in daemon.get("/actuator/executors").json["executors"]][1:] == names
    assert list(daemon.get("/actuator/metrics").json["executors"])[1:] == names
    assert daemon.get("/actuator/prometheus").text.count("executor_seconds_count{") == len(names) + 1
