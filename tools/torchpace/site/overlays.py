"""A workload's variants: their order now, and the lines of a chart that overlays them."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from torchpace.cases import Case, Plain
from torchpace.ranking import variants
from torchpace.records import StoredRanking
from torchpace.site import scales
from torchpace.site.scales import Ratio
from torchpace.site.view import View, slug
from torchpace.timeline.series import Series, Status

# Eight colours, solid and dashed.
MOST_LINES = 16


@dataclasses.dataclass(frozen=True)
class Placed:
    """One variant at the newest point."""

    series: Series
    # The baseline's time over its own; None if that is not known.
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    ranked: bool = False

    @property
    def name(self) -> str:
        return variants.variant(self.series.case)

    @property
    def is_bound(self) -> bool:
        return self.name == self.series.case.benchmark.get("lower_bound")


def _others(case: Case) -> dict[str, Plain]:
    """Its parameters other than the variant, as a ranking's row has them."""
    return variants.other_params(case)


def group_id(case: Case) -> str:
    return slug(case.name, [case.name, _others(case)])


def compete(series: Series) -> bool:
    """Whether it is one of several ways to do a job, and not one size of a job or another job."""
    case = series.case
    if case.metric != "time" or not case.values or case.benchmark.get("race") is False:
        return False
    return "variant" in case.params or isinstance(case.params[variants.axis_of(case)], str)


class Group:
    """The variants of one benchmark, at one value of each of its other parameters."""

    def __init__(self, view: View, members: Sequence[Series], stored: StoredRanking | None) -> None:
        self._view, self._members, self._stored = view, members, stored
        case = members[0].case
        self.benchmark = view.pretty_names.get(case.name, case.name)
        self.params = _others(case)
        self.id = group_id(case)
        declared = case.benchmark.get("baseline")
        named = (series for series in members if variants.variant(series.case) == declared)
        self._baseline = next(named, members[0])
        self.baseline = variants.variant(self._baseline.case)
        self._current = {
            series.case: scales.current(view.stretches[series.case.key], view.last)
            for series in members
        }
        self.competing = members if compete(members[0]) else []
        placed = [self._place(series) for series in self.competing]
        # Fastest first. It is empty unless some variant can be held against the baseline.
        self.order = sorted(placed, key=lambda one: (one.is_bound, -(one.speedup or 0)))
        if not any(one.interval for one in placed):
            self.order = []
        self.chart = self._chart()

    def _place(self, series: Series) -> Placed:
        baseline = self._baseline
        if series is baseline:
            return Placed(series, 1.0)
        shared = np.intersect1d(self._current[series.case], self._current[baseline.case])
        if not len(shared):
            return Placed(series)
        place = self._view.place.get(self._stored.commit, -1) if self._stored else -1
        usable = place >= shared[0] and min(series.roots[place], baseline.roots[place]) >= 0
        ranked = self._ranked(series) if usable else None
        if ranked:
            found: Ratio | None = scales.carried_on(ranked, place, series, baseline)
        else:
            found = scales.pooled(series, baseline, shared)
        if found is None:
            return Placed(series)
        low, high = (math.exp(-found.log + sign * found.margin) for sign in (-1, 1))
        return Placed(series, math.exp(-found.log), (low, high), bool(ranked))

    def _ranked(self, series: Series) -> Ratio | None:
        """Its time over the baseline's, as the stored ranking has it."""
        assert self._stored
        rows = {
            row.variant: row
            for row in self._stored.ranking.rows
            if row.benchmark == series.case.name and row.params == self.params
        }
        row, baseline = rows.get(variants.variant(series.case)), rows.get(self.baseline)
        if not (row and row.speedup and row.interval and baseline and baseline.baseline):
            return None
        low, high = row.interval
        return Ratio.of(1 / row.speedup, 1 / high, 1 / low) if 0 < low <= high < math.inf else None

    def _chart(self) -> dict[str, Any]:
        """On one scale only where the order is known. Otherwise each is held against itself."""
        baseline, lines = self._baseline, []
        level = scales.seconds_at_anchor(baseline, self._current[baseline.case])
        if self.order and level:
            kind, now = "scaled", level * baseline.anchored[0, -1]
            speedups = {one.series.case: one.speedup for one in self.order}
            for series in self._members:
                if speedup := speedups[series.case]:
                    factor = now / speedup / series.anchored[0, -1]
                    lines.append((series, factor, int(self._current[series.case][0])))
        elif all(len(places) for places in self._current.values()):
            kind, lines = "anchored", [(series, 1.0, 0) for series in self._members]
        else:
            kind = "raw"
            for series in self._members:
                values = series.raw[0, series.status == Status.OK]
                if len(values) and (typical := np.median(values)) > 0:
                    lines.append((series, 1 / typical, 0))
        return {
            "kind": kind,
            "omitted": max(0, len(lines) - MOST_LINES),
            "lines": [
                {
                    "name": variants.variant(series.case),
                    "series": self._view.case_slug(series),
                    "factor": float(factor),
                    "first": first,
                }
                for series, factor, first in lines[:MOST_LINES]
            ],
        }


def groups(view: View, members: Sequence[Series], stored: StoredRanking | None) -> list[Group]:
    return [Group(view, found, stored) for found in alike(members)]


def alike(members: Sequence[Series]) -> list[list[Series]]:
    """The timed cases that differ only in their variant."""
    found = collections.defaultdict(list)
    for series in members:
        if series.case.metric == "time" and series.case.values:
            found[series.case.name, repr(_others(series.case))].append(series)
    return [group for group in found.values() if len(group) > 1]
