"""Joins the steps of cases and of timelines into regressions, one for each commit."""

import collections
import typing
from collections.abc import Mapping, Sequence

from torchpace.records.regressions import Confirmation, Regression, State
from torchpace.regressions.tracking import Tracked
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.series import Point

_STATES, _CONFIRMATIONS = typing.get_args(State), typing.get_args(Confirmation)


def join(tracked: Sequence[Tracked], graph: Ancestry) -> None:
    """Let each case's steps on several timelines, which one commit may have caused, agree."""
    by_case = collections.defaultdict(list)
    for one in tracked:
        if one.step.state != "dismissed":
            by_case[one.step.key].append(one)
    for alike in by_case.values():
        for one in alike:
            if others := [other for other in alike if other.timeline is not one.timeline]:
                _learn_from(others, one, graph)


def _learn_from(others: Sequence[Tracked], one: Tracked, graph: Ancestry) -> None:
    step = one.step
    inside = graph.between(step.since, step.commit)
    others = [o for o in others if graph.between(o.step.since, o.step.commit) <= inside]
    # A sparse timeline's step goes with the one that a denser timeline has within its range.
    narrower = {(o.step.since, o.step.commit) for o in others} - {(step.since, step.commit)}
    if len(narrower) == 1 and not one.cause:
        ((step.since, step.commit),) = narrower
    # A machine that has stopped reporting cannot show the recovery that another has seen.
    last = one.timeline.points[one.series.last_value or 0].hash
    for other in others:
        mended = other.step.recovered_at
        if (
            mended
            and step.state == "open"
            and (step.commit, step.branch) == (other.step.commit, other.step.branch)
            and graph.order[last] < graph.order[mended]
        ):
            step.state, step.recovered_at = "recovered", mended
            step.remark = f"not measured since; it recovered on {other.step.machine}"


def regressions(
    tracked: Sequence[Tracked], points: Mapping[str, Point], graph: Ancestry | None
) -> list[Regression]:
    """The most pressing state first, and then the newest first."""
    groups = collections.defaultdict(list)
    for one in sorted(tracked, key=_urgency):
        groups[one.step.commit].append(one)
    order = graph.order if graph else {name: point.date or 0 for name, point in points.items()}
    found = [_regression(points[name], group, order) for name, group in groups.items()]
    for regression in found:
        regression.commits = graph.count(regression.since, regression.commit) if graph else None
    return sorted(found, key=lambda one: (_STATES.index(one.state), -order[one.commit]))


def _regression(point: Point, group: Sequence[Tracked], order: Mapping[str, int]) -> Regression:
    first = group[0].step
    leading = [one.step for one in group if one.step.state == first.state]
    recoveries = filter(None, (step.recovered_at for step in leading))
    return Regression(
        id=point.hash[:8],
        formerly=sorted({name[:8] for one in group for name in one.formerly}),
        state=first.state,
        confirmation=first.confirmation,
        since=min((step.since for step in leading), key=order.__getitem__),
        commit=point.hash,
        subject=point.subject,
        date=point.date,
        ratio=first.ratio,
        why=next((step.why for step in leading if step.why), []),
        accepted_by=first.accepted_by,
        accepted_reason=first.accepted_reason,
        recovered_at=max(recoveries, key=order.__getitem__, default=None),
        cases=[one.step for one in group],
    )


def _urgency(one: Tracked) -> tuple[int, int, bool, float, str]:
    step = one.step
    state, confirmation = _STATES.index(step.state), _CONFIRMATIONS.index(step.confirmation)
    return state, confirmation, step.metric != "time", -one.size, step.key
