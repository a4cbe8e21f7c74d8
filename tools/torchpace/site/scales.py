"""Puts the anchored series of several variants on one scale.

An anchored series says only how a variant moved against itself. How far apart two variants lie
comes from a paired ranking. Without one, it comes from many commits' raw times, each divided by its
anchored ratio.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchpace.timeline import steps
from torchpace.timeline.series import Series, Status
from torchpace.timeline.stretches import Stretch

# The median absolute deviation of normal values, in standard deviations.
_MEDIAN_DEVIATION = 0.6745


class LogRatio(NamedTuple):
    """A logarithm, with its 95% margin."""

    log: float
    margin: float

    @classmethod
    def of(cls, value: float, low: float, high: float) -> "LogRatio":
        return cls(math.log(value), math.log(high / low) / 2)

    def times(self, other: "LogRatio") -> "LogRatio":
        return LogRatio(self.log + other.log, math.hypot(self.margin, other.margin))

    def over(self, other: "LogRatio") -> "LogRatio":
        return LogRatio(self.log - other.log, math.hypot(self.margin, other.margin))


def comparable_points(stretches: Iterable[Stretch], last: int) -> NDArray[np.intp]:
    """The points whose anchored values may be compared with that of the point `last`."""
    for stretch in stretches:
        if stretch.kind == "anchored" and stretch.points[-1] == last:
            return stretch.distinct
    return np.empty(0, np.intp)


def seconds_at_anchor(series: Series, points: NDArray[np.intp]) -> float | None:
    timed = _with_raw_time(series, points)
    return math.exp(np.median(_log_time_at_anchor(series, timed))) if len(timed) else None


def from_raw_times(variant: Series, baseline: Series, points: NDArray[np.intp]) -> LogRatio | None:
    """The variant's time over the baseline's at the newest point, if there are enough readings."""
    points = _with_raw_time(baseline, _with_raw_time(variant, points))
    if len(points) < steps.LEAST_TO_ESTIMATE_NOISE:
        return None
    # Each gap is within one commit's run, so that a day on which the machine was slow cancels.
    gaps = _log_time_at_anchor(variant, points) - _log_time_at_anchor(baseline, points)
    gap = float(np.median(gaps))
    # The median deviation of a few values is often far too small, hence the last factor.
    spread = float(np.median(np.abs(gaps - gap))) / _MEDIAN_DEVIATION * (1 + 4 / len(gaps))
    at_anchor = LogRatio(gap, margin=2 * steps.MEDIAN_ERROR * spread / math.sqrt(len(gaps)))
    return at_anchor.times(_relative_movement(variant, baseline, -1))


def from_ranking(ranked: LogRatio, ranked_at: int, variant: Series, baseline: Series) -> LogRatio:
    """The variant's time over the baseline's at the newest point, from that at the point ranked."""
    if ranked_at == len(variant.status) - 1:
        return ranked
    at_anchor = ranked.over(_relative_movement(variant, baseline, ranked_at))
    return at_anchor.times(_relative_movement(variant, baseline, -1))


def _with_raw_time(series: Series, points: NDArray[np.intp]) -> NDArray[np.intp]:
    is_timed = (series.status[points] == Status.OK) & (series.raw[0, points] > 0)
    timed: NDArray[np.intp] = points[is_timed]
    return timed


def _log_time_at_anchor(series: Series, points: NDArray[np.intp]) -> steps.Floats:
    """Each point's estimate of the time that the case took at the anchor."""
    logs: steps.Floats = np.log(series.raw[0, points] / series.anchored[0, points])
    return logs


def _relative_movement(variant: Series, baseline: Series, point: int) -> LogRatio:
    """How far the variant has moved from the anchor to a point, over how far the baseline has."""
    of_variant = LogRatio.of(*variant.anchored[:, point])
    return of_variant.over(LogRatio.of(*baseline.anchored[:, point]))
