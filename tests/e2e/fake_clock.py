import glob
import os

import pytest


def preloaded():
    if os.environ.get("TASKD_BUILD", "").endswith("san"):
        pytest.skip("libfaketime and the sanitizers both take over the clock functions")
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    return {"LD_PRELOAD": library}


def stopped_clocks():
    """The environment of a daemon in which no timer ever fires."""
    return preloaded() | {"FAKETIME": "2027-01-01 00:00:00", "FAKETIME_DONT_FAKE_MONOTONIC": "0"}


class FakeClock:
    """Steps the wall clock of one daemon."""

    def __init__(self, folder):
        self.file = folder / "faketime"
        self.set(0)
        self.env = preloaded() | {
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, offset_seconds):
        draft = self.file.with_suffix(".draft")
        draft.write_text(f"{offset_seconds:+}\n")
        draft.rename(self.file)
