"""Gathers result files, one at a time, into a series for each case."""

import array
import collections
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from packaging.version import Version

from torchpace import cases
from torchpace.asvlib import results
from torchpace.cases import Benchmark, Case
from torchpace.decide import anchors, history
from torchpace.decide.history import Point, Series, Status, Timeline
from torchpace.history import listing
from torchpace.history.lines import Ancestry, Line
from torchpace.history.merging import Stored

_NO_INTERVAL = math.nan, math.nan
_MARKS = ("version", "hardware", "torch")


@dataclasses.dataclass
class _Gathered:
    """One case, packed: a long history has half a million entries."""

    # In sixes: the file's number, that of the commit measured, status, value, the interval's ends.
    numbers: "array.array[float]" = dataclasses.field(default_factory=lambda: array.array("d"))
    # For each of those, what `_MARKS` names. Equal tuples are shared.
    contexts: list[tuple[str | None, ...]] = dataclasses.field(default_factory=list)
    reasons: dict[int, str] = dataclasses.field(default_factory=dict)
    # In fours: the file's number, the anchor's number, the log ratio and its margin.
    links: "array.array[float]" = dataclasses.field(default_factory=lambda: array.array("d"))


class _TimelineFiles:
    def __init__(self) -> None:
        self.commits: dict[str, int] = {}
        self.points: dict[str, Point] = {}
        self.cases: dict[tuple[str, tuple[str, ...]], _Gathered] = collections.defaultdict(
            _Gathered
        )
        self._shared: dict[object, tuple[str | None, ...]] = {}

    def _number(self, commit: str) -> int:
        return self.commits.setdefault(commit, len(self.commits))

    def add(self, stored: Stored, point: Point) -> None:
        result, sidecar = stored.result, stored.sidecar
        number = self._number(point.hash)
        runs = [(str(run.hardware), run.packages.get("torch")) for run in sidecar.runs]
        bare = (
            result.params.get("cpu") if not runs else None,
            result.requirements.get("torch") or None,
        )
        for name, row in result.rows.items():
            for values, cell in row.cells.items():
                key = cases.key(name, values)
                note = sidecar.cases.get(key)
                if results.is_value(cell):
                    entry = Status.OK, cell["result"], *(listing.interval(cell) or _NO_INTERVAL)
                elif cell["result"] is None or note or not runs:
                    skipped = cell["result"] is not None
                    entry = Status.SKIPPED if skipped else Status.FAILED, math.nan, *_NO_INTERVAL
                else:
                    continue
                case = self.cases[name, values]
                # A file with no case in it is no point: it would make every case look stale.
                self.points[point.hash] = point
                source = note.carried_from if note and note.version == row.version else None
                case.numbers.extend((number, self._number(source) if source else number, *entry))
                tree = sidecar.runs[note.run].tree if note else None
                version = (
                    f"{row.version}, with the project's tree {tree[:8]}" if tree else row.version
                )
                context = version, *(runs[note.run] if note else bare)
                case.contexts.append(self._shared.setdefault(context, context))
                if note and note.reason:
                    case.reasons[number] = note.reason
                for anchor, ratios in sidecar.anchors.items():
                    if (
                        (found := ratios.get(key))
                        and found.version == row.version
                        and found.interval[0] > 0
                    ):
                        margin = math.log(found.interval[1] / found.interval[0]) / 2
                        case.links.extend(
                            (number, self._number(anchor), math.log(found.ratio), margin)
                        )

    def series(
        self,
        points: Sequence[Point],
        suite: Mapping[str, Benchmark],
        thresholds: Mapping[str, float],
    ) -> list[Series]:
        # An anchor that has no point of its own still links others; it is numbered after them.
        order = {point.hash: place for place, point in enumerate(points)}
        place_of = np.array(
            [order.get(commit, len(points) + n) for commit, n in self.commits.items()]
        )
        found = []
        for (name, values), gathered in self.cases.items():
            case = Case(name, values, listing.describe(name, [[value] for value in values], suite))
            found.append(_series(case, gathered, place_of, len(points), case.floor(thresholds)))
        return list(filter(None, found))


def _series(
    case: Case,
    gathered: _Gathered,
    place_of: "np.typing.NDArray[np.intp]",
    count: int,
    floor: float | None,
) -> Series | None:
    numbers = np.frombuffer(gathered.numbers).reshape(-1, 6)
    on_line = place_of[numbers[:, 0].astype(int)] < count
    if not on_line.any():
        return None
    numbers = numbers[on_line]
    files = numbers[:, 0].astype(int)
    places = place_of[files]
    status = np.zeros(count, np.int8)
    status[places] = numbers[:, 2]
    origins = np.arange(count)
    origins[places] = place_of[numbers[:, 1].astype(int)]
    raw, anchored = np.full((2, 3, count), math.nan)
    raw[:, places] = numbers[:, 3:].T

    roots = np.full(count, -1)
    rows = np.frombuffer(gathered.links).reshape(-1, 4)
    commits, against = place_of[rows[:, :2].T.astype(int)].tolist()
    links = map(anchors.Link, commits, against, *rows[:, 2:].T.tolist())
    levels = anchors.levels(links)
    for place, (root, level, margin, _, _) in levels.items():
        if place < count:
            roots[place] = root
            anchored[:, place] = level, level - margin, level + margin

    contexts: list[tuple[str | None, ...]] = [(None,) * len(_MARKS)] * count
    for place, context in zip(
        places.tolist(), itertools.compress(gathered.contexts, on_line.tolist()), strict=True
    ):
        if status[place] == Status.OK:
            contexts[place] = context
    marks = dict(zip(_MARKS, map(history.marks, zip(*contexts, strict=True)), strict=True))
    reason = gathered.reasons.get(int(files[places.argmax()]))
    series = Series(case, status, raw, np.exp(anchored), roots, marks, reason, [], origins)
    series.changes = history.changes(series, levels, floor)
    return series


class Timelines:
    def __init__(self) -> None:
        self._timelines: dict[tuple[str, str, str, str], _TimelineFiles] = collections.defaultdict(
            _TimelineFiles
        )
        # Commits that `finish` could put on no line.
        self.left_out: set[str] = set()

    def add(self, stored: Stored, point: Point) -> None:
        result, package = stored.result, (stored.sidecar.release or "").partition("==")[0]
        self._timelines[package, listing.size(result), result.machine, result.env_name].add(
            stored, point
        )

    def finish(
        self,
        ancestry: Ancestry | None,
        suites: Mapping[str, Mapping[str, Benchmark]],
        thresholds: Mapping[str, float],
    ) -> list[Timeline]:
        """Releases go by version, and commits by date where their ancestry is unknown."""
        groups = []
        while self._timelines:
            (package, size, machine, environment), gathered = self._timelines.popitem()
            known = gathered.points
            if package:
                lines = [Line([], sorted(known, key=lambda name: Version(known[name].label)))]
            elif ancestry:
                lines = ancestry.lines(known)
            else:
                lines = [Line([], sorted(known, key=lambda name: known[name].date or 0))]
            suite, group = suites.get(size) or suites.get("quick", {}), []
            for line in lines:
                points = [known[name] for name in line.commits]
                if series := gathered.series(points, suite, thresholds):
                    where = machine, environment, size, package or None
                    group.append(Timeline(*where, points, series, line.names, line is lines[0]))
            self.left_out |= known.keys() - {name for line in lines for name in line.commits}
            groups += [group] if group else []
        groups.sort(
            key=lambda g: (-len(g[0].points), g[0].size != "quick", g[0].machine, g[0].environment)
        )
        return [timeline for group in groups for timeline in group]
