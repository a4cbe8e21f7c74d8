"""Finds the lines that do more of something on one side than they did on the other."""

import dataclasses
import difflib
import itertools
from collections.abc import Callable, Sequence

from torchpace.reasons import edits
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Place, Placed, Profile

_MOST_NAMED = 3
# Ways to recognise a line on the other side, the surest first. None uses its number, which shifts.
_LINE_KEYS: tuple[Callable[[Place], object], ...] = (
    lambda place: (place.path, place.function, place.text, place.above, place.below),
    lambda place: (place.path, place.function, place.text, place.above),
    lambda place: (place.path, place.function, place.text, place.below),
    lambda place: (place.path, place.function, place.text),
    lambda place: (place.function, place.text),
    lambda place: place.text,
)
_LEAST_LIKENESS = 0.6
_SAME_FUNCTION_BONUS = 0.3
_MOST_COMPARISONS = 2_500


@dataclasses.dataclass
class Growth:
    """How much more of something one line does."""

    place: Place
    # The index and the stack of the line's first row.
    order: int
    stack: Sequence[int]
    amount: int = 0
    # If the base has this line too: a new line that calls it.
    caller: Place | None = None

    def __str__(self) -> str:
        return f"{self.place} from {self.caller}" if self.caller else str(self.place)

    def after(self, edited: Sequence[Edit], head: Profile) -> str:
        """The end of a reason that names the edit first, and this line after it.

        It is empty if this line, or its caller, is itself the change, or if no edit is near.
        """
        if self.caller or any(edit.covers(self.place) for edit in edited):
            return ""
        if not edits.behind(edited, head, self.stack):
            return ""
        return edits.where(edited, head, self.stack)


def where(
    base: Profile,
    before: Sequence[Placed],
    head: Profile,
    after: Sequence[Placed],
    more: bool,
    least: float = 0,
    edited: Sequence[Edit] = (),
) -> str:
    """The end of a reason: the lines that do more on the head or, without `more`, on the base."""
    lines = grown(base, before, head, after) if more else grown(head, after, base, before)
    lines = [line for line in lines if line.amount >= least]
    if not lines:
        return ""
    if more and (after_edit := lines[0].after(edited, head)):
        return after_edit
    rest = f" and {len(lines) - _MOST_NAMED} more" if len(lines) > _MOST_NAMED else ""
    listed = ", ".join(map(str, lines[:_MOST_NAMED])) + rest
    return f" at {listed}" if more else f", on the base at {listed}"


def grown(
    base: Profile, before: Sequence[Placed], head: Profile, after: Sequence[Placed]
) -> list[Growth]:
    """The head's lines whose amount has grown, with that growth, the greatest first."""
    old, new = _by_line(base, before), _by_line(head, after)
    for old_index, new_index in _matches(old, new):
        new[new_index].amount -= old[old_index].amount
    base_lines = {(place.path, place.text) for place in base.places}
    for row in after:
        stack = [head.places[number] for number in row.stack]
        added = [place for place in stack if (place.path, place.text) not in base_lines]
        if added and added[0] is not stack[0]:
            new[row.stack[0]].caller = added[0]
    return sorted((line for line in new.values() if line.amount > 0), key=lambda line: -line.amount)


def _by_line(profile: Profile, rows: Sequence[Placed]) -> dict[int, Growth]:
    """The total amount of each innermost line, by its index in the profile's `places`."""
    lines: dict[int, Growth] = {}
    for order, row in enumerate(rows):
        if not row.stack:
            continue
        index = row.stack[0]
        if index not in lines:
            lines[index] = Growth(place=profile.places[index], order=order, stack=row.stack)
        lines[index].amount += row.amount
    return lines


def _matches(old: dict[int, Growth], new: dict[int, Growth]) -> list[tuple[int, int]]:
    """Pairs each line with what it became: first by its text, then by likeness if it was edited."""
    unpaired_old = {index: line.place for index, line in old.items()}
    unpaired_new = {index: line.place for index, line in new.items()}
    pairs = []

    def pair(old_index: int, new_index: int) -> None:
        pairs.append((old_index, new_index))
        del unpaired_old[old_index], unpaired_new[new_index]

    for key in _LINE_KEYS:
        old_by_key: dict[object, list[int]] = {}
        for old_index, place in unpaired_old.items():
            old_by_key.setdefault(key(place), []).append(old_index)
        for new_index, place in list(unpaired_new.items()):
            if candidates := old_by_key.get(key(place)):
                pair(candidates.pop(0), new_index)
    possible_pairs = itertools.islice(
        itertools.product(unpaired_old, unpaired_new), _MOST_COMPARISONS
    )
    scored = [
        (_likeness(unpaired_old[old_index], unpaired_new[new_index]), old_index, new_index)
        for old_index, new_index in possible_pairs
    ]
    for likeness, old_index, new_index in sorted(scored, reverse=True):
        if likeness >= _LEAST_LIKENESS and old_index in unpaired_old and new_index in unpaired_new:
            pair(old_index, new_index)
    return pairs


def _likeness(old: Place, new: Place) -> float:
    likeness = difflib.SequenceMatcher(None, old.text, new.text).ratio()
    same_function = (old.path, old.function) == (new.path, new.function)
    return likeness + _SAME_FUNCTION_BONUS if same_function else likeness
