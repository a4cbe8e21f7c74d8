"""A timeline, its points, and each case's series of values at them."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from torchpace.cases import Case
from torchpace.timeline.steps import Floats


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
class SeriesChange:
    """A step of one series, for better or worse."""

    # The first point at the new level.
    at: int
    # The measured point before it. Any commit between the two may be the cause.
    since: int
    # After over before; None where either is 0.
    ratio: float | None
    before: float
    after: float
    # Whether it is a step of the anchored values, and not of the raw ones.
    paired: bool


@dataclasses.dataclass
class Series:
    """One case. Each array has an entry for each of the timeline's points; NaN is no value."""

    case: Case
    status: NDArray[np.int8]
    # Each has three rows: the value, and the two ends of its interval.
    raw: Floats
    anchored: Floats
    # The point that each anchored value is relative to, or -1.
    roots: NDArray[np.int64]
    # By kind ("version", "hardware", "torch", "suite"): the new label at each point of change.
    marks: dict[str, dict[int, str]]
    # Why the newest point that has a status has no value.
    reason: str | None
    # Why it failed, at each point from which that is another reason.
    failures: dict[int, str | None]
    changes: list[SeriesChange] = dataclasses.field(default_factory=list)
    # The point at which each value was measured. A commit with no point is numbered after them.
    origins: NDArray[np.intp] | None = None
    # Changes before this point are left out, as `regressions_first_commits` asks.
    listed_from: int = 0
    # The commits that it was measured in pairs against, oldest first.
    anchors: Sequence[str] = ()
    # The commits that `roots` refers to.
    references: Sequence[str] = ()

    @property
    def carried(self) -> list[int]:
        """The points whose values were measured at another."""
        if self.origins is None:
            return []
        return [*map(int, np.flatnonzero(self.origins != np.arange(len(self.origins))))]

    @property
    def root_changes(self) -> list[int]:
        """The points whose anchored value is relative to another commit than the one before."""
        anchored = np.flatnonzero(self.roots >= 0)
        changes: list[int] = anchored[1:][np.diff(self.roots[anchored]) != 0].tolist()
        return changes

    @property
    def last_value(self) -> int | None:
        """The newest point that has a value."""
        measured = np.flatnonzero(self.status == Status.OK)
        return int(measured[-1]) if len(measured) else None

    @property
    def standing(self) -> Literal["ok", "failing", "skipped", "stale"]:
        """A case counts as failing until a later run of it ends otherwise."""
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

    @property
    def branch(self) -> str | None:
        return self.branches[0] if self.branches else None

    @property
    def setting(self) -> tuple[str, str, str]:
        return self.machine, self.environment, self.size
