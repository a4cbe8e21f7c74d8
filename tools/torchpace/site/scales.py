"""Puts the anchored series of several variants on one scale.

An anchored series says only how a variant moved against itself. How far apart two variants lie
comes from a paired ranking, or failing that from many commits' raw times, each less its movement.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchpace.timeline import steps
from torchpace.timeline.series import Series, Status, Stretch

# In standard deviations, for normal values: the median's error, and the median deviation.
_MEDIAN_ERROR, _MEDIAN_DEVIATION = 1.25, 0.6745


class Ratio(NamedTuple):
    """A logarithm, with its 95% margin."""

    log: float
    margin: float

    @classmethod
    def of(cls, value: float, low: float, high: float) -> "Ratio":
        return cls(math.log(value), math.log(high / low) / 2)


def current(stretches: Iterable[Stretch], last: int) -> NDArray[np.intp]:
    """The points whose anchored values may be held against that of the point `last`."""
    reaching = (one for one in stretches if one.kind == "anchored" and one.points[-1] == last)
    return next((one.places for one in reaching), np.empty(0, np.intp))


def seconds_at_anchor(series: Series, places: NDArray[np.intp]) -> float | None:
    usable = _timed(series, places)
    return math.exp(np.median(_at_anchor(series, usable))) if len(usable) else None


def pooled(variant: Series, baseline: Series, shared: NDArray[np.intp]) -> Ratio | None:
    """The variant's time over the baseline's at the newest point, if there are readings enough."""
    shared = _timed(baseline, _timed(variant, shared))
    if len(shared) < steps.LEAST_TO_ESTIMATE_NOISE:
        return None
    # Within one commit's run, so that a day on which the machine was slow cancels.
    gaps = _at_anchor(variant, shared) - _at_anchor(baseline, shared)
    gap = float(np.median(gaps))
    # The median deviation of a few values is often far too small.
    spread = float(np.median(np.abs(gaps - gap))) / _MEDIAN_DEVIATION * (1 + 4 / len(gaps))
    at_anchor = Ratio(gap, 2 * _MEDIAN_ERROR * spread / math.sqrt(len(gaps)))
    return _moved(at_anchor, _gap(variant, baseline, -1))


def carried_on(ranked: Ratio, place: int, variant: Series, baseline: Series) -> Ratio:
    """The same, from the ratio that a ranking found at one point."""
    if place == len(variant.status) - 1:
        return ranked
    then = _gap(variant, baseline, place)
    return _moved(_moved(ranked, Ratio(-then.log, then.margin)), _gap(variant, baseline, -1))


def _timed(series: Series, places: NDArray[np.intp]) -> NDArray[np.intp]:
    kept: NDArray[np.intp] = places[
        (series.status[places] == Status.OK) & (series.raw[0, places] > 0)
    ]
    return kept


def _at_anchor(series: Series, places: NDArray[np.intp]) -> steps.Floats:
    logs: steps.Floats = np.log(series.raw[0, places] / series.anchored[0, places])
    return logs


def _gap(variant: Series, baseline: Series, place: int) -> Ratio:
    own, other = (Ratio.of(*series.anchored[:, place]) for series in (variant, baseline))
    return _moved(own, Ratio(-other.log, other.margin))


def _moved(ratio: Ratio, by: Ratio) -> Ratio:
    return Ratio(ratio.log + by.log, math.hypot(ratio.margin, by.margin))
