"""Names what differs between two profiles of a case, the likeliest cause first."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator

from torchpace import units
from torchpace.profiles import Function, Profile
from torchpace.records import Build

NOTHING = "nothing in the operators, allocations, Python calls or packages explains this"
# Installed by asv, and not used by the benchmarks.
_TOOLING = {"pip", "wheel", "setuptools", "build", "hatchling"}
_LOOP_CALLS = 16
# cProfile roughly triples the time of small functions, where torch's profiler adds little.
_PROFILER_INFLATION = 3

# How many seconds a difference accounts for, and the line that names it.
_Clue = tuple[float, str]


@dataclasses.dataclass
class Use:
    """All of a call's uses of one operator."""

    calls: int = 0
    seconds: float = 0.0
    allocated: int = 0
    shapes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def uses(profile: Profile) -> collections.defaultdict[str, Use]:
    found: collections.defaultdict[str, Use] = collections.defaultdict(Use)
    for operator in profile.operators:
        use = found[operator.name]
        use.calls += operator.calls
        use.seconds += operator.seconds
        use.allocated += operator.allocated
        use.shapes[operator.shapes] += operator.calls
    return found


def functions(base: Profile, head: Profile) -> list[tuple[Function, Function]]:
    """Each function before and after; one that a side never calls has no calls there."""
    sides = [{(f.name, f.file): f for f in side.functions} for side in (base, head)]
    pairs = []
    for name, file in sorted(sides[0].keys() | sides[1].keys()):
        absent = Function(name=name, file=file, calls=0, seconds=0, callees=0)
        pairs.append((sides[0].get((name, file), absent), sides[1].get((name, file), absent)))
    return pairs


def packages(base: Build, head: Build) -> list[str]:
    before, after = ({**side.packages, "python": side.python} for side in (base, head))
    changed = [n for n in before.keys() & after.keys() - _TOOLING if before[n] != after[n]]
    changed.sort(key=lambda name: ("torch" not in name, name))
    return [f"{name} {before[name]} → {after[name]}" for name in changed]


def lines(base: Profile, head: Profile, changed_packages: list[str], memory: bool) -> list[str]:
    """Every line, in order. For a memory case, bytes count, and seconds explain nothing."""
    operators = list(_operators(base, head, memory))
    python = [] if memory and operators else list(_python(base, head, bool(operators), memory))
    found = [
        *([f"packages: {', '.join(changed_packages[:3])}"] if changed_packages else []),
        *_compiler(base, head),
        *_dtypes(base, head),
        *_count("host synchronisations", base.synchronisations, head.synchronisations),
        *(line for _, line in sorted(operators + python, reverse=True)),
    ]
    if abs(head.allocated - base.allocated) > 0.02 * base.allocated:
        allocated = f"allocated: {units.size(base.allocated)} → {units.size(head.allocated)}"
        found.insert(2, allocated)
    return found or [NOTHING]


def _count(what: str, before: int, after: int, detail: str = "") -> Iterator[str]:
    if before != after:
        yield f"{what}: {before} → {after}" + (f" ({detail})" if detail else "")


def _compiler(base: Profile, head: Profile) -> Iterator[str]:
    reasons = sorted(base.graph_breaks.keys() ^ head.graph_breaks.keys())
    breaks = [sum(side.graph_breaks.values()) for side in (base, head)]
    yield from _count("graph breaks", breaks[0], breaks[1], "; ".join(reasons)[:120])
    yield from _count("recompiles after warming up", base.recompiles, head.recompiles)
    kernels = ", ".join(sorted(set(base.fallbacks) ^ set(head.fallbacks)))
    if kernels:
        yield f"fallbacks to ATen: {len(base.fallbacks)} → {len(head.fallbacks)} ({kernels})"
    if breaks[0] == breaks[1]:
        yield from _count("compiled regions run", base.compiled_regions, head.compiled_regions)


def _dtypes(base: Profile, head: Profile) -> Iterator[str]:
    def floats(profile: Profile) -> dict[str, set[str]]:
        found: dict[str, set[str]] = collections.defaultdict(set)
        for operator in profile.operators:
            found[operator.name] |= {d for d in operator.dtypes.split(", ") if "float" in d}
        return found

    before, after, weight = floats(base), floats(head), uses(head)
    moved = [name for name in after if after[name] and before[name] not in (set(), after[name])]
    if moved:
        name = max(moved, key=lambda name: weight[name].seconds)
        more = f" (and {units.count(len(moved) - 1, 'more operator')})" if len(moved) > 1 else ""
        yield f"{name}: dtype {_listed(before[name])} → {_listed(after[name])}{more}"


def _listed(names: Iterable[str]) -> str:
    return " and ".join(sorted(names))


def _operators(base: Profile, head: Profile, memory: bool) -> Iterator[_Clue]:
    before, after = uses(base), uses(head)
    for name in sorted(before.keys() | after.keys()):
        old, new = before[name], after[name]
        grown = new.allocated - old.allocated
        weight = abs(grown if memory else new.seconds - old.seconds)
        extra = f", {'+' if grown > 0 else '−'}{units.size(abs(grown))}" if grown else ""
        if old.calls != new.calls:
            line = f"{name}: {old.calls:,} → {units.count(new.calls, 'call')}{extra}"
            if new.calls >= max(_LOOP_CALLS, 4 * old.calls) and _looped(base, head):
                line += f"; a Python loop in {_busiest(base, head)}"
                weight *= 100
            yield weight, line
        elif old.shapes != new.shapes:
            shapes = [max(a - b, key=lambda s: (a - b)[s]) for a, b in _both_ways(old, new)]
            yield weight, f"{name}: shapes {shapes[0]} → {shapes[1]}{extra}"
        elif grown:
            yield weight, f"{name}: the same calls{extra}"


def _both_ways(old: Use, new: Use) -> list[tuple[collections.Counter[str], ...]]:
    return [(old.shapes, new.shapes), (new.shapes, old.shapes)]


def _looped(base: Profile, head: Profile) -> bool:
    """Whether operators have multiplied, and not just grown by a few in a loop that was there."""
    before, after = (sum(operator.calls for operator in p.operators) for p in (base, head))
    return after >= 3 * before and bool(head.functions)


def _busiest(base: Profile, head: Profile) -> str:
    written = [pair for pair in functions(base, head) if pair[1].file]
    return place(max(written, key=lambda pair: pair[1].seconds - pair[0].seconds)[1])


def place(function: Function) -> str:
    return f"{function.name} ({function.file})" if function.file else function.name


def _python(base: Profile, head: Profile, operators_differ: bool, memory: bool) -> Iterator[_Clue]:
    pairs = functions(base, head)
    before, after = (sum(function.calls for function in p.functions) for p in (base, head))
    total = sum(function.seconds for function in base.functions)
    if operators_differ:
        # Their own time is the operators', which have their own lines.
        pairs = [pair for pair in pairs if pair[0].file or "torch" not in pair[0].name]
    scale = _PROFILER_INFLATION * (10 if operators_differ else 1)

    recounted = [pair for pair in pairs if pair[0].calls != pair[1].calls]
    callers = []
    if abs(after - before) >= max(1, 0.01 * before) and recounted:
        old, new = max(
            recounted, key=lambda p: (p[1].file.endswith(".py"), abs(p[1].calls - p[0].calls))
        )
        line = f"Python calls: {before:,} → {after:,}"
        # The change starts in a function that is called as often as before, but calls more.
        callers = [(a, b) for a, b in pairs if a.calls == b.calls and a.callees != b.callees]
        if callers:
            line += f", from {max(callers, key=lambda p: abs(p[1].callees - p[0].callees))[1].name}"
        seconds = abs(sum(b.seconds - a.seconds for a, b in recounted + callers))
        yield seconds / scale, f"{line}; {place(new)}: {old.calls:,} → {new.calls:,}"

    if memory:
        return
    # The profiles ran at different moments, so take out the machine's drift between them.
    steady = sorted(b.seconds / a.seconds for a, b in pairs if a.calls == b.calls and a.seconds)
    drift = steady[len(steady) // 2] if len(steady) >= 8 else 1.0
    for old, new in pairs:
        change = new.seconds / drift - old.seconds
        clear = abs(change) > max(0.03 * total, 0.5 * min(old.seconds, new.seconds / drift))
        if clear and old.calls == new.calls and (old, new) not in callers:
            times = f"{units.seconds(old.seconds, 2)} → {units.seconds(new.seconds, 2)}"
            where = "Python time in" if new.file else "time in"
            yield abs(change) / scale, f"{where} {place(new)}: {times}"
