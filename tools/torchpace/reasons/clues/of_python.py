"""Differences in Python's calls, and in its functions' own times."""

import collections
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.reasons.clues import phrases
from torchpace.reasons.clues.phrases import Clue
from torchpace.records.profiles import Function, Profile

# cProfile roughly triples the time of small functions, where torch's profiler adds little.
_PROFILER_INFLATION = 3
# Where operators differ too, they are the likelier cause, so Python's clues weigh less.
_DISCOUNT_BESIDE_OPERATORS = 10
_LEAST_CHANGE_IN_CALLS = 0.01
_FEWEST_FUNCTIONS_FOR_DRIFT = 8


class FunctionPair(NamedTuple):
    """One function on both sides. A side that never calls it has 0 calls."""

    old: Function
    new: Function

    @property
    def added_calls(self) -> int:
        return self.new.calls - self.old.calls

    @property
    def added_callees(self) -> int:
        return self.new.callees - self.old.callees

    @property
    def added_seconds(self) -> float:
        return self.new.seconds - self.old.seconds


def functions(base: Profile, head: Profile) -> list[FunctionPair]:
    before, after = (
        {(function.name, function.file): function for function in side.functions}
        for side in (base, head)
    )
    pairs = []
    for name, file in sorted(before.keys() | after.keys()):
        absent = Function(name=name, file=file, calls=0, seconds=0, callees=0)
        pairs.append(
            FunctionPair(before.get((name, file), absent), after.get((name, file), absent))
        )
    return pairs


def place(function: Function) -> str:
    return f"{function.name} ({function.file})" if function.file else function.name


def total_calls(profile: Profile) -> int:
    return sum(function.calls for function in profile.functions)


def _total_seconds(profile: Profile) -> float:
    return sum(function.seconds for function in profile.functions)


def clues(base: Profile, head: Profile, operators_differ: bool, timed: bool) -> Iterator[Clue]:
    """A change in the number of calls and, if the case is `timed`, in functions' own times."""
    if not (base.functions and head.functions):
        return
    pairs, discount = functions(base, head), _PROFILER_INFLATION
    if operators_differ:
        # The time of torch's built-in functions is the operators', which have their own lines.
        pairs = [pair for pair in pairs if pair.old.file or "torch" not in pair.old.name]
        discount *= _DISCOUNT_BESIDE_OPERATORS

    if clue := _call_count(total_calls(base), total_calls(head), pairs):
        yield Clue(clue.weight / discount, clue.line)
        # That clue accounts for their time.
        pairs = [pair for pair in pairs if not _starts_the_change(pair)]
    if timed:
        total = max(_total_seconds(base), _total_seconds(head))
        in_operators = _added_operator_seconds(base, head) if operators_differ else {}
        for clue in _own_times(pairs, total, in_operators):
            yield Clue(clue.weight / discount, clue.line)


def _starts_the_change(pair: FunctionPair) -> bool:
    """Whether it is called as often as before, but itself makes another number of calls."""
    return pair.added_calls == 0 and pair.added_callees != 0


def _call_count(before: int, after: int, pairs: Sequence[FunctionPair]) -> Clue | None:
    recounted = [pair for pair in pairs if pair.added_calls]
    if not recounted or abs(after - before) < max(1, _LEAST_CHANGE_IN_CALLS * before):
        return None
    callers = [pair for pair in pairs if _starts_the_change(pair)]
    old, new = max(
        recounted, key=lambda pair: (pair.new.file.endswith(".py"), abs(pair.added_calls))
    )
    seconds = abs(sum(pair.added_seconds for pair in recounted + callers))
    most = f"{old.calls:,} → {new.calls:,}"
    # A loop in Python may take the place of a library's many quick calls.
    if new.calls > old.calls and after < before:
        return Clue(seconds, f"Python calls of {place(new)}: {most}, though fewer in all")
    line = f"Python calls: {before:,} → {after:,}"
    if callers:
        caller = max(callers, key=lambda pair: abs(pair.added_callees))
        line += f", from {caller.new.name}"
    return Clue(seconds, f"{line}; {place(new)}: {most}")


def _added_operator_seconds(base: Profile, head: Profile) -> dict[tuple[str, str], float]:
    """How much longer each function's operators take, by its name and file."""
    seconds: dict[tuple[str, str], float] = collections.defaultdict(float)
    for sign, side in ((-1, base), (1, head)):
        for operator in side.operators:
            if operator.stack:
                line = side.places[operator.stack[0]]
                seconds[line.function, line.path] += sign * operator.seconds
    return seconds


def _own_times(
    pairs: Sequence[FunctionPair], total: float, in_operators: Mapping[tuple[str, str], float]
) -> Iterator[Clue]:
    """The functions that are called as often as before, and clearly take another time."""
    pairs = [pair for pair in pairs if not pair.added_calls]
    drift = _drift(pairs)
    for old, new in pairs:
        new_seconds = new.seconds / drift
        change = abs(new_seconds - old.seconds)
        # cProfile counts `a @ b` as the function's own time, and the operator has its own line.
        if abs(in_operators.get((new.name, new.file), 0)) > phrases.SHARE * change:
            continue
        if change > max(0.03 * total, 0.5 * min(old.seconds, new_seconds)):
            times = f"{units.seconds(old.seconds, 2)} → {units.seconds(new.seconds, 2)}"
            what = "Python time in" if new.file else "time in"
            yield Clue(change, f"{what} {place(new)}: {times}")


def _drift(pairs: Sequence[FunctionPair]) -> float:
    """How much slower the machine was for the head's profile, which ran at another moment."""
    ratios = [new.seconds / old.seconds for old, new in pairs if old.seconds]
    return statistics.median_high(ratios) if len(ratios) >= _FEWEST_FUNCTIONS_FOR_DRIFT else 1.0
