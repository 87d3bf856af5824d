"""Runs taskd beside its peers. Start it through make: docs/performance.md describes the options."""

import argparse
import dataclasses
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import (
    cluster,
    finding,
    flow,
    node_and_java,
    parts,
    python,
    scale,
    schedules,
    service,
    stalls,
    wide,
    workflows,
)
from .model import PROGRAMS, Group, Row, Sample, Stage, Trial, TrialError
from .report import print_table, write_report
from .results import Result, Verdict, describe_commit, describe_hardware, merge_results, number, read_results

GROUPS = [
    *service.GROUPS,
    *python.GROUPS,
    *workflows.GROUPS,
    *node_and_java.GROUPS,
    *parts.GROUPS,
    *scale.GROUPS,
    *cluster.GROUPS,
    *wide.GROUPS,
    *finding.GROUPS,
    *flow.GROUPS,
    *schedules.GROUPS,
    *stalls.GROUPS,
]
DEFAULT_RECORDS = 1_000_000


def is_named(group: Group, row: Row, word: str) -> bool:
    """A word is a row, else a group, else the first words of rows."""
    if any(word == other.name for group in GROUPS for other in group.rows):
        return word == row.name
    return word == group.name or row.name.startswith(f"{word}-")


def chosen_groups(target: str, only: str) -> list[Group]:
    if not only:
        return [group for group in GROUPS if group.target == target]
    words = only.split(",")
    for word in words:
        if not any(is_named(group, row, word) for group in GROUPS for row in group.rows):
            raise SystemExit(f"No row or group is called {word!r}: `make bench-list` names them.")
    narrowed = [
        dataclasses.replace(
            group, rows=[row for row in group.rows if any(is_named(group, row, it) for it in words)]
        )
        for group in GROUPS
    ]
    return [group for group in narrowed if group.rows]


def take_turns(stage: Stage, trials: list[Trial], rounds: int) -> dict[str, list[Sample]]:
    """Every other round runs backwards, so that drift favours nobody. A trial that fails is left out."""
    samples: dict[str, list[Sample]] = {trial.name: [] for trial in trials}
    for turn in range(rounds):
        for trial in reversed(trials) if turn % 2 else trials:
            if trial.name not in samples:
                continue
            stage.trial_name = trial.name
            try:
                sample = trial.run(stage)
            except (TrialError, OSError, subprocess.SubprocessError) as error:
                print(f"{trial.name} FAILED: {error}", flush=True)
                del samples[trial.name]
                stage.clear()
                continue
            samples[trial.name].append(sample)
            figures = " ".join(f"{key}={number(value)}" for key, value in sample.items())
            print(f"  {turn + 1}/{rounds} {trial.name}: {figures}", flush=True)
    return samples


def for_make(options: argparse.Namespace) -> str:
    given = {name: getattr(options, name) for name in ("rounds", "seconds", "records")}
    return " ".join(f"{name.upper()}={value}" for name, value in given.items() if value)


def run_group(group: Group, folder: Path, options: argparse.Namespace) -> list[Verdict]:
    """With --alone, the peers' samples are the kept ones, and nothing new is kept."""
    kept = read_results() if options.alone else {}
    earlier = {
        row.beside.name: kept[row.name].beside for row in group.rows if row.name in kept and row.trials[1:]
    }
    trials = {it.name: it for row in group.rows for it in row.trials if not (options.alone and it.is_peer)}
    seconds, rounds = options.seconds or group.default_seconds, options.rounds or group.default_rounds
    firsts = {name: samples[0] for name, samples in earlier.items()}
    stage = Stage(seconds, options.records or DEFAULT_RECORDS, options.perf, options.verbose, folder, firsts)
    with stage.cleanup:
        samples = take_turns(stage, list(trials.values()), rounds)

    verdicts, origin = [], (describe_hardware(), describe_commit())
    for row in group.rows:
        if all(trial.name in samples or trial.name not in trials for trial in row.trials):
            beside = (earlier | samples).get(row.beside.name, []) if row.trials[1:] else []
            result = Result(samples[row.subject.name], beside, for_make(options), *origin)
            verdicts.append(Verdict(row, result))
    if not options.alone:
        merge_results({verdict.row.name: verdict.result for verdict in verdicts})
    return verdicts


def run(options: argparse.Namespace) -> None:
    groups, began = chosen_groups(options.target, options.only), time.monotonic()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    verdicts = []
    # Not in /tmp, which may be memory, where a flush costs nothing.
    with tempfile.TemporaryDirectory(prefix="run-", dir=PROGRAMS) as folder:
        for group in groups:
            print(f"{group.name}, at {time.monotonic() - began:.0f} s", flush=True)
            verdicts += run_group(group, Path(folder), options)
    source = "; the peers' figures are from an earlier run" if options.alone else ""
    print(f"\n{describe_hardware()}; took {time.monotonic() - began:.0f} s{source}\n")
    if verdicts:
        print_table([{"Row": verdict.row.name, **verdict.cells()} for verdict in verdicts])
    measured = {verdict.row.name for verdict in verdicts}
    if failed := [row.name for group in groups for row in group.rows if row.name not in measured]:
        raise SystemExit(f"These rows failed, for the reasons above: {', '.join(failed)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "target", choices=["bench", "bench-wide", "bench-stalls", "bench-list", "bench-report"]
    )
    parser.add_argument("--only", default="")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--records", type=int)
    parser.add_argument("--alone", action="store_true")
    parser.add_argument("--perf", default="")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    options.alone |= bool(options.perf)
    if options.target == "bench-report":
        write_report(GROUPS)
    elif options.target == "bench-list":
        print_table(
            [
                {
                    "Group": group.name,
                    "Row": row.name,
                    "What": row.title,
                    "Beside": row.beside.label if row.beside else "",
                }
                for group in GROUPS
                for row in group.rows
            ]
        )
    else:
        run(options)


main()
