"""A ranking as HTML with its plots: a page of its own, or a part of the site or of a notebook.

The plots are SVG with no script. Lengths across are percentages, so that text keeps its size.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from torchpace.basics import units
from torchpace.ranking import cost_tables, fact_templates, ranking_cells, ranking_tables
from torchpace.ranking.plot_axes import LinearAxis, LogAxis
from torchpace.ranking.ranking_sections import RowGroup, Section, params_text, sections
from torchpace.records import Ranking, RankLayout, RankRow
from torchpace.render import templating

_MOST_BARS, _LONGEST_LABEL = 150, 14
# In pixels.
_BAR_HEIGHT, _LABEL_HEIGHT, _COST_HEIGHT, _TRADE_OFF_HEIGHT = 20, 13, 280, 220
# A logarithmic axis has no place for an error of 0, so that lies here, to the left of it.
_ZERO_ERROR_X = 16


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
            "trade_offs": [plot for group in section.groups if (plot := _trade_off_plot(group))],
            "costs": _cost_plot(section) if section.by_cost else None,
            "bars": _bar_plot(section) if section.layout.race and not section.by_cost else None,
        }
        for section in sections(result)
    ]
    template = templating.templates().get_template("ranking_body.html")
    return Markup(
        template.render(headline=headline, parts=parts, footer=ranking_tables.footer(result))
    )


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 1] + "…"


def _speedup(row: RankRow) -> float:
    return row.speedup or 1


def _has_bar(row: RankRow) -> bool:
    return bool(row.speedup) and row.standing != "lower bound"


def _bar_plot(section: Section) -> dict[str, Any] | None:
    """Each variant's speed-up as a bar, with its interval. The fastest has the longest."""
    rows = list(filter(_has_bar, section.rows))
    if not 0 < sum(not row.baseline for row in rows) <= _MOST_BARS:
        return None
    # The intervals do not size the axis: one from two rounds would leave no room for the bars.
    axis = LinearAxis(1.1 * max(map(_speedup, rows)), start=30, end=85)
    constant_params = list(rows[0].params.keys() - section.varying_params)
    lines: list[dict[str, Any]] = []
    for group in section.groups:
        shown = list(filter(_has_bar, group.values()))
        if shown and (heading := params_text(shown[0], leave_out=constant_params)):
            lines.append({"heading": heading})
        lines += (_bar(row, axis) for row in sorted(shown, key=_speedup, reverse=True))
    baseline = next(row.variant for row in rows if row.baseline)
    return {
        "title": f"Speed-up over {baseline}, with 95% intervals. Longer is faster.",
        "lines": lines,
        "zero": axis(0),
        "one": axis(1),
        "ticks": axis.ticks(),
        "step": _BAR_HEIGHT,
    }


def _bar(row: RankRow, axis: LinearAxis) -> dict[str, Any]:
    return {
        "label": _shortened(row.variant),
        "value": f"{units.ratio(_speedup(row))}×",
        "title": f"{row.variant}: {_in_words(row)}",
        "at": axis(_speedup(row)),
        "interval": [axis(end) for end in row.interval or ()],
        "best": row.standing in ("fastest", "tie"),
    }


def _in_words(row: RankRow) -> str:
    speed = "the baseline" if row.baseline else f"{ranking_cells.speedup(row)} the baseline's speed"
    return f"{speed}; {'not the fastest' if row.standing == 'slower' else row.standing}"


def _trade_off_plot(group: RowGroup) -> dict[str, Any] | None:
    """Each variant's speed-up against its error."""
    rows = [row for row in group.values() if row.best_trade_off is not None and row.speedup]
    errors = [row.max_error for row in rows if row.max_error and math.isfinite(row.max_error)]
    if not errors:
        return None
    across = LogAxis([min(errors) / 2, max(errors) * 2], start=28, end=97)
    up = LinearAxis(1.15 * max(map(_speedup, rows)), start=_TRADE_OFF_HEIGHT, end=10)
    points: list[dict[str, Any]] = []
    for row in sorted(rows, key=_speedup, reverse=True):
        x = across(row.max_error) if row.max_error else _ZERO_ERROR_X
        points.append(_trade_off_point(row, x, up(_speedup(row)), points))
    title = "Speed-up (up) against max error (across). The line joins the best trade-offs."
    return {
        "title": f"{title} {params_text(rows[0])}".strip(),
        "points": points,
        "front": list(itertools.pairwise(point for point in points if point["best"])),
        "across": [(_ZERO_ERROR_X, "0"), *across.ticks()],
        "up": [(y, f"{label}×") for y, label in up.ticks()],
        "height": _TRADE_OFF_HEIGHT,
    }


def _trade_off_point(
    row: RankRow, x: float, y: float, placed: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """Its label keeps clear of the line, which rises to the right, and of those `placed` so far."""
    label_on_left = x > 70
    label_y = y - 9 if label_on_left else y + 16
    for taken in sorted(point["label_y"] for point in placed if abs(point["x"] - x) < 15):
        if abs(taken - label_y) < _LABEL_HEIGHT:
            label_y = taken + _LABEL_HEIGHT
    return {
        "x": x,
        "y": y,
        "label": _shortened(row.variant),
        "label_y": label_y,
        "left": label_on_left,
        "title": f"{row.variant}: {ranking_cells.speedup(row)}, error {row.max_error:.2g}",
        "best": row.best_trade_off,
    }


def _cost_plot(section: Section) -> dict[str, Any]:
    """Each case's cost against its size."""
    layout, rows = section.layout, section.rows
    per, flag = layout.per or "", _first_boolean_fact(layout, rows[0])
    costs = [cost_tables.cost(row, layout) for row in rows]
    across = LogAxis([row.facts[per] for row in rows], start=13, end=97)
    up = LogAxis([max(cost, 1e-9) for cost in costs], start=_COST_HEIGHT, end=10)
    variants = list(dict.fromkeys(row.variant for row in rows))
    points = [
        {
            "x": across(row.facts[per]),
            "y": up(max(cost, 1e-9)),
            "series": variants.index(row.variant),
            "filled": not flag or row.facts[flag],
            "title": f"{row.variant} {params_text(row)}: {units.figures(cost)} ns",
        }
        for row, cost in zip(rows, costs, strict=True)
    ]
    elements = per.replace("_", " ")
    hollow = f" Hollow marks are not {flag.replace('_', ' ')}." if flag else ""
    return {
        "title": f"Nanoseconds for each (up) against the number of {elements} (across).{hollow}",
        "points": points,
        "variants": variants,
        "across": across.ticks(),
        "up": up.ticks(),
        "height": _COST_HEIGHT,
    }


def _first_boolean_fact(layout: RankLayout, row: RankRow) -> str | None:
    names = fact_templates.names_in(*layout.columns.values())
    return next((name for name in names if isinstance(row.facts.get(name), bool)), None)
