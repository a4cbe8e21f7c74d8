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

# Fewer bytes, as when a list gains one scalar tensor, are not worth a line.
_LEAST_BYTES = 1024
_LEAST_RESIDENT_CHANGE = 0.01
_LEAST_SHARE_OF_PEAK = 0.05


def resident(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """Splits the change among setup, the call's tensors, and whatever else the call holds."""
    old, new = base.resident, head.resident
    if not (old and new and abs(new.after - old.after) > _LEAST_RESIDENT_CHANGE * old.after):
        return []
    change = new.after - old.after
    in_setup, in_tensors = new.before - old.before, _peak_change(base, head)
    in_rest = change - in_setup
    # Tensors that cannot be named stay in the rest, which has the lines that raised the memory.
    if _allocating_operators(base, head, edited) or _held_at_peak(base, head, edited):
        in_rest -= in_tensors

    before_call = " → ".join(units.size(side.before) for side in (old, new))
    setup_lines = [
        *of_model.weights(base, head, edited),
        f"memory before the call, from imports and setup: {before_call}",
    ]
    added = " → ".join(units.size(max(0, side.after - side.before)) for side in (old, new))
    where = growth.where(
        base, old.raised, head, new.raised, more=change > 0, least=phrases.SHARE * abs(in_rest)
    )
    rest_lines = [
        f"resident memory added by the call: {added}{where}",
        *of_compiler.lines(base, head),
    ]
    parts = [
        (in_setup / change, setup_lines),
        (in_tensors / change, tensors(base, head, edited)),
        (in_rest / change, rest_lines),
    ]
    return _interleaved(
        [lines for share, lines in sorted(parts, reverse=True) if share >= phrases.SHARE]
    )


def _interleaved(parts: Sequence[Sequence[str]]) -> list[str]:
    """Each part's best line comes before any part's second."""
    ranks = itertools.zip_longest(*parts)
    return list(dict.fromkeys(line for rank in ranks for line in rank if line))


def _peak_change(base: Profile, head: Profile) -> int:
    return (head.peak_bytes or 0) - (base.peak_bytes or 0)


def _allocating_operators(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """The operators whose bytes moved the way that the peak did, and by enough to matter."""
    change = _peak_change(base, head)
    clues = of_operators.clues(base, head, edited, memory=True)
    return phrases.ranked(
        Clue(abs(size), line)
        for size, line in clues
        if not change or size / change >= _LEAST_SHARE_OF_PEAK
    )


def result(base: Profile, head: Profile) -> Iterator[Clue]:
    for kind in base.result.keys() | head.result.keys():
        before, after = base.result.get(kind, 0), head.result.get(kind, 0)
        for line in phrases.sizes(f"{kind} objects in the result", before, after):
            yield Clue(abs(after - before), line)


def tensors(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """The reasons for a change in tensor memory, with its total among the first three."""
    peak = phrases.peak_memory(base, head)
    allocating = _allocating_operators(base, head, edited)
    if not (peak or allocating):
        return []
    if not allocating:
        reached = _where_peak_is_reached(base, head)
        peak = _held_at_peak(base, head, edited) or [peak[0] + reached]
    reasons = [
        *of_compiler.lines(base, head),
        *of_model.lines(base, head, edited),
        *of_dtypes.lines(base, head, edited),
        *of_operators.swap(base, head),
        *allocating,
    ]
    # A line about autograd gives the peak itself.
    if not (peak and any(peak[0] in line for line in reasons)):
        reasons[2:2] = peak or phrases.sizes("allocated", base.allocated, head.allocated)
    return reasons


def lifetimes(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    """The reasons when the same tensors are allocated, but are held for another length of time."""
    if _allocating_operators(base, head, edited):
        return []
    return kept(base, head, edited) or _held_at_peak(base, head, edited)


def kept(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    before, after = (sum(row.amount for row in side.kept) for side in (base, head))
    if after - before < max(_LEAST_BYTES, before / 2):
        return []
    what = f"tensors kept after the call: {units.size(before)} → {units.size(after)}"
    return [f"{what}, the {_most_grown_results(base.kept, head, head.kept, edited)}"]


def _held_at_peak(base: Profile, head: Profile, edited: Sequence[Edit]) -> list[str]:
    if _peak_change(base, head) < _LEAST_BYTES:
        return []
    results = _most_grown_results(base.at_peak, head, head.at_peak, edited)
    return [
        f"{line}, holding more {results}" for line in phrases.peak_memory(base, head) if results
    ]


def _most_grown_results(
    before: Sequence[Held], head: Profile, after: Sequence[Held], edited: Sequence[Edit]
) -> str:
    """Part of a reason, "results of aten::mm …", for the operator whose tensors have grown most."""
    grown: collections.Counter[str] = collections.Counter()
    for row in before:
        grown[row.operator] -= row.amount
    for row in after:
        grown[row.operator] += row.amount
    if not any(amount > 0 for amount in grown.values()):
        return ""
    ((name, _),) = grown.most_common(1)
    old, new = ([row for row in rows if row.operator == name] for rows in (before, after))
    where = edits.where(edited, head, max(new, key=lambda row: row.amount).stack)
    return f"results of {name or 'no operator'}{module_tree.grown(old, head, new)}{where}"


def _where_peak_is_reached(base: Profile, head: Profile) -> str:
    larger, on_side = (head, "") if _peak_change(base, head) > 0 else (base, " on the base")
    stack = larger.peak_at.stack if larger.peak_at else []
    return f", reached{on_side} at {larger.places[stack[0]]}" if stack else ""
