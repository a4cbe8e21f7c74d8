"""Sorts a ranking's rows into the sections that its tables and plots show."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from torchpace.ranking import fact_templates
from torchpace.records import Ranking, RankLayout, RankRow

# The rows that were measured against each other, by variant.
RowGroup = dict[str, RankRow]


class Section(NamedTuple):
    """The groups that are shown together."""

    title: str
    layout: RankLayout
    groups: list[RowGroup]

    @property
    def rows(self) -> list[RankRow]:
        return [row for group in self.groups for row in group.values()]

    @property
    def varying_params(self) -> list[str]:
        """The parameters that tell its groups apart."""
        rows = self.rows
        return [
            name for name in rows[0].params if len({repr(row.params.get(name)) for row in rows}) > 1
        ]

    @property
    def missing_facts(self) -> list[str]:
        """The facts that its table of costs needs, and that some case does not give."""
        per, rows = self.layout.per or "", self.rows
        needed = [per, *fact_templates.names_in(*self.layout.columns.values())]
        if missing := [name for name in needed if any(name not in row.facts for row in rows)]:
            return missing
        sizes = (row.facts[per] for row in rows)
        return [] if all(fact_templates.is_number(size) and size > 0 for size in sizes) else [per]

    @property
    def by_cost(self) -> bool:
        """Whether its cases are listed by their time for each element, as `rank_per` asks."""
        return self.layout.race and not self.missing_facts


def sections(ranking: Ranking) -> list[Section]:
    """One for each benchmark. Those of a workload that have no race share one, if they can."""
    by_section: dict[tuple[str, ...], dict[tuple[str, ...], RowGroup]] = {}
    for row in ranking.rows:
        if row.seconds is not None:
            layout = ranking.layouts.get(row.benchmark, RankLayout())
            method = row.benchmark.rpartition(".")[2]
            key = (row.benchmark,) if layout.race else (row.workload, method, *row.params)
            by_section.setdefault(key, {}).setdefault(row.group, {})[row.variant] = row
    section_groups = [list(groups.values()) for groups in by_section.values()]
    first_rows = [first_row(groups[0]) for groups in section_groups]
    sections_per_workload = collections.Counter(row.workload for row in first_rows)
    return [
        Section(
            title=row.workload if sections_per_workload[row.workload] == 1 else row.benchmark,
            layout=ranking.layouts.get(row.benchmark, RankLayout()),
            groups=groups,
        )
        for row, groups in zip(first_rows, section_groups, strict=True)
    ]


def first_row(group: RowGroup) -> RankRow:
    return next(iter(group.values()))


def params_text(row: RankRow, leave_out: Sequence[str] = ()) -> str:
    """Such as "device=cpu threads=1"."""
    return " ".join(
        f"{name}={value}" for name, value in row.params.items() if name not in leave_out
    )
