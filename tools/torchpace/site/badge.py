"""The status badge for a README."""

from collections.abc import Sequence

from torchpace.basics import units
from torchpace.records.regressions import Regressions
from torchpace.regressions import wording
from torchpace.render import templating
from torchpace.timeline.series import Timeline

_COLOURS = {"bad": "#c5252f", "warn": "#9a6700", "good": "#1a7f37", "dim": "#6e7781"}


def status(found: Regressions, timelines: Sequence[Timeline]) -> tuple[str, str]:
    """Its words and its tone. It is green only if some case could have shown a regression."""
    if found.open:
        return units.count(len(found.open), "open regression"), "bad"
    if found.failing:
        return f"{wording.counted(found.failing)} failing", "bad"
    if found.creep:
        return f"{wording.counted(found.creep)} creeping", "warn"
    if not found.series:
        return "not tracked", "dim"
    of_commits = (series for one in timelines if not one.package for series in one.series)
    if found.too_short >= sum(s.standing == "ok" and bool(s.case.better) for s in of_commits):
        return "too few results", "dim"
    return "no open regression", "good"


def svg(words: str, tone: str) -> str:
    template = templating.templates().get_template("site/badge.svg")
    return template.render(words=words, colour=_COLOURS[tone], width=round(6.2 * len(words)))
