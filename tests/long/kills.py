"""Kills the daemon at random moments under load, then checks every answer that it gave: kills.py [KILLS]"""

import sys
import tempfile
import time
from pathlib import Path

from durability import kill_beside_side_effects, kill_repeatedly, starts_config
from harness import Daemon


def lose_nothing(kills, seed):
    with tempfile.TemporaryDirectory(prefix="taskd-kills-") as folder:
        daemon = Daemon(folder, {"taskd.store.keep-at-most": 100_000_000}).start()
        try:
            load = kill_repeatedly(daemon, kills, seed)
            records = load.verify()
        finally:
            daemon.finish()
    interrupted = sum(len(record["attempts"]) > 1 for record in records)
    assert interrupted and load.shown_final, "the kills never met a running task, so they proved nothing"
    print(f"{len(records)} tasks acknowledged and none lost; {interrupted} were interrupted and resumed")
    print(f"{len(load.shown_final)} were shown as final before a kill, and none of those ran again")


def start_nothing_twice(kills, seed):
    with tempfile.TemporaryDirectory(prefix="taskd-kills-") as folder:
        starts = Path(folder) / "starts"
        daemon = Daemon(folder, starts_config(starts)).start()
        try:
            records = kill_beside_side_effects(daemon, starts, kills, seed)
        finally:
            daemon.finish()
    interrupted = sum(record["state"] == "FAILED" for record in records)
    assert interrupted, "the kills never met a running task, so they proved nothing"
    print(f"on-interrupt: fail: {len(records)} tasks, {interrupted} interrupted, none started twice")


if __name__ == "__main__":
    kills, seed = int(sys.argv[1]) if len(sys.argv) > 1 else 1000, int(time.time())
    print(f"{kills} kills in each of two runs, seed {seed}", flush=True)
    lose_nothing(kills, seed)
    start_nothing_twice(kills, seed)
