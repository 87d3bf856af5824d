"""A program's tasks on PostgreSQL, where the node that accepts a task need not be the one that runs it."""

import pytest
import taskd as sdk
from harness import until
from python_kit import await_plugin, import_tasks, write_tasks

TASKS = """
@taskd.task(max_attempts=2, retry_delay="10ms")
def double(number: int):
    print("attempt", taskd.current().number)
    if taskd.current().number == 1:
        os._exit(1)
    return 2 * number

@taskd.task
def total(numbers: list[int]): return sum(double.map(numbers).results())

@taskd.task(timeout="200ms")
def hang(): time.sleep(3600)
"""


def test_a_node_without_the_program_accepts_its_tasks(node, monkeypatch):
    worker, front = node(), node()
    write_tasks(worker, TASKS)
    await_plugin(worker)
    until(lambda: front.post("/tasks", "1", type="double", delay="1h").status == 202)
    app = import_tasks(worker, monkeypatch)
    monkeypatch.setenv("TASKD_URL", front.url)

    handle = app.double.submit(17)
    assert handle.result(timeout=30) == 34 and "attempt 2" in handle.log()
    assert app.double.map([1, 2]).results(timeout=30) == [2, 4]
    assert app.total.submit([1, 2, 3]).result(timeout=30) == 12
    with pytest.raises(sdk.TaskFailed, match="timed out after 200ms"):
        app.hang.submit().result(timeout=30)
