"""What a benchmark is made of.

A trial runs one contestant once and gives a sample of figures. A row compares two figures, round by round.
The rows of a group share their trials and servers, so one trial may serve several rows.
"""

import contextlib
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar, cast

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TASKD_BUILD", "build")
PROGRAMS = BUILD / "bench"

Sample = dict[str, float]
T = TypeVar("T")


class TrialError(Exception):
    pass


@dataclass
class Stage:
    """The options of a run, and what its trials have started."""

    seconds: float
    records: int
    perf: str
    verbose: bool
    folder: Path
    earlier: dict[str, Sample]
    trial_name: str = ""
    cleanup: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    made: dict[Hashable, object] = field(default_factory=dict)

    def once(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """Gives make(stage, *arguments), which is made once for a group."""
        if (make, arguments) not in self.made:
            self.made[make, arguments] = make(self, *arguments)
        return cast(T, self.made[make, arguments])

    def clear(self) -> None:
        self.made.clear()
        self.cleanup.close()


@dataclass(frozen=True)
class Trial:
    name: str
    label: str
    run: Callable[[Stage], Sample]
    is_peer: bool = False


@dataclass(frozen=True)
class Fixed:
    """A figure to compare with that needs no trial."""

    label: str
    value: float


@dataclass(frozen=True)
class Row:
    """The bounds are on the ratio, or on the figure itself if nothing stands beside it.

    In the manual, the rows of a group that have a column share a line for each title.
    """

    name: str
    title: str
    subject: Trial
    beside: Trial | Fixed | None = None
    at_least: float | None = None
    at_most: float | None = None
    figure: str = "rate"
    unit: str = "/s"
    column: str = ""

    @property
    def trials(self) -> list[Trial]:
        return [self.subject, self.beside] if isinstance(self.beside, Trial) else [self.subject]


@dataclass(frozen=True)
class Group:
    name: str
    target: str
    rows: list[Row]
    default_rounds: int = 3
    default_seconds: float = 2
