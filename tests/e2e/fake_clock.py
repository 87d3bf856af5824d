import glob
import os

import pytest


class FakeClock:
    """Steps the wall clock of one daemon."""

    def __init__(self, folder):
        if os.environ.get("TASKD_BUILD", "").endswith("san"):
            pytest.skip("libfaketime and the sanitizers both take over the clock functions")
        self.file = folder / "faketime"
        self.set(0)
        (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
        self.env = {
            "LD_PRELOAD": library,
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, offset_seconds):
        draft = self.file.with_suffix(".draft")
        draft.write_text(f"{offset_seconds:+}\n")
        draft.rename(self.file)
