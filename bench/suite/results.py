"""A row's samples, as they are kept between runs, and what follows from them."""

import json
import math
import os
import platform
import statistics
import subprocess
from dataclasses import asdict, dataclass
from itertools import cycle
from pathlib import Path

from .model import PROGRAMS, ROOT, Fixed, Row, Sample

RESULTS = PROGRAMS / "results.json"


@dataclass
class Result:
    subject: list[Sample]
    beside: list[Sample]
    options: str
    hardware: str
    commit: str


def read_results() -> dict[str, Result]:
    kept = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    return {name: Result(**fields) for name, fields in kept.items()}


def merge_results(results: dict[str, Result]) -> None:
    merged = read_results() | results
    RESULTS.write_text(json.dumps({name: asdict(result) for name, result in merged.items()}, indent=1))


def describe_hardware() -> str:
    models = [
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")
    ]
    model = models[0].partition(":")[2].strip() if models else platform.machine()
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = subprocess.check_output(["findmnt", "-no", "FSTYPE", "-T", PROGRAMS], text=True).split()[0]
    system = f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release().split('-')[0]}"
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {memory_gib:.0f} GiB, {disk}, {system}"


def describe_commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def number(value: float) -> str:
    """Three significant digits, without an exponent."""
    if value == 0:
        return "0"
    places = 2 - math.floor(math.log10(abs(value)))
    return f"{round(value, places):,.{max(places, 0)}f}"


def median_of(samples: list[Sample], figure: str) -> float | None:
    values = [sample[figure] for sample in samples if figure in sample]
    return statistics.median(values) if values else None


@dataclass
class Verdict:
    row: Row
    result: Result

    @property
    def own(self) -> list[float]:
        return [sample[self.row.figure] for sample in self.result.subject]

    @property
    def other(self) -> list[float]:
        if isinstance(self.row.beside, Fixed):
            return [self.row.beside.value] * len(self.own)
        return [sample[self.row.figure] for sample in self.result.beside]

    @property
    def judged(self) -> list[float]:
        """For each round the ratio, or the figure itself where nothing stands beside it."""
        return (
            [own / other for own, other in zip(self.own, cycle(self.other))] if self.row.beside else self.own
        )

    @property
    def is_missed(self) -> bool:
        """In any round: a goal that the spread straddles is not met."""
        judged, low, high = self.judged, self.row.at_least, self.row.at_most
        return (low is not None and min(judged) < low) or (high is not None and max(judged) > high)

    @property
    def goal(self) -> str:
        unit = "×" if self.row.beside else self.row.unit
        bounds = {"≥": self.row.at_least, "≤": self.row.at_most}
        return "".join(f"{sign} {bound:.4g}{unit}" for sign, bound in bounds.items() if bound is not None)

    def costs(self, figure: str) -> str:
        values = [
            median_of(samples, figure) for samples in (self.result.subject, self.result.beside) if samples
        ]
        return " / ".join("-" if value is None else number(value) for value in values) if any(values) else ""

    def cells(self) -> dict[str, str]:
        row, judged = self.row, self.judged
        own, other = (number(statistics.median(it)) + row.unit if it else "" for it in (self.own, self.other))
        return {
            "taskd": own,
            "Beside": f"{row.beside.label}: {other}" if other else "",
            "Ratio": f"{number(statistics.median(judged))}×" if other else "",
            "Spread": f"{number(min(judged))}–{number(max(judged))}" if len(judged) > 1 else "",
            "Goal": self.goal + (", missed" if judged and self.is_missed else ""),
            "CPU µs": self.costs("cpu_us"),
            "Flushes": self.costs("flushes"),
        }
