"""A comparison as one offline page."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from torchpace.compare import outcome, report, work_report
from torchpace.compare.verdict import ordered
from torchpace.records import CaseVerdict, Comparison
from torchpace.render.templating import templates

_MOST_PLOTTED = 150


def html(result: Comparison) -> str:
    cases = [case for case in ordered(result) if report.listed(case)]
    close = [case for case in cases if case.ratio and case.basis == "measured"]
    plotted = [case for case in close if case.metric == "time" or case.verdict != "same"]
    return (
        templates()
        .get_template("comparison.html")
        .render(
            result=result,
            cases=cases,
            verdicts=report,
            outcome=outcome,
            work=work_report,
            chart=_intervals(plotted[:_MOST_PLOTTED], result.rule.threshold),
            skips=report.skips(result, everything=True),
        )
    )


def _intervals(cases: Sequence[CaseVerdict], threshold: float) -> dict[str, Any] | None:
    """Places across a logarithmic axis, in per cent."""
    if not cases:
        return None
    # An undecided case's interval can span everything, and would leave no room for the others.
    decided = (case.interval or () for case in cases if case.verdict != "inconclusive")
    band = 1 / (1 + threshold), 1 + threshold
    values = [*band, *(case.ratio or 1 for case in cases), *itertools.chain(*decided)]
    logs = [math.log(value) for value in values if 0 < value < math.inf]
    low, high = min(logs) - 0.04, max(logs) + 0.04

    def across(value: float) -> float:
        share = (math.log(max(value, 1e-300)) - low) / (high - low)
        return round(4 + 92 * min(1, max(0, share)), 2)

    step = (high - low) / 5
    ticks = [math.exp(n * step) for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return {"cases": cases, "across": across, "band": list(map(across, band)), "ticks": ticks}
