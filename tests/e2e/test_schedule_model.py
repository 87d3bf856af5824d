"""
Random edits, reloads, restarts, pauses, retries and clock steps, against a model of docs/schedules.md.

The model counts in minutes. Intervals and jumps are whole hours, a stop takes a minute more, and crons are at
half past, so the seconds that the test itself takes never decide anything.
"""

import os
import random
import time

import pytest
from fake_clock import FakeClock
from gate import ms
from harness import FINAL, PATIENCE
from scheduling import act, put, shown

pytestmark = pytest.mark.every_store

HOUR = 60
ZONES = {"UTC": 0, "Asia/Tokyo": 9, "America/Lima": -5}  # none has summer time
CRON_HOURS = [(3,), (3, 15), (0, 6, 12, 18), (21, 22)]


class Schedule:
    """`keys` is None while it is switched off. Its intervals are in hours."""

    def __init__(self, world):
        self.world, self.keys, self.begun = world, None, None
        self.paused, self.tick, self.ended, self.next, self.skipped, self.runs = (
            False,
            None,
            None,
            None,
            0,
            [],
        )

    def step(self):
        return HOUR * (self.keys.get("fixed-rate") or self.keys.get("fixed-delay"))

    def first(self):
        return self.begun + HOUR * self.keys["initial-delay"] if self.tick is None else 0

    def cron_after(self, minute):
        offset = ZONES[self.keys.get("zone") or self.world.zone]
        minute += 1
        while minute % HOUR != 30 or (minute // HOUR + offset) % 24 not in self.keys["cron"]:
            minute += 1
        return minute

    def interval_due(self):
        last = self.ended if "fixed-delay" in self.keys else self.tick
        return max(self.first(), last + self.step() if last else 0)

    def following(self):
        if "cron" in self.keys:
            minute = self.cron_after(max(self.world.now, self.first()))
            return self.cron_after(minute) if minute == self.tick else minute
        minute = self.interval_due()
        while minute <= self.world.now:
            minute += self.step()
        return minute

    def plan(self):
        self.next = None if self.paused or not self.keys else self.following()

    def timing(self):
        keys = {name: value for name, value in (self.keys or {}).items() if name not in ("missed", "payload")}
        return keys if self.tick is None else keys | {"initial-delay": None}

    def edit(self, keys):
        before, self.keys = self.timing(), keys
        if keys and self.tick and "cron" not in keys:
            self.tick = min(self.tick, self.world.now)
        if self.begun is None and keys:
            self.begun = self.world.now
            self.next = self.following() if "cron" in keys else self.first()
        elif self.timing() != before:
            self.plan()

    def end_run(self):
        self.ended = self.world.now
        if "fixed-delay" in self.keys and not self.paused:
            self.next = self.interval_due()

    def catch_up(self, was_down):
        now, due = self.world.now, []
        while self.next is not None and self.next <= now:
            due.append(self.next)
            if "cron" in self.keys:
                self.next = self.cron_after(self.next)
            else:
                self.next = (self.next if "fixed-rate" in self.keys else now) + self.step()
        if due and not (was_down and self.keys["missed"] == "skip"):
            self.tick = due.pop()
            self.runs.append(self.tick)
            self.end_run()
        self.skipped += len(due)

    def step_clock(self, minutes):
        is_cron = self.keys and "cron" in self.keys
        for name in ("begun", "ended") if is_cron else ("begun", "ended", "tick", "next"):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name) + minutes)
        if is_cron and self.next is not None and minutes < 0:
            self.next = min(self.next, self.following())


def spelt(keys):
    spellings = {"cron": lambda hours: f"0 30 {','.join(map(str, hours))} * * *"}
    spellings |= dict.fromkeys(["fixed-rate", "fixed-delay", "initial-delay"], lambda hours: f"{hours}h")
    return {name: spellings.get(name, str)(value) for name, value in keys.items()}


class World:
    """One schedule of the configuration and one made at run time, in the daemon and in the model."""

    def __init__(self, taskd, folder, seed):
        self.random, self.clock, self.zone = random.Random(seed), FakeClock(folder), "UTC"
        self.began = int(time.time())
        self.now = (self.began // 86400 + 1) * 24 * HOUR + 1
        self.schedules = {"configured": Schedule(self), "made": Schedule(self)}
        self.config = {"taskd.tasks.configured.handler": "fail"}
        self.history = []
        self.jump(0)
        self.daemon = taskd(self.config, env=self.clock.env | {"TZ": self.zone})

    def jump(self, minutes):
        self.now += minutes
        self.clock.set(self.now * 60 - self.began)

    def other_keys(self, keys):
        choose = self.random.choice
        triggers = [{"cron": choose(CRON_HOURS)}, {"cron": choose(CRON_HOURS), "zone": choose(list(ZONES))}]
        triggers += [{kind: choose([1, 5, 24, 48])} for kind in ("fixed-rate", "fixed-delay")]
        rest = {
            "initial-delay": choose([0, 2, 30]),
            "missed": choose(["once", "skip"]),
            "payload": choose("xyz"),
        }
        if not keys:
            return choose(triggers) | rest
        name = choose([*rest, "trigger", "trigger", "trigger"])
        return keys | {name: rest[name]} if name in rest else choose(triggers) | {n: keys[n] for n in rest}

    def edit_configuration(self):
        model = self.schedules["configured"]
        keys = None if model.keys and self.random.random() < 0.3 else self.other_keys(model.keys)
        off = self.random.choice([{"cron": "-"}, {}])
        self.config = {"taskd.tasks.configured": {"handler": "fail", **(spelt(keys) if keys else off)}}
        if not keys and not off:
            self.config = {"taskd.tasks.other.handler": "fail"}
        model.edit(keys)
        return keys

    def reload(self):
        keys = self.edit_configuration()
        self.daemon.reconfigure(self.config)
        return keys

    def restart(self):
        assert self.daemon.stop() == 0
        down = self.random.choice([0, 0, 3, 30, 100]) * HOUR
        self.jump(down + 1 if down else 0)
        edit = self.random.random() < 0.5 and self.edit_configuration()
        self.daemon.write_config(self.config)
        zone = self.zone if down else self.random.choice(list(ZONES))
        if zone != self.zone:
            self.zone = self.daemon.env["TZ"] = zone
            for model in self.schedules.values():
                if model.keys and "cron" in model.keys and "zone" not in model.keys:
                    model.plan()
        self.daemon.start()
        for model in self.schedules.values():
            model.catch_up(was_down=True)
        return down, edit, self.zone

    def set(self):
        model = self.schedules["made"]
        if model.keys and self.random.random() < 0.1:
            assert self.daemon.request("DELETE", "/schedules/made").status == 204
            self.schedules["made"] = Schedule(self)
            return None
        model.edit(self.other_keys(model.keys))
        keys = spelt(model.keys)
        put(self.daemon, "made", keys.pop("payload"), type="fail", **keys)
        return model.keys

    def operate(self):
        name = self.random.choice(list(self.schedules))
        model = self.schedules[name]
        action = self.random.choice(["run", "retry", "resume", "resume" if model.paused else "pause"])
        if not model.keys or (action == "retry" and not model.runs):
            return None
        if action == "retry":
            reply = self.daemon.post(
                f"/tasks/{self.random.choice(shown(self.daemon, name)['runs'])['id']}/retry"
            )
            assert reply.status in ([200, 404] if self.daemon.in_memory else [200]), reply
            if reply.status == 200:
                model.end_run()
            return name, action, reply.status
        act(self.daemon, name, action)
        if action == "run":
            model.runs.append(self.now)
            model.end_run()
        elif model.paused != (action == "pause"):
            model.paused = not model.paused
            model.plan()
        return name, action

    def step_clock(self):
        minutes = self.random.choice([-30, -2, 2, 30]) * HOUR
        self.jump(minutes)
        for model in self.schedules.values():
            model.step_clock(minutes)
        return minutes

    def is_at(self, instant, minute):
        if instant is None or minute is None:
            return instant is minute
        return -1 <= ms(instant) / 1000 - minute * 60 <= time.time() - self.began + 1

    def agrees(self, reply, model):
        if not model.keys or reply.status != 200:
            return not model.keys and reply.status == 404
        schedule, times = reply.json, model.runs[::-1][:20]
        runs = schedule["runs"]
        return (
            (schedule["paused"], schedule["skipped"], len(runs)) == (model.paused, model.skipped, len(times))
            and self.is_at(schedule["nextAt"], model.next)
            and all(r["state"] in FINAL and self.is_at(r["scheduledFor"], t) for r, t in zip(runs, times))
        )

    def take(self, event):
        self.history.append((event.__name__, event()))
        deadline = time.monotonic() + PATIENCE
        for name, model in self.schedules.items():
            model.catch_up(was_down=False)
            while not self.agrees(reply := self.daemon.get(f"/schedules/{name}"), model):
                assert time.monotonic() < deadline, f"{self.history}\n{self.now}\n{vars(model)}\n{reply.text}"
                time.sleep(0.01)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TASKD_SEEDS", "2"))))
def test_schedules_do_what_the_model_does(taskd, tmp_path, store, seed):
    world = World(taskd, tmp_path, f"{store} {seed}")
    events = [world.reload, world.set, world.operate] * 2 + [world.restart]
    # A node of a cluster does not store what its own clock did.
    events += [world.step_clock] * (store != "postgresql")
    for _ in range(70):
        world.take(world.random.choice(events))
