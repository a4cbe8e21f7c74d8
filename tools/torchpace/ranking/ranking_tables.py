"""A ranking as tables, in the layout that each class declares."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeGuard

import tabulate

from torchpace.basics import units
from torchpace.records import Ranking, RankLayout, RankRow
from torchpace.render import terminal
from torchpace.render.tables import Cell, Table, Tone

# The rows that were measured against each other, by variant.
Group = dict[str, RankRow]

_EXTREMES, _MOST_ABREAST, _MOST_NAMED = 10, 5, 6
# A fact's name in braces, with perhaps a format such as `.1f`. Not `str.format`, which would let a
# stored file reach for attributes, or ask for a gigabyte of padding.
_FIELD = re.compile(r"\{(\w+)(?::(,?(?:\.\d)?[dfeg%]?))?\}")


class Section(NamedTuple):
    """The groups that are shown together."""

    title: str
    layout: RankLayout
    groups: list[Group]

    @property
    def rows(self) -> list[RankRow]:
        return [row for group in self.groups for row in group.values()]

    @property
    def lacking(self) -> list[str]:
        """The facts that its table of costs needs, and that some case does not give."""
        layout = self.layout
        templates = " ".join(layout.columns.values())
        names = [layout.per or "", *(name for name, _ in _FIELD.findall(templates))]
        found = [name for name in names if any(name not in row.facts for row in self.rows)]
        sizes = (row.facts.get(layout.per or "") for row in self.rows)
        return found or names[:1] * (not all(_is_number(size) and size > 0 for size in sizes))

    @property
    def by_cost(self) -> bool:
        return self.layout.race and not self.lacking


def headline(ranking: Ranking) -> str:
    """Such as "tuned is fastest in 3 of 4; undecided in 1 of 4". Several benchmarks are named."""
    found = sections(ranking)
    races = [(s.title, ends) for s in found if not s.layout.maybe_sizes and (ends := _outcomes(s))]
    if found[1:]:
        parts = [f"{title}: {', '.join(ends)}" for title, ends in races[:_MOST_NAMED]]
        parts += [f"and {len(races) - _MOST_NAMED:,} more"] * (len(races) > _MOST_NAMED)
    else:
        parts = [end for _, ends in races for end in ends]
    if broken := sum(row.standing == "broken" for row in ranking.rows):
        parts.insert(0, units.count(broken, "broken variant"))
    measured = "times only, with no race" if found else "nothing was measured"
    return "Result: " + ("; ".join(parts) or measured)


def _outcomes(section: Section) -> list[str]:
    outcomes: collections.Counter[str] = collections.Counter()
    for group in section.groups:
        standings = {row.standing: row for row in group.values()}
        if best := standings.get("fastest"):
            errors = [r.max_error or 0 for r in section.rows if r.variant == best.variant]
            price = f" (max error {max(errors):.2g})" * (best.approximate and any(errors))
            outcomes[f"{best.variant}{price} is fastest"] += 1
        elif standings.keys() & {"undecided", "tie"}:
            outcomes["undecided" if "undecided" in standings else "a tie"] += 1
    total = outcomes.total()
    return [
        what + f" in {count} of {total}" * (total > 1) for what, count in outcomes.most_common()
    ]


def report(ranking: Ranking) -> Iterator[Table]:
    yield Table(headline(ranking), [], [])
    yield from tables(ranking)


def text(ranking: Ranking) -> str:
    parts = []
    for table in report(ranking):
        rows = [[terminal.text(cell.text).plain for cell in row] for row in table.cells]
        align = ["left" if i < table.names else "right" for i in range(len(table.columns))]
        grid = rows and tabulate.tabulate(
            rows, table.columns, disable_numparse=True, colalign=align
        )
        lines = filter(None, [table.title, grid, *table.notes])
        parts.append(terminal.text("\n".join(map(str, lines))).plain)
    return "\n\n".join(parts)


def sections(ranking: Ranking) -> list[Section]:
    """One for each benchmark. Those of a workload that have no race share one, if they can."""
    found: dict[tuple[str, ...], dict[tuple[str, ...], Group]] = collections.defaultdict(dict)
    for row in ranking.rows:
        if row.seconds is not None:
            layout = ranking.layouts.get(row.benchmark, RankLayout())
            method = row.benchmark.rpartition(".")[2]
            key = (row.benchmark,) if layout.race else (row.workload, method, *row.params)
            found[key].setdefault(row.group, {})[row.variant] = row
    firsts = [_any(next(iter(groups.values()))) for groups in found.values()]
    workloads = collections.Counter(first.workload for first in firsts)
    return [
        Section(
            first.workload if workloads[first.workload] == 1 else first.benchmark,
            ranking.layouts.get(first.benchmark, RankLayout()),
            list(groups.values()),
        )
        for first, groups in zip(firsts, found.values(), strict=True)
    ]


def tables(ranking: Ranking) -> Iterator[Table]:
    for section in sections(ranking):
        first, *rest = of_section(section, ranking.name)
        yield dataclasses.replace(first, notes=[*warnings(section), *first.notes])
        yield from rest
    yield footer(ranking)


def of_section(section: Section, name: str) -> Iterator[Table]:
    fits = len(section.groups) > 1 and max(map(len, section.groups)) <= _MOST_ABREAST
    if not section.layout.race:
        yield _means(section, name)
    elif section.by_cost:
        yield from _extremes(section)
    elif section.layout.table == "abreast" or (fits and not section.layout.table):
        yield from _abreast(section)
    else:
        yield from (_listed(section, group) for group in section.groups)


def footer(ranking: Ranking) -> Table:
    """What was not measured or decided, and where the rest was measured."""
    rows = ranking.rows
    skips = collections.Counter(row.reason for row in rows if row.standing == "skipped")
    notes = [f"{number} skipped: {reason}" for reason, number in skips.most_common()]
    notes += [
        f"broken: {' '.join(filter(None, [r.workload, r.variant, where(r)]))}: {r.reason}"
        for r in rows
        if r.standing == "broken"
    ]
    if any(row.standing == "undecided" for row in rows):
        notes.append(
            "undecided: shown neither slower than the fastest nor level with it. To settle it,"
            " give a larger budget or more repeats."
        )
    notes += [
        f"{section.title} is not ordered by cost: these cases give no {section.lacking[0]}"
        for section in sections(ranking)
        if section.layout.per and section.lacking
    ]
    torch = ranking.build.packages.get("torch")
    machine = [ranking.hardware, torch and f"torch {torch}", f"{ranking.allocator} allocator"]
    how = [
        ranking.size and f"{ranking.size} size",
        *(f"{name.replace('_', ' ')} {value}" for name, value in ranking.settings.items()),
        f"{ranking.seconds:.0f} s",
    ]
    notes += [*ranking.notes, "; ".join(map(str, filter(None, machine)))]
    return Table(f"{subject(ranking)}: {', '.join(filter(None, how))}", [], [], notes=notes)


def subject(ranking: Ranking) -> str:
    return ", ".join(filter(None, [ranking.project, ranking.name, ranking.date]))


def warnings(section: Section) -> list[str]:
    """What to know before trusting its first table."""
    sizes = (
        f"The values of {section.layout.axis} are numbers, and may be sizes: then the fastest is"
        " only the smallest. If they are variants, name the parameter `variant`."
    )
    return [sizes] * section.layout.maybe_sizes + _unchecked(section.rows)


def _unchecked(rows: Sequence[RankRow]) -> list[str]:
    some_checked = {row.benchmark for row in rows if row.checked}
    names = dict.fromkeys(
        f"{row.benchmark} {row.variant}" if row.benchmark in some_checked else row.benchmark
        for row in rows
        if row.checked is False
    )
    words = f"Answers were not checked for {units.some(list(names), 6)}: a fast one may be wrong."
    return [words] if names else []


def _any(group: Group) -> RankRow:
    return next(iter(group.values()))


def where(row: RankRow, leave_out: Sequence[str] = ()) -> str:
    return " ".join(
        f"{axis}={value}" for axis, value in row.params.items() if axis not in leave_out
    )


def _tone(row: RankRow, group: Group) -> Tone:
    if row.standing in ("fastest", "tie"):
        return "good"
    if row.standing == "lower bound":
        return "dim"
    return "bad" if row.standing == "slower" and row is max(group.values(), key=_seconds) else ""


def _seconds(row: RankRow) -> float:
    return row.seconds or math.nan


def _time(row: RankRow, layout: RankLayout) -> str:
    """Only the figures that the measurement supports."""
    spread = (row.margin_seconds or math.inf) / (row.mean_seconds or 1)
    return units.seconds(_seconds(row), 3 if spread < 0.05 else 2) + _stars(row, layout)


def _marks(layout: RankLayout) -> dict[str, str]:
    return dict(zip(layout.star, itertools.cycle("*†‡§")))


def _stars(row: RankRow, layout: RankLayout) -> str:
    return "".join(mark for fact, mark in _marks(layout).items() if row.facts.get(fact))


def _footnotes(layout: RankLayout, rows: Sequence[RankRow]) -> list[str]:
    """What the stars mean, and the class's own note with the means of the facts that it names."""
    notes = [
        f"{mark} {layout.star[fact]}"
        for fact, mark in _marks(layout).items()
        if any(row.facts.get(fact) for row in rows)
    ]
    names = [name for name, _ in _FIELD.findall(layout.note or "")]
    found = {n: [row.facts[n] for row in rows if _is_number(row.facts.get(n))] for n in names}
    if layout.note and all(found.values()):
        notes.append(_filled(layout.note, {n: statistics.fmean(v) for n, v in found.items()}))
    return notes


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and math.isfinite(value)


def _filled(template: str, facts: Mapping[str, Any]) -> str:
    def value(field: re.Match[str]) -> str:
        fact = facts[field[1]]
        if field[2]:
            with contextlib.suppress(ValueError, TypeError):
                return format(fact, field[2])
        if isinstance(fact, bool):
            return "yes" if fact else "no"
        if isinstance(fact, float):
            return units.quantity(fact, "") if math.isfinite(fact) else str(fact)
        return "×".join(map(str, fact)) if isinstance(fact, list) else str(fact)

    return _FIELD.sub(value, template)


def speedup(row: RankRow) -> str:
    if row.baseline or row.speedup is None:
        return "baseline" * row.baseline
    return f"{units.ratio(row.speedup)}× {units.interval(row.interval)}".strip()


def _peak(row: RankRow) -> str:
    return units.quantity(row.peak_bytes, "bytes")


def _error(row: RankRow) -> str:
    return "" if row.max_error is None else "◆ " * bool(row.best_trade_off) + f"{row.max_error:.2g}"


def _further(rows: Sequence[RankRow]) -> dict[str, Callable[[RankRow], str]]:
    """The columns after the speed-up, for which these rows have values."""
    columns: dict[str, Callable[[RankRow], str]] = {}
    if any(row.items_per_second for row in rows):
        columns["items/s"] = lambda row: units.figures(row.items_per_second or 0)
        columns["median"] = lambda row: units.quantity(row.median_seconds, "seconds")
        columns["p95"] = lambda row: units.quantity(row.p95_seconds, "seconds")
    if any(row.approximate for row in rows):
        columns["max error"] = _error
        columns["cosine"] = lambda row: "" if row.cosine is None else f"{row.cosine:.5f}"
    if any(row.peak_bytes is not None for row in rows):
        columns["peak memory"] = _peak
    if any(row.weight_bytes for row in rows):
        columns["weights"] = lambda row: units.quantity(row.weight_bytes, "bytes")
    return columns


def _trade_offs(rows: Sequence[RankRow]) -> list[str]:
    words = "◆ a best trade-off: no faster variant is as accurate"
    return [words] * any(row.best_trade_off for row in rows)


def _listed(section: Section, group: Group) -> Table:
    layout = section.layout
    bound = next((row for row in group.values() if row.standing == "lower bound"), None)
    own = list(group.values())
    further = _further(own)
    rows: list[list[Cell | str]] = [
        [
            Cell(row.variant, _tone(row, group)),
            Cell("" if row.standing == "slower" else row.standing, _tone(row, group)),
            Cell(_time(row, layout), _tone(row, group)),
            speedup(row),
            *([f"{units.ratio(_seconds(row) / _seconds(bound))}×"] if bound else []),
            *(cell(row) for cell in further.values()),
        ]
        for row in sorted(group.values(), key=lambda row: (row is bound, _seconds(row)))
    ]
    columns = [layout.axis, "", "time", "speed-up [95%]"]
    columns += ["time / bound"] * bool(bound) + list(further)
    title = f"{section.title}  {where(_any(group))}".strip()
    return Table(title, columns, rows, 2, [*_footnotes(layout, own), *_trade_offs(own)])


def varying(section: Section) -> list[str]:
    """The parameters that tell its groups apart."""
    rows = section.rows
    return [axis for axis in rows[0].params if len({repr(r.params.get(axis)) for r in rows}) > 1]


def _rivals(rows: Sequence[RankRow]) -> list[str]:
    racing = (r for r in rows if r.speedup and not r.baseline and r.standing != "lower bound")
    return list(dict.fromkeys(row.variant for row in racing))


def _abreast(section: Section) -> Iterator[Table]:
    """Variants as columns: a table each of time, speed-up, memory and the like."""
    rows, groups = section.rows, section.groups
    axes = varying(section) or list(rows[0].params)
    title = f"{section.title}  {where(rows[0], axes)}".strip()
    variants = list(dict.fromkeys(row.variant for row in rows))

    def table(
        what: str, shown: Sequence[str], cell: Callable[[RankRow, Group], Cell], *notes: str
    ) -> Table:
        body = [
            [
                *(str(_any(g).params.get(a)) for a in axes),
                *(cell(g[v], g) if v in g else "" for v in shown),
            ]
            for g in groups
        ]
        return Table(f"{title}: {what}", [*axes, *shown], body, len(axes), notes)

    def timed(row: RankRow, group: Group) -> Cell:
        mark = {"fastest": "✓ ", "tie": "= ", "undecided": "? "}.get(row.standing, "")
        return Cell(mark + _time(row, section.layout), _tone(row, group))

    notes = ["✓ fastest; = tied for fastest; ? undecided"]
    notes += {
        f"{row.variant} is a lower bound, and is not ranked"
        for row in rows
        if row.standing == "lower bound"
    }
    yield table("time", variants, timed, *notes, *_footnotes(section.layout, rows))
    if rivals := _rivals(rows):
        what = f"speed-up over {next(r.variant for r in rows if r.baseline)} [95% interval]"
        yield table(what, rivals, lambda row, _: Cell(speedup(row)), *_geometric_means(rows))
    for what, cell in _further(rows).items():
        heading = "peak tensor memory" if cell is _peak else what
        marks = _trade_offs(rows) if cell is _error else []
        yield table(heading, variants, functools.partial(_plain, cell), *marks)


def _plain(cell: Callable[[RankRow], str], row: RankRow, _: Group) -> Cell:
    return Cell(cell(row))


def _geometric_means(rows: Sequence[RankRow]) -> list[str]:
    speedups = collections.defaultdict(list)
    for row in rows:
        if row.speedup and not row.baseline:
            speedups[row.variant].append(row.speedup)
    means = (f"{v} {units.ratio(statistics.geometric_mean(s))}×" for v, s in speedups.items())
    return [f"Geometric mean speed-up: {', '.join(means)}"] if speedups else []


def _means(section: Section, name: str) -> Table:
    """For different jobs on one axis, none of which wins."""
    layout, axes = section.layout, list(section.rows[0].params)
    rows = [
        [
            row.variant,
            name,
            *(str(row.params.get(axis)) for axis in axes),
            units.seconds(row.mean_seconds or 0) + _stars(row, layout),
            f"± {units.seconds(row.margin_seconds, 2)}" if row.margin_seconds else "",
            _peak(row),
        ]
        for row in section.rows
    ]
    names = [layout.axis, "run", *(axis.replace("_", " ") for axis in axes)]
    columns = [*names, "mean", "95% margin", "peak memory"]
    return Table(section.title, columns, rows, len(names), _footnotes(layout, section.rows))


def flag_of(layout: RankLayout, row: RankRow) -> str | None:
    """The first fact among the columns that is true or false."""
    names = (name for name, _ in _FIELD.findall(" ".join(layout.columns.values())))
    return next((name for name in names if isinstance(row.facts.get(name), bool)), None)


def cost(row: RankRow, layout: RankLayout) -> float:
    """Nanoseconds for each of what the layout's `per` counts."""
    return float(_seconds(row) * 1e9 / row.facts[layout.per or ""])


def _extremes(section: Section) -> Iterator[Table]:
    """The groups with the best and the worst cost, of those that differ in the last parameter."""
    apart = collections.defaultdict(list)
    for group in section.groups:
        row = _any(group)
        apart[where(row, list(row.params)[-1:])].append(group)
    for place, groups in apart.items():
        ranked = sorted(groups, key=lambda group: cost(_any(group), section.layout))
        yield from _best_and_worst(Section(f"{section.title}  {place}", section.layout, ranked))


def _best_and_worst(section: Section) -> Iterator[Table]:
    layout, ranked, rows = section.layout, section.groups, section.rows
    rivals, per = _rivals(rows), layout.per or ""
    axes = [] if layout.columns else list(rows[0].params)[-1:]

    def line(group: Group) -> list[str]:
        row = _any(group)
        return [
            *(str(row.params.get(axis)) for axis in axes),
            *(_filled(template, row.facts) for template in layout.columns.values()),
            units.quantity(row.facts[per], ""),
            units.figures(cost(row, layout)) + _stars(row, layout),
            *(
                f"{units.ratio(ratio)}×" if v in group and (ratio := group[v].speedup) else ""
                for v in rivals
            ),
        ]

    words = per.split("_")
    columns = [*axes, *layout.columns, words[0], f"ns/{words[-1].removesuffix('s')}", *rivals]
    standings = collections.Counter(f"{r.variant} fastest" for r in rows if r.standing == "fastest")
    unsure = sum(any(r.standing == "undecided" for r in group.values()) for group in ranked)
    standings["tied"] = len(ranked) - standings.total() - unsure
    standings["undecided"] = unsure
    notes = [
        *_footnotes(layout, [_any(group) for group in ranked]),
        f"A variant's column is its speed-up. Of {len(ranked):,}: "
        + ", ".join(f"{what} in {number}" for what, number in standings.items() if number),
        *_geometric_means(rows),
    ]
    title, shown = f"{section.title.strip()}: {rows[0].variant}'s", min(_EXTREMES, len(ranked))
    yield Table(f"{title} best {shown}", columns, [line(g) for g in ranked[:shown]])
    yield Table(
        f"{title} worst {shown}", columns, [line(g) for g in ranked[::-1][:shown]], 1, notes
    )


def records(ranking: Ranking) -> list[dict[str, object]]:
    """One flat record a row, for CSV."""
    return [
        {
            "run": ranking.name,
            "workload": row.workload,
            "variant": row.variant,
            **row.params,
            **row.model_dump(include={"standing", "seconds", "speedup"}),
            **dict(itertools.zip_longest(("speedup_low", "speedup_high"), row.interval or ())),
            **row.model_dump(
                include={"mean_seconds", "margin_seconds", "peak_bytes", "rounds", "reason"}
            ),
            **{
                k: "x".join(map(str, v)) if isinstance(v, list) else v for k, v in row.facts.items()
            },
            "checked": row.checked,
        }
        for row in ranking.rows
    ]
