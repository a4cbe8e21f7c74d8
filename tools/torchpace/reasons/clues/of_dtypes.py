"""Operators that work in another floating-point type than they did."""

import collections
from collections.abc import Iterable, Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import edits, growth, module_tree
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Operator, Profile

# They take whichever type they are to change.
_CASTS = {"aten::to", "aten::_to_copy", "aten::type_as", "aten::copy_"}


def lines(base: Profile, head: Profile, edited: Sequence[Edit]) -> Iterator[str]:
    before, after = _floats(base), _floats(head)
    moved = {key for key in after if after[key] and before[key] not in (set(), after[key])}
    rows = [one for one in head.operators if _key(one) in moved]
    if not rows:
        return
    seconds: dict[str, float] = collections.defaultdict(float)
    for one in rows:
        seconds[one.title] += one.seconds
    name = max(seconds, key=seconds.__getitem__)
    was, now = (
        {dtype for key in moved if key[0] == name for dtype in side[key]}
        for side in (before, after)
    )
    others = len({one.name for one in rows}) - 1
    more = f" (and {units.count(others, 'more operator')})" if others else ""
    inside = module_tree.inside(head, (one.module for one in rows))
    where = _cast(base, head, now - was, edited)
    yield f"{name}: dtype {_listed(was)} → {_listed(now)}{more}{inside}{where}"


def _key(operator: Operator) -> tuple[str, str]:
    return operator.title, operator.module


def _floats(profile: Profile) -> dict[tuple[str, str], set[str]]:
    found: dict[tuple[str, str], set[str]] = collections.defaultdict(set)
    for operator in (one for one in profile.operators if one.name not in _CASTS):
        found[_key(operator)].update(operator.takes)
    return found


def _cast(base: Profile, head: Profile, gained: set[str], edited: Sequence[Edit]) -> str:
    """The cast is the first line to touch the new type more, and seldom the one that pays."""
    old, new = (
        [one.placed(one.calls) for one in side.operators if gained.intersection(one.touches)]
        for side in (base, head)
    )
    first = min(growth.grown(base, old, head, new), key=lambda one: one.order, default=None)
    if not first:
        return edits.where(edited, head, [])
    return first.after(edited, head) or f", first at {first}"


def _listed(names: Iterable[str]) -> str:
    return " and ".join(sorted(names))
