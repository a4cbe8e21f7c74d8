"""`explain`'s tables."""

from collections.abc import Iterator

from torchpace import units
from torchpace.decide import why
from torchpace.profiles import Profile
from torchpace.render.tables import Table

_OPERATORS, _FUNCTIONS = 20, 10
_PROFILED = "Times are of one call under a profiler: they rank causes, and decide nothing."


def _more(total: int, shown: int) -> list[str]:
    return [f"and {total - shown:,} more"] if total > shown else []


def _totals(profile: Profile) -> dict[str, str]:
    counts = {"Python calls": sum(function.calls for function in profile.functions)}
    if profile.peak_bytes is None:
        return {name: f"{count:,}" for name, count in counts.items()}
    counts |= {
        "operator calls": sum(operator.calls for operator in profile.operators),
        "compiled regions run": profile.compiled_regions,
        "graph breaks": sum(profile.graph_breaks.values()),
        "recompiles after warming up": profile.recompiles,
        "host synchronisations": profile.synchronisations,
    }
    return {
        "peak tensor memory": units.size(profile.peak_bytes),
        "allocated": units.size(profile.allocated),
        **{name: f"{count:,}" for name, count in counts.items()},
        "fallbacks to ATen": ", ".join(profile.fallbacks) or "none",
    }


def single(profile: Profile) -> Iterator[Table]:
    operators = sorted(profile.operators, key=lambda operator: -operator.seconds)
    if operators:
        rows = [
            [
                o.name,
                o.shapes,
                o.dtypes,
                f"{o.calls:,}",
                units.seconds(o.seconds, 2),
                units.size(o.allocated),
            ]
            for o in operators[:_OPERATORS]
        ]
        columns = ["operator", "shapes", "dtypes", "calls", "time", "allocated"]
        yield Table("Operators", columns, rows, 3, _more(len(operators), _OPERATORS))
    functions = sorted(profile.functions, key=lambda function: -function.seconds)
    rows = [
        [why.place(f), f"{f.calls:,}", units.seconds(f.seconds, 2)] for f in functions[:_FUNCTIONS]
    ]
    yield Table(
        "Python", ["function", "calls", "own time"], rows, 1, _more(len(functions), _FUNCTIONS)
    )
    yield Table("One call", ["", "total"], list(_totals(profile).items()), notes=[_PROFILED])


def difference(base: Profile, head: Profile) -> Iterator[Table]:
    def times(old: float, new: float) -> str:
        return " → ".join(units.seconds(value, 2) if value else "0" for value in (old, new))

    before, after = why.uses(base), why.uses(head)
    names = sorted(
        {*before, *after}, key=lambda name: -abs(after[name].seconds - before[name].seconds)
    )
    if names:
        rows = [
            [
                name,
                f"{before[name].calls:,} → {after[name].calls:,}",
                times(before[name].seconds, after[name].seconds),
                f"{units.size(before[name].allocated)} → {units.size(after[name].allocated)}",
            ]
            for name in names[:_OPERATORS]
        ]
        yield Table(
            "Operators",
            ["operator", "calls", "time", "allocated"],
            rows,
            1,
            _more(len(names), _OPERATORS),
        )
    pairs = sorted(
        why.functions(base, head),
        key=lambda p: (p[0].calls == p[1].calls, -abs(p[1].seconds - p[0].seconds)),
    )
    rows = [
        [why.place(b), f"{a.calls:,} → {b.calls:,}", times(a.seconds, b.seconds)]
        for a, b in pairs[:_FUNCTIONS]
    ]
    yield Table("Python", ["function", "calls", "own time"], rows, 1, _more(len(pairs), _FUNCTIONS))
    old, new = _totals(base), _totals(head)
    rows = [[name, old.get(name, ""), new.get(name, "")] for name in old | new]
    yield Table("One call", ["", "base", "head"], rows, notes=[_PROFILED])
