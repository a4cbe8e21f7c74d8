"""Sorts result files into timelines, and puts the timelines in the order that they are shown."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

from packaging.version import Version

from torchpace.cases import Benchmark
from torchpace.timeline.ancestry import Ancestry, Lineage
from torchpace.timeline.case_table import CaseTable
from torchpace.timeline.extracts import Extract
from torchpace.timeline.series import Point, Timeline


class _Source(NamedTuple):
    """What result files must share to be compared."""

    # None for the project's own commits.
    package: str | None
    size: str
    machine: str
    environment: str


class TimelineBuilder:
    def __init__(self) -> None:
        self._files: dict[_Source, list[tuple[Extract, Point]]] = collections.defaultdict(list)
        # Commits that `finish` could put on no timeline.
        self.left_out: set[str] = set()

    def add(self, file: Extract, point: Point) -> None:
        # A file with no case in it is no point: it would make every case look stale.
        if file.layout:
            package = (file.release or "").partition("==")[0] or None
            source = _Source(package, file.size, file.machine, file.environment)
            self._files[source].append((file, point))

    def finish(
        self,
        ancestry: Ancestry | None,
        suites: Mapping[str, Mapping[str, Benchmark]],
        thresholds: Mapping[str, float],
    ) -> list[Timeline]:
        """The timeline that reaches the newest commit comes first."""
        groups = []
        for source in self._files:
            suite = suites.get(source.size) or suites.get("quick", {})
            if group := self._timelines(source, ancestry, suite, thresholds):
                groups.append(group)
        groups.sort(key=lambda group: _precedence(group[0], ancestry))
        return [timeline for group in groups for timeline in group]

    def _timelines(
        self,
        source: _Source,
        ancestry: Ancestry | None,
        suite: Mapping[str, Benchmark],
        thresholds: Mapping[str, float],
    ) -> list[Timeline]:
        """One for each lineage of the source's commits."""
        by_hash = {point.hash: point for _, point in self._files[source]}
        lineages = _lineages(by_hash, source, ancestry)
        self.left_out |= set(by_hash).difference(*(lineage.commits for lineage in lineages))
        table = CaseTable([file for file, _ in self._files[source]])
        timelines = []
        for lineage in lineages:
            points = [by_hash[commit] for commit in lineage.commits]
            if series := table.series(points, suite, thresholds):
                timeline = Timeline(
                    machine=source.machine,
                    environment=source.environment,
                    size=source.size,
                    package=source.package,
                    points=points,
                    series=series,
                    branches=lineage.names,
                    primary=lineage is lineages[0],
                )
                timelines.append(timeline)
        return timelines


def _lineages(
    points: Mapping[str, Point], source: _Source, ancestry: Ancestry | None
) -> list[Lineage]:
    """Releases go by version, and commits by date where their ancestry is unknown."""
    if source.package:
        ordered = sorted(points, key=lambda release: Version(points[release].label))
    elif ancestry:
        return ancestry.lineages(points)
    else:
        ordered = sorted(points, key=lambda commit: points[commit].date or 0)
    return [Lineage(names=[], commits=ordered)]


def _precedence(timeline: Timeline, ancestry: Ancestry | None) -> tuple[bool | int | str, ...]:
    last = timeline.points[-1]
    recency = last.date or 0
    # A laptop that measured a topic branch must not displace the machine that runs CI.
    is_off_branch = False
    if ancestry:
        recency = ancestry.order.get(last.hash, recency)
        is_off_branch = timeline.branch is not None and timeline.branch not in ancestry.branches
    return (
        bool(timeline.package),
        is_off_branch,
        -recency,
        -len(timeline.points),
        timeline.size != "quick",
        timeline.machine,
        timeline.environment,
    )
