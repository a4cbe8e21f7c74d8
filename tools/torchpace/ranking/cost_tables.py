"""The best and the worst cases by their time for each element, for a class with `rank_per`."""

import collections
from collections.abc import Iterator

from torchpace.basics import units
from torchpace.ranking import fact_templates, ranking_cells
from torchpace.ranking.ranking_sections import RowGroup, Section, first_row, params_text
from torchpace.records import RankLayout, RankRow
from torchpace.render.tables import Table

_MOST_LISTED = 10


def cost(row: RankRow, layout: RankLayout) -> float:
    """Nanoseconds for each of what the layout's `per` counts."""
    return float(ranking_cells.seconds(row) * 1e9 / row.facts[layout.per or ""])


def tables(section: Section) -> Iterator[Table]:
    """Cases are listed together if they differ only in their last parameter."""
    by_other_params = collections.defaultdict(list)
    for group in section.groups:
        row = first_row(group)
        by_other_params[params_text(row, leave_out=list(row.params)[-1:])].append(group)
    for params, groups in by_other_params.items():
        cheapest_first = sorted(groups, key=lambda group: cost(first_row(group), section.layout))
        title = f"{section.title}  {params}".strip()
        yield from _best_and_worst(Section(title, section.layout, cheapest_first))


def _best_and_worst(section: Section) -> Iterator[Table]:
    layout, groups, rows = section.layout, section.groups, section.rows
    rivals, per = ranking_cells.rivals(rows), layout.per or ""
    # Without columns of its own, a case is known by its last parameter.
    axes = [] if layout.columns else list(rows[0].params)[-1:]

    def line(group: RowGroup) -> list[str]:
        row = first_row(group)
        speedups = (group[rival].speedup if rival in group else None for rival in rivals)
        return [
            *(str(row.params.get(axis)) for axis in axes),
            *(fact_templates.fill(template, row.facts) for template in layout.columns.values()),
            units.quantity(row.facts[per], ""),
            units.figures(cost(row, layout)) + ranking_cells.stars(row, layout),
            *(f"{units.ratio(speedup)}×" if speedup else "" for speedup in speedups),
        ]

    # "stored_elements" gives the columns "stored" and "ns/element".
    words = per.split("_")
    columns = [*axes, *layout.columns, words[0], f"ns/{words[-1].removesuffix('s')}", *rivals]
    notes = [
        *ranking_cells.footnotes(layout, [first_row(group) for group in groups]),
        f"A variant's column is its speed-up. Of {len(groups):,}: {_winners(section)}",
        *ranking_cells.geometric_mean_notes(rows),
    ]
    title, count = f"{section.title}: {rows[0].variant}'s", min(_MOST_LISTED, len(groups))
    best, worst = groups[:count], groups[::-1][:count]
    yield Table(f"{title} best {count}", columns, list(map(line, best)))
    yield Table(f"{title} worst {count}", columns, list(map(line, worst)), notes=notes)


def _winners(section: Section) -> str:
    """Such as "tuned fastest in 90, tied in 7, undecided in 3"."""
    outcomes = collections.Counter(
        f"{row.variant} fastest" for row in section.rows if row.standing == "fastest"
    )
    undecided = sum(
        any(row.standing == "undecided" for row in group.values()) for group in section.groups
    )
    outcomes["tied"] = len(section.groups) - outcomes.total() - undecided
    outcomes["undecided"] = undecided
    return ", ".join(f"{outcome} in {count}" for outcome, count in outcomes.items() if count)
