"""A thousand accidents under the default isolation: no task beside them may be done twice."""

import sys
import tempfile
from pathlib import Path

from accidents import CONFIG, assert_nothing_repeated, run_accidents
from harness import Daemon
from plugin_kit import start

if __name__ == "__main__":
    count = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        daemon = start(lambda config, start: Daemon(folder, config), "rogue", None, CONFIG)
        try:
            ends, mails = run_accidents(daemon, Path(folder), count)
        finally:
            assert daemon.finish() == 0
    print(f"{count} accidents; tasks by their attempts: {dict(ends)}")
    print(f"{len(mails)} mails, sent {sum(mails.values())} times")
    assert_nothing_repeated(count, ends, mails)
