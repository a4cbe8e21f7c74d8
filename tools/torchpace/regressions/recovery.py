"""Which of a series' bad steps later commits have won back, and how much of the others remains."""

import math
from collections.abc import Sequence

import numpy as np

from torchpace.regressions.trend import LEVEL_POINTS, LevelShift, SeriesTrend
from torchpace.timeline import steps


def track(trend: SeriesTrend, shifts: Sequence[LevelShift]) -> None:
    """Sets `remaining` and `recovered_at` of each bad step. `shifts` has the good ones too."""
    shifts = sorted(shifts, key=lambda shift: shift.at)
    ends = [*(shift.at for shift in shifts[1:]), len(trend.series.status)]
    unrecovered: list[LevelShift] = []
    for shift, end in zip(shifts, ends, strict=False):
        if shift.size > 0:
            shift.remaining = shift.size
            unrecovered.append(shift)
        else:
            _credit(unrecovered, improvement=shift)
        for earlier in unrecovered:
            if earlier.recovered_at is None:
                earlier.recovered_at = _drifted_back_at(trend, earlier, shift.at, end)
        unrecovered = [earlier for earlier in unrecovered if earlier.recovered_at is None]


def _credit(unrecovered: Sequence[LevelShift], improvement: LevelShift) -> None:
    """A gain of a step's own size undoes that step. Any other goes to the newest steps first."""
    gain = -improvement.size
    closest = min(reversed(unrecovered), key=lambda bad: abs(bad.remaining - gain), default=None)
    if closest and abs(closest.remaining - gain) <= closest.tolerance:
        closest.remaining = 0.0
        closest.recovered_at = improvement.at
        # The later steps started from a level that included the undone one.
        for later in unrecovered[unrecovered.index(closest) + 1 :]:
            later.before -= gain
        return
    for shift in reversed(unrecovered):
        credited = min(gain, shift.remaining)
        shift.remaining -= credited
        gain -= credited
        if shift.remaining <= shift.tolerance:
            shift.recovered_at = improvement.at


def _drifted_back_at(trend: SeriesTrend, shift: LevelShift, start: int, end: int) -> int | None:
    """Where between two points the series is back at its old level, with no step to show it."""
    stretch = shift.stretch
    if stretch is None or (noise := trend.noise(stretch)) is None:
        return None
    low, high = np.searchsorted(stretch.distinct, (max(start, shift.at + 1), end)).tolist()
    excess = trend.sign * stretch.logs[low:high] - shift.before
    latest = excess[-LEVEL_POINTS:] if noise else excess[-1:]
    if not len(latest):
        return None
    remaining = float(np.median(latest))
    error = steps.MEDIAN_ERROR * noise / math.sqrt(len(latest))
    if remaining > shift.tolerance or shift.size - remaining < steps.Z * error:
        return None
    # The cut that leaves the fewest points on the wrong side of it.
    misplaced = np.cumsum(np.where(excess <= max(remaining, shift.tolerance), 1, -1))
    return int(stretch.distinct[low + np.argmin([0, *misplaced[:-1]])])
