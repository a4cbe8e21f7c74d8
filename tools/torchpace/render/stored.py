"""Stored results as tables: one for each class, with its benchmarks side by side."""

import collections
import itertools
from collections.abc import Iterator

from torchpace import cases, units
from torchpace.records import Report, StoredResults, StoredRow
from torchpace.render import comparison
from torchpace.render.grid import Grid, grids
from torchpace.render.tables import Cell, Table

_MOST_BENCHMARKS_ABREAST = 5


def tables(results: StoredResults, failures: bool = True) -> Iterator[Table]:
    counts: collections.Counter[str] = collections.Counter(row.status for row in results.rows)
    ran = [row for row in results.rows if row.status != "skipped"]
    for grid in grids((row.name, row.params, row) for row in ran):
        for start in range(0, len(grid.names), _MOST_BENCHMARKS_ABREAST):
            yield _class_table(grid, slice(start, start + _MOST_BENCHMARKS_ABREAST))

    notes = comparison.skips(row.reason for row in results.rows if row.status == "skipped")
    if failures:
        notes += [
            f"failed: {cases.label(row.name, row.params)}: {row.reason or 'asv stored no reason'}"
            for row in ran
            if row.status == "failed"
        ]
    summary = (
        " · ".join(f"{counts[key]} {word}" for key, word in _WORDS if counts[key]) or "no cases"
    )
    where = f"{results.release or results.commit[:8]}, {results.size} size, on {results.machine}"
    yield Table(f"{summary}    {where}", [], [], notes=notes)


_WORDS = (("failed", "failed"), ("ok", "measured"), ("skipped", "skipped"))


def _class_table(grid: Grid[StoredRow], shown: slice) -> Table:
    names, axes = grid.names[shown], grid.axes
    rows = {key: row for key, row in grid.rows.items() if row.keys() & names}
    # An axis with one value goes into the title.
    varying = [i for i in range(len(axes)) if i == 0 or len({key[i] for key in rows}) > 1]
    fixed = [f"{axis}={next(iter(rows))[i]}" for i, axis in enumerate(axes) if i not in varying]
    body: list[list[Cell | str]] = [
        [*(key[i] for i in varying), *(_cell(row.get(name)) for name in names)]
        for key, row in rows.items()
    ]
    columns = [*(axes[i] for i in varying), *grid.headings[shown]]
    return Table("  ".join([grid.owner, *fixed]), columns, body, names=len(varying))


def _cell(row: StoredRow | None) -> Cell:
    if row is None:
        return Cell("")
    if row.status == "failed":
        return Cell("failed", "bad")
    anchored = f" ({units.ratio(row.anchored_ratio)}× anchor)" if row.anchored_ratio else ""
    return Cell(units.quantity(row.value, row.unit) + anchored)


def records(report: Report) -> list[dict[str, object]]:
    """One flat record a case, for CSV."""
    return [
        {
            "commit": results.commit,
            "release": results.release,
            "machine": results.machine,
            "size": results.size,
            "name": row.name,
            "case": cases.label(row.name, row.params),
            "status": row.status,
            "value": row.value,
            "unit": row.unit,
            **dict(itertools.zip_longest(("low", "high"), row.interval or ())),
            "anchor": row.anchor,
            "anchored_ratio": row.anchored_ratio,
            "reason": row.reason,
            **{f"param_{name}": value for name, value in row.params.items()},
        }
        for results in report.results
        for row in results.rows
    ]
