"""Stored results as tables: one for each class, with its benchmarks side by side."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence

from torchpace import cases, units
from torchpace.records import Report, StoredResults, StoredRow
from torchpace.render import comparison
from torchpace.render.tables import Cell, Table

_MOST_BENCHMARKS_ABREAST = 5


def heading(name: str, siblings: Sequence[str]) -> str:
    """ "time" for a class's only `time_` method; "peak bytes" for `track_peak_bytes`."""
    method = name.rpartition(".")[2]
    kind, _, subject = method.partition("_")
    if kind == "track":
        return subject.replace("_", " ")
    alike = [other for other in siblings if other.rpartition(".")[2].startswith(kind + "_")]
    return kind if len(alike) == 1 else method


def tables(results: StoredResults, failures: bool = True) -> Iterator[Table]:
    counts: collections.Counter[str] = collections.Counter(row.status for row in results.rows)
    ran = [row for row in results.rows if row.status != "skipped"]
    families: dict[tuple[str, ...], list[StoredRow]] = collections.defaultdict(list)
    for row in ran:
        families[(row.name.rpartition(".")[0], *row.params)].append(row)
    for (owner, *axes), rows in families.items():
        names = sorted({row.name for row in rows}, key=lambda name: (".time" not in name, name))
        for start in range(0, len(names), _MOST_BENCHMARKS_ABREAST):
            yield _class_table(owner, axes, names[start : start + _MOST_BENCHMARKS_ABREAST], rows)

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


def _class_table(owner: str, axes: list[str], names: list[str], rows: list[StoredRow]) -> Table:
    grid: dict[tuple[str, ...], dict[str, StoredRow]] = collections.defaultdict(dict)
    for row in rows:
        if row.name in names:
            grid[tuple(map(str, row.params.values()))][row.name] = row
    # An axis with one value goes into the title.
    varying = [i for i in range(len(axes)) if i == 0 or len({key[i] for key in grid}) > 1]
    fixed = [f"{axis}={next(iter(grid))[i]}" for i, axis in enumerate(axes) if i not in varying]
    # Variants, the first axis, go next to each other.
    groups = list(dict.fromkeys(key[1:] for key in grid))
    keys = sorted(grid, key=lambda key: groups.index(key[1:]))
    body: list[list[Cell | str]] = [
        [*(key[i] for i in varying), *(_cell(grid[key].get(n)) for n in names)] for key in keys
    ]
    columns = [*(axes[i] for i in varying), *(heading(name, names) for name in names)]
    return Table("  ".join([owner, *fixed]), columns, body, names=len(varying))


def _cell(row: StoredRow | None) -> Cell:
    if row is None:
        return Cell("")
    if row.status == "failed":
        return Cell("failed", "bad")
    anchored = f" ({units.ratio(row.anchored_ratio)}× anchor)" if row.anchored_ratio else ""
    return Cell(units.quantity(row.value, row.unit) + anchored)


def phases(seconds: Mapping[str, float]) -> Table:
    total = sum(seconds.values())
    ranked = sorted(seconds.items(), key=lambda item: -item[1])
    rows = [[name, f"{spent:.1f} s", f"{spent / total:.0%}"] for name, spent in ranked]
    return Table("Where the time went", ["activity", "time", "share"], rows)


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
