"""Looks over finished timelines for regressions, creep, and cases that could show neither."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence

from torchpace.checkout.workspace import Workspace
from torchpace.errors import UsageError
from torchpace.records.regressions import Regressions
from torchpace.regressions import grouping
from torchpace.regressions.accepted import Acceptances
from torchpace.regressions.course import Course
from torchpace.regressions.tracking import Tracked, Tracker
from torchpace.store import checks
from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.series import Point, Series, Timeline

CREEP = 0.05


class Survey:
    """`wanted` narrows what is listed. A step's state never depends on it."""

    def __init__(
        self,
        workspace: Workspace,
        timelines: Sequence[Timeline],
        ancestry: Ancestry | None,
        wanted: Callable[[Timeline, Series], bool] = lambda *_: True,
    ) -> None:
        self._workspace, self.graph, self._wanted = workspace, ancestry, wanted
        self._trackers = [Tracker(one, self.graph) for one in timelines if not one.package]
        thresholds = workspace.thresholds
        self._courses = [
            (tracker, Course(series, series.case.floor(thresholds)))
            for tracker in self._trackers
            for series in tracker.timeline.series
            if series.case.better
        ]

    def result(self, since: str | None = None, threshold: float = CREEP) -> Regressions:
        """Creep counts from `since`, or else from the last tag."""
        result, tracked, starts = Regressions(), [], self._starts(since)
        for tracker, course, steps in self._steps():
            tracked += steps
            timeline = tracker.timeline
            if not self._wanted(timeline, course.series):
                continue
            result.series += 1
            result.too_short += course.too_short
            if timeline.primary or self._is_of_a_branch(timeline):
                tag, start = starts[tracker]
                if creep := tracker.creep(course, steps, start, threshold):
                    creep.tag = tag if creep.since == timeline.points[start].hash else None
                    result.creep.append(creep)
        result.creep.sort(key=lambda creep: -abs(math.log(creep.ratio)))
        result.failing = [
            tracker.failing(series)
            for tracker in self._trackers
            for series in tracker.timeline.series
            if series.standing == "failing" and self._wanted(tracker.timeline, series)
        ]
        tracked, result.idle_acceptances = self._judged(tracked)
        result.regressions = grouping.regressions(tracked, self._points(tracked), self.graph)
        return result

    def tracked(self) -> list[Tracked]:
        """Each case's steps, by the checks that are stored now."""
        return self._judged([one for _, _, steps in self._steps() for one in steps])[0]

    def _steps(self) -> Iterator[tuple[Tracker, Course, list[Tracked]]]:
        answers = checks.answers(self._workspace.results, self._workspace.note)
        for tracker, course in self._courses:
            known = answers.get((*_where(tracker.timeline), course.series.case.key), ())
            yield tracker, course, tracker.steps(course, known)

    def _is_of_a_branch(self, timeline: Timeline) -> bool:
        """The lines of HEAD and of the tags share their start with a branch, and end sooner."""
        return not self.graph or bool(self.graph.branches.keys() & timeline.branches)

    def _judged(self, tracked: list[Tracked]) -> tuple[list[Tracked], list[str]]:
        """What takes more than one series to see, and the acceptances that accept nothing."""
        idle = []
        if self.graph:
            tracked = self._without_repeats(tracked)
            grouping.join(tracked, self.graph)
            idle = self._accept(tracked, self.graph)
        return [one for one in tracked if self._wanted(one.timeline, one.series)], idle

    def _without_repeats(self, tracked: Sequence[Tracked]) -> list[Tracked]:
        covered: dict[tuple[str, str, str], set[str]] = collections.defaultdict(set)
        for timeline in (tracker.timeline for tracker in self._trackers):
            if self._is_of_a_branch(timeline):
                covered[_where(timeline)] |= {point.hash for point in timeline.points}
        return [
            one
            for one in tracked
            if self._is_of_a_branch(one.timeline)
            or (one.step.seen_at or one.step.commit) not in covered[_where(one.timeline)]
        ]

    def _accept(self, tracked: Sequence[Tracked], ancestry: Ancestry) -> list[str]:
        """By the trailers of each line's branch, since its newest point may be old."""
        standing = [one for one in tracked if one.step.state != "dismissed"]
        by_tip: dict[str, list[Tracked]] = collections.defaultdict(list)
        for timeline in (tracker.timeline for tracker in self._trackers):
            tips = [*filter(None, map(ancestry.tips.get, timeline.branches[:1]))]
            for tip in tips or (timeline.points[-1].hash, *ancestry.branches.values()):
                by_tip[tip] += (one for one in standing if one.timeline is timeline)
        listed = {one.step.commit for one in standing}
        known = {series.case for tracker in self._trackers for series in tracker.timeline.series}
        idle: dict[str, str | None] = {}
        for tip, steps in by_tip.items():
            acceptances = Acceptances(self._workspace.repository, ancestry, tip)
            for trailer, sentence in acceptances.apply(steps, listed, known):
                idle[trailer] = idle.get(trailer, sentence) and sentence
        return [*filter(None, reversed(idle.values()))]

    def _starts(self, since: str | None) -> dict[Tracker, tuple[str | None, int]]:
        """For each timeline, the last tag before its newest point, and the point that it has."""
        named: dict[str, str] = {}
        if since:
            if not self.graph:
                raise UsageError("--since needs the project's repository")
            named[self._workspace.resolve(since)] = since
            if not named.keys() <= self.graph.order.keys():
                raise UsageError(f"{since} is on none of the branches, HEAD or a tag")
        elif self.graph:
            tags = self.graph.tags
            named = {name: tags[name][-1] for name in self.graph.parents if name in tags}
        found: dict[Tracker, tuple[str | None, int]] = {}
        for tracker in self._trackers:
            newest = len(tracker.timeline.points) - 1
            places = [(tag, tracker.places.get(commit, -1)) for commit, tag in named.items()]
            earlier = [(tag, at) for tag, at in places if at >= 0 and (since or at < newest)]
            if since and not earlier:
                self._workspace.note(
                    f"{tracker.timeline.machine} has no result as old as {since}, so its creep"
                    " counts from its first"
                )
            found[tracker] = max(reversed(earlier), key=lambda pair: pair[1], default=(None, 0))
        return found

    def _points(self, tracked: Sequence[Tracked]) -> dict[str, Point]:
        """A bisection can end at a commit that has no results."""
        points = {p.hash: p for tracker in self._trackers for p in tracker.timeline.points}
        if unmeasured := {one.step.commit for one in tracked} - points.keys():
            for commit in self._workspace.repository.commits("--no-walk", *unmeasured):
                points[commit.hash] = Point(commit.hash, "", commit.subject, commit.date)
        return points


def _where(timeline: Timeline) -> tuple[str, str, str]:
    return timeline.machine, timeline.environment, timeline.size
