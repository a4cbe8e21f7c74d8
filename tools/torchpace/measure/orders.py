"""Orders of growth: what doubling a grown call's size multiplies each of its counts by."""

from collections.abc import Mapping, Sequence

from torchpace.worker.protocol import AT_SMALLER_SIZES, ORDERED

# After a count's name, for its order. That is given in per cent.
GROWTH = "_growth"
# An order matters only if the count itself has risen so many times.
CLEARLY_MORE = 1.2
# The head's extra work has an order of its own if a doubling does so much more to it than to the
# base's work. Were both of one order in the end, the head would have twice the work there.
_STEEPER = 1.8


def of(counts: Mapping[str, int], name: str) -> int | None:
    series = _series(counts, name)
    return round(100 * _doubling(series)) if len(series) > 1 else None


def added_to(base: Mapping[str, int], head: Mapping[str, int]) -> list[dict[str, int]]:
    """Each side's counts, with their orders."""
    both = [dict(base), dict(head)]
    for name in ORDERED:
        before, after = of(base, name), of(head, name)
        if before and after:
            extra = _of_extra(_series(base, name), _series(head, name))
            # A peak is no sum, so a difference of two is not the size of anything.
            if name != "peak_bytes" and extra >= _STEEPER * before:
                after = max(after, extra)
            both[0][name + GROWTH], both[1][name + GROWTH] = before, after
    return both


def _of_extra(base: Sequence[int], head: Sequence[int]) -> int:
    """Work of a higher order shows here long before it outweighs all that the sides share."""
    extra = [now - before for before, now in zip(base, head, strict=False)]
    is_steady = len(extra) > 2 and 0 <= extra[0] < extra[1] < extra[2]
    return round(100 * _doubling(extra)) if is_steady else 0


def _series(counts: Mapping[str, int], name: str) -> list[int]:
    """From the smallest size to the grown one."""
    names = [*(name + size for size in AT_SMALLER_SIZES.values()), name]
    return [counts[each] for each in names if each in counts] if name in counts else []


def _doubling(counts: Sequence[int]) -> float:
    """Differences leave out a constant part, which would hide the order at a small size."""
    *_, middle, last = counts
    if last <= middle:
        return 1
    steady = len(counts) > 2 and counts[0] < middle
    times = (last - middle) / (middle - counts[0]) if steady else last / max(1, middle)
    # A count that jumps between two sizes has no order beyond what any loop could give.
    return min(max(1, times), 2**8)
