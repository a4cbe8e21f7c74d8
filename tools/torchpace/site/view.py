"""A timeline as the site's pages see it."""

import collections
import dataclasses
import functools
import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from torchpace import cases
from torchpace.basics import units
from torchpace.records.regressions import CaseStep, Creep, OnTimeline, Regression, Regressions
from torchpace.regressions import wording
from torchpace.site import whole_suite
from torchpace.site.commits import Commits, day
from torchpace.timeline import series as history
from torchpace.timeline import steps
from torchpace.timeline.series import Change, Series, Status, Stretch, Timeline


def slug(readable: str, identity: object) -> str:
    """A file name that stays the same from one publishing to the next, so links last."""
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]
    return f"{re.sub(r'[^A-Za-z0-9.]+', '-', readable).strip('-.')[:80]}-{digest}"


def natural(name: str) -> list[str | int]:
    """Orders Suite2 before Suite10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]+)", name))]


@dataclasses.dataclass(frozen=True)
class Step:
    """A series' change, with how it stands if it is part of a regression."""

    series: Series
    change: Change
    part: CaseStep | None = None
    regression: Regression | None = None

    @property
    def worse(self) -> bool:
        better = self.series.case.better
        return bool(better) and (self.change.after > self.change.before) == (better == "lower")

    @property
    def words(self) -> str:
        up, ratio = self.change.after > self.change.before, self.change.ratio
        timed = self.series.case.unit == "seconds"
        word = ("faster", "slower")[up] if timed else ("smaller", "larger")[up]
        return word if ratio is None else f"{units.ratio(max(ratio, 1 / ratio))}× {word}"

    @property
    def state(self) -> str:
        return self.part.state if self.part else ""

    @property
    def tone(self) -> str:
        if self.state not in ("", "open"):
            return "warn" if self.state == "accepted" else "dim"
        return "bad" if self.worse else "good" if self.series.case.better else ""

    @property
    def standing(self) -> str:
        return wording.standing(self.part) if self.part else ""

    @property
    def excuse(self) -> str | None:
        return wording.excuse(self.part) if self.part else None


class View:
    def __init__(
        self,
        timeline: Timeline,
        title: str,
        commits: Commits,
        found: Regressions,
        thresholds: Mapping[str, float],
    ) -> None:
        self.timeline, self.title, self.points = timeline, title, timeline.points
        self.last = len(self.points) - 1
        self.noun = "release" if timeline.package else "commit"
        # The first branch's address does not change when another is added.
        branch = [] if timeline.primary else [timeline.branches[0]]
        self.folder = slug(
            " ".join([timeline.package or "", timeline.machine, timeline.size, *branch]),
            [timeline.package, timeline.machine, timeline.environment, *branch],
        )
        self.until = day(self.points[-1].date)
        self.place = {point.hash: place for place, point in enumerate(self.points)}
        graph = None if timeline.package else commits.graph
        # For every commit, the newest point that it has.
        self.reach = graph.places(list(self.place)) if graph else self.place
        self.tags = {
            name: (commit, self.reach[commit])
            for commit, names in (commits.tags.items() if graph else ())
            for name in names
            if self.reach[commit] >= 0
        }
        self.tips = {
            name: (commit, self.reach[commit])
            for name, commit in (commits.tips.items() if graph else ())
            if self.reach[commit] >= 0
        }
        self.pretty_names = {
            series.case.name: name
            for series in timeline.series
            if (name := series.case.pretty_name)
        }
        self.by_standing: dict[str, list[Series]] = collections.defaultdict(list)
        self.skips: dict[str, list[Series]] = collections.defaultdict(list)
        self.workloads: dict[str, list[Series]] = collections.defaultdict(list)
        # Those that have a page, by key.
        self.shown: dict[str, Series] = {}
        for series in sorted(timeline.series, key=lambda series: natural(series.case.name)):
            self.by_standing[series.standing].append(series)
            if series.standing == "skipped":
                self.skips[series.reason or "asv stored no reason"].append(series)
            if np.isin(series.status, (Status.OK, Status.FAILED)).any():
                self.workloads[series.case.workload].append(series)
                self.shown[series.case.key] = series
        self.stretches: dict[str, list[Stretch]] = {
            key: list(history.stretches(series, series.case.floor(thresholds)))
            for key, series in self.shown.items()
        }
        self.creep = {one.key: one for one in found.creep if self.holds(one)}
        everything = sorted(
            self._steps(found),
            key=lambda s: (-s.change.at, s.series.case.metric != "time", s.series.case.key),
        )
        self.steps_of: dict[str, list[Step]] = collections.defaultdict(list)
        for step in everything:
            self.steps_of[step.series.case.key].append(step)
        # Those to list.
        self.steps = [step for step in everything if not self.is_creep(step)]

    def _steps(self, found: Regressions) -> Iterator[Step]:
        timeline = self.timeline
        where = timeline.machine, timeline.environment, timeline.size
        parts: dict[tuple[str, str], list[tuple[CaseStep, Regression]]] = {}
        for one in () if timeline.package else found.regressions:
            for part in one.cases:
                if (part.machine, part.environment, part.size) != where:
                    continue
                if part.seen_at:
                    parts.setdefault((part.key, part.seen_at), []).append((part, one))
                elif self.holds(part):
                    yield Step(self.shown[part.key], self._confirmed(part), part, one)
        for series in timeline.series:
            for change in series.changes:
                # Several commits may share a step. The most pressing is listed first.
                known = parts.get((series.case.key, self.points[change.at].hash))
                yield Step(series, change, *(known[0] if known else ()))

    def _confirmed(self, part: CaseStep) -> Change:
        """A step that only a paired comparison has shown."""
        at = self.reach[part.commit] + (part.commit not in self.place)
        before, after = (1.0, part.ratio) if part.ratio else (part.before, part.after)
        return Change(at, max(0, at - 1), part.ratio, before or 0.0, after or 0.0, True)

    def is_gradual(self, step: Step) -> bool:
        """The search for steps cuts a slope into stairs, which no regression is made of."""
        return step.worse and not step.part and self.timeline.primary and not self.timeline.package

    def is_creep(self, step: Step) -> bool:
        creep = self.creep.get(step.series.case.key)
        return bool(creep and self.is_gradual(step) and step.change.at > self.place[creep.since])

    def holds(self, case: OnTimeline) -> bool:
        timeline = self.timeline
        own = timeline.machine, timeline.environment, timeline.size
        return (
            not timeline.package
            and (case.machine, case.environment, case.size) == own
            and case.branch == next(iter(timeline.branches), None)
            and case.key in self.shown
        )

    @functools.cached_property
    def anchored(self) -> bool:
        return any((series.roots >= 0).any() for series in self.timeline.series)

    @functools.cached_property
    def anchor(self) -> str | None:
        """The newest commit that a case was measured in pairs against."""
        used = {series.anchors[-1] for series in self.timeline.series if series.anchors}
        return max(sorted(used), key=lambda commit: self.reach.get(commit, -1), default=None)

    @functools.cached_property
    def release(self) -> str | None:
        """What the newest point is held against: the last tag or release before it."""
        if self.timeline.package:
            return self.points[-2].label if self.last else None
        earlier = [name for name, (_, place) in self.tags.items() if place < self.last]
        return max(reversed(earlier), key=lambda name: self.tags[name][1], default=None)

    @functools.cached_property
    def mean(self) -> whole_suite.Mean | None:
        pairs = ((self.shown[key], one) for key, own in self.stretches.items() for one in own)
        return whole_suite.mean(pairs, len(self.points))

    @functools.cached_property
    def stamp(self) -> str:
        """In each script's address, so that a browser does not join new pages to old data."""
        digest = hashlib.sha256(
            json.dumps([*self.place, *self.shown, self.tags, self.tips]).encode()
        )
        for series in self.shown.values():
            digest.update(series.raw[0].tobytes() + series.anchored[0].tobytes())
        digest.update(json.dumps([[step.standing, step.excuse] for step in self.steps]).encode())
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
        """The end of an address that opens a chart at the commits of a creep."""
        first, last = (self.points[self.place[end]].label for end in (creep.since, creep.commit))
        return f"#from={first}&to={last}"

    def around(self, commit: str) -> str:
        """The end of an address that opens a chart at a commit, with the points near it."""
        at = min(self.last, self.reach.get(commit, self.last) + (commit not in self.place))
        low, high = (self.points[p].label for p in (max(0, at - 30), min(self.last, at + 30)))
        zoom = f"from={low}&to={high}&" if self.last > 90 else ""
        return f"#{zoom}at={self.points[at].label}"


def noise(stretch: Stretch) -> float | None:
    """A point's standard error as the series shows it. None if raw values are too few to tell."""
    if stretch.kind == "counted":
        return 0.0
    found = steps.scatter(stretch.logs)
    return found or 0.0 if stretch.kind == "anchored" else found


def size(change: Change) -> float:
    """Its logarithm, which a count that starts from 0 has too."""
    if change.ratio:
        return math.log(change.ratio)
    return history.logarithm(change.after) - history.logarithm(change.before)


def titles(timelines: Sequence[Timeline]) -> Iterator[str]:
    """Each timeline by as much as tells it from the others."""
    kinds = collections.Counter((t.package, t.machine, t.size) for t in timelines if t.primary)
    branched = {(t.package, t.machine, t.environment) for t in timelines if not t.primary}
    for one in timelines:
        subject = f"{one.package} releases" if one.package else "Commits"
        if (one.package, one.machine, one.environment) in branched:
            subject += f" of {one.branches[0]}"
        parts = [
            f"{subject} on {one.machine}",
            one.environment if kinds[one.package, one.machine, one.size] > 1 else "",
            "full size" * (one.size == "full"),
        ]
        yield " · ".join(filter(None, parts))
