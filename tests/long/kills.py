"""Kills the daemon at random moments under load, then checks every answer that it gave: kills.py [KILLS]"""

import sys
import tempfile
import time

from durability import kill_repeatedly
from harness import Daemon


def main(kills, seed):
    print(f"{kills} kills, seed {seed}", flush=True)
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


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1000, int(time.time()))
