"""Stored results as tables: one for each class, with its benchmarks side by side."""

import collections
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchpace import cases
from torchpace.basics import units
from torchpace.records import Report, StoredResults, StoredRow
from torchpace.render.grid import Grid, grids
from torchpace.render.tables import Cell, Table, skips

_MOST_BENCHMARKS_ABREAST = 5
_COUNT_WORDS = {
    "failed": "failed",
    "ok": "measured",
    "carried": "carried over",
    "skipped": "skipped",
}


def of_report(report: Report) -> Iterator[Table]:
    """Where there are several machines or environments, each one's tables get a heading."""
    for results in report.results:
        if len(report.results) > 1:
            yield Table(f"On {results.machine}, in {results.environment}", columns=[], rows=[])
        yield from tables(results)


def tables(results: StoredResults, failures: bool = True) -> Iterator[Table]:
    """The classes' tables, and then one that has only a summary and notes."""
    ran = [row for row in results.rows if row.status != "skipped"]
    for grid in grids((row.name, row.params, row) for row in ran):
        for start in range(0, len(grid.names), _MOST_BENCHMARKS_ABREAST):
            yield _class_table(grid, slice(start, start + _MOST_BENCHMARKS_ABREAST))
    yield Table(_summary(results), columns=[], rows=[], notes=_notes(results.rows, failures))


def _summary(results: StoredResults) -> str:
    counts: collections.Counter[str] = collections.Counter(
        "carried" if row.carried_from else row.status for row in results.rows
    )
    parts = [f"{counts[kind]} {word}" for kind, word in _COUNT_WORDS.items() if counts[kind]]
    where = f"{results.release or results.commit[:8]}, {results.size} size, on {results.machine}"
    return f"{' · '.join(parts) or 'no cases'}    {where}, in {results.environment}"


def _notes(rows: Sequence[StoredRow], failures: bool) -> list[str]:
    notes = list(skips(row.reason for row in rows if row.status == "skipped"))
    ran = [row for row in rows if row.status != "skipped"]
    for source in dict.fromkeys(row.carried_from[:8] for row in ran if row.carried_from):
        notes.append(f"* carried over from {source}, which installs the same code")
    if failures:
        notes += [
            f"failed: {cases.label(row.name, row.params)}: {row.reason or 'asv stored no reason'}"
            for row in ran
            if row.status == "failed"
        ]
    return notes


def _class_table(grid: Grid[StoredRow], shown: slice) -> Table:
    names, axes = grid.names[shown], grid.axes
    # By the parameters' values, and then by benchmark.
    rows = {values: row for values, row in grid.rows.items() if row.keys() & names}
    # An axis with one value goes into the title.
    varying = [i for i in range(len(axes)) if i == 0 or len({values[i] for values in rows}) > 1]
    fixed = [f"{axis}={next(iter(rows))[i]}" for i, axis in enumerate(axes) if i not in varying]
    body: list[list[Cell | str]] = [
        [*(values[i] for i in varying), *(_cell(row.get(name)) for name in names)]
        for values, row in rows.items()
    ]
    headings, notes = _headings_and_notes(grid, shown, list(rows.values()))
    return Table(
        title="  ".join([grid.owner, *fixed]),
        columns=[*(axes[i] for i in varying), *headings],
        rows=body,
        names=len(varying),
        notes=notes,
    )


def _headings_and_notes(
    grid: Grid[StoredRow], shown: slice, rows: Sequence[Mapping[str, StoredRow]]
) -> tuple[list[str], list[str]]:
    names = grid.names[shown]
    pretty_names = {
        name: row[name].pretty_name or "" for row in rows for name in names if name in row
    }
    unpaired = _variants_timed(rows, names)
    headings = [
        f"{heading}, unpaired" if name in unpaired else heading
        for heading, name in zip(grid.headings(pretty_names)[shown], names, strict=True)
    ]
    notes = [f"{pretty_name}: {name}" for name, pretty_name in pretty_names.items() if pretty_name]
    if unpaired:
        notes.append(
            "Timed apart, so these do not show which is faster. For that: torchpace rank"
            f" {shlex.quote(grid.owner.partition('.')[0])}"
        )
    return headings, notes


def _variants_timed(rows: Iterable[Mapping[str, StoredRow]], names: Sequence[str]) -> set[str]:
    """The benchmarks with times for several variants, which a reader would be tempted to compare.

    As for `rank`, the variants are the values of the parameter `variant`, or else of the first.
    """
    variants = collections.defaultdict(set)
    for row in (row[name] for row in rows for name in names if name in row):
        if row.metric == "time" and row.params:
            variants[row.name].add(row.params.get("variant", next(iter(row.params.values()))))
    return {name for name, values in variants.items() if len(values) > 1}


def _cell(row: StoredRow | None) -> Cell:
    if row is None:
        return Cell("")
    if row.status == "failed":
        return Cell("failed", "bad")
    text = units.quantity(row.value, row.unit)
    if row.anchored_ratio:
        text += f" ({units.ratio(row.anchored_ratio)}× anchor)"
    if row.carried_from:
        text += " *"
    return Cell(text)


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
            "low": row.interval[0] if row.interval else None,
            "high": row.interval[1] if row.interval else None,
            "anchor": row.anchor,
            "anchored_ratio": row.anchored_ratio,
            "reason": row.reason,
            "environment": results.environment,
            "pretty_name": row.pretty_name,
            "carried_from": row.carried_from,
            **{f"param_{name}": value for name, value in row.params.items()},
        }
        for results in report.results
        for row in results.rows
    ]
