"""Turns one timeline's series into records: each bad step with its state, creep and failures."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchpace.records.regressions import CaseStep, Creep, Failing
from torchpace.regressions import recovery, step_causes
from torchpace.regressions.creep import drift_since
from torchpace.regressions.step_causes import MOST_DISPLACEMENT, AttributedShift
from torchpace.regressions.trend import LevelShift, SeriesTrend
from torchpace.store.checks import Answer, Cause
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.point_index import PointIndex
from torchpace.timeline.series import Series, Timeline


@dataclasses.dataclass
class TrackedStep:
    """One case's step, with what `--confirm` needs to know of it."""

    step: CaseStep
    series: Series
    timeline: Timeline
    # The logarithm of its size.
    size: float
    answer: Answer | None = None
    cause: Cause | None = None
    # Its range as the series shows it, and one that holds it even if noise has misplaced it.
    seen_range: tuple[str, str] | None = None
    wide_range: tuple[str, str] | None = None
    # The newest commit with a value, if only a paired comparison with it can show a recovery.
    recheck_at: str | None = None

    @property
    def former_commits(self) -> set[str]:
        """The commits at which it was listed before its cause was known."""
        commits = [self.step.seen_at]
        if self.answer:
            commits += [self.answer.commit, self.answer.case.compared[1]]
        return {commit for commit in commits if commit and commit != self.step.commit}


class TimelineTracker:
    def __init__(self, timeline: Timeline, ancestry: Ancestry | None) -> None:
        self.timeline = timeline
        self.index = PointIndex(timeline, ancestry)
        self._hashes = self.index.hashes

    def steps(self, trend: SeriesTrend, answers: Sequence[Answer]) -> list[TrackedStep]:
        """The series' steps in the bad direction."""
        measured = self.index.measured.keys()
        answers = [answer for answer in answers if {answer.since, answer.commit} <= measured]
        step_answers = [answer for answer in answers if answer.question == "step"]
        recovery_answers = [answer for answer in answers if answer.question == "recovery"]
        bad_steps = step_causes.attribute(trend, step_answers, self.index)
        improvements = [shift for shift in trend.shifts if shift.size < 0]
        recovery.track(trend, [*improvements, *(bad.shift for bad in bad_steps)])
        return [self._tracked(trend, bad, recovery_answers) for bad in bad_steps]

    def _tracked(
        self, trend: SeriesTrend, attributed: AttributedShift, recovery_answers: Sequence[Answer]
    ) -> TrackedStep:
        shift, answer, cause = attributed
        step = self._open_step(trend, attributed)
        tracked = TrackedStep(
            step=step,
            series=trend.series,
            timeline=self.timeline,
            size=abs(cause.shift) if cause else shift.size,
            answer=answer,
            cause=cause,
        )
        if shift.change:
            seen = self._hashes[shift.change.since], self._hashes[shift.at]
            tracked.seen_range = seen
            tracked.wide_range = self._wide_range(trend.series, shift) if shift.is_noisy else seen

        rechecks = [recheck for recheck in recovery_answers if recheck.since == step.since]
        if step.confirmation == "refuted":
            step.state = "dismissed"
        elif (point := self._recovery_point(shift, rechecks)) is not None:
            step.state = "recovered"
            step.recovered_at = self._hashes[point]
        else:
            if step.ratio and shift.remaining < shift.size:
                step.remaining = round(step.ratio ** (shift.remaining / shift.size), 4)
            tracked.recheck_at = self._commit_to_recheck(trend, shift, rechecks)
            remarks = step.remark, self._why_recovery_is_hidden(trend, shift)
            step.remark = "; ".join(filter(None, remarks)) or None
        return tracked

    def _open_step(self, trend: SeriesTrend, attributed: AttributedShift) -> CaseStep:
        shift, answer, cause = attributed
        step = CaseStep(
            **self._case_fields(trend.series),
            state="open",
            seen_at=self._hashes[shift.at] if shift.change else None,
            **(_cause_fields(cause) if cause else self._change_fields(trend, shift)),
        )
        if answer:
            step.confirmation = answer.case.outcome
            step.remark = cause.remark if cause else answer.case.reason
        elif shift.change and shift.at in trend.series.marks.get("suite", ()):
            step.remark = (
                "the suite's files were edited between the two runs, which may be the cause"
            )
        return step

    def _change_fields(self, trend: SeriesTrend, shift: LevelShift) -> dict[str, Any]:
        change = shift.change
        assert change
        assert shift.stretch
        before, after = change.before, change.after
        if shift.stretch.kind == "counted":
            before, after = trend.series.raw[0, [change.since, change.at]].tolist()
        fields = {
            "since": self._hashes[change.since],
            "commit": self._hashes[change.at],
            "ratio": round(math.exp(trend.sign * shift.size), 4) if before and after else None,
        }
        # Anchored values are ratios, and not in the case's unit.
        return fields if change.paired else {**fields, "before": before, "after": after}

    def _wide_range(self, series: Series, shift: LevelShift) -> tuple[str, str]:
        """A few measured points to each side of a step, but not past another change."""
        assert shift.stretch
        points = shift.stretch.distinct
        at = int(np.searchsorted(points, shift.at))
        earlier = [change.at for change in series.changes if change.at < shift.at]
        later = [change.at for change in series.changes if change.at > shift.at]
        first = max([points[max(0, at - 1 - MOST_DISPLACEMENT)], *earlier])
        end = min(later, default=len(self._hashes))
        last = max(point for point in points[at : at + MOST_DISPLACEMENT + 1] if point < end)
        return self._hashes[first], self._hashes[last]

    def _recovery_point(self, shift: LevelShift, rechecks: Sequence[Answer]) -> int | None:
        """By the series, or else by the first paired comparison that found it no longer worse."""
        if shift.recovered_at is not None:
            return shift.recovered_at
        fixed = (recheck.commit for recheck in rechecks if recheck.case.outcome == "refuted")
        return min((self.index.measured[commit] for commit in fixed), default=None)

    def _commit_to_recheck(
        self, trend: SeriesTrend, shift: LevelShift, rechecks: Sequence[Answer]
    ) -> str | None:
        newest = trend.series.last_value
        if newest is None or newest <= shift.at or trend.is_current(shift.stretch):
            return None
        commit = self._hashes[newest]
        is_checked = any(recheck.commit == commit and recheck.final for recheck in rechecks)
        return None if is_checked or trend.series.standing != "ok" else commit

    def _why_recovery_is_hidden(self, trend: SeriesTrend, shift: LevelShift) -> str | None:
        series, points = trend.series, self.timeline.points
        if series.standing == "failing":
            return f"the case fails since {points[series.failing_since].label}"
        if series.standing != "ok":
            return f"the case has had no value since {points[series.last_value or 0].label}"
        if shift.stretch and not trend.is_current(shift.stretch):
            return (
                f"values after {points[shift.stretch.points[-1]].label} cannot be held against"
                " earlier ones: the benchmark, the hardware or the anchoring changed"
            )
        return None

    def creep(
        self, trend: SeriesTrend, steps: Sequence[TrackedStep], start: int, threshold: float
    ) -> Creep | None:
        series = trend.series
        if series.standing != "ok":
            return None
        start = max(start, series.listed_from - 1)
        unlisted = (tracked.step for tracked in steps if tracked.step.seen_at is None)
        steps_at = [shift.at for shift in trend.shifts]
        steps_at += (self.index.first_with(step.commit) for step in unlisted)
        if (drift := drift_since(trend, start, steps_at, threshold)) is None:
            return None
        return Creep(
            **self._case_fields(series),
            since=self._hashes[start],
            commit=self._hashes[-1],
            ratio=round(math.exp(trend.sign * drift.size), 4),
            points=drift.points,
        )

    def failing(self, series: Series) -> Failing:
        commit = self._hashes[series.failing_since]
        return Failing(**self._case_fields(series), commit=commit, reason=series.reason)

    def _case_fields(self, series: Series) -> dict[str, Any]:
        """The fields of `OnTimeline`."""
        case, timeline = series.case, self.timeline
        return {
            "name": case.name,
            "params": case.params,
            "key": case.key,
            "metric": case.metric,
            "unit": case.unit,
            "machine": timeline.machine,
            "environment": timeline.environment,
            "size": timeline.size,
            "branch": timeline.branch,
        }


def _cause_fields(cause: Cause) -> dict[str, Any]:
    names = "since", "commit", "ratio", "interval", "before", "after", "why"
    return {name: getattr(cause, name) for name in names}
