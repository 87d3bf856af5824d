"""What the configuration decides for a plugin: its isolation and its environment."""

import pytest
from harness import until
from plugin_kit import HOSTED, begin, build, describe, host_of, put, result, small, start, status

ASKS_TO_SHARE = ("-DAT_START=taskd_set_isolation(plugin, TASKD_ISOLATION_PLUGIN)",)


def environment(daemon):
    return dict(line.split("=", 1) for line in result(daemon, "environment").splitlines())


def test_running_tasks_have_a_process_each_by_default(taskd, tmp_path):
    daemon = taskd(start=False)
    put(daemon.plugins, "probe", build("probe.c"))
    daemon.start()
    assert status(daemon, "probe")["isolation"] == "worker"
    tasks = [begin(daemon, "hold", tmp_path / "gate") for _ in range(2)]
    (tmp_path / "gate").touch()
    assert len({daemon.pid, *(host_of(daemon, task) for task in tasks)}) == 3


def test_a_plugin_that_asks_for_a_shared_host_starts_once(taskd, tmp_path):
    journal = tmp_path / "journal"
    settings = {"shared": "yes", "journal": str(journal)}
    daemon = taskd({"taskd.plugins.probe.settings": settings}, start=False)
    put(daemon.plugins, "probe", build("probe.c"))
    daemon.start()
    assert status(daemon, "probe")["isolation"] == "plugin"
    tasks = [begin(daemon, "hold", tmp_path / "gate") for _ in range(2)]
    (tmp_path / "gate").touch()
    assert {host_of(daemon, task) for task in tasks} == {describe(daemon)["pid"]}
    assert journal.read_text().count("start") == 1


def test_the_configuration_wins_over_what_a_plugin_asks_for(taskd):
    daemon = taskd({"taskd.plugins.small.isolation": "worker"}, start=False)
    put(daemon.plugins, "small", small(flags=ASKS_TO_SHARE))
    put(daemon.plugins, "odd", small(name="odd", flags=("-DAT_START=taskd_set_isolation(plugin, 9)",)))
    daemon.start()
    assert status(daemon, "small")["isolation"] == "worker"
    assert "give TASKD_ISOLATION_WORKER or" in status(daemon, "odd")["error"]
    daemon.reconfigure({"taskd.plugins.small.isolation": "auto"})
    until(lambda: status(daemon, "small")["isolation"] == "plugin")
    put(daemon.plugins, "small", small(2))
    until(lambda: status(daemon, "small")["isolation"] == "worker")
    assert result(daemon, "version") == "000002"


@pytest.mark.parametrize("isolation", HOSTED)
def test_env_reaches_the_hosts_and_a_change_replaces_the_plugin(taskd, isolation):
    env = {
        "API_KEY": "s3cret",
        "mixedCase": "a=b c",
        "EMPTY": "",
        "TZ": "Asia/Tokyo",
        "LD_LIBRARY_PATH": "/opt",
    }
    daemon = start(taskd, "probe", isolation, {"taskd.plugins.probe.env": env})
    seen = environment(daemon)
    assert {name: seen.get(name) for name in env} == env
    assert [name for name in seen if name.startswith("TASKD")] == ["TASKD_URL"]
    for endpoint in "env", "configprops", "plugins":
        reply = daemon.get(f"/actuator/{endpoint}")
        assert reply.status == 200 and b"s3cret" not in reply.body

    daemon.reconfigure({"taskd.plugins.probe": {"isolation": isolation, "env.API_KEY": "rotated"}})
    until(lambda: environment(daemon)["API_KEY"] == "rotated")
    assert not {"mixedCase", "LD_LIBRARY_PATH"} & set(environment(daemon))
    assert "s3cret" not in daemon.log


def test_a_log_stays_readable_while_its_task_ends(taskd, tmp_path):
    daemon = taskd(start=False)
    put(daemon.plugins, "probe", build("probe.c"))
    daemon.start()
    for turn in range(30):
        task = begin(daemon, "hold", gate := tmp_path / f"gate{turn}")
        gate.touch()
        while daemon.task(task)["state"] == "RUNNING":
            assert all(host_of(daemon, task) for _ in range(10))
