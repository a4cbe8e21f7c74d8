"""Operators that autograd records on only one side, as when a `no_grad` is lost."""

from collections.abc import Iterable, Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import edits, module_tree
from torchpace.reasons.clues import phrases
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Operator, Profile


def lines(base: Profile, head: Profile, edited: Sequence[Edit]) -> Iterator[str]:
    peak = phrases.peak_memory(base, head)
    for side, other, state in ((head, base, "now on"), (base, head, "now off")):
        recorded = _recorded_only_on(side, other)
        count = _calls(recorded)
        if not count or not (peak or count >= phrases.SHARE * _calls(side.operators)):
            continue
        inside = module_tree.inside(side, (row.module for row in recorded if row.module))
        line = f"autograd is {state} for {units.count(count, 'operator')}{inside}"
        if _backward_calls(side) <= _backward_calls(other):
            line += ", which no backward pass uses"
        stack = _first_stack(head, _owner(recorded[0]))
        yield "; ".join([line, *peak]) + edits.where(edited, head, stack)


def _owner(operator: Operator) -> str:
    """What the sides are matched by: the operator's module or, outside modules, its name."""
    return operator.module or operator.name


def _recorded_only_on(side: Profile, other: Profile) -> list[Operator]:
    """This side's recorded operators whose owner runs on the other side and records nothing."""
    unrecorded = {_owner(operator) for operator in other.operators}
    unrecorded -= {_owner(operator) for operator in other.operators if operator.recorded}
    return [row for row in side.operators if row.recorded and _owner(row) in unrecorded]


def _first_stack(profile: Profile, owner: str) -> list[int]:
    return next((operator.stack for operator in profile.operators if _owner(operator) == owner), [])


def _calls(operators: Iterable[Operator]) -> int:
    return sum(operator.calls for operator in operators)


def _backward_calls(profile: Profile) -> int:
    return _calls(operator for operator in profile.operators if operator.backward)
