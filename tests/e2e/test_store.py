"""The store's bounds, its files and its commands."""

import hashlib
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from subprocess import PIPE

import pytest
from durability import Load, every_task, sanitizer_option, store_bytes
from gate import pause, resume
from harness import FINAL, PATIENCE, TASKD, until
from postgres import PASSWORD

# In a process of its own, since reading the files in this one would drop its locks.
READER = """
import sqlite3, sys
file = sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True)
file.execute("BEGIN")
print(file.execute("SELECT count(*) FROM tasks").fetchone(), flush=True)
sys.stdin.read()
"""


def command(daemon, *words):
    return subprocess.run(
        [TASKD, *words], cwd=daemon.folder, capture_output=True, text=True, timeout=PATIENCE
    )


def run_batch(daemon, type, lines):
    reply = daemon.post("/batches", lines, type=type)
    assert reply.status == 202, reply
    batch = reply.json
    assert daemon.get(f"/batches/{batch['id']}", wait=f"{PATIENCE}s").json["done"]
    return batch


def is_gone(daemon, task):
    return daemon.get(f"/tasks/{task['id']}").status == 404


def end_in_every_state(daemon, executor):
    """`executor` has one thread and one place, and discards."""
    busy = daemon.wait_for_state(daemon.submit("sleep", "60000", executor=executor), "RUNNING")
    daemon.submit("noop", executor=executor)
    discarded = daemon.submit("noop", executor=executor)
    daemon.cancel(busy)
    ended = [discarded, daemon.wait(busy)]
    for type, payload, options in [
        ("sleep", "60000", {"timeout": "10ms"}),
        ("fail", "no", {}),
        ("noop", "", {}),
    ]:
        ended.append(daemon.submit(type, payload, executor=executor, delay="1ms", wait="60s", **options))
    assert {task["state"] for task in ended} == FINAL
    return ended


@pytest.mark.every_store
def test_tasks_expire_in_every_final_state_and_failures_can_be_kept_longer(taskd):
    executor = {"core-size": 1, "max-size": 1, "queue-capacity": 1, "rejection-policy": "discard"}
    config = {"taskd.executors.one": executor, "taskd.store.keep-succeeded": "100ms"}
    daemon = taskd(config)
    *failures, success = end_in_every_state(daemon, "one")
    until(lambda: is_gone(daemon, success))
    assert not any(is_gone(daemon, task) for task in failures)
    daemon.reconfigure({**config, "taskd.store.keep-failed": "100ms"})
    until(lambda: all(is_gone(daemon, task) for task in failures))


@pytest.mark.every_store
def test_records_and_files_level_off_under_a_stream_of_tasks(taskd):
    limits = {"keep-at-most": 500, "max-size": "16MB"}
    daemon = taskd({"taskd.store": limits})
    line = "x" * 1000 + "\n"
    first = run_batch(daemon, "echo", line * 400)
    for _ in range(12):
        run_batch(daemon, "echo", line * 400)
        run_batch(daemon, "fail", line * 100)
        assert store_bytes(daemon) < 7 << 20
    until(lambda: len(list(every_task(daemon))) == 500)
    assert len(list(every_task(daemon, state="FAILED"))) <= 250
    assert daemon.get(f"/batches/{first['id']}").json["states"]["SUCCEEDED"] == 400


def test_endless_retries_beside_a_parked_task_do_not_grow_the_files(taskd):
    retry = {"max-attempts": 60, "delay": "1ms", "multiplier": 1}
    daemon = taskd({"taskd.tasks.fail.retry": retry, "taskd.store.max-size": "16MB"})
    parked = daemon.submit("noop", delay="365d")
    batch = run_batch(daemon, "fail", ("e" * 100 + "\n") * 50)
    assert store_bytes(daemon) < 3 << 20
    assert len(daemon.task(batch["tasks"][0])["attempts"]) == 25
    assert daemon.task(parked)["state"] == "SCHEDULED"


def test_a_store_full_of_unfinished_tasks_refuses_more_and_stays_healthy(taskd):
    daemon = taskd({"taskd.store.max-size": "4MB"})
    parked = []
    while (reply := daemon.post("/tasks", bytes(200_000), type="noop", delay="1h")).status == 202:
        parked.append(reply.json)
        assert store_bytes(daemon) <= 4 << 20
    assert reply.status == 429 and "max-size" in reply.json["detail"]
    assert daemon.get("/actuator/health").status == 200
    daemon.wait(daemon.cancel(parked[0]))
    daemon.submit("noop", bytes(200_000), delay="1h")


@pytest.mark.every_store
def test_payloads_settings_and_passwords_show_nowhere(taskd):
    payload, setting = "payload-marker-51c7", "setting-marker-9e02"
    settings = {"command": ["sleep", "60"], "env.TOKEN": setting}
    daemon = taskd(
        {
            "logging.level.root": "trace",
            "taskd.tasks.slow": {"handler": "exec", "timeout": "50ms", "settings": settings},
        }
    )
    task = daemon.run("slow", payload)
    assert task["state"] == "TIMED_OUT"
    links = daemon.get("/actuator").json["_links"].values()
    paths = [link["href"].removeprefix(daemon.url) for link in links if not link["templated"]]
    assert {"/actuator/env", "/actuator/configprops", "/actuator/prometheus"} <= set(paths)
    shown = {path: daemon.get(path).text for path in [*paths, "/tasks", f"/tasks/{task['id']}"]}
    for place, text in {**shown, "log": daemon.log, "check": command(daemon, "check").stdout}.items():
        assert not [secret for secret in (payload, setting, PASSWORD) if secret in text], place
    assert daemon.get(f"/tasks/{task['id']}/payload").text == payload


def test_a_refusal_for_lack_of_room_prunes_nothing(taskd):
    daemon = taskd({"taskd.store.max-size": "10MB"})
    history = run_batch(daemon, "echo", ("x" * 1000 + "\n") * 500)
    daemon.submit("noop", bytes(6 << 20), delay="1h")
    for size, cause in (4 << 20, "unfinished tasks"), (12 << 20, "larger than"):
        reply = daemon.post("/tasks", bytes(size), type="noop")
        assert reply.status == 429 and cause in reply.json["detail"] and "max-size" in reply.json["detail"]
    assert len(list(every_task(daemon, state="SUCCEEDED"))) == 500

    parent = history["tasks"][0]
    assert daemon.run("noop", bytes(2 << 20), after=parent)["state"] == "SUCCEEDED"
    assert is_gone(daemon, {"id": history["tasks"][1]})


@pytest.mark.parametrize("length", [400, 1000])
def test_idempotency_keys_do_not_push_out_every_result_and_are_named_as_the_cause(taskd, length):
    daemon = taskd({"taskd.store.max-size": "2MB"})
    for number in range(5000):
        headers = {"Idempotency-Key": str(number).ljust(length, "k")}
        reply = daemon.post("/tasks", "x" * 1000, type="echo", wait="60s", headers=headers)
        if reply.status != 200:
            break
    assert reply.status == 429 and "idempotency keys" in reply.json["detail"]
    assert len(list(every_task(daemon, state="SUCCEEDED"))) > 50
    assert daemon.run("echo", "no key")["result"] == "no key"


def on_disk(daemon):
    return b"".join(path.read_bytes() for path in daemon.state_dir.glob("taskd.db*"))


def test_nothing_of_an_erased_task_stays_in_the_files(taskd):
    """Pruning and further attempts move rows between pages, and each move could leave a copy."""
    retry = {"max-attempts": 3, "delay": "1ms"}
    daemon = taskd({"taskd.tasks.fail.retry": retry, "taskd.store.keep-succeeded": "1ms"})
    dice, secrets = random.Random(1), {}
    for number in range(60):
        secret = f"<secret {number}>"
        payload = secret * dice.choice([1, 20, 200, 9000])
        secrets[daemon.submit("fail", payload, key=secret)["id"]] = secret.encode()
        daemon.post("/batches", ("x" * dice.randrange(1, 900) + "\n") * dice.randrange(1, 20), type="echo")
    until(lambda: {task["state"] for task in every_task(daemon)} == {"FAILED"})
    assert set(re.findall(rb"<secret \d+>", on_disk(daemon))) == set(secrets.values())

    kept = secrets.pop(next(iter(secrets)))
    for id in dice.sample(list(secrets), len(secrets)):
        assert daemon.request("DELETE", f"/tasks/{id}").status == 204
    until(lambda: set(re.findall(rb"<secret \d+>", on_disk(daemon))) == {kept})


def test_an_erased_task_leaves_the_log_after_a_reader_or_a_kill(taskd):
    daemon = taskd()
    for interrupt in (lambda: None), (lambda: daemon.kill() and daemon.start()):
        task = daemon.run("echo", "a secret")
        reader = subprocess.Popen(
            [sys.executable, "-c", READER, daemon.state_dir / "taskd.db"], stdin=PIPE, stdout=PIPE
        )
        with reader:
            reader.stdout.readline()
            assert daemon.request("DELETE", f"/tasks/{task['id']}").status == 204
            interrupt()
            assert b"a secret" in on_disk(daemon)
        until(lambda: b"a secret" not in on_disk(daemon))


def test_a_second_daemon_is_refused_the_folder(taskd):
    daemon = taskd()
    second = command(daemon, "serve", "--server.port=0")
    assert second.returncode == 1 and "in use by another taskd" in second.stdout + second.stderr
    assert daemon.run("noop")["state"] == "SUCCEEDED"


def test_the_state_folder_is_private(taskd):
    daemon = taskd(wrapper=["sh", "-c", 'umask 0; exec "$@"', "sh"])
    daemon.run("noop")
    for path in [daemon.state_dir, *daemon.state_dir.iterdir()]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def make_newer(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")


def cut_short(path):
    path.write_bytes(path.read_bytes()[:10_000])


@pytest.mark.parametrize("spoil, cause", [(make_newer, "newer taskd"), (cut_short, "damaged")])
def test_a_store_that_cannot_be_read_stops_the_start_and_is_left_alone(taskd, spoil, cause):
    daemon = taskd()
    daemon.stop()
    path = daemon.state_dir / "taskd.db"
    spoil(path)
    before = path.read_bytes()
    start = command(daemon, "serve", "--server.port=0")
    assert start.returncode == 1 and cause in start.stdout + start.stderr
    assert path.read_bytes() == before


def test_a_backup_made_under_load_restores_all_that_came_before_it(taskd, tmp_path):
    daemon, restored, file = taskd(), taskd(start=False), tmp_path / "the shop's backup.db"
    with Load(daemon, clients=4) as load:
        until(lambda: len(load.acknowledged) > 100)
        earlier = list(load.acknowledged)
        assert command(daemon, "store", "backup", file).returncode == 0
    assert not load.refusals and stat.S_IMODE(file.stat().st_mode) == 0o600

    restored.state_dir.mkdir()
    shutil.copy(file, restored.state_dir / "taskd.db")
    restored.start()
    assert {restored.wait(id)["state"] for id in earlier} == {"SUCCEEDED"}


def test_a_backup_that_cannot_be_made_says_why(taskd, tmp_path):
    daemon, taken = taskd(), tmp_path / "taken"
    taken.write_text("precious")
    for words, status, cause in [
        (["backup", taken], 1, "exists already"),
        (["backup", tmp_path / "absent" / "file"], 1, "No such file"),
        (["backup", "file", "--taskd.state-dir=elsewhere"], 1, "holds no store"),
        (["restore", "file"], 2, "backup or copy"),
        (["copy", f"postgresql:///unused?host={tmp_path}"], 1, "only a stopped store"),
    ]:
        result = command(daemon, "store", *words)
        assert result.returncode == status and cause in result.stderr
    assert taken.read_text() == "precious"


@pytest.mark.parametrize("limit, status", [("batch-size", 413), ("pending", 429)])
@pytest.mark.every_store
def test_a_batch_is_taken_up_to_a_limit_and_refused_whole_past_it(taskd, limit, status):
    daemon = taskd({f"taskd.limits.{limit}": 100})
    for lines in 101, 100_000:
        reply = daemon.post("/batches", "x\n" * lines, type="noop")
        assert reply.status == status and f"split it, or raise taskd.limits.{limit}" in reply.json["detail"]
    assert not list(every_task(daemon))
    assert daemon.post("/batches", "x\n" * 100, type="noop").json["accepted"] == 100


def test_many_dependents_of_a_large_result_take_the_memory_and_disk_of_one(taskd):
    daemon = taskd({"taskd.executors.one.preset": "single"}, env=sanitizer_option("quarantine_size_mb=1"))
    result = random.Random(1).randbytes(4 << 20)
    for executor in "applicationTaskExecutor", "one":
        pause(daemon, executor)
    parent = daemon.submit("echo", result, then="noop")
    dependents = [daemon.submit("noop", after=parent["id"], executor="one") for _ in range(100)]
    # Cancelled and retried, these are blocked again, and find the result in the store.
    late = [daemon.cancel(daemon.submit("sha256", after=parent["id"], executor="one")) for _ in range(50)]
    resume(daemon)
    daemon.wait(parent)
    assert daemon.post("/tasks/retry", type="sha256", state="CANCELLED").json == {"count": 50}
    daemon.kill()
    resume(daemon.start(), "one")
    assert {daemon.wait(task)["state"] for task in dependents} == {"SUCCEEDED"}
    assert {daemon.wait(task)["result"] for task in late} == {hashlib.sha256(result).hexdigest()}
    peak_kb = int(Path(f"/proc/{daemon.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
    assert peak_kb < 200 << 10 and (daemon.state_dir / "taskd.db").stat().st_size < 9 << 20
