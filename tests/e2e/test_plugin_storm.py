"""Everything at once: crashes, kills, cancels and replacements among ordinary tasks."""

import random

import pytest
from plugin_kit import HOSTED, build, outcomes, put, start, threads


@pytest.mark.parametrize("isolation", HOSTED)
def test_healthy_tasks_come_through_a_storm_with_their_own_results(taskd, isolation, tmp_path):
    config = {**threads(6), "taskd.tasks.stubborn": {"timeout": "5ms", "kill-after": "5ms"}}
    daemon = start(taskd, "rogue", isolation, config)
    dice = random.Random(3)
    expected = []
    for number in range(300):
        roll = dice.random()
        if roll < 0.08:
            expected.append((daemon.submit("crash", dice.choice(["segv", "exit", "slot"])), "FAILED", None))
        elif roll < 0.11:
            expected.append((daemon.submit("stubborn", str(tmp_path / "marks")), "TIMED_OUT", None))
        elif roll < 0.2:
            expected.append((daemon.cancel(daemon.submit("bystander", "never")), "CANCELLED", None))
        elif roll < 0.25:
            put(daemon.plugins, "rogue", build("rogue.c") + bytes(number))
            daemon.post("/actuator/refresh")
        else:
            text = f"{number} " * dice.choice([1, 10000])
            expected.append((daemon.submit("repeat", text), "SUCCEEDED", text))

    for task, state, text in expected:
        record = daemon.wait(task)
        assert (record["state"], record.get("result")) == (state, text)
        assert outcomes(record).count("INTERRUPTED") <= 1
