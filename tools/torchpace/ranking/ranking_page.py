"""A ranking as HTML with its plots: a page of its own, or a part of the site or of a notebook.

The plots are SVG with no script. Lengths across are percentages, so that text keeps its size.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from torchpace.basics import units
from torchpace.ranking import ranking_tables
from torchpace.ranking.ranking_tables import Group, Section
from torchpace.records import Ranking
from torchpace.render import templating

_MOST_BARS, _LONGEST_LABEL = 150, 14
_LINE, _COST_HEIGHT, _TRADE_HEIGHT = 20, 280, 220


def page(result: Ranking) -> str:
    template = templating.templates().get_template("ranking.html")
    return template.render(
        subject=ranking_tables.subject(result),
        headline=ranking_tables.headline(result),
        body=_body(result),
    )


def fragment(result: Ranking) -> Markup:
    return _body(result, ranking_tables.headline(result))


def _body(result: Ranking, headline: str = "") -> Markup:
    parts = [
        {
            "tables": list(ranking_tables.of_section(section, result.name)),
            "warnings": ranking_tables.warnings(section),
            "trade_offs": [plot for group in section.groups if (plot := _trade_offs(group))],
            "costs": section.by_cost and _costs(section),
            "bars": section.layout.race and not section.by_cost and _bars(section),
        }
        for section in ranking_tables.sections(result)
    ]
    template = templating.templates().get_template("ranking_body.html")
    return Markup(
        template.render(headline=headline, parts=parts, footer=ranking_tables.footer(result))
    )


class _Scale:
    """A logarithmic axis that has room for these values."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        logs = [math.log10(value) for value in values]
        room = max(0.05 * (max(logs) - min(logs)), 0.025)
        self._low, self._high = min(logs) - room, max(logs) + room
        self._start, self._end = start, end

    def __call__(self, value: float) -> float:
        share = (math.log10(value) - self._low) / (self._high - self._low)
        return round(self._start + min(1, max(0, share)) * (self._end - self._start), 2)

    def ticks(self) -> list[tuple[float, str]]:
        """The finest round values of which there are at most five."""
        powers = range(math.floor(self._low), math.ceil(self._high) + 1)
        linear = ([i / parts for i in range(1, 10 * parts)] for parts in (20, 10, 5, 2))
        steps = ([s * 10.0**p for p in powers for s in one] for one in ((1, 2, 5), (1, 3), (1,)))
        narrow = self._low > -0.5 and self._high < 0.6
        for values in (*(linear if narrow else ()), *steps):
            inside = [value for value in values if self._low <= math.log10(value) <= self._high]
            if len(inside) <= 5:
                break
        inside = inside[:: math.ceil(len(inside) / 5) or 1] or [
            10 ** (self._low / 2 + self._high / 2)
        ]
        return [(self(v), f"{v:,.0f}" if v >= 100 else f"{v:.3g}") for v in inside]


class _Linear:
    """An axis from 0, on which a length is a speed."""

    def __init__(self, most: float, start: float, end: float) -> None:
        self._most, self._start, self._end = most, start, end

    def __call__(self, value: float) -> float:
        return round(self._start + min(1, value / self._most) * (self._end - self._start), 2)

    def ticks(self) -> list[tuple[float, str]]:
        power = 10.0 ** math.floor(math.log10(self._most / 4))
        step = next(s * power for s in (1, 2, 5, 10) if self._most / (s * power) < 5)
        return [(self(i * step), f"{i * step:,g}") for i in range(int(self._most / step) + 1)]


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def _bars(section: Section) -> dict[str, Any] | None:
    """Each variant's speed-up as a bar, with its interval. The fastest has the longest."""
    rows = [row for row in section.rows if row.speedup and row.standing != "lower bound"]
    if not 0 < sum(not row.baseline for row in rows) <= _MOST_BARS:
        return None
    # An interval from two rounds can span everything, and would leave no room for the bars.
    scale = _Linear(1.1 * max(row.speedup or 1 for row in rows), 30, 85)
    fixed = rows[0].params.keys() - ranking_tables.varying(section)
    lines: list[dict[str, Any]] = []
    for group in section.groups:
        shown = [row for row in group.values() if row in rows]
        if shown and (heading := ranking_tables.where(shown[0], list(fixed))):
            lines.append({"heading": heading})
        for row in sorted(shown, key=lambda row: -(row.speedup or 0)):
            name = row.variant
            lines.append(
                {
                    "label": _short(name),
                    "value": f"{units.ratio(row.speedup or 1)}×",
                    "title": f"{name}: {ranking_tables.speedup(row)}, {row.standing}",
                    "at": scale(row.speedup or 1),
                    "interval": row.interval and [scale(end) for end in row.interval],
                    "best": row.standing in ("fastest", "tie"),
                }
            )
    baseline = next(row.variant for row in rows if row.baseline)
    return {
        "title": f"Speed-up over {baseline}, with 95% intervals. Longer is faster.",
        "lines": lines,
        "zero": scale(0),
        "one": scale(1),
        "ticks": scale.ticks(),
        "step": _LINE,
    }


def _trade_offs(group: Group) -> dict[str, Any] | None:
    """Each variant's speed-up against its error. An error of 0 has a place left of the axis."""
    rows = [row for row in group.values() if row.best_trade_off is not None and row.speedup]
    errors = [row.max_error for row in rows if row.max_error and math.isfinite(row.max_error)]
    if not errors:
        return None
    across = _Scale([min(errors) / 2, max(errors) * 2], 28, 97)
    up = _Linear(1.15 * max(row.speedup or 1 for row in rows), _TRADE_HEIGHT, 10)
    points: list[dict[str, Any]] = []
    for row in sorted(rows, key=lambda row: -(row.speedup or 1)):
        x, y = across(row.max_error) if row.max_error else 16, up(row.speedup or 1)
        # Clear of the line, which rises to the right, and of the labels so far.
        left = x > 70
        label_y = y - 9 if left else y + 16
        for taken in sorted(point["label_y"] for point in points if abs(point["x"] - x) < 15):
            label_y = taken + 13 if abs(taken - label_y) < 13 else label_y
        points.append(
            {
                "x": x,
                "y": y,
                "label": _short(row.variant),
                "label_y": label_y,
                "left": left,
                "title": f"{row.variant}: {ranking_tables.speedup(row)}, error {row.max_error:.2g}",
                "best": row.best_trade_off,
            }
        )
    title = "Speed-up (up) against max error (across). The line joins the best trade-offs."
    return {
        "title": f"{title} {ranking_tables.where(rows[0])}".strip(),
        "points": points,
        "front": list(itertools.pairwise(point for point in points if point["best"])),
        "across": [(16, "0"), *across.ticks()],
        "up": [(y, f"{label}×") for y, label in up.ticks()],
        "height": _TRADE_HEIGHT,
    }


def _costs(section: Section) -> dict[str, Any]:
    """Each case's cost against its size."""
    layout, rows = section.layout, section.rows
    per, flag = layout.per or "", ranking_tables.flag_of(layout, rows[0])
    across = _Scale([row.facts[per] for row in rows], 13, 97)
    up = _Scale([max(ranking_tables.cost(row, layout), 1e-9) for row in rows], _COST_HEIGHT, 10)
    variants = list(dict.fromkeys(row.variant for row in rows))
    points = [
        {
            "x": across(row.facts[per]),
            "y": up(max(cost, 1e-9)),
            "series": variants.index(row.variant),
            "filled": not flag or row.facts[flag],
            "title": f"{row.variant} {ranking_tables.where(row)}: {units.figures(cost)} ns",
        }
        for row in rows
        for cost in [ranking_tables.cost(row, layout)]
    ]
    what = per.replace("_", " ")
    hollow = f" Hollow marks are not {flag.replace('_', ' ')}." if flag else ""
    return {
        "title": f"Nanoseconds for each (up) against the number of {what} (across).{hollow}",
        "points": points,
        "variants": variants,
        "across": across.ticks(),
        "up": up.ticks(),
        "height": _COST_HEIGHT,
    }
