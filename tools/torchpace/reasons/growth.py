"""Finds the lines that do more of something on one side than they did on the other."""

import dataclasses
import difflib
import itertools
from collections.abc import Callable, Sequence

from torchpace.reasons import edits
from torchpace.reasons.edits import Edit
from torchpace.records.profiles import Place, Placed, Profile

_NAMED = 3
# From the surest sign that two lines are the same one. Numbers are no sign, since lines shift.
_SAME: tuple[Callable[[Place], object], ...] = (
    lambda p: (p.path, p.function, p.text, p.above, p.below),
    lambda p: (p.path, p.function, p.text, p.above),
    lambda p: (p.path, p.function, p.text, p.below),
    lambda p: (p.path, p.function, p.text),
    lambda p: (p.function, p.text),
    lambda p: p.text,
)
_ALIKE = 0.6
_MOST_COMPARISONS = 2_500


@dataclasses.dataclass
class Growth:
    """What one line does. `order` is the index of its first row."""

    place: Place
    order: int
    stack: Sequence[int]
    amount: int = 0
    # Where the line is an old one, a new line that leads to it.
    caller: Place | None = None

    def __str__(self) -> str:
        return f"{self.place} from {self.caller}" if self.caller else str(self.place)

    def after(self, edited: Sequence[Edit], head: Profile) -> str:
        """The end of a reason that leads with an edit, if the lines that do more are old ones."""
        near = edits.behind(edited, head, self.stack)
        if self.caller or not near or any(edit.covers(self.place) for edit in edited):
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
    """The end of a reason: the head's lines that do more, or the base's that the head spares."""
    found = grown(base, before, head, after) if more else grown(head, after, base, before)
    found = [growth for growth in found if growth.amount >= least]
    if not found:
        return ""
    if more and (after_edit := found[0].after(edited, head)):
        return after_edit
    rest = f" and {len(found) - _NAMED} more" if len(found) > _NAMED else ""
    listed = ", ".join(map(str, found[:_NAMED])) + rest
    return f" at {listed}" if more else f", on the base at {listed}"


def grown(
    base: Profile, before: Sequence[Placed], head: Profile, after: Sequence[Placed]
) -> list[Growth]:
    """The head's lines whose amount has grown, with that growth, the greatest first."""
    old, new = _by_line(base, before), _by_line(head, after)
    for was, now in _matches(old, new):
        new[now].amount -= old[was].amount
    known = {(place.path, place.text) for place in base.places}
    for row in after:
        stack = [head.places[number] for number in row.stack]
        unknown = next((place for place in stack if (place.path, place.text) not in known), None)
        if unknown and unknown is not stack[0]:
            new[row.stack[0]].caller = unknown
    return sorted((one for one in new.values() if one.amount > 0), key=lambda one: -one.amount)


def _by_line(profile: Profile, rows: Sequence[Placed]) -> dict[int, Growth]:
    found: dict[int, Growth] = {}
    for order, row in enumerate(rows):
        for number in row.stack[:1]:
            found.setdefault(
                number, Growth(profile.places[number], order, row.stack)
            ).amount += row.amount
    return found


def _matches(old: dict[int, Growth], new: dict[int, Growth]) -> list[tuple[int, int]]:
    """Pairs each line with what it became: first by its text, then by likeness if it was edited."""
    left, right = ({n: one.place for n, one in side.items()} for side in (old, new))
    pairs = []

    def pair(was: int, now: int) -> None:
        pairs.append((was, now))
        del left[was], right[now]

    for key in _SAME:
        waiting: dict[object, list[int]] = {}
        for was, place in left.items():
            waiting.setdefault(key(place), []).append(was)
        for now, place in list(right.items()):
            if candidates := waiting.get(key(place)):
                pair(candidates.pop(0), now)
    edits = itertools.islice(itertools.product(left, right), _MOST_COMPARISONS)
    scored = [(_likeness(left[was], right[now]), was, now) for was, now in edits]
    for likeness, was, now in sorted(scored, reverse=True):
        if likeness >= _ALIKE and was in left and now in right:
            pair(was, now)
    return pairs


def _likeness(old: Place, new: Place) -> float:
    together = (old.path, old.function) == (new.path, new.function)
    return difflib.SequenceMatcher(None, old.text, new.text).ratio() + 0.3 * together
