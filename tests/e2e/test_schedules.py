import time

import pytest
from durability import FaultyDisk
from fake_clock import FakeClock
from gate import LONG, listed, ms, spans
from harness import until

pytestmark = pytest.mark.every_store


def every(**keys):
    return {"handler": "echo", **{name.replace("_", "-"): value for name, value in keys.items()}}


def at_least(daemon, count, type="tick", **filter):
    return until(lambda: len(tasks := listed(daemon, type=type, **filter)) >= count and tasks)


def entry(daemon, group, type="tick"):
    (found,) = (
        e for e in daemon.get("/actuator/scheduledtasks").json[group] if type in e["runnable"]["target"]
    )
    return found


def test_each_kind_of_schedule_fires(taskd):
    daemon = taskd(
        {
            "taskd.tasks": {
                "tick": every(cron="* * * * * *", payload="on time"),
                "rate": every(fixed_rate="50ms", initial_delay="100ms"),
                "delay": {**every(fixed_delay="60ms", payload="30"), "handler": "sleep"},
            }
        }
    )
    first, second = at_least(daemon, 2, state="SUCCEEDED")[:2]
    assert daemon.task(first)["result"] == "on time" and first["executor"] == "taskScheduler"
    assert ms(first["submittedAt"]) // 1000 < ms(second["submittedAt"]) // 1000
    at_least(daemon, 5, "rate")
    times = spans(at_least(daemon, 4, "delay", state="SUCCEEDED"))
    assert all(later[0] - earlier[1] >= 58 for earlier, later in zip(times, times[1:]))


def test_slow_schedule_neither_piles_up_nor_holds_up_another(taskd):
    slow = {**every(fixed_rate="50ms", payload=LONG), "handler": "sleep"}
    daemon = taskd({"taskd.tasks": {"slow": slow, "tick": every(fixed_rate="50ms")}})
    at_least(daemon, 10, state="SUCCEEDED")
    assert len(listed(daemon, type="slow")) == 1
    assert entry(daemon, "fixedRate", "slow")["skipped"] > 0


def test_reload_adds_changes_and_removes(taskd):
    daemon = taskd({"taskd.tasks.tick": every(cron="0 0 0 29 2 *", zone="UTC")})
    assert "-02-29T00:00:00" in entry(daemon, "cron")["nextExecution"]["time"]
    daemon.reconfigure({"taskd.tasks.tick": every(fixed_rate="20ms")})
    at_least(daemon, 3)
    daemon.reconfigure({"taskd.tasks.tock": every(fixed_rate="20ms")})
    at_least(daemon, 2, "tock")
    count = len(listed(daemon, type="tick"))
    at_least(daemon, 8, "tock")
    assert len(listed(daemon, type="tick")) == count


@pytest.mark.parametrize("kind", ["fixed_rate", "fixed_delay"])
@pytest.mark.both_stores
def test_restart_does_not_double_a_run(taskd, kind):
    daemon = taskd({"taskd.tasks": {"tick": every(**{kind: "1h"}), "clock": every(fixed_rate="20ms")}})
    at_least(daemon, 1, state="SUCCEEDED")
    daemon.kill()
    daemon.start()
    at_least(daemon, len(listed(daemon, type="clock")) + 1, "clock")
    assert len(listed(daemon, type="tick")) == 1


@pytest.mark.parametrize("missed, runs", [("once", 1), ("skip", 0)])
@pytest.mark.both_stores
def test_runs_missed_while_down(taskd, tmp_path, missed, runs):
    clock = FakeClock(tmp_path)
    hourly = every(cron=f"0 {(time.gmtime().tm_min + 30) % 60} * * * *", zone="UTC", missed=missed)
    daemon = taskd({"taskd.tasks": {"tick": hourly, "clock": every(fixed_rate="20ms")}}, env=clock.env)
    at_least(daemon, 2, "clock")
    assert daemon.stop() == 0
    clock.set(5 * 3600)
    daemon.start()
    at_least(daemon, len(listed(daemon, type="clock")) + 5, "clock")
    assert len(listed(daemon, type="tick")) == runs
    assert entry(daemon, "cron")["skipped"] == 5 - runs


def test_clock_steps_cause_no_burst_and_no_silence(taskd, tmp_path):
    clock = FakeClock(tmp_path)
    types = {"tick": every(cron="* * * * * *"), "steady": every(fixed_delay="1h")}
    daemon = taskd({"taskd.tasks": types}, env=clock.env)
    patient = daemon.wait_for_state(daemon.submit("sleep", LONG, timeout="10m"), "RUNNING")
    delayed = daemon.submit("echo", delay="10m")
    for offset in 0, 7200, 0:
        clock.set(offset)
        at_least(daemon, len(listed(daemon, type="tick")) + 2)
    seconds = [ms(task["submittedAt"]) // 1000 for task in listed(daemon, type="tick")]
    assert max(seconds) > time.time() + 7000 and seconds[-1] <= time.time()
    assert len(seconds) - len(set(seconds)) <= 1
    assert len(listed(daemon, type="steady")) == 1
    assert (daemon.task(patient)["state"], daemon.task(delayed)["state"]) == ("RUNNING", "SCHEDULED")


def test_schedule_that_is_removed_and_restored_does_not_overlap_itself(taskd):
    clock = {"clock": every(fixed_rate="20ms")}
    both = {"tick": {**every(fixed_rate="20ms", payload=LONG), "handler": "sleep"}, **clock}
    daemon = taskd({"taskd.tasks": both})
    (first,) = at_least(daemon, 1, state="RUNNING")
    daemon.reconfigure({"taskd.tasks": clock})
    daemon.reconfigure({"taskd.tasks": both})
    at_least(daemon, len(listed(daemon, type="clock")) + 5, "clock")
    assert len(listed(daemon, type="tick")) == 1
    daemon.cancel(first)
    at_least(daemon, 2)


@pytest.mark.both_stores
def test_restarts_do_not_put_off_a_first_run(taskd):
    daemon = taskd({"taskd.tasks.tick": every(fixed_rate="1m", initial_delay="1h")})
    due = ms(entry(daemon, "fixedRate")["nextExecution"]["time"])
    daemon.run("sleep", "200")
    daemon.kill()
    daemon.start()
    assert abs(ms(entry(daemon, "fixedRate")["nextExecution"]["time"]) - due) < 100


@pytest.mark.both_stores
def test_expression_changed_while_down_has_missed_nothing(taskd):
    clock = {"clock": every(fixed_rate="20ms")}
    daemon = taskd({"taskd.tasks": {"tick": every(cron="0 0 0 29 2 *"), **clock}})
    daemon.run("sleep", "1100")
    assert daemon.stop() == 0
    past = time.gmtime()
    daily = every(cron=f"{past.tm_sec} {past.tm_min} {past.tm_hour} * * *", zone="UTC")
    daemon.write_config({"taskd.tasks": {"tick": daily, **clock}})
    daemon.start()
    at_least(daemon, len(listed(daemon, type="clock")) + 5, "clock")
    assert not listed(daemon, type="tick")


@pytest.mark.sqlite_only
def test_change_from_interval_to_cron_while_a_tick_is_being_flushed(taskd, tmp_path):
    disk = FaultyDisk(tmp_path)
    daemon = taskd({"taskd.tasks.tick": every(fixed_rate="1h")}, env=disk.env)
    at_least(daemon, 1, state="SUCCEEDED")
    disk.slow("flush", 1)
    daemon.reconfigure({"taskd.tasks.tick": every(fixed_rate="2h")})
    daemon.reconfigure({"taskd.tasks.tick": every(cron="* * * * * *")})
    disk.slow("flush", 0)
    at_least(daemon, 2)
    assert ms(entry(daemon, "cron")["nextExecution"]["time"]) < (time.time() + 2) * 1000
    at_least(daemon, 3)


@pytest.mark.both_stores
def test_failed_run_is_not_shown_as_a_success_once_it_is_pruned(taskd):
    daemon = taskd({"taskd.tasks.tick": {"handler": "fail", "fixed-rate": "1h"}})
    (run,) = at_least(daemon, 1, state="FAILED")
    assert daemon.request("DELETE", f"/tasks/{run['id']}").status == 204
    daemon.kill()
    daemon.start()
    until(lambda: entry(daemon, "fixedRate")["lastExecution"]["status"] != "STARTED")
    assert entry(daemon, "fixedRate")["lastExecution"]["status"] == "ERROR"
