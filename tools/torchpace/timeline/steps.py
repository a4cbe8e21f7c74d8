"""Finds where a series moved to a new level and stayed there."""

import dataclasses
import itertools
import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A suite has hundreds of series and thousands of places to step, and none may step by chance.
Z = 4.5
LEAST_TO_ESTIMATE_NOISE = 8
# The median absolute difference of two independent normal values, in standard deviations.
_MEDIAN_DIFFERENCE = 0.954


@dataclasses.dataclass(frozen=True)
class Step:
    # The first point at the new level.
    at: int
    before: float
    after: float


def find(logs: Floats, least: float, error: float | None) -> list[Step]:
    """Steps of more than the fraction `least` in a series of logarithms.

    `error` is a point's standard error where that is known, and 0 for exact values. A short series
    needs it.
    """
    if len(logs) < 2 or (error is None and len(logs) < LEAST_TO_ESTIMATE_NOISE):
        return []
    noise = noise_of(logs, error)
    smooth = logs.copy()
    if error != 0:
        # One disturbed commit is no step. The newest has no later one to speak for it.
        smooth[1:-1] = np.median([logs[:-2], logs[1:-1], logs[2:]], axis=0)
        if error is None:
            smooth[0], smooth[-1] = smooth[1], smooth[-2]
    size = math.log1p(least)
    cuts = _split(smooth, noise, size)

    # A first cut can fall short of the true one. Move each to its best place, and drop those
    # that then divide nothing.
    while True:
        edges = [0, *cuts, len(logs)]
        for i in range(1, len(edges) - 1):
            edges[i] = edges[i - 1] + _best_cut(smooth[edges[i - 1] : edges[i + 1]])[0]
        cuts = edges[1:-1]
        parts = [smooth[a:b] for a, b in itertools.pairwise(edges)]
        levels = [float(np.median(part)) for part in parts]
        strengths = [
            abs(after - before) / max(size, Z * noise * math.sqrt(1 / len(a) + 1 / len(b)))
            for (before, a), (after, b) in itertools.pairwise(zip(levels, parts, strict=True))
        ]
        if not cuts or min(strengths) >= 1:
            return [Step(cut, *levels[i : i + 2]) for i, cut in enumerate(cuts)]
        del cuts[strengths.index(min(strengths))]


def noise_of(logs: Floats, error: float | None) -> float:
    """A point's standard error: the known one, or more if the series shows more."""
    noise = max(error or 0.0, 1e-9)
    if error != 0 and len(logs) >= LEAST_TO_ESTIMATE_NOISE:
        return max(noise, float(np.median(np.abs(np.diff(logs)))) / _MEDIAN_DIFFERENCE)
    return noise


def scatter(logs: Floats) -> float | None:
    """A point's standard error about a level or a steady slope, if there are points enough."""
    if len(logs) < LEAST_TO_ESTIMATE_NOISE:
        return None
    moves = np.diff(logs)
    return float(np.median(np.abs(moves - np.median(moves)))) / _MEDIAN_DIFFERENCE


def _split(values: Floats, noise: float, size: float) -> list[int]:
    cuts, waiting = [], [(0, len(values))]
    while waiting:
        start, end = waiting.pop()
        if end - start < 2 or np.ptp(values[start:end]) < size:
            continue
        part = values[start:end]
        cut, score, change = max(
            _best_cut(part), *_window_cuts(part), key=lambda c: c[1] * (c[2] > size / 2)
        )
        if score > Z * noise and change > size / 2:
            cuts.append(start + cut)
            waiting += [(start, start + cut), (start + cut, end)]
    return sorted(cuts)


def _best_cut(values: Floats) -> tuple[int, float, float]:
    """The least-squares cut, its score in units of the noise, and the change across it."""
    left = np.arange(1, len(values))
    right = len(values) - left
    sums = np.cumsum(values - values[0])
    change = np.abs(sums[:-1] / left - (sums[-1] - sums[:-1]) / right)
    scores = change * np.sqrt(left * right / len(values))
    best = int(scores.argmax())
    return best + 1, float(scores[best]), float(change[best])


def _window_cuts(values: Floats) -> list[tuple[int, float, float]]:
    """The same between neighbouring windows, which see a regression that was soon mended."""
    sums = np.concatenate([[0], np.cumsum(values - values[0])])
    found = []
    width = 1
    while 2 * width <= len(values):
        means = (sums[width:] - sums[:-width]) / width
        change = np.abs(means[width:] - means[:-width])
        best = int(change.argmax())
        found.append(
            (best + width, float(change[best]) * math.sqrt(width / 2), float(change[best]))
        )
        width *= 2
    return found
