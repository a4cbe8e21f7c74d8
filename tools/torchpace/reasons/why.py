"""Names what differs between two profiles of a case, the likeliest cause first."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from torchpace.basics import units
from torchpace.cases import Case
from torchpace.reasons import growth
from torchpace.records import Build
from torchpace.records.profiles import Function, Operator, Placed, Profile, Quantity

_SAME_BREAKS = "the call itself breaks at the same lines; look at what `setup` compiles"
# Installed by asv, and not used by the benchmarks.
_TOOLING = {"pip", "wheel", "setuptools", "build", "hatchling"}
_LOOP_CALLS = 16
# cProfile roughly triples the time of small functions, where torch's profiler adds little.
_PROFILER_INFLATION = 3

# A part of a change in memory is named if it is at least this share of the whole.
_SHARE = 0.25
_TIME_UNIT = re.compile(r"sec|(^|/|per )[mµun]?s$", re.IGNORECASE)

# How many seconds or bytes a difference accounts for, and the line that names it.
_Clue = tuple[float, str]


@dataclasses.dataclass
class Use:
    """All of a call's uses of one operator."""

    calls: int = 0
    seconds: float = 0.0
    allocated: int = 0
    shapes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rows: list[Operator] = dataclasses.field(default_factory=list)

    def placed(self, amount: Callable[[Operator], int]) -> list[Placed]:
        return [Placed(stack=row.stack, amount=amount(row)) for row in self.rows if amount(row)]


def uses(profile: Profile) -> collections.defaultdict[str, Use]:
    found: collections.defaultdict[str, Use] = collections.defaultdict(Use)
    for operator in profile.operators:
        use = found[operator.name]
        use.calls += operator.calls
        use.seconds += operator.seconds
        use.allocated += operator.allocated
        use.shapes[operator.shapes] += operator.calls
        use.rows.append(operator)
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


def quantity(case: Case) -> Quantity:
    if case.metric in ("memory", "peakmem"):
        return "result" if case.metric == "memory" else "resident"
    if case.unit == "bytes":
        return "tensors" if "counter_of" in case.benchmark else "bytes"
    if case.unit == "breaks":
        return "breaks"
    return "time" if case.metric == "time" or _TIME_UNIT.search(case.unit) else "other"


def lines(base: Profile, head: Profile, changed_packages: list[str], of: Quantity) -> list[str]:
    """Every line, in order. Only what can move the quantity is named."""
    found = package_line(changed_packages)
    if of == "result":
        return found + _ranked(_result(base, head))
    if of == "breaks":
        return found + list(_compiler(base, head)) or [_SAME_BREAKS]
    if of == "tensors":
        return found + _tensors(base, head)
    if of in ("resident", "bytes"):
        # A `track_` value may count tensors that are too few to move the resident memory.
        held = _resident(base, head) or (_tensors(base, head) if of == "bytes" else [])
        return found + held
    operators = list(_operators(base, head, memory=False))
    python = list(_python(base, head, bool(operators), timed=of == "time"))
    found += [*_compiler(base, head), *_dtypes(base, head), *_synchronisations(base, head)]
    found += _ranked(operators + python)
    # The total is among the first three, unless that would push out a line with a place.
    at = 2 if {line for _, line in python}.issuperset(found[2:3]) else 3
    found[at:at] = _sizes("allocated", base.allocated, head.allocated)
    return found


def package_line(changed_packages: list[str]) -> list[str]:
    return [f"packages: {', '.join(changed_packages[:3])}"] if changed_packages else []


def _ranked(clues: Iterable[_Clue]) -> list[str]:
    return [line for _, line in sorted(clues, reverse=True)]


def _resident(base: Profile, head: Profile) -> list[str]:
    """Splits the change among setup, the call's tensors, and whatever else the call holds."""
    old, new = base.resident, head.resident
    if not (old and new and abs(new.after - old.after) > 0.01 * old.after):
        return []
    whole, setup, tensors = new.after - old.after, new.before - old.before, _peak(base, head)
    # With no operator to name, the same tensors are held for longer, and only this has a place.
    rest = whole - setup - (tensors if _allocating(base, head) else 0)
    before = " → ".join(units.size(side.before) for side in (old, new))
    added = " → ".join(units.size(max(0, side.after - side.before)) for side in (old, new))
    where = growth.where(base, old.raised, head, new.raised, whole > 0, _SHARE * abs(rest))
    parts = [
        (setup / whole, [f"memory before the call, from imports and setup: {before}"]),
        (tensors / whole, _tensors(base, head)),
        (
            rest / whole,
            [f"resident memory added by the call: {added}{where}", *_compiler(base, head)],
        ),
    ]
    named = [found for share, found in sorted(parts, reverse=True) if share >= _SHARE]
    # Each part's best line comes before any part's second.
    ranks = itertools.zip_longest(*named)
    return list(dict.fromkeys(line for rank in ranks for line in rank if line))


def _peak(base: Profile, head: Profile) -> int:
    return (head.peak_bytes or 0) - (base.peak_bytes or 0)


def _allocating(base: Profile, head: Profile) -> list[str]:
    """The operators whose bytes moved the way that the peak did, and by enough to matter."""
    peak = _peak(base, head)
    clues = _operators(base, head, memory=True)
    return _ranked((abs(size), line) for size, line in clues if not peak or size / peak >= 0.05)


def _tensors(base: Profile, head: Profile) -> list[str]:
    peak = _sizes("peak tensor memory", base.peak_bytes or 0, head.peak_bytes or 0)
    operators = _allocating(base, head)
    if not (peak or operators):
        return []
    larger = head if _peak(base, head) > 0 else base
    if peak and not operators and larger.peak_at and larger.peak_at.stack:
        # The same tensors are held for longer, or less long.
        side = "" if larger is head else " on the base"
        peak = [f"{peak[0]}, reached{side} at {larger.places[larger.peak_at.stack[0]]}"]
    found = [*_compiler(base, head), *_dtypes(base, head), *operators]
    found[2:2] = peak or _sizes("allocated", base.allocated, head.allocated)
    return found


def _result(base: Profile, head: Profile) -> Iterator[_Clue]:
    for kind in base.result.keys() | head.result.keys():
        before, after = base.result.get(kind, 0), head.result.get(kind, 0)
        for line in _sizes(f"{kind} objects in the result", before, after):
            yield abs(after - before), line


def _sizes(what: str, before: int, after: int, floor: float = 0.02) -> list[str]:
    changed = abs(after - before) > floor * before
    return [f"{what}: {units.size(before)} → {units.size(after)}"] if changed else []


def _count(what: str, before: int, after: int, detail: str = "") -> Iterator[str]:
    if before != after:
        yield f"{what}: {before:,} → {after:,}{detail}"


def _compiler(base: Profile, head: Profile) -> Iterator[str]:
    before, after = base.graph_breaks, head.graph_breaks
    where = growth.where(base, before, head, after, len(after) >= len(before))
    if where or len(before) != len(after):
        new = [growth.order for growth in growth.grown(base, before, head, after)]
        reasons = "; ".join(dict.fromkeys(filter(None, (after[n].reason for n in new))))
        detail = f" ({reasons[:120]})" if reasons else ""
        yield f"graph breaks: {len(before)} → {len(after)}{where}{detail}"
    yield from _count("recompiles after warming up", base.recompiles, head.recompiles)
    kernels = ", ".join(sorted(set(base.fallbacks) ^ set(head.fallbacks)))
    if kernels:
        yield f"fallbacks to ATen: {len(base.fallbacks)} → {len(head.fallbacks)} ({kernels})"
    if len(before) == len(after):
        yield from _count("compiled regions run", base.compiled_regions, head.compiled_regions)


def _synchronisations(base: Profile, head: Profile) -> Iterator[str]:
    old, new = base.synchronisations, head.synchronisations
    before, after = (sum(one.amount for one in side) for side in (old, new))
    where = growth.where(base, old, head, new, after > before)
    yield from _count("host synchronisations", before, after, where)


def _dtypes(base: Profile, head: Profile) -> Iterator[str]:
    def floats(profile: Profile) -> dict[str, set[str]]:
        found: dict[str, set[str]] = collections.defaultdict(set)
        for operator in profile.operators:
            found[operator.name].update(operator.takes)
        return found

    before, after, weight = floats(base), floats(head), uses(head)
    moved = [name for name in after if after[name] and before[name] not in (set(), after[name])]
    if not moved:
        return
    name = max(moved, key=lambda name: weight[name].seconds)
    more = f" (and {units.count(len(moved) - 1, 'more operator')})" if len(moved) > 1 else ""
    # The cast is the first line to touch the new type, and seldom the one that pays for it.
    gained = after[name] - before[name]
    old, new = (
        [Placed(stack=one.stack) for one in side.operators if gained.intersection(one.touches)]
        for side in (base, head)
    )
    first = min(growth.grown(base, old, head, new), key=lambda one: one.order, default=None)
    where = f", first at {first}" if first else ""
    yield f"{name}: dtype {_listed(before[name])} → {_listed(after[name])}{more}{where}"


def _listed(names: Iterable[str]) -> str:
    return " and ".join(sorted(names))


def _operators(base: Profile, head: Profile, memory: bool) -> Iterator[_Clue]:
    before, after = uses(base), uses(head)
    for name in sorted(before.keys() | after.keys()):
        old, new = before[name], after[name]
        grown = new.allocated - old.allocated
        if memory and not grown:
            continue
        weight = grown if memory else abs(new.seconds - old.seconds)
        extra = f", {'+' if grown > 0 else '−'}{units.size(abs(grown))}" if grown else ""
        if old.calls != new.calls:
            calls = old.placed(_calls), new.placed(_calls)
            line = f"{name}: {old.calls:,} → {units.count(new.calls, 'call')}{extra}"
            line += growth.where(base, calls[0], head, calls[1], new.calls > old.calls)
            if not memory:
                weight = _changed_seconds(base, old, head, new) or weight
            if new.calls >= max(_LOOP_CALLS, 4 * old.calls) and _looped(base, head):
                line += _loop(head, new)
                weight *= 1 if memory else 100
            yield weight, line
        elif old.shapes != new.shapes:
            was, now = (max(a - b, key=(a - b).__getitem__) for a, b in _both_ways(old, new))
            where = growth.where(base, _on(old, now), head, _on(new, now), True)
            yield weight, f"{name}: shapes {was} → {now}{extra}{where}"
        elif grown:
            where = growth.where(base, old.placed(_bytes), head, new.placed(_bytes), grown > 0)
            yield weight, f"{name}: the same calls{extra}{where}"


def _changed_seconds(base: Profile, old: Use, head: Profile, new: Use) -> float:
    """The time of the calls that came or went, without the noise in those that stayed."""
    if new.calls < old.calls:
        return _changed_seconds(head, new, base, old)
    grown = growth.grown(base, old.placed(_calls), head, new.placed(_calls))
    return sum(
        one.amount * new.rows[one.order].seconds / new.rows[one.order].calls for one in grown
    )


def _calls(operator: Operator) -> int:
    return operator.calls


def _bytes(operator: Operator) -> int:
    return operator.allocated


def _on(use: Use, shapes: str) -> list[Placed]:
    return use.placed(lambda operator: operator.calls * (operator.shapes == shapes))


def _both_ways(old: Use, new: Use) -> list[tuple[collections.Counter[str], ...]]:
    return [(old.shapes, new.shapes), (new.shapes, old.shapes)]


def _looped(base: Profile, head: Profile) -> bool:
    """Whether operators have multiplied, and not just grown by a few in a loop that was there."""
    before, after = (sum(operator.calls for operator in p.operators) for p in (base, head))
    return after >= 3 * before


def _loop(head: Profile, use: Use) -> str:
    """The loop is in the innermost function that is called far less often than the operator."""
    stacks: collections.Counter[tuple[int, ...]] = collections.Counter()
    for row in use.rows:
        stacks[tuple(row.stack)] += row.calls
    ((stack, count),) = stacks.most_common(1)
    calls = {(function.name, function.file): function.calls for function in head.functions}
    for line in (head.places[number] for number in stack):
        if count >= 4 * calls.get((line.function, line.path), count):
            return f"; a Python loop in {line.function}"
    return ""


def place(function: Function) -> str:
    return f"{function.name} ({function.file})" if function.file else function.name


def _python(base: Profile, head: Profile, operators_differ: bool, timed: bool) -> Iterator[_Clue]:
    if not (base.functions and head.functions):
        return
    pairs = functions(base, head)
    before, after = (sum(function.calls for function in p.functions) for p in (base, head))
    total = max(sum(function.seconds for function in p.functions) for p in (base, head))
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

    if timed:
        rest = [pair for pair in pairs if pair not in callers]
        elsewhere = _in_operators(base, head) if operators_differ else {}
        yield from ((size / scale, line) for size, line in _own_times(rest, total, elsewhere))


def _in_operators(base: Profile, head: Profile) -> dict[tuple[str, str], float]:
    """How much longer each function's operators take."""
    found: dict[tuple[str, str], float] = collections.defaultdict(float)
    for sign, side in ((-1, base), (1, head)):
        for operator in side.operators:
            for line in (side.places[number] for number in operator.stack[:1]):
                found[line.function, line.path] += sign * operator.seconds
    return found


def _own_times(
    pairs: list[tuple[Function, Function]], total: float, in_operators: dict[tuple[str, str], float]
) -> Iterator[_Clue]:
    # The profiles ran at different moments, so take out the machine's drift between them.
    steady = sorted(b.seconds / a.seconds for a, b in pairs if a.calls == b.calls and a.seconds)
    drift = steady[len(steady) // 2] if len(steady) >= 8 else 1.0
    for old, new in pairs:
        change = new.seconds / drift - old.seconds
        # cProfile counts `a @ b` as the function's own time, and the operator has its own line.
        if abs(in_operators.get((new.name, new.file), 0)) > _SHARE * abs(change):
            continue
        clear = abs(change) > max(0.03 * total, 0.5 * min(old.seconds, new.seconds / drift))
        if clear and old.calls == new.calls:
            times = f"{units.seconds(old.seconds, 2)} → {units.seconds(new.seconds, 2)}"
            where = "Python time in" if new.file else "time in"
            yield abs(change), f"{where} {place(new)}: {times}"
