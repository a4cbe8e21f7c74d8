"""A case's history, and what it shows: where the case changed, and how it stands now."""

import dataclasses
import enum
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from torchpace.cases import Case
from torchpace.timeline import anchors, steps
from torchpace.timeline.anchors import Chain
from torchpace.timeline.steps import Floats

# The least change worth listing. Raw times and resident memory also move with the machine.
_ANCHORED, _COUNTED, _RAW = 0.03, 0.02, 0.10
# In standard errors. Less than a step needs, since a series has far fewer links than points.
_LINK_Z = 4.0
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
    # The label of a commit with the same code, if values were carried over from it.
    carried_from: str | None = None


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
    """One case. Each array has an entry for each of the timeline's points; NaN is no value."""

    case: Case
    status: NDArray[np.int8]
    # Rows: the value, and the two ends of its interval.
    raw: Floats
    anchored: Floats
    # The point that each anchored value is relative to, or -1.
    roots: NDArray[np.int64]
    # By kind ("version", "hardware", "torch", "suite"): what it became where it changed.
    marks: dict[str, dict[int, str]]
    # Why the newest point that has a status has no value.
    reason: str | None
    changes: list[Change] = dataclasses.field(default_factory=list)
    # The point at which each value was measured. A commit with no point is numbered after them.
    origins: NDArray[np.intp] | None = None
    # Changes before this point are left out, as `regressions_first_commits` asks.
    listed_from: int = 0
    # The commits that it was measured in pairs against, oldest first, and those of `roots`.
    anchors: Sequence[str] = ()
    references: Sequence[str] = ()

    @property
    def carried(self) -> list[int]:
        """The points whose values were measured at another."""
        if self.origins is None:
            return []
        return [*map(int, np.flatnonzero(self.origins != np.arange(len(self.origins))))]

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
class Timeline:
    """Results that may be compared: one machine, environment and size, over commits or releases."""

    machine: str
    environment: str
    size: str
    package: str | None
    points: list[Point]
    series: list[Series]
    # The branches that these points are the history of. The first names the timeline.
    branches: Sequence[str] = ()
    # Whether this is the first of the timelines of its machine, environment and size.
    primary: bool = True


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Points of one series whose values may be compared with each other."""

    # Every point that has a value, and those that do not repeat the one before.
    points: NDArray[np.intp]
    places: NDArray[np.intp]
    # One for each of `places`.
    logs: Floats
    kind: Literal["anchored", "counted", "raw"]
    # The least change worth listing, as a fraction.
    least: float


def stretches(series: Series, floor: float | None = None) -> Iterator[Stretch]:
    """The anchored ones, and then those of the raw values, which cover the same points again.

    `floor` replaces the least change worth listing.
    """
    paired, exact, raw = (_ANCHORED, _COUNTED, _RAW) if floor is None else (max(floor, 0),) * 3
    versions = list(series.marks["version"])
    anchored = np.flatnonzero(series.roots >= 0)
    new_roots = anchored[1:][np.diff(series.roots[anchored]) != 0]
    for points, places in _between(series, anchored, [*versions, *new_roots]):
        yield Stretch(points, places, np.log(series.anchored[0, places]), "anchored", paired)

    measured = np.flatnonzero(series.status == Status.OK)
    noisy = series.case.metric == "peakmem" or series.case.unit == "seconds"
    breaks = [*versions, *(series.marks["hardware"] if noisy else ())]
    for points, places in _between(series, measured, breaks):
        values = series.raw[0, places]
        if values.min() < 0:
            continue
        # Whole numbers that keep changing are readings of something noisy, not counts.
        settled = np.count_nonzero(np.diff(values)) <= max(4, len(values) / 3)
        logs = np.log(np.maximum(values, _TINY))
        if not noisy and settled and (values == values.round()).all():
            yield Stretch(points, places, logs, "counted", exact)
        else:
            yield Stretch(points, places, logs, "raw", raw)


def changes(series: Series, chain: Chain | None = None, floor: float | None = None) -> list[Change]:
    """Paired values decide where there are any, and raw ones elsewhere.

    `chain` says what the anchored values rest on.
    """
    found: list[Change] = []
    for stretch in stretches(series, floor):
        if stretch.kind == "anchored":
            stepped = _paired_steps(stretch.places, stretch.logs, chain, stretch.least)
            found += _named(stretch, stepped)
            continue
        stepped = steps.find(stretch.logs, stretch.least, 0 if stretch.kind == "counted" else None)
        found += (
            change
            for change in _named(stretch, stepped)
            if not series.roots[change.since] == series.roots[change.at] >= 0
        )
    return sorted(found, key=lambda change: change.at)


def logarithm(value: float) -> float:
    """As in a stretch's `logs`, where 0 has one too."""
    return math.log(max(value, _TINY))


def _paired_steps(
    points: NDArray[np.intp], logs: Floats, chain: Chain | None, least: float
) -> list[steps.Step]:
    """The steps that the error of a link between anchors cannot explain."""
    margins = chain.own_margins(points) if chain else np.empty(0)
    error = float(np.median(margins)) / anchors.MARGIN_IN_ERRORS if len(margins) else None
    found = steps.find(logs, least, error)
    if not found or not chain or len(chain.in_use) < 2:
        return found
    noise = steps.noise_of(logs, error)
    places, levels, in_use = points.tolist(), chain.levels, chain.in_use
    resting_on = np.array([p if p in in_use else levels[p].anchor for p in places])
    moves = np.flatnonzero(np.diff(resting_on)) + 1

    def holds(start: int, at: int, end: int) -> bool:
        change = float(np.median(logs[at:end]) - np.median(logs[start:at]))
        spread = chain.error_between(places[start:at], places[at:end], noise)
        return abs(change) >= _LINK_Z * spread

    edges = [0, *(step.at for step in found), len(places)]
    return [
        step
        for step, start, end in zip(found, edges, edges[2:], strict=False)
        if holds(start, step.at, end)
        # The points nearest to the step may have no link between them.
        or holds(
            max([start, *moves[moves < step.at]]), step.at, min([end, *moves[moves > step.at]])
        )
    ]


def _between(
    series: Series, places: NDArray[np.intp], breaks: Sequence[int]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Each stretch between breaks, and those of its points that do not repeat the one before."""
    for part in np.split(places, np.searchsorted(places, sorted(breaks))):
        origins = part if series.origins is None else series.origins[part]
        distinct = part[np.diff(origins, prepend=-1) != 0]
        if len(distinct) > 1:
            yield part, distinct


def _named(stretch: Stretch, found: Sequence[steps.Step]) -> Iterator[Change]:
    for step in found:
        before, after = (
            0.0 if math.isclose(v, math.log(_TINY)) else math.exp(v)
            for v in (step.before, step.after)
        )
        ratio = after / before if before and after else None
        # A carried point is no evidence of a step, but its commit cannot be the cause of one.
        at = int(stretch.places[step.at])
        since = int(stretch.points[np.searchsorted(stretch.points, at) - 1])
        yield Change(at, since, ratio, before, after, stretch.kind == "anchored")
