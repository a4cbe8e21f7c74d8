"""One line for the whole suite: the geometric mean of its timed cases, over the history."""

import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from torchpace.timeline.series import Series
from torchpace.timeline.steps import Floats
from torchpace.timeline.stretches import Stretch


@dataclasses.dataclass(frozen=True)
class GeometricMean:
    # Each point's level over that of the first; NaN where no case has a value.
    levels: Floats
    # The points that no case links to the point before.
    breaks: list[int]
    cases: int
    paired: bool

    def since(self, point: int) -> float | None:
        """The newest level over that of a point, if the line joins the two."""
        ratio = float(self.levels[-1] / self.levels[point])
        return None if math.isnan(ratio) or max(self.breaks) > point else ratio


def mean(stretches: Iterable[tuple[Series, Stretch]], count: int) -> GeometricMean | None:
    """Chained from each point to the next, over the cases that have both.

    A case that is added or removed then makes no jump in the line.
    """
    timed = [(series, stretch) for series, stretch in stretches if series.case.metric == "time"]
    paired = any(stretch.kind == "anchored" for _, stretch in timed)
    # For each point: the sum of the cases' changes since the point before, and how many they are.
    total_change, case_count = np.zeros(count), np.zeros(count)
    measured = np.zeros(count, bool)
    cases = set()
    for series, stretch in timed:
        points = stretch.points
        values = (series.anchored if paired else series.raw)[0, points]
        if (stretch.kind == "anchored") == paired and (values > 0).all():
            total_change[points[1:]] += np.diff(np.log(values))
            case_count[points[0] + 1 : points[-1] + 1] += 1
            measured[points] = True
            cases.add(series.case)
    if len(cases) < 2:
        return None
    levels = np.exp(np.cumsum(total_change / np.maximum(case_count, 1)))
    return GeometricMean(
        levels=np.where(measured, levels, np.nan),
        breaks=np.flatnonzero(case_count == 0).tolist(),
        cases=len(cases),
        paired=paired,
    )
