"""Finds where a case changed, from its anchored values and its raw ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from torchpace.timeline import anchors, steps
from torchpace.timeline.anchors import AnchorChain
from torchpace.timeline.series import Series, SeriesChange
from torchpace.timeline.steps import ChangePoint
from torchpace.timeline.stretches import Stretch, from_logarithm, stretches_of

# In standard errors. Less than a step needs, since a series has far fewer links than points.
_LINK_Z = 4.0


def changes_of(
    series: Series, chain: AnchorChain | None = None, floor: float | None = None
) -> list[SeriesChange]:
    """Anchored values decide where there are any, and raw ones elsewhere.

    `chain` has the links that the anchored values were computed from.
    """
    changes: list[SeriesChange] = []
    for stretch in stretches_of(series, floor):
        if stretch.kind == "anchored":
            changes += _as_changes(stretch, _anchored_steps(stretch, chain))
            continue
        error = 0 if stretch.kind == "counted" else None
        for change in _as_changes(stretch, steps.find(stretch.logs, stretch.floor, error)):
            root = series.roots[change.at]
            is_anchored_across = root >= 0 and root == series.roots[change.since]
            if not is_anchored_across:
                changes.append(change)
    return sorted(changes, key=lambda change: change.at)


def _anchored_steps(stretch: Stretch, chain: AnchorChain | None) -> list[ChangePoint]:
    margins = chain.link_margins(stretch.distinct) if chain else np.empty(0)
    error = float(np.median(margins)) / anchors.MARGIN_IN_ERRORS if len(margins) else None
    candidates = steps.find(stretch.logs, stretch.floor, error)
    if not candidates or not chain or len(chain.used_anchors) < 2:
        return candidates
    return _beyond_link_errors(candidates, stretch, chain, steps.noise_of(stretch.logs, error))


def _beyond_link_errors(
    candidates: Sequence[ChangePoint], stretch: Stretch, chain: AnchorChain, noise: float
) -> list[ChangePoint]:
    """An error in the link between two anchors shifts every later point, just as a step does."""
    points, logs = stretch.distinct.tolist(), stretch.logs
    anchor_of_each = np.array(
        [point if point in chain.used_anchors else chain.levels[point].anchor for point in points]
    )
    anchor_moves = np.flatnonzero(np.diff(anchor_of_each)) + 1

    def is_significant(start: int, at: int, end: int) -> bool:
        change = float(np.median(logs[at:end]) - np.median(logs[start:at]))
        error = chain.error_between(points[start:at], points[at:end], noise)
        return abs(change) >= _LINK_Z * error

    real_steps = []
    edges = [0, *(step.at for step in candidates), len(points)]
    for step, start, end in zip(candidates, edges, edges[2:], strict=False):
        # The points nearest to the step may share an anchor, and so be free of any link's error.
        near_start = max([start, *anchor_moves[anchor_moves < step.at]])
        near_end = min([end, *anchor_moves[anchor_moves > step.at]])
        if is_significant(start, step.at, end) or is_significant(near_start, step.at, near_end):
            real_steps.append(step)
    return real_steps


def _as_changes(stretch: Stretch, change_points: Sequence[ChangePoint]) -> Iterator[SeriesChange]:
    """From a stretch's indices and logarithms to the timeline's points and plain values."""
    for step in change_points:
        before, after = from_logarithm(step.before), from_logarithm(step.after)
        at = int(stretch.distinct[step.at])
        # A carried point is no evidence of a step, but its commit cannot be the cause of one.
        since = int(stretch.points[np.searchsorted(stretch.points, at) - 1])
        yield SeriesChange(
            at=at,
            since=since,
            ratio=after / before if before and after else None,
            before=before,
            after=after,
            paired=stretch.kind == "anchored",
        )
