import pytest
from harness import until

LONG = "600000"
IO = "/actuator/executors/io"
SMALL = {"taskd.executors.io": {"core-size": 1, "max-size": 2, "queue-capacity": 50}}


def test_one_call_gives_settings_counts_timings_and_advice(taskd):
    daemon = taskd({"taskd.executors.io": {"core-size": 2, "rejection-policy": "defer", "keep-alive": "5s"}})
    assert daemon.get(IO).json["advice"]["verdict"] == "UNMEASURED"
    for _ in range(6):
        daemon.run("sleep", "20", executor="io")

    page = daemon.get("/actuator/executors").json
    assert [executor["name"] for executor in page["executors"]] == ["applicationTaskExecutor", "io"]
    assert page["finished"]["SUCCEEDED"] == 6 and page["unfinished"]["RUNNING"] == 0
    io = page["executors"][1]
    expected = {"state": "RUNNING", "paused": False, "coreSize": 2, "keepAliveMs": 5000, "overrides": {}}
    expected |= {"rejectionPolicy": "defer", "growth": "queue-first", "submitted": 6, "completed": 6}
    assert io.items() >= expected.items()
    assert 20 <= io["runTime"]["p50Ms"] <= io["runTime"]["p99Ms"] <= io["runTime"]["maxMs"]
    assert io["waitTime"]["count"] == 6 and io["arrivalRate"] > 0 and io["cpuShare"] < 0.5
    assert io["advice"]["threads"] >= 1 and "arrive a second" in io["advice"]["reasons"][0]
    assert daemon.get("/actuator/executors/nothing").status == 404


@pytest.mark.every_store
@pytest.mark.differs("Growth")
def test_a_resize_holds_until_its_key_changes(taskd):
    daemon = taskd(SMALL)
    for _ in range(5):
        daemon.submit("sleep", LONG, executor="io")
    resized = daemon.post(IO, '{"coreSize": 4, "maxSize": 6}').json
    assert (resized["coreSize"], resized["maxSize"], resized["queueCapacity"]) == (4, 6, 50)
    assert resized["overrides"] == {"coreSize": 4, "maxSize": 6} and resized["configured"]["coreSize"] == 1
    until(lambda: daemon.get(IO).json["active"] == 4)

    daemon.reconfigure({"taskd.executors.io": {"core-size": 2, "max-size": 2, "queue-capacity": 50}})
    after = daemon.get(IO).json
    assert (after["coreSize"], after["maxSize"], after["overrides"]) == (2, 6, {"maxSize": 6})


def test_a_bad_resize_names_the_cause_and_changes_nothing(taskd):
    daemon = taskd(SMALL)
    causes = {
        "": "coreSize",
        "[1]": "object",
        '{"core-size": 2}': "coreSize",
        '{"coreSize": 1.5}': "whole number",
        '{"coreSize": "2"}': "whole number",
        '{"queueCapacity": 5, "maxSize": 0}': "maxSize",
        '{"queueCapacity": 1e12}': "whole number",
        '{"maxSize": 3, "maxSize": 4}': "twice",
        '{"coreSize": 3}': "max",
    }
    for body, cause in causes.items():
        reply = daemon.post(IO, body)
        assert reply.status == 400 and cause in reply.json["detail"], (body, reply)
    assert daemon.get(IO).json["overrides"] == {}


@pytest.mark.every_store
def test_a_paused_executor_says_so_and_runs_its_queue_when_resumed(taskd):
    daemon = taskd(SMALL)
    assert daemon.post(f"{IO}/pause").json["paused"] is True
    task = daemon.submit("noop", executor="io")
    until(lambda: daemon.get(IO).json["queued"] == 1)
    assert daemon.get(IO).json["advice"]["verdict"] == "PAUSED"
    assert daemon.meters("io")["executor.paused"] == 1
    assert daemon.get("/actuator/health/executors").json["details"]["io"] == "paused"

    assert daemon.post(f"{IO}/resume").json["paused"] is False
    assert daemon.wait(task)["state"] == "SUCCEEDED"
    assert daemon.post("/actuator/executors/nothing/pause").status == 404


def test_the_thread_dump_shows_each_threads_task(taskd):
    daemon = taskd({"taskd.executors.io": {"core-size": 2}, "taskd.tasks.nap": {"handler": "sleep"}})
    task = daemon.wait_for_state(daemon.submit("nap", LONG, executor="io"), "RUNNING")
    daemon.run("noop", executor="io")

    def dump():
        threads = {
            thread["threadName"]: thread for thread in daemon.get("/actuator/threaddump").json["threads"]
        }
        return threads["io-1"]["stackTrace"][0]["className"] == "demo" and threads

    threads = until(dump)
    assert len({thread["threadId"] for thread in threads.values()}) == len(threads) == 3
    assert threads["io-1"]["threadState"] == "RUNNABLE" and threads["io-2"]["threadState"] == "TIMED_WAITING"
    assert threads["io-1"]["task"].items() >= {"id": task["id"], "type": "nap"}.items()
    until(lambda: dump()["io-1"]["task"]["runningMs"] > threads["io-1"]["task"]["runningMs"])

    text = daemon.get("/actuator/threaddump", headers={"Accept": "text/plain"}).text
    assert f"RUNNABLE\n\tat demo.sleep(Native Method)\n\t- running task {task['id']} (nap) for " in text


def test_the_cpu_share_counts_the_commands_that_tasks_start(taskd):
    command = ["sh", "-c", "head -c 20000000 /dev/zero | sha256sum"]
    daemon = taskd(
        {**SMALL, "taskd.tasks.hash": {"handler": "exec", "executor": "io", "settings.command": command}}
    )
    for _ in range(3):
        assert daemon.run("hash")["state"] == "SUCCEEDED"
    io = daemon.get(IO).json
    # In CPU time rather than as a share, which a busy machine lowers.
    assert io["cpuShare"] * io["runTime"]["totalMs"] > 15
