"""A ranking as the tables that each workload's users read."""

import collections
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence

from torchpace import units
from torchpace.records import Ranking, RankRow
from torchpace.render import comparison
from torchpace.render.tables import Cell, Table, Tone

# The rows of one contest, by variant.
Group = dict[str, RankRow]

_EXTREMES = 10


def headline(ranking: Ranking) -> str:
    """Such as "tuned is fastest in 3 of 4 contests; 1 is undecided"."""
    races = collections.defaultdict(list)
    for row in ranking.rows:
        races[(row.benchmark, *row.params.values())].append(row)
    outcomes: collections.Counter[str] = collections.Counter()
    for rows in races.values():
        standings = {row.standing: row.variant for row in rows}
        if "fastest" in standings:
            outcomes[f"{standings['fastest']} is fastest"] += 1
        elif standings.keys() & {"undecided", "tie"}:
            outcomes["undecided" if "undecided" in standings else "a tie"] += 1
    total = outcomes.total()
    parts = [
        what + f" in {count} of {total}" * (total > 1) for what, count in outcomes.most_common()
    ]
    if broken := sum(row.standing == "broken" for row in ranking.rows):
        parts.insert(0, units.count(broken, "broken variant"))
    measured = (
        "times only, with no race"
        if any(row.seconds for row in ranking.rows)
        else "nothing was measured"
    )
    return "Result: " + ("; ".join(parts) or measured)


def report(ranking: Ranking) -> Iterator[Table]:
    yield Table(headline(ranking), [], [])
    yield from tables(ranking)


def tables(ranking: Ranking) -> Iterator[Table]:
    benchmarks: dict[str, dict[tuple[object, ...], Group]] = collections.defaultdict(dict)
    for row in ranking.rows:
        if row.seconds is not None:
            kind = "metrics" if row.workload == "metrics" else row.benchmark
            benchmarks[kind].setdefault(tuple(row.params.values()), {})[row.variant] = row
    for races in benchmarks.values():
        groups = list(races.values())
        first = _any(groups[0])
        if first.workload == "metrics":
            yield _metrics(groups, ranking.name)
        elif "stored_elements" in first.facts:
            yield from _sparse(groups)
        elif first.workload == "matvec" or (len(groups) == 1 and first.workload != "pooling"):
            yield from map(_listed, groups)
        else:
            yield from _abreast(groups)

    notes = comparison.skips(row.reason for row in ranking.rows if row.standing == "skipped")
    notes += [
        f"broken: {r.workload} {r.variant} {_where(r)}: {r.reason}"
        for r in ranking.rows
        if r.standing == "broken"
    ]
    if any(row.standing == "undecided" for row in ranking.rows):
        notes.append(
            "undecided: shown neither slower than the fastest nor level with it. Give it a larger"
            " --budget, or more --repeats."
        )
    settings = "".join(
        f", {name.replace('_', ' ')} {value}" for name, value in ranking.settings.items()
    )
    torch = ranking.build.packages.get("torch")
    notes.append(
        f"{ranking.hardware}; "
        + (f"torch {torch}; " if torch else "")
        + f"{ranking.allocator} allocator"
    )
    yield Table(
        f"{ranking.name}: {ranking.size} size{settings}, {ranking.seconds:.0f} s",
        [],
        [],
        notes=notes,
    )


def _any(group: Group) -> RankRow:
    return next(iter(group.values()))


def _where(row: RankRow, leave_out: Sequence[str] = ()) -> str:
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


def _time(row: RankRow) -> str:
    """Only the figures that the measurement supports."""
    spread = (row.margin_seconds or math.inf) / (row.mean_seconds or 1)
    return units.seconds(_seconds(row), 3 if spread < 0.05 else 2) + "*" * bool(
        row.facts.get("fallback")
    )


def _speedup(row: RankRow) -> str:
    if row.baseline or row.speedup is None:
        return "baseline" * row.baseline
    return f"{units.ratio(row.speedup)}× {units.interval(row.interval)}".strip()


def _peak(row: RankRow) -> str:
    return units.quantity(row.peak_bytes, "bytes")


def _listed(group: Group) -> Table:
    bound = next((row for row in group.values() if row.standing == "lower bound"), None)
    rows: list[list[Cell | str]] = [
        [
            Cell(row.variant, _tone(row, group)),
            Cell("" if row.standing == "slower" else row.standing, _tone(row, group)),
            Cell(_time(row), _tone(row, group)),
            _speedup(row),
            *([f"{units.ratio(_seconds(row) / _seconds(bound))}×"] if bound else []),
            _peak(row),
        ]
        for row in sorted(group.values(), key=lambda row: (row is bound, _seconds(row)))
    ]
    columns = [
        "variant",
        "",
        "time",
        "speed-up [95%]",
        *["time / bound"] * bool(bound),
        "peak memory",
    ]
    return Table(f"{_any(group).workload}  {_where(_any(group))}", columns, rows, names=2)


def _abreast(groups: Sequence[Group]) -> Iterator[Table]:
    """Variants as columns: a table each of time, speed-up and memory."""
    first = _any(groups[0])
    axes = [a for a in first.params if len({_any(g).params[a] for g in groups}) > 1] or list(
        first.params
    )
    title = f"{first.workload}  {_where(first, axes)}".strip()
    variants = list(dict.fromkeys(variant for group in groups for variant in group))
    rows = [row for group in groups for row in group.values()]

    def table(
        what: str, shown: Sequence[str], cell: Callable[[RankRow, Group], Cell], *notes: str
    ) -> Table:
        body = [
            [
                *(str(_any(g).params[a]) for a in axes),
                *(cell(g[v], g) if v in g else "" for v in shown),
            ]
            for g in groups
        ]
        return Table(f"{title}: {what}", [*axes, *shown], body, len(axes), notes)

    def timed(row: RankRow, group: Group) -> Cell:
        mark = {"fastest": "✓ ", "tie": "= ", "undecided": "? "}.get(row.standing, "")
        return Cell(mark + _time(row), _tone(row, group))

    notes = ["✓ fastest; = tied for fastest; ? undecided"]
    notes += {
        f"{row.variant} is a lower bound, and is not ranked"
        for row in rows
        if row.standing == "lower bound"
    }
    notes += {
        "* Inductor falls back to the ATen kernel" for row in rows if row.facts.get("fallback")
    }
    yield table("time", variants, timed, *notes)
    rivals = list(
        dict.fromkeys(r.variant for r in rows if not r.baseline and r.standing != "lower bound")
    )
    if rivals:
        what = f"speed-up over {first.variant} [95% interval]"
        yield table(what, rivals, lambda row, _: Cell(_speedup(row)), *_geometric_means(rows))
    yield table("peak tensor memory", variants, lambda row, _: Cell(_peak(row)))


def _geometric_means(rows: Sequence[RankRow]) -> list[str]:
    speedups = collections.defaultdict(list)
    for row in rows:
        if row.speedup and not row.baseline:
            speedups[row.variant].append(row.speedup)
    means = (f"{v} {units.ratio(statistics.geometric_mean(s))}×" for v, s in speedups.items())
    return [f"Geometric mean speed-up: {', '.join(means)}"] if speedups else []


def _metrics(groups: Sequence[Group], name: str) -> Table:
    rows = [
        [
            row.variant,
            name,
            *(str(row.params.get(axis)) for axis in ("device", "metric_device", "world_size")),
            units.seconds(row.mean_seconds or 0),
            f"± {units.seconds(row.margin_seconds, 2)}" if row.margin_seconds else "",
            _peak(row),
        ]
        for group in groups
        for row in group.values()
    ]
    columns = [
        "metric",
        "run",
        "data",
        "metric device",
        "ranks",
        "mean",
        "95% margin",
        "peak memory",
    ]
    return Table("metrics", columns, rows, names=4)


def cost(row: RankRow) -> float:
    """Nanoseconds a stored element."""
    return float(_seconds(row) * 1e9 / row.facts["stored_elements"])


def _sparse(groups: Sequence[Group]) -> Iterator[Table]:
    def line(group: Group) -> list[str]:
        row = _any(group)
        facts = row.facts
        return [
            str(facts["number"]),
            "×".join(map(str, facts["shape"])),
            f"{1 - facts['density']:.0%}",
            f"{facts['sparse_dims']}+{facts['dense_dims']}",
            *("yes" if facts[flag] else "no" for flag in ("hybrid", "coalesced")),
            f"{facts['stored_elements']:,}",
            units.figures(cost(row)),
            *(f"{units.ratio(group[v].speedup or 0)}×" if v in group else "" for v in rivals),
        ]

    for device, found in itertools.groupby(groups, key=lambda group: _any(group).params["device"]):
        ranked = sorted(found, key=lambda group: cost(_any(group)))
        rows = [row for group in ranked for row in group.values()]
        rivals = list(
            dict.fromkeys(row.variant for row in rows if row.speedup and not row.baseline)
        )
        columns = [
            "no.",
            "shape",
            "sparsity",
            "dims",
            "hybrid",
            "coalesced",
            "stored",
            "ns/element",
            *rivals,
        ]
        title = f"sparse  device={device}: {rows[0].variant}'s"
        attempts = statistics.fmean(_any(group).facts["attempts"] for group in ranked)
        standings = collections.Counter(
            f"{r.variant} fastest" for r in rows if r.standing == "fastest"
        )
        unsure = sum(any(r.standing == "undecided" for r in group.values()) for group in ranked)
        standings["tied"] = len(ranked) - standings.total() - unsure
        standings.update(["undecided"] * unsure)
        notes = [
            "dims: sparse+dense. stored: the values of both tensors. A variant's column is"
            " its speed-up.",
            f"{units.count(len(ranked), 'configuration')}, at {attempts:.1f} attempts per"
            " valid one: " + ", ".join(f"{what} in {number}" for what, number in standings.items()),
            *_geometric_means(rows),
        ]
        shown = min(_EXTREMES, len(ranked))
        yield Table(f"{title} best {shown}", columns, [line(g) for g in ranked[:shown]], 2)
        yield Table(
            f"{title} worst {shown}", columns, [line(g) for g in ranked[::-1][:shown]], 2, notes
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
        }
        for row in ranking.rows
    ]
