"""A workload's variants: their order now, and the lines of a chart that overlays them."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from torchpace.cases import Case, Plain
from torchpace.ranking import variants
from torchpace.records import StoredRanking
from torchpace.site import scales
from torchpace.site.scales import LogRatio
from torchpace.site.slugs import slug
from torchpace.site.view import TimelineView
from torchpace.timeline.series import Series, Status

# Eight colours, solid and dashed.
_MOST_LINES = 16


@dataclasses.dataclass(frozen=True)
class VariantStanding:
    """One variant at the newest point."""

    series: Series
    # The baseline's time over its own; None if that is not known.
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    # Whether the speedup comes from a stored ranking, and not from raw times.
    ranked: bool = False

    @property
    def name(self) -> str:
        return variants.variant(self.series.case)

    @property
    def is_bound(self) -> bool:
        return self.name == self.series.case.benchmark.get("lower_bound")


class _ChartLine(NamedTuple):
    series: Series
    # What its values are multiplied by.
    factor: float
    # The point that it starts at.
    first: int = 0


def _other_params(case: Case) -> dict[str, Plain]:
    """Its parameters other than the variant, as a ranking's row has them."""
    return variants.other_params(case)


def group_id(case: Case) -> str:
    return slug(case.name, [case.name, _other_params(case)])


def is_variant(series: Series) -> bool:
    """Whether it is one of several ways to do a job, and not one size of a job or another job."""
    case = series.case
    if case.metric != "time" or not case.values or case.benchmark.get("race") is False:
        return False
    return "variant" in case.params or isinstance(case.params[variants.axis_of(case)], str)


class VariantOverlay:
    """The variants of one benchmark, at one value of each of its other parameters."""

    def __init__(
        self, view: TimelineView, members: Sequence[Series], stored: StoredRanking | None
    ) -> None:
        self._view, self._members, self._stored = view, members, stored
        case = members[0].case
        self.benchmark = view.pretty_names.get(case.name, case.name)
        self.params = _other_params(case)
        self.id = group_id(case)
        self._baseline = _baseline_of(members)
        self.baseline = variants.variant(self._baseline.case)
        # For each case, the points whose anchored values are comparable with its newest.
        self._comparable = {
            series.case: scales.comparable_points(view.stretches[series.case.key], view.last)
            for series in members
        }
        self.competing = members if is_variant(members[0]) else []
        self.order = self._order()
        self.chart = self._chart()

    def _order(self) -> list[VariantStanding]:
        """Fastest first. It is empty unless some variant can be compared with the baseline."""
        standings = [self._standing(series) for series in self.competing]
        if not any(standing.interval for standing in standings):
            return []
        return sorted(standings, key=lambda variant: (variant.is_bound, -(variant.speedup or 0)))

    def _standing(self, series: Series) -> VariantStanding:
        baseline = self._baseline
        if series is baseline:
            return VariantStanding(series, speedup=1.0)
        shared = np.intersect1d(self._comparable[series.case], self._comparable[baseline.case])
        if not len(shared):
            return VariantStanding(series)
        ranked_at = self._view.index.measured.get(self._stored.commit, -1) if self._stored else -1
        is_ranking_usable = (
            ranked_at >= shared[0] and min(series.roots[ranked_at], baseline.roots[ranked_at]) >= 0
        )
        ranked = self._ranked(series) if is_ranking_usable else None
        time_ratio: LogRatio | None
        if ranked:
            time_ratio = scales.from_ranking(ranked, ranked_at, series, baseline)
        else:
            time_ratio = scales.from_raw_times(series, baseline, shared)
        if time_ratio is None:
            return VariantStanding(series)
        log_speedup, margin = -time_ratio.log, time_ratio.margin
        return VariantStanding(
            series,
            speedup=math.exp(log_speedup),
            interval=(math.exp(log_speedup - margin), math.exp(log_speedup + margin)),
            ranked=ranked is not None,
        )

    def _ranked(self, series: Series) -> LogRatio | None:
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
        return (
            LogRatio.of(1 / row.speedup, 1 / high, 1 / low) if 0 < low <= high < math.inf else None
        )

    def _chart(self) -> dict[str, Any]:
        """The lines share one scale if the order is known. If not, each is relative to itself."""
        baseline = self._baseline
        baseline_at_anchor = scales.seconds_at_anchor(baseline, self._comparable[baseline.case])
        if self.order and baseline_at_anchor:
            kind, lines = "scaled", self._scaled_lines(baseline_at_anchor)
        elif all(len(points) for points in self._comparable.values()):
            kind, lines = "anchored", [_ChartLine(series, factor=1.0) for series in self._members]
        else:
            kind, lines = "raw", self._raw_lines()
        return {
            "kind": kind,
            "omitted": max(0, len(lines) - _MOST_LINES),
            "lines": [
                {
                    "name": variants.variant(line.series.case),
                    "series": self._view.case_slug(line.series),
                    "factor": float(line.factor),
                    "first": line.first,
                }
                for line in lines[:_MOST_LINES]
            ],
        }

    def _scaled_lines(self, baseline_at_anchor: float) -> list[_ChartLine]:
        """In seconds: each line ends at the baseline's newest time over its own speedup."""
        baseline_now = baseline_at_anchor * self._baseline.anchored[0, -1]
        speedups = {standing.series.case: standing.speedup for standing in self.order}
        return [
            _ChartLine(
                series,
                factor=baseline_now / speedup / series.anchored[0, -1],
                first=int(self._comparable[series.case][0]),
            )
            for series in self._members
            if (speedup := speedups[series.case])
        ]

    def _raw_lines(self) -> list[_ChartLine]:
        """Each over its own median."""
        lines = []
        for series in self._members:
            values = series.raw[0, series.status == Status.OK]
            if len(values) and (median := np.median(values)) > 0:
                lines.append(_ChartLine(series, factor=1 / median))
        return lines


def _baseline_of(members: Sequence[Series]) -> Series:
    """The one that the benchmark declares, or else the first."""
    declared = members[0].case.benchmark.get("baseline")
    matching = (series for series in members if variants.variant(series.case) == declared)
    return next(matching, members[0])


def variant_sets(members: Sequence[Series]) -> list[list[Series]]:
    """The timed cases that differ only in their variant."""
    sets = collections.defaultdict(list)
    for series in members:
        if series.case.metric == "time" and series.case.values:
            sets[series.case.name, repr(_other_params(series.case))].append(series)
    return [variant_set for variant_set in sets.values() if len(variant_set) > 1]
