"""Stored results as tables: one for each class, with its benchmarks side by side."""

import collections
import itertools
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence

from torchpace import cases
from torchpace.basics import units
from torchpace.records import Report, StoredResults, StoredRow
from torchpace.render.grid import Grid, grids
from torchpace.render.tables import Cell, Table, skips

_MOST_BENCHMARKS_ABREAST = 5


def of_report(report: Report) -> Iterator[Table]:
    """Where there are several machines or environments, each one's tables get a heading."""
    for results in report.results:
        if len(report.results) > 1:
            yield Table(f"On {results.machine}, in {results.environment}", [], [])
        yield from tables(results)


def tables(results: StoredResults, failures: bool = True) -> Iterator[Table]:
    counts: collections.Counter[str] = collections.Counter(
        "carried" if row.carried_from else row.status for row in results.rows
    )
    ran = [row for row in results.rows if row.status != "skipped"]
    for grid in grids((row.name, row.params, row) for row in ran):
        for start in range(0, len(grid.names), _MOST_BENCHMARKS_ABREAST):
            yield _class_table(grid, slice(start, start + _MOST_BENCHMARKS_ABREAST))

    notes = [*skips(row.reason for row in results.rows if row.status == "skipped")]
    sources = dict.fromkeys(row.carried_from[:8] for row in ran if row.carried_from)
    notes += [f"* carried over from {source}, which installs the same code" for source in sources]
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
    yield Table(f"{summary}    {where}, in {results.environment}", [], [], notes=notes)


_WORDS = (
    ("failed", "failed"),
    ("ok", "measured"),
    ("carried", "carried over"),
    ("skipped", "skipped"),
)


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
    pretty = {
        name: row[name].pretty_name or "" for row in rows.values() for name in names if name in row
    }
    headings = grid.headings(pretty)[shown]
    notes = [f"{title}: {name}" for name, title in pretty.items() if title]
    if apart := _variants_timed(rows.values(), names):
        named = zip(headings, names, strict=True)
        headings = [f"{heading}, unpaired" if name in apart else heading for heading, name in named]
        notes.append(
            "Timed apart, so these do not show which is faster. For that: torchpace rank"
            f" {shlex.quote(grid.owner.partition('.')[0])}"
        )
    columns = [*(axes[i] for i in varying), *headings]
    return Table("  ".join([grid.owner, *fixed]), columns, body, len(varying), notes)


def _variants_timed(rows: Iterable[Mapping[str, StoredRow]], names: Sequence[str]) -> set[str]:
    """The benchmarks with times for several variants, which a reader would hold against each other.

    As for `rank`, they are the values of the parameter `variant`, or else of the first.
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
    anchored = f" ({units.ratio(row.anchored_ratio)}× anchor)" if row.anchored_ratio else ""
    return Cell(units.quantity(row.value, row.unit) + anchored + " *" * bool(row.carried_from))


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
            "environment": results.environment,
            "pretty_name": row.pretty_name,
            "carried_from": row.carried_from,
            **{f"param_{name}": value for name, value in row.params.items()},
        }
        for results in report.results
        for row in results.rows
    ]
