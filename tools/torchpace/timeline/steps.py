"""Finds where a series moved to a new level and stayed there."""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The standard errors by which a step must stand out. It is high because a suite has hundreds of
# series, each with thousands of points at which noise could pass for a step.
Z = 4.5
LEAST_TO_ESTIMATE_NOISE = 8
# The standard error of a median over that of a mean, for normal values.
MEDIAN_ERROR = 1.25
# The median absolute difference of two independent normal values, in standard deviations.
_MEDIAN_DIFFERENCE = 0.954


@dataclasses.dataclass(frozen=True)
class ChangePoint:
    # The first point at the new level.
    at: int
    before: float
    after: float


class _Cut(NamedTuple):
    """A candidate for a change point."""

    at: int
    # Divided by a point's standard error, this is the z-score of the change.
    score: float
    # The absolute difference of the means on its two sides.
    change: float


def find(logs: Floats, floor: float, error: float | None) -> list[ChangePoint]:
    """Steps of more than the fraction `floor` in a series of logarithms.

    `error` is a point's standard error where that is known, and 0 for exact values. Without it, a
    short series has no steps.
    """
    if len(logs) < 2 or (error is None and len(logs) < LEAST_TO_ESTIMATE_NOISE):
        return []
    noise = noise_of(logs, error)
    smooth = _without_outliers(logs, error)
    log_floor = math.log1p(floor)
    return _refine(smooth, _split(smooth, noise, log_floor), noise, log_floor)


def _without_outliers(logs: Floats, error: float | None) -> Floats:
    """A running median of three, so that one disturbed commit is no step."""
    smooth = logs.copy()
    if error != 0:
        smooth[1:-1] = np.median([logs[:-2], logs[1:-1], logs[2:]], axis=0)
        # An end has only one neighbour, so it is trusted only where the error is known.
        if error is None:
            smooth[0], smooth[-1] = smooth[1], smooth[-2]
    return smooth


def _refine(values: Floats, cuts: list[int], noise: float, log_floor: float) -> list[ChangePoint]:
    """Moves each cut to its best place, and drops the weakest until all are significant.

    A cut that was made before its neighbours were known can be some way from the true step.
    """
    while True:
        edges = [0, *cuts, len(values)]
        for i in range(1, len(edges) - 1):
            edges[i] = edges[i - 1] + _best_cut(values[edges[i - 1] : edges[i + 1]]).at
        cuts = edges[1:-1]
        parts = [values[start:end] for start, end in itertools.pairwise(edges)]
        levels = [float(np.median(part)) for part in parts]
        strengths = []
        for i in range(len(cuts)):
            significant = Z * noise * math.sqrt(1 / len(parts[i]) + 1 / len(parts[i + 1]))
            strengths.append(abs(levels[i + 1] - levels[i]) / max(log_floor, significant))
        if not cuts or min(strengths) >= 1:
            return [
                ChangePoint(at=cut, before=levels[i], after=levels[i + 1])
                for i, cut in enumerate(cuts)
            ]
        del cuts[strengths.index(min(strengths))]


def noise_of(logs: Floats, error: float | None) -> float:
    """A point's standard error: the known one, or more if the series shows more."""
    noise = max(error or 0.0, 1e-9)
    if error != 0 and len(logs) >= LEAST_TO_ESTIMATE_NOISE:
        return max(noise, float(np.median(np.abs(np.diff(logs)))) / _MEDIAN_DIFFERENCE)
    return noise


def scatter(logs: Floats) -> float | None:
    """A point's standard error about a level or a steady slope, if there are enough points."""
    if len(logs) < LEAST_TO_ESTIMATE_NOISE:
        return None
    differences = np.diff(logs)
    return float(np.median(np.abs(differences - np.median(differences)))) / _MEDIAN_DIFFERENCE


def _split(values: Floats, noise: float, log_floor: float) -> list[int]:
    """Binary segmentation: cuts each part at its clearest change, while there is one."""
    least_change = log_floor / 2
    cuts, pending = [], [(0, len(values))]
    while pending:
        start, end = pending.pop()
        part = values[start:end]
        if len(part) < 2 or np.ptp(part) < log_floor:
            continue
        candidates = [_best_cut(part), *_window_cuts(part)]
        best = max(candidates, key=lambda cut: cut.score if cut.change > least_change else 0)
        if best.score > Z * noise and best.change > least_change:
            at = start + best.at
            cuts.append(at)
            pending += [(start, at), (at, end)]
    return sorted(cuts)


def _best_cut(values: Floats) -> _Cut:
    """The least-squares cut into two levels."""
    left = np.arange(1, len(values))
    right = len(values) - left
    sums = np.cumsum(values - values[0])
    changes = np.abs(sums[:-1] / left - (sums[-1] - sums[:-1]) / right)
    scores = changes * np.sqrt(left * right / len(values))
    best = int(scores.argmax())
    return _Cut(at=best + 1, score=float(scores[best]), change=float(changes[best]))


def _window_cuts(values: Floats) -> list[_Cut]:
    """The best cut between two adjacent windows, for windows of 1, 2, 4… points.

    These find a regression that was soon fixed, which hardly moves the mean of a long series.
    """
    sums = np.concatenate([[0], np.cumsum(values - values[0])])
    cuts = []
    width = 1
    while 2 * width <= len(values):
        means = (sums[width:] - sums[:-width]) / width
        changes = np.abs(means[width:] - means[:-width])
        best = int(changes.argmax())
        change = float(changes[best])
        cuts.append(_Cut(at=best + width, score=change * math.sqrt(width / 2), change=change))
        width *= 2
    return cuts
