"""Differences in the operators' calls, shapes and bytes, and in the waits for a GPU."""

import collections
import dataclasses
from collections.abc import Callable, Container, Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import growth, module_tree
from torchpace.reasons.clues import phrases
from torchpace.reasons.clues.phrases import Clue
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Operator, Placed, Profile

_LOOP_CALLS = 16


@dataclasses.dataclass
class Use:
    """All of a call's uses of one operator."""

    calls: int = 0
    seconds: float = 0.0
    allocated: int = 0
    shapes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rows: list[Operator] = dataclasses.field(default_factory=list)

    def placed(self, amount: Callable[[Operator], int]) -> list[Placed]:
        return [row.placed(amount(row)) for row in self.rows if amount(row)]


def uses(profile: Profile) -> collections.defaultdict[str, Use]:
    found: collections.defaultdict[str, Use] = collections.defaultdict(Use)
    for operator in profile.operators:
        use = found[operator.title]
        use.calls += operator.calls
        use.seconds += operator.seconds
        use.allocated += operator.allocated
        use.shapes[operator.shapes] += operator.calls
        use.rows.append(operator)
    return found


def synchronisations(base: Profile, head: Profile) -> Iterator[str]:
    old, new = base.synchronisations, head.synchronisations
    before, after = (sum(one.amount for one in side) for side in (old, new))
    where = module_tree.grown(old, head, new) * (after > before)
    where += growth.where(base, old, head, new, after > before)
    yield from phrases.count("host synchronisations", before, after, where)


def clues(base: Profile, head: Profile, edited: Sequence[Edit], memory: bool) -> Iterator[Clue]:
    def where(old: list[Placed], new: list[Placed], more: bool) -> str:
        inside = module_tree.grown(old, head, new) if more else module_tree.grown(new, base, old)
        return inside + growth.where(base, old, head, new, more, edited=edited)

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
            line += where(*calls, new.calls > old.calls)
            if not memory:
                weight = _changed_seconds(base, old, head, new) or weight
            if new.calls >= max(_LOOP_CALLS, 4 * old.calls) and _looped(base, head):
                line += _loop(head, new)
                weight *= 1 if memory else 100
            yield weight, line
        elif old.shapes != new.shapes:
            was, now = (max(a - b, key=(a - b).__getitem__) for a, b in _both_ways(old, new))
            more = new.shapes - old.shapes
            at = where(_on(old, more), _on(new, more), True)
            yield weight, f"{name}: shapes {was} → {now}{extra}{at}"
        elif grown:
            at = where(old.placed(_bytes), new.placed(_bytes), grown > 0)
            yield weight, f"{name}: the same calls{extra}{at}"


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


def _on(use: Use, shapes: Container[str]) -> list[Placed]:
    return use.placed(lambda operator: operator.calls * (operator.shapes in shapes))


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
