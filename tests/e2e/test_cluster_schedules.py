import subprocess
from concurrent.futures import ThreadPoolExecutor

from clustering import FOREVER
from gate import listed
from harness import TASKD, until
from scheduling import NEVER, act, after_runs, put, shown


def test_each_time_gives_one_run_and_every_node_sees_each_change(node):
    nodes = [node() for _ in range(3)]
    first, second, third = nodes
    for number in range(5):
        made = put(nodes[number % 3], f"s{number}", str(number), 201, type="echo", fixed_rate="100ms")
        assert shown(third, made["name"])["payload"] == str(number)
    after_runs(second, "s4", 8)
    assert act(first, "s0", "pause")["paused"] and shown(second, "s0")["paused"]
    assert second.request("DELETE", "/schedules/s1").status == 204
    assert third.get("/schedules/s1").status == 404
    put(first, "s1", "again", 201, type="noop", cron=NEVER)
    assert shown(second, "s1")["payload"] == "again"
    runs = [(run["schedule"], run["scheduledFor"]) for run in listed(third)]
    assert len(runs) == len(set(runs)) >= 8


def test_of_nodes_that_are_asked_at_once_one_makes_the_schedule_and_one_the_run(node):
    nodes = [node() for _ in range(3)] * 2
    keys = {"type": "sleep", "cron": NEVER}
    with ThreadPoolExecutor(len(nodes)) as pool:
        made = pool.map(lambda daemon: daemon.request("PUT", "/schedules/s", FOREVER, **keys).status, nodes)
        assert sorted(made) == [200] * 5 + [201]
        assert (
            sorted(pool.map(lambda daemon: daemon.post("/schedules/s/run").status, nodes))
            == [202] + [409] * 5
        )


def test_a_node_that_lacks_a_configured_schedule_leaves_it_to_the_others(node):
    owner = node({"taskd.tasks.noop.fixed-rate": "50ms"})
    other = node()
    count = len(listed(owner))
    until(lambda: len(listed(owner)) > count + 5)
    put(other, "noop", status=409, type="noop", cron=NEVER)


def test_a_memory_only_run_is_not_overlapped_until_its_node_is_lost(node):
    config = {"spring.task.execution.pool.durable": False}
    first = node(config, lease="3s")
    put(first, "s", FOREVER, type="sleep", fixed_rate="100ms")
    run = until(lambda: shown(first, "s")["last"])
    second = node(config, lease="3s")
    until(lambda: shown(second, "s")["skipped"] > 40)
    assert [each["id"] for each in shown(second, "s")["runs"]] == [run["id"]]
    first.kill()
    assert "memory only" in after_runs(second, "s", 1)["runs"][-1]["error"]
    until(lambda: listed(second, state="RUNNING"))


def test_schedules_move_with_a_copied_store(taskd, database, node):
    alone = taskd()
    put(alone, "s", "kept", type="echo", fixed_rate="1h")
    before = after_runs(alone, "s", 1)
    assert alone.stop() == 0
    subprocess.run([TASKD, "store", "copy", database.url], cwd=alone.folder, check=True)
    assert shown(node(), "s") == before
