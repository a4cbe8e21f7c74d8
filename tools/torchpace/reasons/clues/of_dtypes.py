"""Operators that work in another floating-point type than they did."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from torchpace.basics import units
from torchpace.reasons import edits, growth, module_tree
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Operator, Profile

# A cast takes whatever type it is given, so a change in its input says nothing.
_CASTS = {"aten::to", "aten::_to_copy", "aten::type_as", "aten::copy_"}


class _Key(NamedTuple):
    title: str
    module: str


def lines(base: Profile, head: Profile, edited: Sequence[Edit]) -> Iterator[str]:
    """One line, for the slowest operator whose dtype has changed."""
    before, after = _dtypes(base), _dtypes(head)
    changed = {key for key in after if before[key] and after[key] and before[key] != after[key]}
    operators = [operator for operator in head.operators if _key(operator) in changed]
    if not operators:
        return
    title = _slowest(operators)
    keys = [key for key in changed if key.title == title]
    old_dtypes, new_dtypes = (_union(side, keys) for side in (before, after))
    others = len({operator.name for operator in operators}) - 1
    more = f" (and {units.count(others, 'more operator')})" if others else ""
    inside = module_tree.inside(head, (operator.module for operator in operators))
    where = _where_cast(base, head, new_dtypes - old_dtypes, edited)
    yield f"{title}: dtype {_listed(old_dtypes)} → {_listed(new_dtypes)}{more}{inside}{where}"


def _slowest(operators: Iterable[Operator]) -> str:
    seconds: dict[str, float] = collections.defaultdict(float)
    for operator in operators:
        seconds[operator.title] += operator.seconds
    return max(seconds, key=lambda title: seconds[title])


def _key(operator: Operator) -> _Key:
    return _Key(operator.title, operator.module)


def _dtypes(profile: Profile) -> dict[_Key, set[str]]:
    """The floating-point types that each operator works in, in each module."""
    dtypes: dict[_Key, set[str]] = collections.defaultdict(set)
    for operator in profile.operators:
        if operator.name not in _CASTS:
            dtypes[_key(operator)].update(operator.takes)
    return dtypes


def _union(dtypes: dict[_Key, set[str]], keys: Iterable[_Key]) -> set[str]:
    return {dtype for key in keys for dtype in dtypes[key]}


def _where_cast(base: Profile, head: Profile, new_dtypes: set[str], edited: Sequence[Edit]) -> str:
    """The end of the reason: the first line that uses the new types more than it did.

    That is where the cast is. The operator that it slows down is usually elsewhere.
    """
    old, new = (
        [row.placed(row.calls) for row in side.operators if new_dtypes.intersection(row.touches)]
        for side in (base, head)
    )
    first = min(growth.grown(base, old, head, new), key=lambda line: line.order, default=None)
    if not first:
        return edits.where(edited, head, [])
    return first.after(edited, head) or f", first at {first}"


def _listed(names: Iterable[str]) -> str:
    return " and ".join(sorted(names))
