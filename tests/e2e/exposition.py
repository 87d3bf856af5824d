"""Reads Prometheus's text format."""

import re


def samples(text):
    """The value of each series, by its name and labels as written. No series may stand twice."""
    pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    values = {series: float(value) for series, value in pairs}
    assert len(values) == len(pairs)
    return values


def names(text):
    return {re.match(r"\w+", series)[0] for series in samples(text)}
