"""Replaces a plugin, and crashes one, a thousand times: the daemon must hold no more afterwards."""

import sys
import tempfile

from harness import Daemon
from plugin_kit import HOSTED, ISOLATIONS, churn, crash_cycle, replacement_cycle, start, threads

# Finished records would grow in any daemon.
CONFIG = {
    **threads(1),
    "taskd.executors.applicationTaskExecutor.durable": False,
    "taskd.store.keep-at-most": 20,
}


def run(plugin, isolation, make_cycle, count):
    with tempfile.TemporaryDirectory() as folder:
        daemon = start(lambda config, start: Daemon(folder, config), plugin, isolation, CONFIG)
        try:
            before, after = churn(daemon, make_cycle(daemon), count, slack_kb=512)
        finally:
            assert daemon.finish() == 0
        print(f"{count} x {make_cycle.__name__}, isolation {isolation}:\n  before {before}\n  after  {after}")


if __name__ == "__main__":
    for isolation in ISOLATIONS:
        run("small", isolation, replacement_cycle, int(sys.argv[1]))
    for isolation in HOSTED:
        run("rogue", isolation, crash_cycle, int(sys.argv[1]))
