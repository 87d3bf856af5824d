"""What steps do in Python alone. test_program_steps.py has what holds for every SDK."""

import json

import pytest
from harness import until
from python_kit import import_tasks, log_of, serve, value_of

TASKS = """
@taskd.task
def ship(path: str) -> list:
    if not os.path.exists(path):
        raise taskd.GiveUp("no such parcel")
    return (os.path.basename(path),)

@taskd.task
def order(paths: list[str]) -> list:
    pair = taskd.step("pair", lambda: print("pairing") or (1, 2))
    taskd.sleep("pause", 0)
    return [type(pair).__name__, taskd.map("parcels", ship, paths)]

@taskd.task
def coroutine_in_a_plain_step() -> None:
    taskd.step("hidden", lambda: asyncio.sleep(0))

@taskd.task
def in_a_bare_thread() -> None:
    thread = threading.Thread(target=taskd.step, args=["stray", os._exit, 3])
    thread.start()
    thread.join()

@taskd.task
async def in_a_group() -> None:
    async def charge():
        await asyncio.sleep(0.05)
        print("charged")

    async with asyncio.TaskGroup() as group:
        group.create_task(taskd.astep("charge", charge))
        group.create_task(taskd.asleep("pause", "100ms"))

@taskd.task(kill_after="1h")
async def endless_step() -> None:
    async def wait():
        print("waiting", flush=True)
        await asyncio.Event().wait()

    await taskd.astep("endless", wait)

left = {}

@taskd.task
async def leave_a_branch() -> None:
    async def branch():
        await left["go"].wait()
        await taskd.astep("late", os._exit, 3)

    left["go"], left["branch"] = asyncio.Event(), asyncio.create_task(branch())

@taskd.task
async def wake_the_branch() -> None:
    left["go"].set()
    await left["branch"]
"""


def test_a_retry_by_hand_repeats_only_what_failed_and_a_plain_call_agrees(taskd, tmp_path, monkeypatch):
    daemon = serve(taskd, TASKS)
    paths = [str(tmp_path), str(tmp_path / "late")]
    failed = daemon.run("order", json.dumps(paths))
    assert "no such parcel" in failed["error"]
    (tmp_path / "late").touch()
    tasks = import_tasks(daemon, monkeypatch)
    handle = tasks.taskd.Client().handle(failed["id"])
    handle.retry()
    assert handle.result() == tasks.order(paths) == ["list", [[tmp_path.name], ["late"]]]
    assert handle.log().count("pairing\n") == 1
    assert [len(task["attempts"]) for task in daemon.get("/tasks", type="ship").json["tasks"]] == [2, 1]
    with pytest.raises(RuntimeError, match="plain call"):
        tasks.taskd.signal("approved")


@pytest.mark.parametrize("isolation", ["worker", "plugin"])
def test_steps_among_coroutines(taskd, isolation):
    daemon = serve(taskd, TASKS, {"spring.task.execution.pool.core-size": 1}, isolation)
    grouped = daemon.run("in_a_group")
    assert (grouped["state"], log_of(daemon, grouped)) == ("SUCCEEDED", "charged\n")
    assert "taskd.astep" in daemon.run("coroutine_in_a_plain_step")["error"]

    value_of(daemon, "leave_a_branch")
    stranger = daemon.run("wake_the_branch")
    assert "takes no more steps" in stranger["error"] and "steps" not in stranger
    if isolation == "plugin":
        value_of(daemon, "in_a_bare_thread")
        until(lambda: "belongs to no task" in daemon.log)

    endless = daemon.submit("endless_step")
    until(lambda: log_of(daemon, endless) == "waiting\n")
    assert daemon.wait(daemon.cancel(endless))["state"] == "CANCELLED"
