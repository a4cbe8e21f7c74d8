"""Looks over finished timelines for regressions, creep, and cases that could show neither."""

import collections
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.records.regressions import Regressions
from torchpace.regressions import grouping
from torchpace.regressions.accepted import BranchAcceptances
from torchpace.regressions.tracking import TimelineTracker, TrackedStep
from torchpace.regressions.trend import SeriesTrend
from torchpace.store import checks
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.series import Point, Series, Timeline

_CREEP_THRESHOLD = 0.05


class _CreepStart(NamedTuple):
    # The tag or ref that creep counts from; None for the first result.
    ref: str | None
    point: int


class RegressionSurvey:
    """`wanted` narrows what is listed. A step's state never depends on it."""

    def __init__(
        self,
        workspace: Workspace,
        timelines: Sequence[Timeline],
        ancestry: Ancestry | None,
        wanted: Callable[[Timeline, Series], bool] = lambda *_: True,
    ) -> None:
        self._workspace, self.ancestry, self._wanted = workspace, ancestry, wanted
        self._timelines = [timeline for timeline in timelines if not timeline.package]
        self._trackers = [TimelineTracker(timeline, ancestry) for timeline in self._timelines]
        thresholds = workspace.thresholds
        self._trends = [
            (tracker, SeriesTrend(series, series.case.floor(thresholds)))
            for tracker in self._trackers
            for series in tracker.timeline.series
            if series.case.better
        ]

    def result(self, since: str | None = None, threshold: float = _CREEP_THRESHOLD) -> Regressions:
        """Creep counts from `since`, or else from the last tag."""
        result = Regressions()
        refs = self._creep_refs(since)
        starts = {tracker: self._creep_start(tracker, refs, since) for tracker in self._trackers}
        all_steps = []
        for tracker, trend, steps in self._steps_by_series():
            all_steps += steps
            timeline = tracker.timeline
            if not self._wanted(timeline, trend.series):
                continue
            result.series += 1
            if trend.too_short:
                result.too_short += 1
            if timeline.primary or self._is_of_a_branch(timeline):
                start = starts[tracker]
                if creep := tracker.creep(trend, steps, start.point, threshold):
                    is_from_ref = creep.since == timeline.points[start.point].hash
                    creep.tag = start.ref if is_from_ref else None
                    result.creep.append(creep)
        result.creep.sort(key=lambda creep: -abs(math.log(creep.ratio)))
        result.failing = [
            tracker.failing(series)
            for tracker in self._trackers
            for series in tracker.timeline.series
            if series.standing == "failing" and self._wanted(tracker.timeline, series)
        ]
        listed, result.idle_acceptances = self._finalise(all_steps)
        result.regressions = grouping.by_commit(listed, self._points(listed), self.ancestry)
        return result

    def current_steps(self) -> list[TrackedStep]:
        """Each case's steps, by the checks that are stored now."""
        all_steps = [tracked for _, _, steps in self._steps_by_series() for tracked in steps]
        listed, _ = self._finalise(all_steps)
        return listed

    def _steps_by_series(self) -> Iterator[tuple[TimelineTracker, SeriesTrend, list[TrackedStep]]]:
        answers = checks.answers(self._workspace.results, self._workspace.note)
        for tracker, trend in self._trends:
            of_series = answers.get((*tracker.timeline.setting, trend.series.case.key), ())
            yield tracker, trend, tracker.steps(trend, of_series)

    def _is_of_a_branch(self, timeline: Timeline) -> bool:
        """Whether it is of a configured branch, and not only of HEAD or of the tags."""
        return not self.ancestry or bool(self.ancestry.branches.keys() & timeline.branches)

    def _finalise(self, steps: list[TrackedStep]) -> tuple[list[TrackedStep], list[str]]:
        """Applies what takes more than one series to see.

        Returns the wanted steps, and a sentence for each acceptance that accepts nothing.
        """
        idle = []
        if self.ancestry:
            steps = self._without_repeats(steps)
            grouping.reconcile(steps, self.ancestry)
            idle = self._apply_acceptances(steps, self.ancestry)
        wanted = [tracked for tracked in steps if self._wanted(tracked.timeline, tracked.series)]
        return wanted, idle

    def _without_repeats(self, steps: Sequence[TrackedStep]) -> list[TrackedStep]:
        """The timelines of HEAD and of the tags share commits with a branch, which lists those."""
        on_branches: dict[tuple[str, str, str], set[str]] = collections.defaultdict(set)
        for timeline in self._timelines:
            if self._is_of_a_branch(timeline):
                on_branches[timeline.setting] |= {point.hash for point in timeline.points}

        def is_repeat(tracked: TrackedStep) -> bool:
            timeline, commit = tracked.timeline, tracked.step.seen_at or tracked.step.commit
            return not self._is_of_a_branch(timeline) and commit in on_branches[timeline.setting]

        return [tracked for tracked in steps if not is_repeat(tracked)]

    def _apply_acceptances(self, steps: Sequence[TrackedStep], ancestry: Ancestry) -> list[str]:
        """Returns a sentence for each trailer that is idle on every branch, the newest first."""
        real_steps = [tracked for tracked in steps if tracked.step.state != "dismissed"]
        regression_commits = {tracked.step.commit for tracked in real_steps}
        all_cases = {series.case for timeline in self._timelines for series in timeline.series}
        complaints: dict[str, str | None] = {}
        for tip, of_tip in self._by_tip(real_steps, ancestry).items():
            acceptances = BranchAcceptances(self._workspace.repository, ancestry, tip)
            for trailer, complaint in acceptances.apply(of_tip, regression_commits, all_cases):
                if trailer not in complaints or complaints[trailer]:
                    complaints[trailer] = complaint
        return [complaint for complaint in reversed(complaints.values()) if complaint]

    def _by_tip(
        self, steps: Sequence[TrackedStep], ancestry: Ancestry
    ) -> dict[str, list[TrackedStep]]:
        """Trailers are read up to a branch's tip, since its newest measured commit may be old."""
        by_tip: dict[str, list[TrackedStep]] = collections.defaultdict(list)
        for timeline in self._timelines:
            if timeline.branch in ancestry.tips:
                tips = [ancestry.tips[timeline.branch]]
            else:
                tips = [timeline.points[-1].hash, *ancestry.branches.values()]
            for tip in tips:
                by_tip[tip] += (tracked for tracked in steps if tracked.timeline is timeline)
        return by_tip

    def _creep_refs(self, since: str | None) -> dict[str, str]:
        """The commits that creep may count from, oldest first, with their names."""
        if since:
            if not self.ancestry:
                raise UsageError("--since needs the project's repository")
            commit = self._workspace.resolve(since)
            if commit not in self.ancestry.order:
                raise UsageError(f"{since} is on none of the branches, HEAD or a tag")
            return {commit: since}
        if not self.ancestry:
            return {}
        tags = self.ancestry.tags
        return {commit: tags[commit][-1] for commit in self.ancestry.parents if commit in tags}

    def _creep_start(
        self, tracker: TimelineTracker, refs: Mapping[str, str], since: str | None
    ) -> _CreepStart:
        """`since`, or else the last tag before the timeline's newest point."""
        newest = len(tracker.timeline.points) - 1
        starts = [
            _CreepStart(ref, point)
            for commit, ref in refs.items()
            if (point := tracker.index.newest.get(commit, -1)) >= 0 and (since or point < newest)
        ]
        if starts:
            return max(reversed(starts), key=lambda start: start.point)
        if since:
            self._workspace.note(
                f"{tracker.timeline.machine} has no result as old as {since}, so its creep"
                " counts from its first"
            )
        return _CreepStart(ref=None, point=0)

    def _points(self, steps: Sequence[TrackedStep]) -> dict[str, Point]:
        """By hash. A bisection can end at a commit that has no results, so those are added."""
        points = {point.hash: point for timeline in self._timelines for point in timeline.points}
        if unmeasured := {tracked.step.commit for tracked in steps} - points.keys():
            for commit in self._workspace.repository.commits("--no-walk", *unmeasured):
                points[commit.hash] = Point(
                    hash=commit.hash, label="", subject=commit.subject, date=commit.date
                )
        return points
