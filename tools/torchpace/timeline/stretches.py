"""Splits a series wherever its values stop being comparable, as at a new benchmark version."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from torchpace.timeline.series import Series, Status
from torchpace.timeline.steps import Floats

Kind = Literal["anchored", "counted", "raw"]
# Raw times and resident memory also move with the machine, so their floor is the highest.
_FLOORS: dict[Kind, float] = {"anchored": 0.03, "counted": 0.02, "raw": 0.10}
# Stands in for 0, which has no logarithm.
_TINY = 1e-12


@dataclasses.dataclass(frozen=True)
class Stretch:
    """Points of one series whose values may be compared with each other."""

    # Every point that has a value.
    points: NDArray[np.intp]
    # The same, less those that repeat the measurement before, as a carried-over value does.
    distinct: NDArray[np.intp]
    # The logarithm of the value at each of `distinct`.
    logs: Floats
    kind: Kind
    # The smallest change that counts as a step, as a fraction.
    floor: float


def stretches_of(series: Series, floor: float | None = None) -> Iterator[Stretch]:
    """The anchored ones, and then those of the raw values, which cover the same points again.

    `floor` replaces the default of each kind.
    """
    floors = _FLOORS if floor is None else dict.fromkeys(_FLOORS, max(floor, 0))
    new_versions = list(series.marks["version"])
    anchored = np.flatnonzero(series.roots >= 0)
    for points, distinct in _split(series, anchored, [*new_versions, *series.root_changes]):
        logs = np.log(series.anchored[0, distinct])
        yield Stretch(points, distinct, logs, kind="anchored", floor=floors["anchored"])

    measured = np.flatnonzero(series.status == Status.OK)
    depends_on_hardware = series.case.metric == "peakmem" or series.case.unit == "seconds"
    breaks = [*new_versions, *series.marks["hardware"]] if depends_on_hardware else new_versions
    for points, distinct in _split(series, measured, breaks):
        values = series.raw[0, distinct]
        if values.min() < 0:
            continue
        kind: Kind = "counted" if not depends_on_hardware and _are_counts(values) else "raw"
        logs = np.log(np.maximum(values, _TINY))
        yield Stretch(points, distinct, logs, kind=kind, floor=floors[kind])


def logarithm(value: float) -> float:
    """As in a stretch's `logs`, where 0 has one too."""
    return math.log(max(value, _TINY))


def from_logarithm(log: float) -> float:
    return 0.0 if math.isclose(log, math.log(_TINY)) else math.exp(log)


def _are_counts(values: Floats) -> bool:
    """Whole numbers that keep changing are readings of something noisy, and not exact counts."""
    rarely_change = np.count_nonzero(np.diff(values)) <= max(4, len(values) / 3)
    return bool(rarely_change and (values == values.round()).all())


def _split(
    series: Series, points: NDArray[np.intp], breaks: Sequence[int]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """The `points` and `distinct` of each run between breaks that has two measurements or more."""
    for part in np.split(points, np.searchsorted(points, sorted(breaks))):
        origins = part if series.origins is None else series.origins[part]
        distinct = part[np.diff(origins, prepend=-1) != 0]
        if len(distinct) > 1:
            yield part, distinct
