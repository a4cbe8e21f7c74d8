"""`explain`'s tables."""

from collections.abc import Iterator

from torchpace.basics import units
from torchpace.reasons import module_tree
from torchpace.reasons.clues import of_operators, of_python
from torchpace.reasons.clues.phrases import times
from torchpace.reasons.explain import Explanation
from torchpace.records.profiles import Operator, Profile
from torchpace.render import tables, terminal
from torchpace.render.tables import Table

_MODULES, _OPERATORS, _FUNCTIONS = 12, 20, 10
_PROFILED = "Times are of one call under a profiler: they rank causes, and decide nothing."


def _more(total: int, shown: int) -> list[str]:
    return [f"and {total - shown:,} more"] if total > shown else []


def _totals(profile: Profile) -> dict[str, str]:
    calls = sum(function.calls for function in profile.functions)
    counts = {"Python calls": calls} if calls else {}
    if profile.peak_bytes is None:
        return {name: f"{count:,}" for name, count in counts.items()}
    counts |= {
        "operator calls": sum(operator.calls for operator in profile.operators),
        "compiled regions run": profile.compiled_regions,
        "graph breaks": len(profile.graph_breaks),
        "recompiles after warming up": profile.recompiles,
        "host synchronisations": sum(one.amount for one in profile.synchronisations),
    }
    return {
        "peak tensor memory": units.size(profile.peak_bytes),
        "allocated": units.size(profile.allocated),
        **{name: f"{count:,}" for name, count in counts.items()},
        "fallbacks to ATen": ", ".join(profile.fallbacks) or "none",
    }


def _python(rows: list[list[str]], total: int) -> Iterator[Table]:
    if rows:
        yield Table("Python", ["function", "calls", "own time"], rows, 1, _more(total, _FUNCTIONS))


def _by_line(profile: Profile) -> list[Operator]:
    """One row for a line's operator, whichever lines led there."""
    rows: dict[tuple[object, ...], Operator] = {}
    for one in profile.operators:
        empty = one.model_copy(update={"calls": 0, "seconds": 0.0, "allocated": 0})
        row = rows.setdefault((one.title, one.shapes, one.dtypes, *one.stack[:1]), empty)
        row.calls += one.calls
        row.seconds += one.seconds
        row.allocated += one.allocated
    return list(rows.values())


def _modules(*profiles: Profile) -> Iterator[Table]:
    """Each with all that it calls: the slowest, or those that differ most, in their own order."""
    trees = [module_tree.Tree(profile) for profile in profiles]
    seconds: dict[str, list[list[float]]] = {
        one.path: [[0.0] * len(trees), [0.0] * len(trees)]
        for profile in reversed(profiles)
        for one in profile.modules
    }
    for side, tree in enumerate(trees):
        for one in tree.profile.operators:
            for path in tree.outwards(one.module):
                seconds[path][one.backward][side] += one.seconds

    def weight(path: str) -> float:
        return abs(sum(part[-1] - sum(part[:-1]) for part in seconds[path]))

    chosen = sorted(seconds, key=weight, reverse=True)[:_MODULES]
    passes = ["forward", "backward"][: 1 + any(any(parts[1]) for parts in seconds.values())]
    rows = [
        [
            path,
            next(tree.modules[path].kind for tree in reversed(trees) if path in tree.modules),
            " → ".join(f"{t.modules[path].calls if path in t.modules else 0:,}" for t in trees),
            *(times(*part) for part in parts[: len(passes)]),
        ]
        for path, parts in seconds.items()
        if path in chosen
    ]
    if rows:
        columns = ["module", "class", "calls", *passes]
        yield Table("Modules", columns, rows, 2, _more(len(seconds), _MODULES))


def single(profile: Profile) -> Iterator[Table]:
    yield from _modules(profile)
    operators = sorted(_by_line(profile), key=lambda operator: -operator.seconds)
    if operators:
        rows = [
            [
                o.title,
                str(profile.places[o.stack[0]]) if o.stack else "",
                o.shapes,
                o.dtypes,
                f"{o.calls:,}",
                units.seconds(o.seconds, 2),
                units.size(o.allocated),
            ]
            for o in operators[:_OPERATORS]
        ]
        columns = ["operator", "place", "shapes", "dtypes", "calls", "time", "allocated"]
        yield Table("Operators", columns, rows, 4, _more(len(operators), _OPERATORS))
    functions = sorted(profile.functions, key=lambda function: -function.seconds)
    rows = [
        [of_python.place(f), f"{f.calls:,}", units.seconds(f.seconds, 2)]
        for f in functions[:_FUNCTIONS]
    ]
    yield from _python(rows, len(functions))
    if profile.graph_breaks:
        rows = [
            [str(profile.places[one.stack[0]]) if one.stack else "", one.reason]
            for one in profile.graph_breaks
        ]
        yield Table("Graph breaks", ["place", "reason"], rows, 2)
    yield Table("One call", ["", "total"], list(_totals(profile).items()), notes=[_PROFILED])


def difference(base: Profile, head: Profile) -> Iterator[Table]:
    yield from _modules(base, head)
    before, after = of_operators.uses(base), of_operators.uses(head)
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
        of_python.functions(base, head),
        key=lambda p: (p[0].calls == p[1].calls, -abs(p[1].seconds - p[0].seconds)),
    )
    rows = [
        [of_python.place(b), f"{a.calls:,} → {b.calls:,}", times(a.seconds, b.seconds)]
        for a, b in pairs[:_FUNCTIONS]
    ]
    yield from _python(rows, len(pairs))
    old, new = _totals(base), _totals(head)
    rows = [[name, old.get(name, ""), new.get(name, "")] for name in old | new]
    yield Table("One call", ["", "base", "head"], rows, notes=[_PROFILED])


def show(found: Explanation) -> None:
    terminal.say(f"{found.case.shown}    {' → '.join(found.labels)}\n", "bold")
    if found.profiles[1:]:
        for line in [f"why: {line}" for line in found.why[:8]] or [
            "No difference that a profile shows."
        ]:
            terminal.say(line)
        terminal.say("")
        tables.show(difference(*found.profiles))
    else:
        tables.show(single(found.profiles[0]))
    if found.page:
        terminal.say(f"Wrote {found.page} (a flame graph)")
    for file in (file for one in found.profiles for file in one.files):
        viewer = " (open it at https://ui.perfetto.dev)" * file.endswith("trace.json")
        terminal.say(f"Wrote {file}{viewer}")
