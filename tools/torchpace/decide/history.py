"""A case's history, and what it shows: where the case changed, and how it stands now."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from torchpace.cases import Case
from torchpace.decide import steps
from torchpace.decide.steps import Floats

# The least change worth listing. Raw times and resident memory also move with the machine.
_ANCHORED, _COUNTED, _RAW = 0.03, 0.02, 0.10
# A 95% margin from about five rounds, in standard errors.
_MARGIN_IN_ERRORS = 2.6
_TINY = 1e-12


class Status(enum.IntEnum):
    ABSENT = 0
    OK = 1
    SKIPPED = 2
    FAILED = 3


@dataclasses.dataclass(frozen=True)
class Point:
    """A commit or a release."""

    hash: str
    label: str
    subject: str
    # In milliseconds; a release has none.
    date: int | None


@dataclasses.dataclass(frozen=True)
class Change:
    at: int
    # The measured point before it. Any commit between the two may be the cause.
    since: int
    ratio: float | None
    before: float
    after: float
    paired: bool


@dataclasses.dataclass
class Series:
    """One case. Each array has an entry for each of the track's points; NaN is no value."""

    case: Case
    status: NDArray[np.int8]
    # Rows: the value, and the two ends of its interval.
    raw: Floats
    anchored: Floats
    # The point that each anchored value is relative to, or -1.
    roots: NDArray[np.int64]
    # By kind ("version", "hardware", "torch"): what it became at each point where it changed.
    marks: dict[str, dict[int, str]]
    # Why the newest point that has a status has no value.
    reason: str | None
    changes: list[Change] = dataclasses.field(default_factory=list)

    @property
    def last_value(self) -> int | None:
        measured = np.flatnonzero(self.status == Status.OK)
        return int(measured[-1]) if len(measured) else None

    @property
    def standing(self) -> Literal["ok", "failing", "skipped", "stale"]:
        """A failure stays one until a later run of the case says otherwise."""
        last = self.status[np.flatnonzero(self.status)[-1]]
        if last == Status.FAILED:
            return "failing"
        if last == Status.SKIPPED:
            return "skipped"
        return "ok" if self.status[-1] == Status.OK else "stale"

    @property
    def failing_since(self) -> int:
        start = (self.last_value + 1) if self.last_value is not None else 0
        return start + int(np.argmax(self.status[start:] == Status.FAILED))


@dataclasses.dataclass
class Track:
    """Results that may be compared: one machine, environment and size, over commits or releases."""

    machine: str
    environment: str
    size: str
    package: str | None
    points: list[Point]
    series: list[Series]


def changes(series: Series) -> list[Change]:
    """Paired values decide where there are any, and raw ones elsewhere."""
    versions = list(series.marks["version"])
    found: list[Change] = []
    anchored = np.flatnonzero(series.roots >= 0)
    new_roots = anchored[1:][np.diff(series.roots[anchored]) != 0]
    for places in _stretches(anchored, [*versions, *new_roots]):
        value, low, high = np.log(series.anchored[:, places])
        margins = (high - low)[high > low] / 2
        error = float(np.median(margins)) / _MARGIN_IN_ERRORS if len(margins) else None
        found += _named(places, steps.find(value, _ANCHORED, error), paired=True)

    measured = np.flatnonzero(series.status == Status.OK)
    noisy = series.case.metric == "peakmem" or series.case.unit == "seconds"
    for places in _stretches(measured, [*versions, *(series.marks["hardware"] if noisy else ())]):
        values = series.raw[0, places]
        if values.min() < 0:
            continue
        # Whole numbers that keep changing are readings of something noisy, not counts.
        settled = np.count_nonzero(np.diff(values)) <= max(4, len(values) / 3)
        counted = not noisy and settled and bool((values == values.round()).all())
        logs = np.log(np.maximum(values, _TINY))
        stepped = steps.find(logs, _COUNTED, 0.0) if counted else steps.find(logs, _RAW, None)
        found += (
            change
            for change in _named(places, stepped, paired=False)
            if not series.roots[change.since] == series.roots[change.at] >= 0
        )
    return sorted(found, key=lambda change: change.at)


def _stretches(places: NDArray[np.intp], breaks: Sequence[int]) -> list[NDArray[np.intp]]:
    parts = np.split(places, np.searchsorted(places, sorted(breaks)))
    return [part for part in parts if len(part) > 1]


def _named(places: NDArray[np.intp], found: Sequence[steps.Step], paired: bool) -> Iterator[Change]:
    for step in found:
        before, after = (
            0.0 if math.isclose(v, math.log(_TINY)) else math.exp(v)
            for v in (step.before, step.after)
        )
        ratio = after / before if before and after else None
        yield Change(int(places[step.at]), int(places[step.at - 1]), ratio, before, after, paired)


def marks(labels: Sequence[str | None]) -> dict[int, str]:
    """Where a label differs from the last one known."""
    known = [(place, label) for place, label in enumerate(labels) if label is not None]
    return {place: label for (_, old), (place, label) in itertools.pairwise(known) if label != old}
