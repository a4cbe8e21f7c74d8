"""Gathers the extracts of result files into a series for each case."""

import collections
import dataclasses
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray
from packaging.version import Version

from torchpace.cases import Benchmark, Case
from torchpace.store import listing
from torchpace.timeline import series as history
from torchpace.timeline.ancestry import Ancestry, Line
from torchpace.timeline.anchors import Chain
from torchpace.timeline.extracts import HIGH, RUN, SOURCE, STATUS, VALUE, Extract, Layout
from torchpace.timeline.series import Point, Series, Status, Timeline
from torchpace.timeline.steps import Floats

_MARKS = ("version", "hardware", "torch", "suite")
_Key = TypeVar("_Key", bound=Hashable)


class _Numbering(dict[_Key, int], Generic[_Key]):
    def of(self, keys: Iterable[_Key]) -> NDArray[np.intp]:
        return np.array([self.setdefault(key, len(self)) for key in keys], np.intp)


@dataclasses.dataclass
class _Gathered:
    """One case, with a row for each file that has it."""

    # The numbers of: the file, its commit, the commit measured, and the labels of `_MARKS`.
    names: NDArray[np.int32]
    # The status, the value and the interval's ends.
    numbers: Floats
    # A row for each paired measurement: the commit, the anchor, the log ratio and its margin.
    links: Floats


class _Table:
    """The files of one machine, environment and size, turned from by file to by case."""

    def __init__(self, files: Sequence[Extract]) -> None:
        self._files = files
        self._commits = _Numbering[str]()
        cases, labels = _Numbering[tuple[str, tuple[str, ...]]](), _Numbering[str | None]()
        layouts: dict[Layout, tuple[NDArray[np.intp], NDArray[np.intp]]] = {}
        names, links = [], []
        for number, file in enumerate(files):
            if (known := layouts.get(file.layout)) is None:
                known = layouts[file.layout] = (
                    cases.of(entry[:2] for entry in file.layout),
                    labels.of(entry[2] for entry in file.layout),
                )
            case, version = known
            commits = self._commits.of(file.commits)
            runs = labels.of(label for run in file.runs for label in run).reshape(-1, 3)
            named = np.empty((len(case), 8), np.int32)
            named[:, 0], named[:, 1], named[:, 2] = case, number, commits[0]
            named[:, 3], named[:, 4] = commits[file.cells[:, SOURCE].astype(int)], version
            named[:, 5:] = runs[file.cells[:, RUN].astype(int)]
            names.append(named)
            linked = np.empty((len(file.links), 5))
            linked[:, 0], linked[:, 1] = case[file.links[:, 0].astype(int)], commits[0]
            linked[:, 2], linked[:, 3:] = commits[file.links[:, 1].astype(int)], file.links[:, 2:]
            links.append(linked)
        self._labels, self._no_label = np.array(list(labels), object), labels.get(None, -1)
        self._hashes = list(self._commits)
        self._names, self._links = np.concatenate(names), np.concatenate(links)
        self._numbers = np.concatenate([file.cells[:, STATUS : HIGH + 1] for file in files])
        rows = (_by_case(table[:, 0], len(cases)) for table in (self._names, self._links))
        self._rows = dict(zip(cases, zip(*rows, strict=True), strict=True))

    def series(
        self,
        points: Sequence[Point],
        suite: Mapping[str, Benchmark],
        thresholds: Mapping[str, float],
    ) -> list[Series]:
        # An anchor that has no point of its own still links others; it is numbered after them.
        order = {point.hash: place for place, point in enumerate(points)}
        place_of = np.array([order.get(name, len(points) + n) for name, n in self._commits.items()])
        found = []
        for (name, values), (rows, links) in self._rows.items():
            rows = rows[place_of[self._names[rows, 2]] < len(points)]
            if len(rows):
                benchmark = listing.describe(name, [[value] for value in values], suite)
                case = Case(name, values, benchmark)
                own = _Gathered(self._names[rows, 1:], self._numbers[rows], self._links[links, 1:])
                found.append(self._one(case, own, place_of, len(points), case.floor(thresholds)))
        return found

    def _one(
        self,
        case: Case,
        gathered: _Gathered,
        place_of: NDArray[np.intp],
        count: int,
        floor: float | None,
    ) -> Series:
        places = place_of[gathered.names[:, 1]]
        status = np.zeros(count, np.int8)
        status[places] = gathered.numbers[:, STATUS]
        origins = np.arange(count)
        origins[places] = place_of[gathered.names[:, 2]]
        raw = np.full((3, count), math.nan)
        raw[:, places] = gathered.numbers[:, VALUE:].T

        gathered.links[:, :2] = place_of[gathered.links[:, :2].astype(int)]
        chain = Chain(gathered.links)
        roots, anchored = chain.on_line(count)

        labels = np.full((count, len(_MARKS)), -1)
        labels[places] = gathered.names[:, 3:]
        labels[status != Status.OK] = -1
        marks = dict(zip(_MARKS, map(self._marks, labels.T), strict=True))
        reason = self._files[gathered.names[places.argmax(), 0]].reasons.get(case.key)
        series = Series(case, status, raw, anchored, roots, marks, reason, [], origins)
        series.changes = history.changes(series, chain, floor)
        # Most edits of the suite are to other cases, so only those at a step are of interest.
        stepped = {change.at for change in series.changes if not change.paired}
        marks["suite"] = {at: label for at, label in marks["suite"].items() if at in stepped}

        def named(wanted: Iterable[int]) -> list[str]:
            return [self._hashes[np.argmax(place_of == place)] for place in wanted]

        series.anchors = named(chain.anchors)
        series.references = named(np.unique(roots[roots >= 0]))
        return series

    def _marks(self, labels: NDArray[np.intp]) -> dict[int, str]:
        """Where a label differs from the last one known. -1 is none."""
        known = np.flatnonzero((labels >= 0) & (labels != self._no_label))
        changed = known[1:][np.diff(labels[known]) != 0]
        return dict(zip(changed.tolist(), self._labels[labels[changed]], strict=True))


def _by_case(numbers: NDArray[np.int32] | Floats, count: int) -> list[NDArray[np.intp]]:
    """For each of the cases, the rows that have its number."""
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))


class Timelines:
    def __init__(self) -> None:
        self._files: dict[tuple[str, str, str, str], list[tuple[Extract, Point]]]
        self._files = collections.defaultdict(list)
        # Commits that `finish` could put on no line.
        self.left_out: set[str] = set()

    def add(self, file: Extract, point: Point) -> None:
        # A file with no case in it is no point: it would make every case look stale.
        if file.layout:
            package = (file.release or "").partition("==")[0]
            self._files[package, file.size, file.machine, file.environment].append((file, point))

    def finish(
        self,
        ancestry: Ancestry | None,
        suites: Mapping[str, Mapping[str, Benchmark]],
        thresholds: Mapping[str, float],
    ) -> list[Timeline]:
        """The timeline that reaches the newest commit comes first.

        Releases go by version, and commits by date where their ancestry is unknown.
        """
        groups = []
        for (package, size, machine, environment), files in self._files.items():
            known = {point.hash: point for _, point in files}
            if package:
                lines = [Line([], sorted(known, key=lambda name: Version(known[name].label)))]
            elif ancestry:
                lines = ancestry.lines(known)
            else:
                lines = [Line([], sorted(known, key=lambda name: known[name].date or 0))]
            table, group = _Table([file for file, _ in files]), []
            suite = suites.get(size) or suites.get("quick", {})
            for line in lines:
                points = [known[name] for name in line.commits]
                if series := table.series(points, suite, thresholds):
                    where = machine, environment, size, package or None
                    group.append(Timeline(*where, points, series, line.names, line is lines[0]))
            self.left_out |= known.keys() - {name for line in lines for name in line.commits}
            groups += [group] if group else []

        age = {name: place for place, name in enumerate(ancestry.parents if ancestry else ())}

        def precedence(group: list[Timeline]) -> tuple[bool | int | str, ...]:
            first, last = group[0], group[0].points[-1]
            # A laptop that measured a topic branch must not displace the machine that runs CI.
            aside = bool(ancestry and first.branches and first.branches[0] not in ancestry.branches)
            newest = age.get(last.hash, last.date or 0)
            order = bool(first.package), aside, -newest, -len(first.points), first.size != "quick"
            return *order, first.machine, first.environment

        return [timeline for group in sorted(groups, key=precedence) for timeline in group]
