"""The records of `calibrate`."""

from torchpace.records.base import Document, Hardware, Interval, Record
from torchpace.records.comparison import Rule


class Rate(Record):
    hits: int
    total: int
    interval: Interval


class Trials(Record):
    """One method's trials at one planted slowdown; 0 is identical code."""

    method: str
    slowdown: float
    # Trials that call any unchanged case changed.
    false_alarms: Rate | None = None
    found: Rate | None = None
    # Unchanged cases left undecided.
    inconclusive: Rate | None = None
    median_seconds: float | None = None


class Calibration(Document):
    rows: list[Trials]
    cases: list[str]
    busy: bool
    whole_suite: bool = False
    # A planted slowdown fell on every so many calls.
    every: int = 1
    rule: Rule | None = None
    hardware: Hardware
    seconds: float
    # Each case's log ratio in every round of identical code.
    recorded: dict[str, list[float]]
