"""`explain`'s tables."""

import collections
import textwrap
from collections.abc import Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons.clues import of_gpu, of_operators, of_python
from torchpace.reasons.clues.phrases import times
from torchpace.reasons.explain import Explanation
from torchpace.reasons.module_tree import ModuleTree
from torchpace.records.base import FORECAST_ERROR
from torchpace.records.profiles import Operator, Profile
from torchpace.render import tables, terminal
from torchpace.render.tables import Table

_MOST_MODULES = 12
_MOST_OPERATORS = 20
_MOST_FUNCTIONS = 10
_MOST_REASONS = 8
_WIDEST_SHAPES = 28
_PROFILED = "Times are of one call under a profiler: they rank causes, and decide nothing."


def show(explanation: Explanation) -> None:
    terminal.say(f"{explanation.case.shown}    {' → '.join(explanation.labels)}\n", "bold")
    if len(explanation.profiles) > 1:
        for line in explanation.why[:_MOST_REASONS]:
            terminal.say(f"why: {line}")
        if not explanation.why:
            terminal.say("No difference that a profile shows.")
        terminal.say("")
        tables.show(difference(*explanation.profiles))
    else:
        tables.show(single(explanation.profiles[0]))
    if explanation.page:
        terminal.say(f"Wrote {explanation.page} (a flame graph)")
    for profile in explanation.profiles:
        for file in profile.files:
            viewer = " (open it at https://ui.perfetto.dev)" if file.endswith("trace.json") else ""
            terminal.say(f"Wrote {file}{viewer}")


def single(profile: Profile) -> Iterator[Table]:
    yield from _modules(profile)
    operators = sorted(_by_line(profile), key=lambda operator: -operator.seconds)
    if operators:
        rows = [
            [
                operator.title,
                _innermost_line(profile, operator.stack),
                textwrap.shorten(operator.shapes, _WIDEST_SHAPES, placeholder=" …"),
                ", ".join(dict.fromkeys(operator.dtypes.split(", "))),
                f"{operator.calls:,}",
                units.seconds(operator.seconds, 2),
                units.size(operator.allocated),
            ]
            for operator in operators[:_MOST_OPERATORS]
        ]
        columns = ["operator", "place", "shapes", "dtypes", "calls", "time", "allocated"]
        yield Table(
            "Operators", columns, rows, names=4, notes=_more(len(operators), _MOST_OPERATORS)
        )
    functions = sorted(profile.functions, key=lambda function: -function.seconds)
    rows = [
        [of_python.place(function), f"{function.calls:,}", units.seconds(function.seconds, 2)]
        for function in functions[:_MOST_FUNCTIONS]
    ]
    yield from _python(rows, len(functions))
    yield from _events(profile)
    if profile.graph_breaks:
        rows = [[_innermost_line(profile, row.stack), row.reason] for row in profile.graph_breaks]
        yield Table("Graph breaks", ["place", "reason"], rows, names=2)
    yield Table("One call", ["", "total"], list(_totals(profile).items()), notes=_caveats(profile))


def difference(base: Profile, head: Profile) -> Iterator[Table]:
    yield from _modules(base, head)
    before, after = of_operators.totals_by_title(base), of_operators.totals_by_title(head)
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
            for name in names[:_MOST_OPERATORS]
        ]
        columns = ["operator", "calls", "time", "allocated"]
        yield Table("Operators", columns, rows, names=1, notes=_more(len(names), _MOST_OPERATORS))
    pairs = sorted(
        of_python.functions(base, head),
        key=lambda pair: (pair.added_calls == 0, -abs(pair.added_seconds)),
    )
    rows = [
        [of_python.place(new), f"{old.calls:,} → {new.calls:,}", times(old.seconds, new.seconds)]
        for old, new in pairs[:_MOST_FUNCTIONS]
    ]
    yield from _python(rows, len(pairs))
    yield from _events(head)
    base_totals, head_totals = _totals(base), _totals(head)
    rows = [
        [name, base_totals.get(name, ""), head_totals.get(name, "")]
        for name in base_totals | head_totals
    ]
    yield Table("One call", ["", "base", "head"], rows, notes=_caveats(head))


def _modules(*profiles: Profile) -> Iterator[Table]:
    """The slowest modules or, of two profiles, those that differ most, in running order."""
    trees = [ModuleTree(profile) for profile in profiles]
    passes = {"forward": _module_seconds(trees, backward=False)}
    backward = _module_seconds(trees, backward=True)
    if any(map(any, backward.values())):
        passes["backward"] = backward

    def weight(path: str) -> float:
        by_pass = (seconds[path] for seconds in passes.values())
        return abs(sum(sides[1] - sides[0] if len(sides) > 1 else sides[0] for sides in by_pass))

    paths = list(passes["forward"])
    chosen = sorted(paths, key=weight, reverse=True)[:_MOST_MODULES]
    rows = [
        [
            path,
            next(tree.modules[path].kind for tree in reversed(trees) if path in tree.modules),
            " → ".join(f"{tree.calls(path):,}" for tree in trees),
            *(times(*seconds[path]) for seconds in passes.values()),
        ]
        for path in paths
        if path in chosen
    ]
    if rows:
        columns = ["module", "class", "calls", *passes]
        yield Table("Modules", columns, rows, names=2, notes=_more(len(paths), _MOST_MODULES))


def _module_seconds(trees: Sequence[ModuleTree], backward: bool) -> dict[str, list[float]]:
    """Each module's time on each side, with that of all that it calls."""
    seconds = {
        module.path: [0.0] * len(trees)
        for tree in reversed(trees)
        for module in tree.profile.modules
    }
    for side, tree in enumerate(trees):
        for operator in tree.profile.operators:
            if operator.backward == backward:
                for path in tree.outwards(operator.module):
                    seconds[path][side] += operator.seconds
    return seconds


def _by_line(profile: Profile) -> list[Operator]:
    """One row for a line's operator, whichever lines led there."""
    rows: dict[tuple[object, ...], Operator] = {}
    for operator in profile.operators:
        empty = operator.model_copy(update={"calls": 0, "seconds": 0.0, "allocated": 0})
        row = rows.setdefault(
            (operator.title, operator.shapes, operator.dtypes, *operator.stack[:1]), empty
        )
        row.calls += operator.calls
        row.seconds += operator.seconds
        row.allocated += operator.allocated
    return list(rows.values())


def _innermost_line(profile: Profile, stack: Sequence[int]) -> str:
    return str(profile.places[stack[0]]) if stack else ""


def _python(rows: list[list[str]], total: int) -> Iterator[Table]:
    if rows:
        columns = ["function", "calls", "own time"]
        yield Table("Python", columns, rows, names=1, notes=_more(total, _MOST_FUNCTIONS))


def _totals(profile: Profile) -> dict[str, str]:
    calls = of_python.total_calls(profile)
    counts = {"Python calls": calls} if calls else {}
    if profile.peak_bytes is None:
        return {name: f"{count:,}" for name, count in counts.items()}
    if forecast := profile.forecast:
        roles = {
            f"at the peak: {role}": units.size(n) for role, n in forecast.bytes_by_role.items()
        }
        peak = _innermost_line(profile, profile.peak_at.stack if profile.peak_at else [])
        return {
            "forecast time": units.seconds(forecast.seconds),
            "forecast peak memory": units.size(sum(forecast.bytes_by_role.values())),
            **roles,
            "line at the peak": peak,
            "kernels": f"{sum(operator.launches for operator in profile.operators):,}",
            "host synchronisations": f"{sum(row.amount for row in profile.synchronisations):,}",
        }
    counts |= {
        "operator calls": sum(operator.calls for operator in profile.operators),
        "FLOPs": sum(operator.flops for operator in profile.operators),
        "compiled regions run": profile.compiled_regions,
        "graph breaks": len(profile.graph_breaks),
        "recompiles after warming up": profile.recompiles,
        "host synchronisations": sum(row.amount for row in profile.synchronisations),
    }
    return {
        "peak tensor memory": units.size(profile.peak_bytes),
        "allocated": units.size(profile.allocated),
        **{name: f"{count:,}" for name, count in counts.items()},
        "fallbacks to ATen": ", ".join(profile.fallbacks) or "none",
    }


def _caveats(profile: Profile) -> list[str]:
    if profile.forecast:
        return [f"Times are forecasts. {FORECAST_ERROR}", *of_gpu.caveats(profile)]
    return [_PROFILED]


def _events(profile: Profile) -> Iterator[Table]:
    """The waits and, on a simulated GPU, the copies and the slow calls, by line."""
    forecast = profile.forecast
    events = [("waits for the GPU", row) for row in profile.synchronisations]
    if forecast:
        events += ((f"copies {row.what}", row) for row in forecast.host_copies)
        events += ((row.what, row) for row in forecast.slow_calls)
    totals: collections.Counter[tuple[str, str]] = collections.Counter()
    for what, row in events:
        totals[_innermost_line(profile, row.stack), what] += row.amount
    if rows := [[*key, f"{count:,}"] for key, count in totals.most_common(_MOST_FUNCTIONS)]:
        notes = _more(len(totals), _MOST_FUNCTIONS)
        yield Table("Waits and copies", ["place", "what", "times"], rows, names=2, notes=notes)


def _more(total: int, shown: int) -> list[str]:
    return [f"and {total - shown:,} more"] if total > shown else []
