"""The plot of a comparison's ratios: a logarithmic axis, scaled to what got worse."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Literal

from torchpace.records import CaseVerdict
from torchpace.report import case_words
from torchpace.report.document import Chart, ChartPoint, Line

_MOST_PLOTTED = 40
_ROUND_FACTORS = (
    *(1.02, 1.05, 1.1, 1.2, 1.5),
    *(factor * 10**power for power in range(9) for factor in (2, 3, 5, 10)),
)
# In per cent of the plot's width.
_MARGIN, _BETWEEN_TICKS = 4, 13
_CAPTION = (
    "A dot is the ratio, and its line the 95% interval; a dotted line has no interval yet. A hollow"
    " dot is undecided, and an arrow lies beyond the axis."
)


@dataclasses.dataclass(frozen=True)
class _Axis:
    # The logarithms of the ratios at its ends.
    low: float
    high: float

    def position(self, ratio: float) -> float:
        """In per cent of the width. What lies beyond the axis is at its end."""
        share = (math.log(max(ratio, 1e-300)) - self.low) / (self.high - self.low)
        return round(_MARGIN + (100 - 2 * _MARGIN) * min(1, max(0, share)), 2)

    def span(self, low: float, high: float) -> tuple[float, float]:
        return self.position(low), self.position(high)

    def beyond(self, ratio: float) -> Literal["left", "right"] | None:
        if self.low <= math.log(ratio) <= self.high:
            return None
        return "right" if ratio > 1 else "left"

    def ticks(self) -> tuple[tuple[float, str], ...]:
        """On both sides they are round factors: the left's 2× is twice as fast."""
        labels = {self.position(1): "1×"}
        for sign in (-1, 1):
            for factor in _ROUND_FACTORS:
                position = self.position(factor**sign)
                has_room = all(abs(position - other) >= _BETWEEN_TICKS for other in labels)
                if has_room and not self.beyond(factor**sign):
                    labels[position] = f"{factor:,}×"
        return tuple(sorted(labels.items()))


def section(cases: Sequence[CaseVerdict], threshold: float) -> Chart | None:
    """Plots the first of the cases that were measured closely, less unchanged memory and counts."""
    measured = [case for case in cases if case.ratio and case.basis == "measured"]
    measured = [case for case in measured if case.metric == "time" or case.verdict != "same"]
    plotted = measured[:_MOST_PLOTTED]
    if not plotted:
        return None
    # Tests and grown calls have floors of their own. The band is the narrowest that applies.
    threshold = max(threshold, min(case.floor or 0 for case in plotted))
    axis = _axis(plotted, threshold)
    caption = f"{_CAPTION} The band is {100 * threshold:g}%."
    if len(measured) > len(plotted):
        caption += f" These are the first {len(plotted)} of {len(measured):,}."
    return Chart(
        name="chart",
        page_heading="The cases measured closely",
        caption=caption,
        points=tuple(_point(case, axis) for case in plotted),
        unchanged=axis.position(1),
        band=axis.span(1 / (1 + threshold), 1 + threshold),
        ticks=axis.ticks(),
    )


def _axis(cases: Sequence[CaseVerdict], threshold: float) -> _Axis:
    band = math.log1p(threshold)
    logs = [-band, band, *(log for case in cases for log in _logs(case))]
    # A great gain must not squeeze the regressions together.
    worse = [abs(log) for case in cases if case.worse or case.suspect for log in _logs(case)]
    furthest = max(*worse, 2 * band) if worse else math.inf
    return _Axis(low=max(min(logs), -furthest) - 0.02, high=min(max(logs), furthest) + 0.02)


def _logs(case: CaseVerdict) -> list[float]:
    # An undecided case's interval can span everything, and would leave no room for the others.
    ends = () if case.verdict == "inconclusive" else case.interval or ()
    return [math.log(value) for value in (case.ratio or 1, *ends) if 0 < value < math.inf]


def _point(case: CaseVerdict, axis: _Axis) -> ChartPoint:
    undecided, ratio = case.verdict == "inconclusive", case.ratio or 1
    tone = case_words.tone(case) or ("warn" if undecided or case.accepted else "dim")
    return ChartPoint(
        name=case.shown,
        verdict=Line(case_words.change(case), tone),
        interval=case_words.interval(case),
        position=axis.position(ratio),
        interval_ends=axis.span(*case.interval) if case.interval else None,
        undecided=undecided,
        beyond=axis.beyond(ratio),
    )
