"""Pivots the extracts of result files, one for each commit, into a series for each case.

A long history has half a million values, so strings are numbered and the work is done in arrays.
"""

import dataclasses
import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from torchpace.cases import Benchmark, Case
from torchpace.store import listing
from torchpace.timeline.anchors import AnchorChain
from torchpace.timeline.extracts import HIGH, RUN, SOURCE, STATUS, VALUE, Extract, Layout
from torchpace.timeline.series import Point, Series, Status
from torchpace.timeline.series_changes import changes_of
from torchpace.timeline.steps import Floats

_MARKS = ("version", "hardware", "torch", "suite")
# The columns of a cell's ids. _ORIGIN is the commit at which the value was measured. The columns
# from _VERSION on hold the labels of `_MARKS`.
_CASE, _FILE, _COMMIT, _ORIGIN, _VERSION = range(5)
_ID_COLUMNS = _VERSION + len(_MARKS)

_Key = TypeVar("_Key", bound=Hashable)


class _Numbering(dict[_Key, int], Generic[_Key]):
    """Gives each distinct key an id, in the order first seen."""

    def ids(self, keys: Iterable[_Key]) -> NDArray[np.intp]:
        return np.array([self.setdefault(key, len(self)) for key in keys], np.intp)


@dataclasses.dataclass
class _CaseRows:
    """One case's part of the table."""

    # These two have a row for each file that has the case.
    ids: NDArray[np.int32]
    # The status, the value and the interval's ends.
    values: Floats
    # A row for each paired measurement: the commit, the anchor, the log ratio and its margin.
    links: Floats


class CaseTable:
    """The values of all the files of one machine, environment and size, indexed by case."""

    def __init__(self, files: Sequence[Extract]) -> None:
        self._files = files
        self._commit_ids = _Numbering[str]()
        case_ids = _Numbering[tuple[str, tuple[str, ...]]]()
        label_ids = _Numbering[str | None]()
        layouts: dict[Layout, tuple[NDArray[np.intp], NDArray[np.intp]]] = {}
        ids, links = [], []
        for number, file in enumerate(files):
            if (layout_ids := layouts.get(file.layout)) is None:
                layout_ids = layouts[file.layout] = (
                    case_ids.ids((name, values) for name, values, _ in file.layout),
                    label_ids.ids(version for _, _, version in file.layout),
                )
            cases, versions = layout_ids
            commits = self._commit_ids.ids(file.commits)
            runs = label_ids.ids(label for run in file.runs for label in run).reshape(-1, 3)
            file_ids = np.empty((len(cases), _ID_COLUMNS), np.int32)
            file_ids[:, _CASE] = cases
            file_ids[:, _FILE] = number
            file_ids[:, _COMMIT] = commits[0]
            file_ids[:, _ORIGIN] = commits[file.cells[:, SOURCE].astype(int)]
            file_ids[:, _VERSION] = versions
            file_ids[:, _VERSION + 1 :] = runs[file.cells[:, RUN].astype(int)]
            ids.append(file_ids)
            links.append(_renumbered_links(file, cases, commits))
        self._labels = np.array(list(label_ids), object)
        self._no_label = label_ids.get(None, -1)
        self._hashes = list(self._commit_ids)
        self._ids, self._links = np.concatenate(ids), np.concatenate(links)
        self._values = np.concatenate([file.cells[:, STATUS : HIGH + 1] for file in files])
        self._cases = list(case_ids)
        self._cell_rows = _rows_by_case(self._ids[:, _CASE], len(case_ids))
        self._link_rows = _rows_by_case(self._links[:, _CASE], len(case_ids))

    def series(
        self,
        points: Sequence[Point],
        suite: Mapping[str, Benchmark],
        thresholds: Mapping[str, float],
    ) -> list[Series]:
        """One for each case that was run at any of these points."""
        count = len(points)
        indices = {point.hash: index for index, point in enumerate(points)}
        # By commit id. An anchor that is no point still links others, so it is numbered after them.
        point_of = np.array(
            [indices.get(commit, count + number) for commit, number in self._commit_ids.items()]
        )
        all_series = []
        for case_id, (name, values) in enumerate(self._cases):
            cell_rows = self._cell_rows[case_id]
            cell_rows = cell_rows[point_of[self._ids[cell_rows, _COMMIT]] < count]
            if not len(cell_rows):
                continue
            benchmark = listing.describe(name, [[value] for value in values], suite)
            case = Case(name, values, benchmark)
            rows = _CaseRows(
                ids=self._ids[cell_rows],
                values=self._values[cell_rows],
                links=self._links[self._link_rows[case_id], 1:],
            )
            all_series.append(self._series_of(case, rows, point_of, count, case.floor(thresholds)))
        return all_series

    def _series_of(
        self,
        case: Case,
        rows: _CaseRows,
        point_of: NDArray[np.intp],
        count: int,
        floor: float | None,
    ) -> Series:
        points = point_of[rows.ids[:, _COMMIT]]
        status = np.zeros(count, np.int8)
        status[points] = rows.values[:, STATUS]
        origins = np.arange(count)
        origins[points] = point_of[rows.ids[:, _ORIGIN]]
        raw = np.full((3, count), math.nan)
        raw[:, points] = rows.values[:, VALUE:].T

        rows.links[:, :2] = point_of[rows.links[:, :2].astype(int)]
        chain = AnchorChain(rows.links)
        roots, anchored = chain.roots_and_ratios(count)

        labels = np.full((count, len(_MARKS)), -1)
        labels[points] = rows.ids[:, _VERSION:]
        labels[status != Status.OK] = -1
        marks = dict(zip(_MARKS, map(self._marks, labels.T), strict=True))

        def hashes_at(indices: Iterable[int]) -> list[str]:
            return [self._hashes[np.argmax(point_of == index)] for index in indices]

        newest_file = self._files[rows.ids[points.argmax(), _FILE]]
        series = Series(
            case=case,
            status=status,
            raw=raw,
            anchored=anchored,
            roots=roots,
            marks=marks,
            reason=newest_file.reasons.get(case.key),
            failures=self._failures(case, rows, points),
            origins=origins,
            anchors=hashes_at(chain.anchors),
            references=hashes_at(np.unique(roots[roots >= 0])),
        )
        series.changes = changes_of(series, chain, floor)
        # Most edits of the suite are to other cases, so only those at a step are of interest.
        raw_steps = {change.at for change in series.changes if not change.paired}
        marks["suite"] = {at: label for at, label in marks["suite"].items() if at in raw_steps}
        return series

    def _failures(
        self, case: Case, rows: _CaseRows, points: NDArray[np.intp]
    ) -> dict[int, str | None]:
        failed = np.flatnonzero(rows.values[:, STATUS] == Status.FAILED)
        reasons = sorted(
            (int(points[row]), self._files[rows.ids[row, _FILE]].reasons.get(case.key))
            for row in failed
        )
        return dict(next(run) for _, run in itertools.groupby(reasons, key=lambda pair: pair[1]))

    def _marks(self, labels: NDArray[np.intp]) -> dict[int, str]:
        """Where a label differs from the last one known. A point without one has the id -1."""
        known = np.flatnonzero((labels >= 0) & (labels != self._no_label))
        changed = known[1:][np.diff(labels[known]) != 0]
        return dict(zip(changed.tolist(), self._labels[labels[changed]], strict=True))


def _renumbered_links(file: Extract, cases: NDArray[np.intp], commits: NDArray[np.intp]) -> Floats:
    """The case, the commit and the anchor by the table's ids, then the log ratio and its margin."""
    links = np.empty((len(file.links), 5))
    links[:, 0] = cases[file.links[:, 0].astype(int)]
    links[:, 1] = commits[0]
    links[:, 2] = commits[file.links[:, 1].astype(int)]
    links[:, 3:] = file.links[:, 2:]
    return links


def _rows_by_case(case_ids: NDArray[np.int32] | Floats, count: int) -> list[NDArray[np.intp]]:
    """For each of `count` cases, the rows that have its id."""
    order = np.argsort(case_ids, kind="stable")
    return np.split(order, np.searchsorted(case_ids[order], np.arange(1, count)))
