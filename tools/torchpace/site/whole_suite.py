"""One line for the whole suite: the geometric mean of its timed cases, over the history."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from torchpace.timeline.series import Series, Stretch
from torchpace.timeline.steps import Floats


@dataclasses.dataclass(frozen=True)
class Mean:
    # For each point, over the first; NaN where no case has a value.
    levels: Floats
    # The points that no case links to the point before.
    breaks: list[int]
    cases: int
    paired: bool

    def since(self, place: int) -> float | None:
        """The newest level over that of a point, if the line joins the two."""
        ratio = float(self.levels[-1] / self.levels[place])
        return None if math.isnan(ratio) or max(self.breaks) > place else ratio


def mean(stretches: Iterable[tuple[Series, Stretch]], count: int) -> Mean | None:
    """From each point to the next, of the cases that have both, so that a new case is no jump."""
    timed = [pair for pair in stretches if pair[0].case.metric == "time"]
    paired = any(stretch.kind == "anchored" for _, stretch in timed)
    moved, spanning, measured = np.zeros(count), np.zeros(count), np.zeros(count, bool)
    used = set()
    for series, stretch in timed:
        points = stretch.points
        values = (series.anchored if paired else series.raw)[0, points]
        if (stretch.kind == "anchored") == paired and (values > 0).all():
            moved[points[1:]] += np.diff(np.log(values))
            spanning[points[0] + 1 : points[-1] + 1] += 1
            measured[points] = True
            used.add(series.case)
    if len(used) < 2:
        return None
    levels = np.where(measured, np.exp(np.cumsum(moved / np.maximum(spanning, 1))), np.nan)
    return Mean(levels, np.flatnonzero(spanning == 0).tolist(), len(used), paired)
