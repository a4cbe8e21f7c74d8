"""One series as the regression tracking sees it: its real steps, and how noisy it is."""

import dataclasses
import functools
import math

import numpy as np

from torchpace.timeline import anchors, steps
from torchpace.timeline.series import Series, SeriesChange
from torchpace.timeline.steps import Floats
from torchpace.timeline.stretches import Stretch, logarithm, stretches_of

# A level is the median of at most this many of its newest points.
LEVEL_POINTS = 5
# How many points on each side of a step decide whether it is only part of a slope.
_SLOPE_POINTS = 10
# In a point's variances: by so much a line must fit better than a step, to count as a slope.
_SLOPE_MARGIN = 6
# How many of an anchored stretch's smallest errors stand for that of one measurement.
_SMALLEST_ERRORS = 10


@dataclasses.dataclass(eq=False)
class LevelShift:
    """A step of a series. Its numbers are logarithms, signed so that positive is worse."""

    at: int
    size: float
    # The level before it.
    before: float
    stretch: Stretch | None
    # The step as the series shows it. None if only a paired comparison has shown it.
    change: SeriesChange | None = None
    # `recovery.track` sets these two, for a step in the bad direction.
    remaining: float = 0.0
    recovered_at: int | None = None

    @property
    def tolerance(self) -> float:
        """How much of the step may remain, for it to count as recovered."""
        return min(math.log1p(self.stretch.floor if self.stretch else 0.03), self.size / 3)

    @property
    def is_noisy(self) -> bool:
        return self.stretch is None or self.stretch.kind != "counted"


class SeriesTrend:
    """The series' case must say which direction is better."""

    def __init__(self, series: Series, floor: float | None) -> None:
        self.series = series
        # Multiplying a logarithm by this makes positive mean worse.
        self.sign = -1 if series.case.better == "higher" else 1
        self.stretches = list(stretches_of(series, floor))
        self._noises: dict[int, float | None] = {}

    @functools.cached_property
    def shifts(self) -> list[LevelShift]:
        """The series' changes, less those that are only a part of a slope."""
        changes = self.series.changes
        edges = [0, *(change.at for change in changes), len(self.series.status)]
        shifts = map(self._shift, changes, edges, edges[2:])
        return [shift for shift in shifts if shift]

    def _shift(self, change: SeriesChange, start: int, end: int) -> LevelShift | None:
        """`start` and `end` are the neighbouring changes, or the ends of the series."""
        stretch = self._stretch_across(change.at, anchored=change.paired)
        assert stretch
        low, at, high = np.searchsorted(stretch.distinct, (start, change.at, end)).tolist()
        if stretch.kind == "counted":
            before, after = stretch.logs[at - 1 : at + 1].tolist()
        else:
            before, after = logarithm(change.before), logarithm(change.after)
        low = min(max(low, at - _SLOPE_POINTS), at - 1)
        high = min(high, at + _SLOPE_POINTS)
        if self._is_slope(stretch, low, at, high, size=abs(after - before)):
            return None
        return LevelShift(
            at=change.at,
            size=self.sign * (after - before),
            before=self.sign * before,
            stretch=stretch,
            change=change,
        )

    def unlisted_shift(self, at: int, size: float) -> LevelShift:
        """A confirmed step that the series does not show, such as one fixed by the next commit."""
        stretch = self._stretch_across(at, anchored=True)
        if stretch is None:
            stretch = self._stretch_across(at, anchored=False)
        if stretch is None:
            return LevelShift(at=at, size=size, before=0.0, stretch=None)
        end = int(np.searchsorted(stretch.distinct, at))
        previous = max((shift.at for shift in self.shifts if shift.at < at), default=0)
        start = max(end - LEVEL_POINTS, int(np.searchsorted(stretch.distinct, previous)))
        before = float(np.median(stretch.logs[min(start, end - 1) : end]))
        return LevelShift(at=at, size=size, before=self.sign * before, stretch=stretch)

    @property
    def too_short(self) -> bool:
        """Whether the newest value has too few before it for a step to show."""
        return self.series.standing == "ok" and not any(
            self.is_current(stretch) and self.noise(stretch) is not None
            for stretch in self.stretches
        )

    def is_current(self, stretch: Stretch | None) -> bool:
        """Whether the newest value can be compared with those of this stretch."""
        return bool(stretch and stretch.points[-1] == self.series.last_value)

    def noise(self, stretch: Stretch) -> float | None:
        """A point's standard error. None for raw values that are too few to tell."""
        if id(stretch) not in self._noises:
            self._noises[id(stretch)] = self._estimate_noise(stretch)
        return self._noises[id(stretch)]

    def _estimate_noise(self, stretch: Stretch) -> float | None:
        if stretch.kind == "counted":
            return 0.0
        scatter = steps.scatter(stretch.logs)
        if stretch.kind == "raw":
            return scatter
        # The smallest errors are those of points that rest on no link between anchors.
        errors = self.anchored_errors(stretch)
        smallest = np.sort(errors[errors > 0])[:_SMALLEST_ERRORS]
        return max(scatter or 0.0, float(np.median(smallest)) if len(smallest) else 0.0)

    def anchored_errors(self, stretch: Stretch) -> Floats:
        """Each point's standard error relative to its root, from its interval."""
        value, _, high = self.series.anchored[:, stretch.distinct]
        errors: Floats = np.log(high / value) / anchors.MARGIN_IN_ERRORS
        return errors

    def _stretch_across(self, at: int, anchored: bool) -> Stretch | None:
        """The stretch that has values both before this point and from it on."""
        for stretch in self.stretches:
            is_anchored = stretch.kind == "anchored"
            if is_anchored == anchored and stretch.distinct[0] < at <= stretch.distinct[-1]:
                return stretch
        return None

    def _is_slope(self, stretch: Stretch, low: int, at: int, high: int, size: float) -> bool:
        """The search for steps cuts a slope into stairs, and would blame a commit for each.

        `low`, `at` and `high` are indices into the stretch's `logs`.
        """
        log_floor = math.log1p(stretch.floor)
        if stretch.kind == "counted":
            return size < log_floor or size == 0
        noise = self.noise(stretch) or 0.0
        nearest = stretch.logs[max(low, at - 3) : min(high, at + 3)]
        largest_jump = float(np.abs(np.diff(nearest)).max())
        if largest_jump >= log_floor:
            return False
        # No one commit comes near the step's size, even with three errors of a difference added.
        if largest_jump + 3 * math.sqrt(2) * noise < size:
            return True
        logs = stretch.logs[low:high]
        x = np.arange(len(logs))
        line_residuals = logs - np.polyval(np.polyfit(x, logs, 1), x)
        line_cost = line_residuals @ line_residuals
        step_cost = sum(part.var() * len(part) for part in np.split(logs, [at - low]))
        return bool(line_cost + _SLOPE_MARGIN * noise**2 < step_cost)
