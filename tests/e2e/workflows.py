"""Workflows for the tests of steps. Each leaves a line in the file `notes` for every side effect."""

import json

from harness import until
from python_kit import await_plugin, write_tasks

SOURCE = """
import contextlib, pathlib
HERE = pathlib.Path("FOLDER")

def note(text):
    with open(HERE / "notes", "a") as notes:
        notes.write(f"{text}\\n")
    return text

def block_once(name):
    if not (HERE / name).exists():
        (HERE / name).touch()
        time.sleep(600)

@taskd.task
def double(number):
    note("double")
    return 2 * number

@taskd.task
def order():
    print("top")
    receipt = taskd.step("charge", note, "charge")
    labels = taskd.map("labels", double, [1, 2, 3])
    taskd.sleep("cool-off", "300ms")
    return [receipt, labels, taskd.signal("approved", timeout="7d")]

@taskd.task
def wait(_=None):
    note("wait")
    return taskd.signal("go")

@taskd.task
def relay(count):
    return sum(taskd.signal(f"go{number}") for number in range(count))

@taskd.task
def nap(span):
    taskd.sleep("nap", span)
    return "rested"

@taskd.task
def impatient():
    answer = "gave up"
    with contextlib.suppress(TimeoutError):
        answer = taskd.signal("late", timeout="50ms")
    taskd.signal("finish")
    return answer

@taskd.task
def swallow():
    with contextlib.suppress(BaseException):
        taskd.signal("go")

@taskd.task(max_attempts=3)
def misuse(how):
    again = (HERE / how).exists()
    (HERE / how).touch()
    with contextlib.suppress(Exception):
        if how == "twice":
            taskd.step("x", int), taskd.step("x", int)
        elif how == "changed":
            taskd.step("x", int) if again else taskd.sleep("x", "300ms")
        elif how == "resized":
            taskd.map("x", double, [1] * (1 + again))
        elif how == "name":
            taskd.step("x" * 201, int)
        elif how == "surrogate":
            taskd.step(os.fsdecode(b"caf\\xe9"), int)
        elif how == "large":
            taskd.step("x", str, "x" * 2000)
        else:
            taskd.map("x", double, range(10001))

@taskd.task
def picky(number):
    note("picky")
    assert number != 1 or (HERE / "mended").exists()
    return number

@taskd.task
def fan_out():
    taskd.step("first", note, "first")
    return taskd.map("all", picky, range(3))

@taskd.task
def patron():
    taskd.step("single", lambda: [wait.submit().id, taskd.current().checkpoint("inner", b"")])
    return taskd.map("waits", wait, [0, 1])

@taskd.task
def cut_short():
    taskd.step("stored", lambda: note("stored") and wait.submit().id)
    wait.submit()
    taskd.step("cut", lambda: note("cut") and block_once("blocked"))

@taskd.task
def wide(count):
    return taskd.map("all", double, range(count)) == list(range(0, 2 * count, 2))

@taskd.task
def hoard():
    for number in range(5):
        taskd.current().checkpoint(str(number), bytes(15 << 20))

@taskd.task
def endless():
    for number in range(10_001):
        taskd.current().checkpoint(str(number), b"")

@taskd.task
def keyed(how):
    return taskd.map("down", middle, [how])

@taskd.task
def middle(how):
    if how == "map":
        return taskd.map("up", keyed, ["end"], key="k")
    return how == "end" or keyed.options(**{how: "k"}).submit("end").result()

@taskd.task
def slow_to_stop():
    note("slow")
    while not (HERE / "proceed").exists():
        with contextlib.suppress(BaseException):
            time.sleep(0.01)

@taskd.task
def guardian():
    note("guardian")
    taskd.step("child", lambda: slow_to_stop.submit().id)
    taskd.signal("go")

@taskd.task
def staged():
    def stage(name):
        while not (HERE / name).exists():
            time.sleep(0.01)
        return note(name)
    note("staged")
    taskd.step("first", stage, "first")
    stage("second")
    doubles = taskd.map("doubles", double, [1, 2])
    return [doubles, taskd.signal("go")]

@taskd.task
def fenced():
    def work():
        (HERE / "inside").touch()
        while not (HERE / "proceed").exists():
            time.sleep(0.01)
        (HERE / "leaving").touch()
        return HERE.name
    where = taskd.step("work", work)
    taskd.signal("go")
    return where
"""


def serve_workflows(make, config=None, notes_in=None, **options):
    """`make` is the fixture `taskd` or `node`."""
    retries = {"taskd.tasks.fan_out.retry": {"max-attempts": 2, "delay": "1ms"}}
    shared_host = {"taskd.plugins.app_tasks.isolation": "plugin"}
    daemon = make(shared_host | retries | (config or {}), start=False, **options)
    write_tasks(daemon, SOURCE.replace("FOLDER", str((notes_in or daemon).folder)))
    plugin = await_plugin(daemon.start())
    assert "error" not in plugin, plugin
    return daemon


def notes(daemon, text):
    (daemon.folder / "notes").touch()
    return (daemon.folder / "notes").read_text().splitlines().count(text)


def asleep(daemon, task, reason="signal go"):
    record = until(lambda: reason in (record := daemon.task(task)).get("reason", "") and record)
    assert record["state"] == "WAITING" and record["attempts"][-1]["outcome"] == "SUSPENDED", record
    return record


def send(daemon, task, name, body="null", status=204, **options):
    reply = daemon.post(f"/tasks/{task['id']}/signals/{name}", body, **options)
    assert reply.status == status, reply
    return reply


def value(record):
    assert record["state"] == "SUCCEEDED", record
    return json.loads(record["result"])


def steps_of(record):
    return [step["name"] for step in record.get("steps", [])]


def children(daemon, task):
    return daemon.get("/tasks", parent=task["id"]).json["tasks"][::-1]
