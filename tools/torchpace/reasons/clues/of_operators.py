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

# An operator may be in a new Python loop if it has this many calls, and they grew by this factor.
_LOOP_CALLS = 16
_LOOP_FACTOR = 4
# A loop's cost is mostly Python's, which the operator's time leaves out. This ranks it first.
_LOOP_WEIGHT = 100


@dataclasses.dataclass
class OperatorTotals:
    """The sums over all of a profile's rows for one operator."""

    calls: int = 0
    seconds: float = 0.0
    allocated: int = 0
    shapes: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    rows: list[Operator] = dataclasses.field(default_factory=list)

    def placed(self, amount: Callable[[Operator], int]) -> list[Placed]:
        return [row.placed(amount(row)) for row in self.rows if amount(row)]


def totals_by_title(profile: Profile) -> collections.defaultdict[str, OperatorTotals]:
    by_title: collections.defaultdict[str, OperatorTotals] = collections.defaultdict(OperatorTotals)
    for operator in profile.operators:
        totals = by_title[operator.title]
        totals.calls += operator.calls
        totals.seconds += operator.seconds
        totals.allocated += operator.allocated
        totals.shapes[operator.shapes] += operator.calls
        totals.rows.append(operator)
    return by_title


def synchronisations(base: Profile, head: Profile) -> Iterator[str]:
    old, new = base.synchronisations, head.synchronisations
    before, after = (sum(row.amount for row in side) for side in (old, new))
    inside = module_tree.grown(old, head, new) if after > before else ""
    where = growth.where(base, old, head, new, more=after > before)
    yield from phrases.count("host synchronisations", before, after, inside + where)


def swap(base: Profile, head: Profile) -> Iterator[str]:
    """Where most of a change in cost is one operator taking another's place in one function."""
    before, after = _costs(base), _costs(head)
    gone, came = (
        [key for key in own if key not in other]
        for own, other in ((before, after), (after, before))
    )
    change = abs(sum(after.values()) - sum(before.values()))
    pairs = [(old, new) for old in gone for new in came if old[0] == new[0]]
    old, new = max(pairs, key=lambda pair: before[pair[0]] + after[pair[1]], default=(None, None))
    if old and new and max(before[old], after[new]) >= phrases.SHARE * change:
        rows = (row for row in head.operators if row.stack and _key(head, row) == new)
        place = head.places[max(rows, key=lambda row: row.cost).stack[0]]
        yield f"{old[1]} became {new[1]} at {place}"


def _key(profile: Profile, row: Operator) -> tuple[str, str]:
    return profile.places[row.stack[0]].function, row.title


def _costs(profile: Profile) -> collections.Counter[tuple[str, str]]:
    """Of the forward operators that do something, by their function and their name."""
    costs: collections.Counter[tuple[str, str]] = collections.Counter()
    for row in profile.operators:
        if row.stack and row.moved and not row.backward:
            costs[_key(profile, row)] += row.cost
    return costs


def clues(base: Profile, head: Profile, edited: Sequence[Edit], memory: bool) -> Iterator[Clue]:
    """One for each operator that differs, weighted by seconds or, with `memory`, by added bytes."""

    def where(old: list[Placed], new: list[Placed], more: bool) -> str:
        inside = module_tree.grown(old, head, new) if more else module_tree.grown(new, base, old)
        return inside + growth.where(base, old, head, new, more, edited=edited)

    before, after = totals_by_title(base), totals_by_title(head)
    for title in sorted(before.keys() | after.keys()):
        old, new = before[title], after[title]
        added_bytes = new.allocated - old.allocated
        if memory and not added_bytes:
            continue
        weight = added_bytes if memory else abs(new.seconds - old.seconds)
        size = _size_change(added_bytes)
        if old.calls != new.calls:
            at = where(old.placed(_calls), new.placed(_calls), more=new.calls > old.calls)
            line = f"{title}: {old.calls:,} → {units.count(new.calls, 'call')}{size}{at}"
            if not memory:
                weight = _changed_seconds(base, old, head, new) or weight
            if _is_in_new_loop(base, old, head, new):
                line += _where_loop_is(head, new)
                if not memory:
                    weight *= _LOOP_WEIGHT
            yield Clue(weight, line)
        elif old.shapes != new.shapes:
            lost, gained = old.shapes - new.shapes, new.shapes - old.shapes
            at = where(_calls_on(old, gained), _calls_on(new, gained), more=True)
            yield Clue(
                weight, f"{title}: shapes {_commonest(lost)} → {_commonest(gained)}{size}{at}"
            )
        elif added_bytes:
            at = where(old.placed(_bytes), new.placed(_bytes), more=added_bytes > 0)
            yield Clue(weight, f"{title}: the same calls{size}{at}")


def _size_change(added_bytes: int) -> str:
    if not added_bytes:
        return ""
    return f", {'+' if added_bytes > 0 else '−'}{units.size(abs(added_bytes))}"


def _changed_seconds(
    base: Profile, old: OperatorTotals, head: Profile, new: OperatorTotals
) -> float:
    """The time of the calls that came or went, without the noise in those that stayed."""
    if new.calls < old.calls:
        return _changed_seconds(head, new, base, old)
    grown = growth.grown(base, old.placed(_calls), head, new.placed(_calls))
    return sum(
        line.amount * new.rows[line.order].seconds / new.rows[line.order].calls for line in grown
    )


def _calls(operator: Operator) -> int:
    return operator.calls


def _bytes(operator: Operator) -> int:
    return operator.allocated


def _calls_on(totals: OperatorTotals, shapes: Container[str]) -> list[Placed]:
    return totals.placed(lambda operator: operator.calls if operator.shapes in shapes else 0)


def _commonest(shapes: collections.Counter[str]) -> str:
    return shapes.most_common(1)[0][0]


def _is_in_new_loop(base: Profile, old: OperatorTotals, head: Profile, new: OperatorTotals) -> bool:
    if new.calls < max(_LOOP_CALLS, _LOOP_FACTOR * old.calls):
        return False
    # Unless the calls of all operators have multiplied, this one was added to an existing loop.
    before, after = (sum(row.calls for row in side.operators) for side in (base, head))
    return after >= 3 * before


def _where_loop_is(head: Profile, totals: OperatorTotals) -> str:
    """The loop is in the innermost function that is called far less often than the operator."""
    stacks: collections.Counter[tuple[int, ...]] = collections.Counter()
    for row in totals.rows:
        stacks[tuple(row.stack)] += row.calls
    ((stack, count),) = stacks.most_common(1)
    calls = {(function.name, function.file): function.calls for function in head.functions}
    for line in (head.places[number] for number in stack):
        if count >= _LOOP_FACTOR * calls.get((line.function, line.path), count):
            return f"; a Python loop in {line.function}"
    return ""
