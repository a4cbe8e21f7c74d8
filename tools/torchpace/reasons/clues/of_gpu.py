"""What only a simulated GPU's record shows: slow calls, host copies, and what fills its memory."""

import collections
from collections.abc import Iterator, Sequence

from torchpace.basics import units
from torchpace.reasons import growth
from torchpace.reasons.clues import phrases
from torchpace.records.profiles import Noted, Profile

_ROLES = "weights", "gradients", "optimiser state", "activations", "more in an earlier step"


def slow_calls(base: Profile, head: Profile) -> Iterator[str]:
    if not (base.forecast and head.forecast):
        return
    before, after = (_by_what(side.slow_calls) for side in (base.forecast, head.forecast))
    for what, rows in after.items():
        if sum(row.amount for row in rows) > sum(row.amount for row in before[what]):
            yield f"{what}{growth.where(base, before[what], head, rows, more=True)}"


def host_copies(base: Profile, head: Profile) -> Iterator[str]:
    if base.forecast and head.forecast:
        old, new = base.forecast.host_copies, head.forecast.host_copies
        before, after = (sum(row.amount for row in side) for side in (old, new))
        where = growth.where(base, old, head, new, more=after > before)
        yield from phrases.count("copies between host and device", before, after, where)
        before, after = base.forecast.host_operators, head.forecast.host_operators
        if after > 1.2 * before:
            yield from phrases.count("operators on the host", before, after)


def _by_what(rows: Sequence[Noted]) -> dict[str, list[Noted]]:
    by_what = collections.defaultdict(list)
    for row in rows:
        by_what[row.what].append(row)
    return by_what


def memory(*profiles: Profile) -> str:
    """Such as "weights 1.00 GiB, activations 2.00 GiB → 3.00 GiB; the peak is at a.py:3"."""
    roles = [side.forecast.bytes_by_role for side in profiles if side.forecast]
    parts = [
        f"{role} {' → '.join(dict.fromkeys(units.size(side.get(role, 0)) for side in roles))}"
        for role in _ROLES
        if any(side.get(role) for side in roles)
    ]
    last = profiles[-1]
    stack = last.peak_at.stack if last.peak_at else []
    return ", ".join(parts) + (f"; the peak is at {last.places[stack[0]]}" if stack else "")


def caveats(profile: Profile) -> Iterator[str]:
    """What keeps a forecast from being taken at its word."""
    if not profile.forecast:
        return
    for what, rows in _by_what(profile.forecast.unmodelled).items():
        yield f"Not modelled: {what}{_at(profile, rows)}."
    if rows := profile.forecast.guessed:
        yield (
            f"Python read values that were not computed{_at(profile, rows)}. It got stand-ins, so"
            " a branch or a shape that depends on them may differ on a real GPU."
        )


def _at(profile: Profile, rows: Sequence[Noted]) -> str:
    places = dict.fromkeys(str(profile.places[row.stack[0]]) for row in rows if row.stack)
    return f", at {units.some(list(places), 4)}" if places else ""
