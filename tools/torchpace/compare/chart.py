"""The plot of a comparison's ratios: a logarithmic axis, scaled to what got worse."""

import dataclasses
import math
from collections.abc import Sequence

from torchpace.records import CaseVerdict

_MOST_PLOTTED = 40
_ROUND = (1.02, 1.05, 1.1, 1.2, 1.5, *(n * 10**power for power in range(9) for n in (2, 3, 5, 10)))
# In per cent of the plot's width.
_MARGIN, _BETWEEN_TICKS = 4, 13


@dataclasses.dataclass(frozen=True)
class Chart:
    cases: Sequence[CaseVerdict]
    left_out: int
    threshold: float
    # The logarithms at the axis's ends.
    low: float
    high: float

    def across(self, ratio: float) -> float:
        """In per cent. What lies beyond the axis is at its end."""
        share = (math.log(max(ratio, 1e-300)) - self.low) / (self.high - self.low)
        return round(_MARGIN + (100 - 2 * _MARGIN) * min(1, max(0, share)), 2)

    def holds(self, ratio: float) -> bool:
        return self.low <= math.log(ratio) <= self.high

    @property
    def band(self) -> tuple[float, float]:
        return self.across(1 / (1 + self.threshold)), self.across(1 + self.threshold)

    @property
    def ticks(self) -> dict[float, str]:
        """By place. On both sides they are round factors: the left's 2× is twice as fast."""
        found = {self.across(1): "1×"}
        for sign in (-1, 1):
            for factor in (one for one in _ROUND if self.holds(one**sign)):
                place = self.across(factor**sign)
                if all(abs(place - other) >= _BETWEEN_TICKS for other in found):
                    found[place] = f"{factor:,}×"
        return found


def of(cases: Sequence[CaseVerdict], threshold: float) -> Chart | None:
    """Of those that were measured closely, the first."""
    close = [case for case in cases if case.ratio and case.basis == "measured"]
    close = [case for case in close if case.metric == "time" or case.verdict != "same"]
    if not (plotted := close[:_MOST_PLOTTED]):
        return None
    band = math.log1p(threshold)
    logs = [-band, band, *(log for case in plotted for log in _logs(case))]
    # A great gain must not squeeze the regressions together.
    worse = [abs(log) for case in plotted if case.worse or case.suspect for log in _logs(case)]
    reach = max(*worse, 2 * band) if worse else math.inf
    low, high = max(min(logs), -reach), min(max(logs), reach)
    return Chart(plotted, len(close) - len(plotted), threshold, low - 0.02, high + 0.02)


def _logs(case: CaseVerdict) -> list[float]:
    # An undecided case's interval can span everything, and would leave no room for the others.
    ends = () if case.verdict == "inconclusive" else case.interval or ()
    return [math.log(value) for value in (case.ratio or 1, *ends) if 0 < value < math.inf]
