"""Joins the steps of cases and of timelines into regressions, one for each commit."""

import collections
import typing
from collections.abc import Mapping, Sequence

from torchpace.records.regressions import CaseStep, Confirmation, Regression, State
from torchpace.regressions.tracking import TrackedStep
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.series import Point

_STATES, _CONFIRMATIONS = typing.get_args(State), typing.get_args(Confirmation)


def reconcile(steps: Sequence[TrackedStep], ancestry: Ancestry) -> None:
    """Where one commit may have caused a case's steps on several timelines, makes them agree."""
    by_case = collections.defaultdict(list)
    for tracked in steps:
        if tracked.step.state != "dismissed":
            by_case[tracked.step.key].append(tracked)
    for of_case in by_case.values():
        for tracked in of_case:
            if others := [
                other.step for other in of_case if other.timeline is not tracked.timeline
            ]:
                suspects = ancestry.between(tracked.step.since, tracked.step.commit)
                within = [
                    other
                    for other in others
                    if ancestry.between(other.since, other.commit) <= suspects
                ]
                _adopt_narrower_range(tracked, within)
                _adopt_recovery(tracked, within, ancestry)


def _adopt_narrower_range(tracked: TrackedStep, others: Sequence[CaseStep]) -> None:
    """A sparse timeline's step is taken to be the one that a denser timeline has in its range."""
    step = tracked.step
    narrower = {(other.since, other.commit) for other in others} - {(step.since, step.commit)}
    if len(narrower) == 1 and not tracked.cause:
        step.since, step.commit = narrower.pop()


def _adopt_recovery(tracked: TrackedStep, others: Sequence[CaseStep], ancestry: Ancestry) -> None:
    """A machine that has stopped reporting cannot show the recovery that another has seen."""
    step = tracked.step
    last_measured = tracked.timeline.points[tracked.series.last_value or 0].hash
    for other in others:
        if (
            other.recovered_at
            and step.state == "open"
            and (step.commit, step.branch) == (other.commit, other.branch)
            and ancestry.order[last_measured] < ancestry.order[other.recovered_at]
        ):
            step.state = "recovered"
            step.recovered_at = other.recovered_at
            step.remark = f"not measured since; it recovered on {other.machine}"


def by_commit(
    steps: Sequence[TrackedStep], points: Mapping[str, Point], ancestry: Ancestry | None
) -> list[Regression]:
    """The most pressing state first, and then the newest first."""
    groups = collections.defaultdict(list)
    for tracked in sorted(steps, key=_urgency):
        groups[tracked.step.commit].append(tracked)
    if ancestry:
        order = ancestry.order
    else:
        order = {commit: point.date or 0 for commit, point in points.items()}
    regressions = [_regression(points[commit], group, order) for commit, group in groups.items()]
    if ancestry:
        for regression in regressions:
            regression.commits = ancestry.count(regression.since, regression.commit)
    regressions.sort(key=lambda entry: (_STATES.index(entry.state), -order[entry.commit]))
    return regressions


def _regression(point: Point, group: Sequence[TrackedStep], order: Mapping[str, int]) -> Regression:
    cases = [tracked.step for tracked in group]
    first = cases[0]
    leading = [step for step in cases if step.state == first.state]
    recoveries = (step.recovered_at for step in leading if step.recovered_at)
    return Regression(
        id=point.hash[:8],
        formerly=sorted({commit[:8] for tracked in group for commit in tracked.former_commits}),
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
        cases=cases,
    )


def _urgency(tracked: TrackedStep) -> tuple[int, int, bool, float, str]:
    step = tracked.step
    state, confirmation = _STATES.index(step.state), _CONFIRMATIONS.index(step.confirmation)
    return state, confirmation, step.metric != "time", -tracked.size, step.key
