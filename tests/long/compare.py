"""Compares the stores on many random scenarios, and shortens each one that shows a difference."""

import argparse
import contextlib
import random
import tempfile
from pathlib import Path

from comparison import REFERENCE, Comparison
from harness import Daemon
from postgres import Server
from scenarios import TOPICS, Scenario


@contextlib.contextmanager
def comparison_of(stores, server, patience, ignored):
    with tempfile.TemporaryDirectory(prefix="taskd-compare-") as folder:
        daemons = {
            store: Daemon(
                Path(folder) / store,
                in_memory=store == "memory",
                store_url=server.create_database().url if store == "postgresql" else None,
            )
            for store in {REFERENCE, *stores}
        }
        try:
            yield Comparison(daemons, patience, ignored=ignored)
        finally:
            for daemon in daemons.values():
                daemon.finish()
            server.take_back()


def shortened(comparison, store, server):
    """Leaves out ever shorter runs of steps, as long as the first difference stays. Returns the report."""
    stores = {"memory" if store == REFERENCE else store}
    size = len(comparison.history) // 2
    while size:
        for start in reversed(range(0, len(comparison.history) - 1, size)):
            *before, last = comparison.history
            if start >= len(before):
                continue
            with comparison_of(stores, server, 0.3, comparison.ignored) as again:
                again.run([*before[:start], *before[start + size :], last])
            if comparison.faults[store][0] in again.faults.get(store, ()):
                comparison = again
        size = min(size, len(comparison.history)) // 2
    return comparison.reports[store]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--topics", help=f"some of {','.join(TOPICS)}; by default each seed picks its own")
    parser.add_argument("--stores", default="memory,postgresql", help=f"those to compare with {REFERENCE}")
    parser.add_argument("--whole", action="store_true", help="do not shorten")
    parser.add_argument("--ignore", help="a pattern for differences to look past, while they await mending")
    options = parser.parse_args()
    if unknown := set(options.topics.split(",") if options.topics else ()) - set(TOPICS):
        parser.error(f"unknown topics: {', '.join(unknown)}")

    failed = 0
    with contextlib.closing(Server()) as server:
        for seed in range(options.first, options.first + options.seeds):
            topics = options.topics.split(",") if options.topics else random.Random(seed).sample(TOPICS, 5)
            with comparison_of(options.stores.split(","), server, 3, options.ignore) as comparison:
                steps = Scenario(seed, topics, options.steps).steps(comparison.reference)
                reports = comparison.run(enumerate(steps, 1))
            print(
                f"seed {seed}, {','.join(topics)}: {'they differ' if reports else 'they agree'}", flush=True
            )
            for store, report in reports.items():
                print(
                    report if options.whole else shortened(comparison, store, server),
                    flush=True,
                )
            failed += bool(reports)
    if failed:
        raise SystemExit(f"the stores differ on {failed} of {options.seeds} seeds")


if __name__ == "__main__":
    main()
