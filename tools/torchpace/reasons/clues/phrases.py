"""What the lines of every kind have in common."""

from collections.abc import Iterable, Iterator

from torchpace.basics import units

# A part of a change is named if it is at least this share of the whole.
SHARE = 0.25

# How many seconds or bytes a difference accounts for, and the line that names it.
Clue = tuple[float, str]


def ranked(clues: Iterable[Clue]) -> list[str]:
    return [line for _, line in sorted(clues, reverse=True)]


def sizes(what: str, before: int, after: int, floor: float = 0.02) -> list[str]:
    changed = abs(after - before) > floor * before
    return [f"{what}: {units.size(before)} → {units.size(after)}"] if changed else []


def count(what: str, before: int, after: int, detail: str = "") -> Iterator[str]:
    if before != after:
        yield f"{what}: {before:,} → {after:,}{detail}"


def times(*seconds: float) -> str:
    return " → ".join(units.seconds(value, 2) if value else "0" for value in seconds)
