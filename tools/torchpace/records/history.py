"""The records of `run`, `report` and `publish`."""

from typing import Any, Literal

from torchpace.cases import Metric, Plain
from torchpace.errors import Exit
from torchpace.records.base import Hardware, Interval, Record, Result


class StoredRow(Record):
    name: str
    pretty_name: str | None = None
    params: dict[str, Plain]
    metric: Metric
    unit: str
    status: Literal["ok", "skipped", "failed"]
    reason: str | None = None
    value: float | None = None
    # asv's 99% interval of the median, within one process.
    interval: Interval | None = None
    anchor: str | None = None
    anchored_ratio: float | None = None
    anchored_interval: Interval | None = None
    # The commit with the same code at which the value was measured, if not this one.
    carried_from: str | None = None
    facts: dict[str, Any] = {}


class StoredResults(Record):
    commit: str
    release: str | None
    machine: str
    environment: str
    size: str
    hardware: list[Hardware]
    rows: list[StoredRow]


class Report(Result):
    results: list[StoredResults]


class RunSummary(Report):
    """What `run` did. `results` has the newest commit's, for each environment."""

    # Where the results are stored; None for a run that stores nothing.
    folder: str | None = None
    # A line for each commit whose values were carried over from another.
    carried: list[str] = []
    problems: list[str] = []
    seconds: float = 0.0
    phases: dict[str, float] = {}

    @property
    def exit_status(self) -> Exit:
        return Exit.BROKEN if self.problems else Exit.FINE


class Publication(Result):
    folder: str
