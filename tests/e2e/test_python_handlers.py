"""What is particular to handlers in Python. test_programs.py has what holds for every language."""

import json
import os
import subprocess
import sys
import time

import pytest
from gate import listed
from harness import ROOT, until
from plugin_kit import is_alive, outcomes, status, threads
from program_kit import reload_plugin
from python_kit import await_plugin, log_of, serve, value_of, write_tasks
from scheduling import NEVER, act, put

BOTH = pytest.mark.parametrize("isolation", ["worker", "plugin"])
MEETING = """
IMPORTED_BY = os.getpid()

@taskd.task
def meet(count: int):
    import random
    os.makedirs("met", exist_ok=True)
    open(f"met/{taskd.current().id}", "w").close()
    while len(os.listdir("met")) < count:
        time.sleep(0.005)
    return [IMPORTED_BY, os.getpid(), random.random()]

@taskd.task
def linger():
    print("lingering")
    try:
        time.sleep(600)
    finally:
        print("tidied")
"""
LEAVES_A_THREAD = "threading.Thread(target=time.sleep, args=[600], name='ticker', daemon=True).start()\n"


def meet(daemon, count):
    tasks = [daemon.submit("meet", str(count)) for _ in range(count)]
    return [set(column) for column in zip(*(json.loads(daemon.wait(task)["result"]) for task in tasks))]


def submit_and_see(daemon, type, text, payload=""):
    task = daemon.submit(type, payload)
    until(lambda: text in log_of(daemon, task))
    return task


def test_it_imports_once_and_forks_for_each_thread(taskd):
    harmless = "t = threading.Thread(target=print); t.start(); t.join(); import socket; s = socket.socket()\n"
    daemon = serve(taskd, harmless + MEETING)
    importers, workers, draws = meet(daemon, 3)
    assert (len(importers), len(workers), len(draws)) == (1, 3, 3) and not importers & workers
    assert "imports for itself" not in daemon.log


@pytest.mark.parametrize(
    ("leftover", "cause"),
    [
        (LEAVES_A_THREAD, "a thread (ticker)"),
        (
            "import socket; s = socket.create_server(('127.0.0.1', 0))\n"
            "c = socket.create_connection(s.getsockname())\n",
            "a connected socket (127.0.0.1:",
        ),
        ("import sqlite3; db = sqlite3.connect('app.db')\n", "an SQLite connection"),
        ("helper = subprocess.Popen(['sleep', '600'])\n", "a child process"),
    ],
    ids=["thread", "socket", "sqlite", "process"],
)
def test_each_worker_imports_for_itself_where_forking_is_not_safe(taskd, leftover, cause):
    daemon = serve(taskd, leftover + MEETING, threads(2))
    importers, workers, _ = meet(daemon, 2)
    assert importers == workers and len(workers) == 2
    assert value_of(daemon, "meet", 0)[1] in workers
    assert f"importing left {cause}" in daemon.log


@pytest.mark.parametrize("leftover", ["", LEAVES_A_THREAD], ids=["forking", "single"])
def test_a_stop_interrupts_the_handler_and_lets_it_tidy_up(taskd, leftover):
    daemon = serve(taskd, leftover + MEETING, {"taskd.task-defaults.kill-after": "10m"})
    daemon.cancel(task := submit_and_see(daemon, "linger", "lingering"))
    assert daemon.wait(task)["state"] == "CANCELLED"
    assert "tidied" in log_of(daemon, task) and "time.sleep(600)" in log_of(daemon, task)
    assert daemon.run("linger", timeout="200ms")["state"] == "TIMED_OUT"
    assert value_of(daemon, "meet", 0)


@BOTH
def test_exceptions_are_errors_with_a_traceback_in_the_log(taskd, isolation):
    source = """
    @taskd.task
    def run(code: str): exec(code)

    @taskd.task
    async def run_async(code: str): exec(code)
    """
    daemon = serve(taskd, source, isolation=isolation)
    for type in ("run", "run_async"):
        for code, error in [
            ("1 / 0", "ZeroDivisionError: division by zero"),
            ("sys.exit(2)", "SystemExit: 2"),
            ("raise KeyboardInterrupt", "KeyboardInterrupt"),
            ("raise OSError('caf\\udce9 é')", "OSError: caf\\udce9 é"),
            ("raise taskd.GiveUp('no such order')", "no such order"),
            ("raise taskd.RetryIn('1m30s')", "the handler asked for a retry in 90000 ms"),
        ]:
            record = daemon.run(type, json.dumps(code))
            assert record["error"] == error
            log = log_of(daemon, record)
            assert log.count("Traceback") == 1 and "exec(code)" in log and "_worker.py" not in log
    assert value_of(daemon, "run", json.dumps("sys.stdout.close()")) is None
    assert "still here" in log_of(daemon, daemon.run("run", json.dumps("print('still here')")))


@BOTH
@pytest.mark.parametrize(
    "setup",
    ["", "logging.basicConfig(level='INFO')", "logging.basicConfig(filename='app.log', level='INFO')"],
)
def test_each_task_logs_its_own_output_once(taskd, isolation, setup):
    source = f"""
    {setup}
    print("importing")

    def say(word):
        print("printed", word)
        print("warned", word, file=sys.stderr)
        logging.getLogger("shop").info("logged %s", word)
        logging.getLogger("shop").debug("hidden")
        print("unfinished", word, end="")

    @taskd.task
    def talk(word): say(word)

    @taskd.task
    async def talk_async(word):
        await asyncio.sleep(0.01)
        await asyncio.to_thread(say, word)
    """
    daemon = serve(taskd, source, isolation=isolation)
    tasks = [daemon.submit(["talk", "talk_async"][n % 2], f'"é{n}"') for n in range(12)]
    for n, task in enumerate(tasks):
        lines = log_of(daemon, daemon.wait(task)).splitlines()
        assert [line.split()[-1] for line in lines] == [f"é{n}"] * 4
        assert "logged" in lines[2] and "shop" in lines[2]


@pytest.mark.parametrize("leftover", ["", LEAVES_A_THREAD], ids=["forked", "unforked"])
def test_a_thread_that_outlives_its_task_is_no_part_of_the_next(taskd, leftover):
    source = """
from concurrent.futures import ThreadPoolExecutor
go, threads, pool, seen = threading.Event(), [], ThreadPoolExecutor(1), []

def late():
    go.wait()
    print("of the first task")
    logging.warning("of the first task too")
    try:
        taskd.current()
    except RuntimeError:
        seen.append("no task")

@taskd.task
def first():
    threads.append(threading.Thread(target=late))
    threads[0].start()
    pool.submit(print, "pooled for the first").result()

@taskd.task
def second():
    go.set()
    threads[0].join()
    pool.submit(print, "pooled for the second").result()
    return seen
"""
    daemon = serve(taskd, leftover + source, threads(1))
    assert log_of(daemon, daemon.run("first")) == "pooled for the first\n"
    second = daemon.run("second")
    assert (log_of(daemon, second), json.loads(second["result"])) == ("pooled for the second\n", ["no task"])
    until(lambda: "of the first task too" in daemon.log)


def test_what_a_handler_starts_logs_and_ends_with_its_task(taskd):
    source = """
    import ctypes, multiprocessing

    @taskd.task
    def square(n): return n * n

    @taskd.task
    def spread():
        subprocess.run(["echo", "from a command"])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            squares = pool.map(square, [2, 3])
        return squares, subprocess.Popen(["sleep", "600"]).pid

    @taskd.task
    def fault(): ctypes.string_at(1)
    """
    daemon = serve(taskd, source)
    record = daemon.run("spread")
    squares, sleeper = json.loads(record["result"])
    assert squares == [4, 9] and not is_alive(sleeper)
    assert "from a command" in log_of(daemon, record)
    record = daemon.run("fault")
    assert "SEGV" in record["error"] or "Segmentation" in record["error"]
    assert "in fault" in log_of(daemon, record)


ASYNC = """
arrived = []

@taskd.task
async def gather(count: int):
    arrived.append(count)
    while len(arrived) < count:
        await asyncio.sleep(0.005)
    return [os.getpid(), id(asyncio.get_running_loop())]

@taskd.task
async def linger():
    try:
        print("lingering")
        await asyncio.sleep(600)
    finally:
        await asyncio.sleep(0)
        print("tidied")

@taskd.task(kill_after="100ms")
async def offload():
    print(os.getpid(), "offloading")
    await asyncio.to_thread(time.sleep, 600)

@taskd.task
async def fib(n: int):
    if n < 2:
        return n
    handles = await asyncio.gather(fib.asubmit(n - 1), fib.asubmit(n - 2))
    return sum(await asyncio.gather(*(handle.result() for handle in handles)))

@taskd.task
async def impatient():
    child = await fib.options(delay="1h").asubmit(1)
    try:
        await asyncio.wait_for(child.result(), 0.02)
    except asyncio.TimeoutError:
        return await (await fib.amap([1, 2])).results()

@taskd.task
async def blocking(): return fib.submit(1).result()
"""


def test_async_handlers_share_one_process_and_one_loop(taskd):
    daemon = serve(taskd, ASYNC, threads(50), isolation="plugin")
    tasks = [daemon.submit("gather", "50") for _ in range(50)]
    assert len({daemon.wait(task)["result"] for task in tasks}) == 1
    assert "await handle.result()" in daemon.run("blocking")["error"]


@BOTH
def test_an_async_handler_is_cancelled(taskd, isolation):
    daemon = serve(taskd, ASYNC, {"taskd.task-defaults.kill-after": "10m"}, isolation)
    daemon.cancel(task := submit_and_see(daemon, "linger", "lingering"))
    assert daemon.wait(task)["state"] == "CANCELLED" and "tidied" in log_of(daemon, task)

    daemon.cancel(task := submit_and_see(daemon, "offload", "offloading"))
    assert daemon.wait(task)["state"] == "CANCELLED"
    assert not is_alive(int(log_of(daemon, task).split()[0]))


@BOTH
def test_async_parents_cannot_deadlock_one_thread(taskd, isolation):
    daemon = serve(taskd, ASYNC, threads(1), isolation)
    assert value_of(daemon, "fib", 4) == 3
    assert value_of(daemon, "impatient") == [1, 1]


def test_children_from_threads_and_their_failures(taskd):
    source = """
    from concurrent.futures import ThreadPoolExecutor

    @taskd.task
    def invert(n): return 1 / n

    @taskd.task
    def parent():
        with ThreadPoolExecutor(4) as pool:
            seen = list(pool.map(lambda n: invert.submit(n).result(), [1, 2, 4]))
        for attempt in (
            lambda: invert.submit(0).result(),
            lambda: invert.options(delay="1h").submit(1).result(timeout=0.01),
            lambda: invert.options(executor="nowhere").submit(1),
        ):
            try:
                attempt()
            except (taskd.Error, TimeoutError) as error:
                seen.append(type(error).__name__)
        return seen

    @taskd.task(kill_after="10m")
    def waiter():
        child = invert.options(delay="1h").submit(1)
        print(child.id, "submitted")
        child.result()
    """
    daemon = serve(taskd, source, threads(1))
    record = daemon.run("parent")
    assert json.loads(record["result"]) == [1, 0.5, 0.25, "TaskFailed", "TimeoutError", "Refused"]
    assert [child["parent"] for child in listed(daemon, type="invert")] == [record["id"]] * 5
    daemon.cancel(task := submit_and_see(daemon, "waiter", "submitted"))
    assert outcomes(daemon.wait(task)) == ["CANCELLED"]
    assert daemon.wait(log_of(daemon, task).split()[0])["state"] == "CANCELLED"


def test_code_that_does_not_load_says_why_and_the_old_code_serves(taskd):
    daemon = serve(taskd, "@taskd.task\ndef version(): return 1")
    twins = "@taskd.task(name='a')\ndef b(): pass\n@taskd.task\ndef a(): pass"
    for source, cause in [
        ("def broken(:", "SyntaxError: invalid syntax (app_tasks.py, line 3)"),
        ("import no_such_module", "No module named 'no_such_module'"),
        (LEAVES_A_THREAD.replace(", daemon=True", "") + "sys.exit('no database')", "no database"),
        ("", "has no task: put @taskd.task on a function"),
        (twins, "app_tasks.b and app_tasks.a are both the task a"),
        ("@taskd.task(max_atempts=3)\ndef a(): pass", "max-atempts"),
        ("@taskd.task('name')\ndef a(): pass", "takes its options by keyword"),
    ]:
        write_tasks(daemon, source)
        daemon.post("/actuator/plugins/app_tasks/reload")
        until(lambda cause=cause: cause in status(daemon, "app_tasks").get("error", ""))
        assert value_of(daemon, "version") == 1


def test_a_file_imports_its_neighbours_without_taking_their_tasks(taskd):
    daemon = taskd(start=False)
    (daemon.plugins / "prices.py").write_text("TAX = 2")
    write_tasks(daemon, "@taskd.task\ndef double(n): return 2 * n", "sums_tasks")
    source = """
    import prices, sums_tasks

    @taskd.task
    def total(): return sums_tasks.double.submit(prices.TAX).result()
    """
    write_tasks(daemon, source)
    assert await_plugin(daemon.start(), "sums_tasks")["handlers"] == ["double"]
    assert await_plugin(daemon)["handlers"] == ["total"]
    assert value_of(daemon, "total") == 4


def test_a_missing_interpreter_is_named(taskd):
    daemon = taskd(env={"PATH": "/nonexistent"}, start=False)
    write_tasks(daemon, MEETING)
    assert "python3" in await_plugin(daemon.start())["error"]
    assert daemon.run("echo", "hi")["result"] == "hi"


def test_run_by_hand_it_says_how_it_is_started():
    done = subprocess.run(
        [sys.executable, "-m", "taskd"], cwd=ROOT / "sdk/python", capture_output=True, text=True
    )
    assert done.returncode == 1 and "taskd.plugins.shop.command" in done.stderr


@BOTH
def test_an_applications_habits_do_not_disturb_the_protocol(taskd, isolation):
    source = """
    import contextvars, functools, socket
    socket.setdefaulttimeout(0.001)

    def traced(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs): return function(*args, **kwargs)
        return wrapper

    @taskd.task
    @traced
    async def hidden(n: int): return n

    @taskd.task
    def noisy():
        child = hidden.options(delay="50ms").submit(1)
        printer = threading.Thread(target=contextvars.copy_context().run, args=[print, "x" * 5_000_000])
        printer.start()
        value = child.result()
        printer.join()
        return [value, sys.stdin.read()]

    @taskd.task
    def forking():
        if not (pid := os.fork()):
            sys.exit(7)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    """
    daemon = serve(taskd, source, isolation=isolation)
    assert value_of(daemon, "noisy") == [1, ""]
    assert "'n' is a string" in daemon.run("hidden", '"1"')["error"]
    assert value_of(daemon, "forking") == 7


def test_a_shutdown_interrupts_a_task_and_it_runs_again(taskd):
    daemon = serve(taskd, MEETING, {"spring.task.execution.shutdown.await-termination-period": "10ms"})
    task = submit_and_see(daemon, "linger", "lingering")
    assert daemon.stop() == 0
    daemon.start()
    until(lambda: log_of(daemon, task).count("lingering\n") == 2)
    assert outcomes(daemon.wait(daemon.cancel(task))) == ["INTERRUPTED", "CANCELLED"]


def test_a_reload_sees_an_edit_of_the_same_size_and_second(taskd):
    plugin = {
        "command": [sys.executable, "-m", "taskd", "shop"],
        "env": {"PYTHONPATH": str(ROOT / "sdk/python")},
    }
    daemon = taskd({"taskd.plugins.shop": plugin}, start=False)
    module, instant = daemon.folder / "shop.py", time.time() + 3600

    def deploy(answer):
        module.write_text(f"import taskd\n@taskd.task\ndef answer(): return {answer}\n")
        os.utime(module, (instant, instant))

    deploy(1)
    await_plugin(daemon.start(), "shop")
    assert value_of(daemon, "answer") == 1
    deploy(2)
    assert reload_plugin(daemon, "shop").status == 200
    assert value_of(daemon, "answer") == 2
    deploy("(")
    detail = reload_plugin(daemon, "shop").json["detail"]
    assert "SyntaxError" in detail and "importlib" not in detail


def test_a_run_and_its_children_read_the_time_that_it_stands_for(taskd):
    source = """
    @taskd.task
    def part(): return taskd.current().context["scheduled-for"]

    @taskd.task
    def report(): return [taskd.current().context["scheduled-for"], part.submit().result()]
    """
    daemon = serve(taskd, source)
    put(daemon, "daily", type="report", cron=NEVER)
    run = daemon.wait(act(daemon, "daily", "run", **{"for": "2026-03-01T02:00:00+01:00"}))
    assert json.loads(run["result"]) == ["2026-03-01T01:00:00.000Z"] * 2
