"""A timeline as the site's pages see it."""

import collections
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from torchpace import cases
from torchpace.basics import units
from torchpace.records.regressions import CaseStep, Creep, OnTimeline, Regression, Regressions
from torchpace.site import whole_suite
from torchpace.site.commits import CommitCatalogue, day
from torchpace.site.listed_steps import ListedStep
from torchpace.site.slugs import slug
from torchpace.timeline.point_index import PointIndex
from torchpace.timeline.series import Series, SeriesChange, Status, Timeline
from torchpace.timeline.stretches import Stretch, stretches_of

# A link to a commit zooms the chart to this many points on each side, if the history is long.
_ZOOM_POINTS, _LONG_HISTORY = 30, 90


class TimelineView:
    def __init__(
        self,
        timeline: Timeline,
        title: str,
        commits: CommitCatalogue,
        regressions: Regressions,
        thresholds: Mapping[str, float],
    ) -> None:
        self.timeline, self.title, self.points = timeline, title, timeline.points
        self._commits = commits
        self.last = len(self.points) - 1
        self.noun = "release" if timeline.package else "commit"
        self.folder = _folder(timeline)
        self.until = day(self.points[-1].date)
        ancestry = None if timeline.package else commits.ancestry
        self.index = PointIndex(timeline, ancestry)
        # By name: the commit, and the newest point in its history.
        self.tags: dict[str, tuple[str, int]] = {}
        self.tips: dict[str, tuple[str, int]] = {}
        if ancestry:
            tags = {name: commit for commit, names in commits.tags.items() for name in names}
            self.tags, self.tips = self._locate(tags), self._locate(commits.tips)
        self.pretty_names = {
            series.case.name: name
            for series in timeline.series
            if (name := series.case.pretty_name)
        }
        self._group_series()
        self.stretches: dict[str, list[Stretch]] = {
            key: list(stretches_of(series, series.case.floor(thresholds)))
            for key, series in self.shown.items()
        }
        self.creep = {creep.key: creep for creep in regressions.creep if self.holds(creep)}
        all_steps = sorted(self._steps(regressions), key=_newest_first)
        self.steps_of: dict[str, list[ListedStep]] = collections.defaultdict(list)
        for step in all_steps:
            self.steps_of[step.series.case.key].append(step)
        # Creep has an entry of its own, so the small steps that it is made of are not listed.
        self.steps = [step for step in all_steps if not self.is_creep(step)]

    def _locate(self, refs: Mapping[str, str]) -> dict[str, tuple[str, int]]:
        """Leaves out the refs that are older than every point."""
        newest = self.index.newest
        return {
            name: (commit, newest[commit]) for name, commit in refs.items() if newest[commit] >= 0
        }

    def _group_series(self) -> None:
        self.by_standing: dict[str, list[Series]] = collections.defaultdict(list)
        # By reason.
        self.skips: dict[str, list[Series]] = collections.defaultdict(list)
        self.workloads: dict[str, list[Series]] = collections.defaultdict(list)
        # Those that have a page, by key.
        self.shown: dict[str, Series] = {}
        for series in sorted(self.timeline.series, key=lambda series: _natural(series.case.name)):
            self.by_standing[series.standing].append(series)
            if series.standing == "skipped":
                self.skips[series.reason or "asv stored no reason"].append(series)
            if np.isin(series.status, (Status.OK, Status.FAILED)).any():
                self.workloads[series.case.workload].append(series)
                self.shown[series.case.key] = series

    def _steps(self, regressions: Regressions) -> Iterator[ListedStep]:
        """Every change of every series, and the steps that only a paired comparison has shown."""
        # By case and commit. Where several commits share a step, the most pressing is kept.
        tracked: dict[tuple[str, str], tuple[CaseStep, Regression]] = {}
        for case_step, regression in self._case_steps(regressions):
            if case_step.seen_at:
                tracked.setdefault((case_step.key, case_step.seen_at), (case_step, regression))
            elif self.holds(case_step):
                series = self.shown[case_step.key]
                yield ListedStep(series, self._as_change(case_step), case_step, regression)
        for series in self.timeline.series:
            for change in series.changes:
                key = series.case.key, self.points[change.at].hash
                yield ListedStep(series, change, *tracked.get(key, (None, None)))

    def _case_steps(self, regressions: Regressions) -> Iterator[tuple[CaseStep, Regression]]:
        """Those of this machine, environment and size, on any branch."""
        if self.timeline.package:
            return
        for regression in regressions.regressions:
            for case in regression.cases:
                if (case.machine, case.environment, case.size) == self.timeline.setting:
                    yield case, regression

    def _as_change(self, step: CaseStep) -> SeriesChange:
        at = self.index.first_with(step.commit)
        before, after = (1.0, step.ratio) if step.ratio else (step.before, step.after)
        return SeriesChange(
            at=at,
            since=max(0, at - 1),
            ratio=step.ratio,
            before=before or 0.0,
            after=after or 0.0,
            paired=True,
        )

    def is_gradual(self, step: ListedStep) -> bool:
        """Whether it is one stair of a slope. Any other bad step here is part of a regression."""
        is_tracked_here = self.timeline.primary and not self.timeline.package
        return is_tracked_here and step.worse and not step.case_step

    def is_creep(self, step: ListedStep) -> bool:
        creep = self.creep.get(step.series.case.key)
        if creep is None or not self.is_gradual(step):
            return False
        return step.change.at > self.index.measured[creep.since]

    def holds(self, case: OnTimeline) -> bool:
        """Whether the case is of this timeline, and has a page here."""
        timeline = self.timeline
        return (
            not timeline.package
            and (case.machine, case.environment, case.size) == timeline.setting
            and case.branch == timeline.branch
            and case.key in self.shown
        )

    @functools.cached_property
    def anchored(self) -> bool:
        return any((series.roots >= 0).any() for series in self.timeline.series)

    @functools.cached_property
    def anchor(self) -> str | None:
        """The newest commit that a case was measured in pairs against."""
        anchors = {series.anchors[-1] for series in self.timeline.series if series.anchors}
        return max(
            sorted(anchors), key=lambda commit: self.index.newest.get(commit, -1), default=None
        )

    @functools.cached_property
    def release(self) -> str | None:
        """What the newest point is compared with: the last measured tag or release before it."""
        if self.timeline.package:
            return self.points[-2].label if self.last else None
        measured = self.index.measured
        earlier = [name for name, (c, at) in self.tags.items() if at < self.last and c in measured]
        return max(reversed(earlier), key=lambda name: self.tags[name][1], default=None)

    @functools.cached_property
    def unmeasured(self) -> list[str]:
        """In words, the releases and commits that are newer than those with results."""
        newest = max(
            (at for commit, at in self.tags.values() if commit in self.index.measured), default=0
        )
        tags = [
            n for n, (c, at) in self.tags.items() if at >= newest and c not in self.index.measured
        ]
        sentences = [f"Not measured: {units.some(tags[::-1], 5)}."] if tags else []
        for branch in self.timeline.branches:
            commit, at = self.tips.get(branch, ("", 0))
            if commit and (behind := self._commits.count(self.points[at].hash, commit)):
                sentences.append(
                    f"{branch} is {units.count(behind, 'commit')} ahead of its newest results."
                )
        return sentences

    @functools.cached_property
    def mean(self) -> whole_suite.GeometricMean | None:
        pairs = (
            (series, stretch)
            for key, series in self.shown.items()
            for stretch in self.stretches[key]
        )
        return whole_suite.mean(pairs, len(self.points))

    @functools.cached_property
    def stamp(self) -> str:
        """A hash of the data for the scripts' URLs, so that no browser reuses an old copy."""
        digest = hashlib.sha256(
            json.dumps([*self.index.measured, *self.shown, self.tags, self.tips]).encode()
        )
        for series in self.shown.values():
            digest.update(series.raw[0].tobytes() + series.anchored[0].tobytes())
        states = [[step.standing, step.accepted_reason] for step in self.steps]
        digest.update(json.dumps(states).encode())
        return digest.hexdigest()[:8]

    def label(self, series: Series) -> str:
        name = self.pretty_names.get(series.case.name)
        return cases.shown(name, series.case.params) if name else series.case.shown

    def case_slug(self, series: Series) -> str:
        return slug(series.case.label, series.case.key)

    def case_page(self, series: Series) -> str:
        return f"{self.folder}/{self.case_slug(series)}.html"

    def workload_page(self, workload: str) -> str:
        return f"{self.folder}/{slug(workload, ['workload', workload])}.html"

    def over(self, creep: Creep) -> str:
        """The URL fragment that opens a chart at the commits of a creep."""
        first = self.points[self.index.measured[creep.since]]
        last = self.points[self.index.measured[creep.commit]]
        return f"#from={first.label}&to={last.label}"

    def around(self, commit: str, fixed_at: str | None = None) -> str:
        """The URL fragment that opens a chart at a commit, with the points near it and its fix."""
        at = self.last
        if commit in self.index.newest:
            at = min(at, self.index.first_with(commit))
        if self.last <= _LONG_HISTORY:
            return f"#at={self.points[at].label}"
        first = self.points[max(0, at - _ZOOM_POINTS)]
        end = self.index.first_with(fixed_at) if fixed_at and fixed_at in self.index.newest else at
        last = self.points[min(self.last, end + _ZOOM_POINTS)]
        return f"#from={first.label}&to={last.label}&at={self.points[at].label}"


def titles(timelines: Sequence[Timeline]) -> Iterator[str]:
    """A title for each, with only as much detail as tells it from the others."""
    environment_counts = collections.Counter(
        (timeline.package, timeline.machine, timeline.size)
        for timeline in timelines
        if timeline.primary
    )
    with_branches = {
        (timeline.package, timeline.machine, timeline.environment)
        for timeline in timelines
        if not timeline.primary
    }
    for timeline in timelines:
        package, machine = timeline.package, timeline.machine
        title = f"{package} releases" if package else "Commits"
        if (package, machine, timeline.environment) in with_branches:
            title += f" of {timeline.branches[0]}"
        title += f" on {machine}"
        if timeline.environment and environment_counts[package, machine, timeline.size] > 1:
            title += f" · {timeline.environment}"
        if timeline.size == "full":
            title += " · full size"
        yield title


def _folder(timeline: Timeline) -> str:
    # The first branch is not named, so that its address does not change when another is added.
    branch = [] if timeline.primary else [timeline.branches[0]]
    return slug(
        readable=" ".join([timeline.package or "", timeline.machine, timeline.size, *branch]),
        identity=[timeline.package, timeline.machine, timeline.environment, *branch],
    )


def _natural(name: str) -> list[str | int]:
    """A sort key that puts Suite2 before Suite10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


def _newest_first(step: ListedStep) -> tuple[int, bool, str]:
    case = step.series.case
    return -step.change.at, case.metric != "time", case.key
