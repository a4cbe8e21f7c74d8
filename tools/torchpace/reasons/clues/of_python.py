"""Differences in Python's calls, and in its functions' own times."""

import collections
from collections.abc import Iterator

from torchpace.basics import units
from torchpace.reasons.clues import phrases
from torchpace.reasons.clues.phrases import Clue
from torchpace.records.profiles import Function, Profile

# cProfile roughly triples the time of small functions, where torch's profiler adds little.
_PROFILER_INFLATION = 3


def functions(base: Profile, head: Profile) -> list[tuple[Function, Function]]:
    """Each function before and after; one that a side never calls has no calls there."""
    sides = [{(f.name, f.file): f for f in side.functions} for side in (base, head)]
    pairs = []
    for name, file in sorted(sides[0].keys() | sides[1].keys()):
        absent = Function(name=name, file=file, calls=0, seconds=0, callees=0)
        pairs.append((sides[0].get((name, file), absent), sides[1].get((name, file), absent)))
    return pairs


def place(function: Function) -> str:
    return f"{function.name} ({function.file})" if function.file else function.name


def clues(base: Profile, head: Profile, operators_differ: bool, timed: bool) -> Iterator[Clue]:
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
) -> Iterator[Clue]:
    # The profiles ran at different moments, so take out the machine's drift between them.
    steady = sorted(b.seconds / a.seconds for a, b in pairs if a.calls == b.calls and a.seconds)
    drift = steady[len(steady) // 2] if len(steady) >= 8 else 1.0
    for old, new in pairs:
        change = new.seconds / drift - old.seconds
        # cProfile counts `a @ b` as the function's own time, and the operator has its own line.
        if abs(in_operators.get((new.name, new.file), 0)) > phrases.SHARE * abs(change):
            continue
        clear = abs(change) > max(0.03 * total, 0.5 * min(old.seconds, new.seconds / drift))
        if clear and old.calls == new.calls:
            times = f"{units.seconds(old.seconds, 2)} → {units.seconds(new.seconds, 2)}"
            where = "Python time in" if new.file else "time in"
            yield abs(change), f"{where} {place(new)}: {times}"
