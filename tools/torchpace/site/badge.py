"""The status badge for a README."""

from collections.abc import Sequence

from torchpace.basics import units
from torchpace.records.regressions import Regressions
from torchpace.regressions import wording
from torchpace.render import templating
from torchpace.timeline.series import Timeline

_COLOURS = {"bad": "#c5252f", "warn": "#9a6700", "good": "#1a7f37", "dim": "#6e7781"}


def status(regressions: Regressions, timelines: Sequence[Timeline]) -> tuple[str, str]:
    """Its words and its tone. It is green only if some case could have shown a regression."""
    if regressions.open:
        return units.count(len(regressions.open), "open regression"), "bad"
    if regressions.failing:
        return f"{wording.count_cases(regressions.failing)} failing", "bad"
    if regressions.creep:
        return f"{wording.count_cases(regressions.creep)} creeping", "warn"
    if not regressions.series:
        return "not tracked", "dim"
    if regressions.too_short >= _current_series(timelines):
        return "too few results", "dim"
    return "no open regression", "good"


def _current_series(timelines: Sequence[Timeline]) -> int:
    """How many tracked series have a value at their newest point."""
    return sum(
        1
        for timeline in timelines
        if not timeline.package
        for series in timeline.series
        if series.standing == "ok" and series.case.better
    )


def svg(words: str, tone: str) -> str:
    template = templating.templates().get_template("site/badge.svg")
    return template.render(words=words, colour=_COLOURS[tone], width=round(6.2 * len(words)))
