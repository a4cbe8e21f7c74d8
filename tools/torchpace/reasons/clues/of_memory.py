"""Differences in memory: resident, in tensors at the peak, and kept after the call."""

import collections
import itertools
from collections.abc import Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import edits, growth, module_tree
from torchpace.reasons.clues import of_compiler, of_dtypes, of_model, of_operators, phrases
from torchpace.reasons.clues.phrases import Clue
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Held, Profile

# A list that gains a number is not worth a line.
_LEAST_KEPT = 1024


def resident(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """Splits the change among setup, the call's tensors, and whatever else the call holds."""
    old, new = base.resident, head.resident
    if not (old and new and abs(new.after - old.after) > 0.01 * old.after):
        return []
    whole, setup, peak = new.after - old.after, new.before - old.before, _peak(base, head)
    # With no tensors to name, only the lines that raised the resident memory have a place.
    rest = (
        whole
        - setup
        - (peak if _allocating(base, head, edited) or _held(base, head, edited) else 0)
    )
    before = " → ".join(units.size(side.before) for side in (old, new))
    added = " → ".join(units.size(max(0, side.after - side.before)) for side in (old, new))
    where = growth.where(base, old.raised, head, new.raised, whole > 0, phrases.SHARE * abs(rest))
    parts = [
        (
            setup / whole,
            [
                *of_model.weights(base, head, edited),
                f"memory before the call, from imports and setup: {before}",
            ],
        ),
        (peak / whole, tensors(base, head, edited)),
        (
            rest / whole,
            [f"resident memory added by the call: {added}{where}", *of_compiler.lines(base, head)],
        ),
    ]
    named = [found for share, found in sorted(parts, reverse=True) if share >= phrases.SHARE]
    # Each part's best line comes before any part's second.
    ranks = itertools.zip_longest(*named)
    return list(dict.fromkeys(line for rank in ranks for line in rank if line))


def _peak(base: Profile, head: Profile) -> int:
    return (head.peak_bytes or 0) - (base.peak_bytes or 0)


def _allocating(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """The operators whose bytes moved the way that the peak did, and by enough to matter."""
    peak = _peak(base, head)
    clues = of_operators.clues(base, head, edited, memory=True)
    return phrases.ranked(
        (abs(size), line) for size, line in clues if not peak or size / peak >= 0.05
    )


def result(base: Profile, head: Profile) -> Iterator[Clue]:
    for kind in base.result.keys() | head.result.keys():
        before, after = base.result.get(kind, 0), head.result.get(kind, 0)
        for line in phrases.sizes(f"{kind} objects in the result", before, after):
            yield abs(after - before), line


def tensors(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    peak, allocating = _peaks(base, head), _allocating(base, head, edited)
    if not (peak or allocating):
        return []
    if not allocating:
        peak = _held(base, head, edited) or [line + _reached(base, head) for line in peak]
    found = [*of_compiler.lines(base, head), *of_model.lines(base, head, edited)]
    found += [*of_dtypes.lines(base, head, edited), *allocating]
    if not (peak and any(peak[0] in line for line in found)):
        found[2:2] = peak or phrases.sizes("allocated", base.allocated, head.allocated)
    return found


def lifetimes(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """The same tensors, held for longer or less long."""
    if _allocating(base, head, edited):
        return []
    return kept(base, head, edited) or _held(base, head, edited)


def kept(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    before, after = (sum(one.amount for one in side.kept) for side in (base, head))
    if after - before < max(_LEAST_KEPT, before / 2):
        return []
    what = f"tensors kept after the call: {units.size(before)} → {units.size(after)}"
    return [f"{what}, the {_makers(base.kept, head, head.kept, edited)}"]


def _peaks(base: Profile, head: Profile) -> list[str]:
    return phrases.sizes("peak tensor memory", base.peak_bytes or 0, head.peak_bytes or 0)


def _held(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    if _peak(base, head) < _LEAST_KEPT:
        return []
    makers = _makers(base.at_peak, head, head.at_peak, edited)
    return [f"{line}, holding more {makers}" for line in _peaks(base, head) if makers]


def _makers(
    before: Sequence[Held], head: Profile, after: Sequence[Held], edited: Sequence[Edit]
) -> str:
    """The operator whose results have grown most among these."""
    grown: collections.Counter[str] = collections.Counter()
    for sign, rows in ((-1, before), (1, after)):
        for row in rows:
            grown[row.operator] += sign * row.amount
    if not +grown:
        return ""
    ((name, _),) = grown.most_common(1)
    old, new = ([row for row in rows if row.operator == name] for rows in (before, after))
    where = edits.where(edited, head, max(new, key=lambda row: row.amount).stack)
    return f"results of {name or 'no operator'}{module_tree.grown(old, head, new)}{where}"


def _reached(base: Profile, head: Profile) -> str:
    larger, side = (head, "") if _peak(base, head) > 0 else (base, " on the base")
    stack = larger.peak_at.stack if larger.peak_at else []
    return f", reached{side} at {larger.places[stack[0]]}" if stack else ""
