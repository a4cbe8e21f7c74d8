"""Matches the causes that `--confirm` has stored to the steps that a series shows."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from torchpace.regressions.trend import LevelShift, SeriesTrend
from torchpace.store.checks import Answer, Cause
from torchpace.timeline.point_index import PointIndex
from torchpace.timeline.series import Series

# Noise can put a step this many points from its true place.
MOST_DISPLACEMENT = 2


class AttributedShift(NamedTuple):
    """A bad step, or one cause's share of it."""

    shift: LevelShift
    # None if it has not been checked.
    answer: Answer | None
    # None unless a check has confirmed it.
    cause: Cause | None


class _ConfirmedCause(NamedTuple):
    answer: Answer
    cause: Cause


def attribute(
    trend: SeriesTrend, answers: Sequence[Answer], index: PointIndex
) -> list[AttributedShift]:
    """The series' bad steps. A cause takes the place of the step near it, or else is a new one."""
    attributed = []
    causes_of: dict[LevelShift, list[_ConfirmedCause]] = {
        shift: [] for shift in trend.shifts if shift.size > 0
    }
    for confirmed in _confirmed_causes(trend.series, answers, index):
        answer, cause = confirmed
        if nearby := _shift_near(cause, list(causes_of), index):
            causes_of[nearby].append(confirmed)
        else:
            unlisted = trend.unlisted_shift(index.first_with(cause.commit), abs(cause.shift))
            attributed.append(AttributedShift(unlisted, answer, cause))
    for shift, causes in causes_of.items():
        attributed += _divide(shift, causes, _answer_for(shift, answers, index), index)
    return attributed


def _confirmed_causes(
    series: Series, answers: Sequence[Answer], index: PointIndex
) -> list[_ConfirmedCause]:
    """Those that lie on the listed part of this timeline, one for each range of commits."""
    causes = [
        _ConfirmedCause(answer, cause)
        for answer in answers
        for cause in answer.case.causes
        if {cause.since, cause.commit} <= index.newest.keys()
        and series.listed_from <= index.first_with(cause.commit) < len(index.hashes)
    ]
    # Of two checks that came to the same range, the one whose bisection has finished wins.
    causes.sort(key=lambda confirmed: confirmed.cause.narrowed)
    by_range = {(confirmed.cause.since, confirmed.cause.commit): confirmed for confirmed in causes}
    return list(by_range.values())


def _shift_near(cause: Cause, shifts: Sequence[LevelShift], index: PointIndex) -> LevelShift | None:
    if not shifts:
        return None
    distances = {shift: _distance(shift, cause, index) for shift in shifts}
    nearest = min(shifts, key=distances.__getitem__)
    allowed = MOST_DISPLACEMENT if nearest.is_noisy else 0
    return nearest if distances[nearest] <= allowed else None


def _distance(shift: LevelShift, cause: Cause, index: PointIndex) -> int:
    """In measured points; 0 if their ranges overlap."""
    assert shift.change
    assert shift.stretch
    start, end = index.newest[cause.since], index.first_with(cause.commit)
    if start < shift.at and shift.change.since < end:
        return 0
    low, high = np.searchsorted(shift.stretch.distinct, sorted((shift.at, end)))
    return max(1, int(high - low))


def _answer_for(shift: LevelShift, answers: Sequence[Answer], index: PointIndex) -> Answer | None:
    """The check of this very range, or the one that covered it before noise moved it."""
    assert shift.change
    since, at = shift.change.since, shift.change.at
    covering = None
    for answer in answers:
        start, end = index.measured[answer.since], index.measured[answer.commit]
        if (start, end) == (since, at):
            return answer
        low, high = (index.newest.get(commit, -1) for commit in answer.case.compared)
        was_compared = 0 <= low <= since and at <= high
        # No change between two commits does not rule out a step and its recovery between them.
        is_inside = start <= since and at <= end
        if was_compared and not is_inside and not answer.case.causes:
            covering = answer
    return covering


def _divide(
    shift: LevelShift, causes: Sequence[_ConfirmedCause], answer: Answer | None, index: PointIndex
) -> Iterator[AttributedShift]:
    """Shares a step among its causes. What they leave unexplained is a step of its own."""
    explained = sum(abs(cause.shift) for _, cause in causes)
    unexplained = shift.size - explained
    negligible = max(math.log1p(shift.stretch.floor if shift.stretch else 0), shift.size / 4)
    is_confirmed = answer is not None and answer.case.outcome == "confirmed"
    if causes and (unexplained < negligible or is_confirmed):
        unexplained = 0
    level = shift.before
    for confirmed in sorted(causes, key=lambda confirmed: index.first_with(confirmed.cause.commit)):
        size = (shift.size - unexplained) * abs(confirmed.cause.shift) / explained
        share = dataclasses.replace(shift, size=size, before=level)
        yield AttributedShift(share, confirmed.answer, confirmed.cause)
        level += size
    if unexplained:
        # It keeps its answer: a confirmed step stays so, even if its cause went to a nearer step.
        rest = dataclasses.replace(shift, size=unexplained, before=level)
        yield AttributedShift(rest, answer, cause=None)
