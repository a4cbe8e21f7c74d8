"""What the lines of every kind have in common."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torchpace.basics import units
from torchpace.records.profiles import Profile

# A part of a change is named if it is at least this share of the whole.
SHARE = 0.25
_LEAST_SIZE_CHANGE = 0.02


class Clue(NamedTuple):
    """A difference between two profiles."""

    # How many seconds or bytes it accounts for.
    weight: float
    line: str


def ranked(clues: Iterable[Clue]) -> list[str]:
    return [clue.line for clue in sorted(clues, reverse=True)]


def sizes(what: str, before: int, after: int) -> list[str]:
    """A line for two sizes in bytes, or none if they hardly differ."""
    changed = abs(after - before) > _LEAST_SIZE_CHANGE * before
    return [f"{what}: {units.size(before)} → {units.size(after)}"] if changed else []


def peak_memory(base: Profile, head: Profile) -> list[str]:
    return sizes("peak tensor memory", base.peak_bytes or 0, head.peak_bytes or 0)


def count(what: str, before: int, after: int, detail: str = "") -> Iterator[str]:
    if before != after:
        yield f"{what}: {before:,} → {after:,}{detail}"


def times(*seconds: float) -> str:
    return " → ".join(units.seconds(value, 2) if value else "0" for value in seconds)
