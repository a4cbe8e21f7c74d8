"""Adds up the changes that are each too small to be a step."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torchpace.regressions.trend import SeriesTrend
from torchpace.timeline import steps
from torchpace.timeline.stretches import Stretch


class Drift(NamedTuple):
    # The logarithm of the change, signed so that positive is worse.
    size: float
    # How many measured commits it is spread over.
    points: int


def drift_since(
    trend: SeriesTrend, start: int, steps_at: Sequence[int], threshold: float
) -> Drift | None:
    """How much worse the series has become since a point, with its steps left out.

    None unless that is over the fraction `threshold`, and stands out from the noise.
    """
    total, variance, points = 0.0, 0.0, 0
    for stretch in _stretches_after(trend, start):
        if (noise := trend.noise(stretch)) is None:
            continue
        threshold = max(threshold, stretch.floor)
        for low, high in _runs_between_steps(stretch, start, steps_at):
            width = _end_width(high - low, noise, threshold)
            head, tail = slice(low, low + width), slice(high - width, high)
            change = float(np.median(stretch.logs[tail]) - np.median(stretch.logs[head]))
            total += trend.sign * change
            variance += 2 * (steps.MEDIAN_ERROR * noise) ** 2 / width
            if stretch.kind == "anchored":
                # What the links between anchors add, from one end of the run to the other.
                errors = trend.anchored_errors(stretch)
                variance += float(abs(errors[tail].min() ** 2 - errors[head].min() ** 2))
            points += high - low - 1
    is_clear = total > max(math.log1p(threshold), steps.Z * math.sqrt(variance))
    return Drift(size=total, points=points) if is_clear and points > 1 else None


def _stretches_after(trend: SeriesTrend, start: int) -> list[Stretch]:
    """The anchored ones if there are any, since the raw ones cover the same points."""
    later = [stretch for stretch in trend.stretches if stretch.distinct[-1] > start]
    return [stretch for stretch in later if stretch.kind == "anchored"] or later


def _runs_between_steps(
    stretch: Stretch, start: int, steps_at: Sequence[int]
) -> Iterator[tuple[int, int]]:
    """As ranges of indices into the stretch's `logs`, each of two values or more."""
    first = max(0, int(np.searchsorted(stretch.distinct, start, "right")) - 1)
    cuts = np.searchsorted(stretch.distinct, steps_at).tolist()
    edges = sorted({first, len(stretch.distinct), *(cut for cut in cuts if cut > first)})
    return ((low, high) for low, high in itertools.pairwise(edges) if high - low >= 2)


def _end_width(length: int, noise: float, threshold: float) -> int:
    """How many points stand for each end of a run.

    Only as many as it takes to resolve the threshold, since a wide end hides a part of the slope.
    """
    if not noise:
        return 1
    needed = 2 * (steps.Z * steps.MEDIAN_ERROR * noise / math.log1p(max(threshold, 0.01))) ** 2
    fewest = 3 if length >= 12 else 1
    return min(max(math.ceil(needed), fewest), length // 2)
