"""HTML: the templates' environment, and the reports that are one offline file each."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from torchpace import units
from torchpace.decide.verdict import ordered
from torchpace.records import CaseVerdict, Comparison
from torchpace.render import comparison as verdicts
from torchpace.render import outcome

ASSETS = Path(__file__).parent / "assets"
_MOST_PLOTTED = 150


@functools.cache
def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchpace.render"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(units=units, inline=lambda name: Markup(asset(name)))
    return environment


def asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def comparison(result: Comparison) -> str:
    cases = [case for case in ordered(result) if verdicts.listed(case)]
    close = [case for case in cases if case.ratio and case.basis == "measured"]
    plotted = [case for case in close if case.metric == "time" or case.verdict != "same"]
    return (
        templates()
        .get_template("comparison.html")
        .render(
            result=result,
            cases=cases,
            verdicts=verdicts,
            outcome=outcome,
            chart=_intervals(plotted[:_MOST_PLOTTED], result.rule.threshold),
            skips=verdicts.skips(case.reason for case in result.cases if case.verdict == "skipped"),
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
