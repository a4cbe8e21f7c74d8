"""Packages that only one side imports."""

from collections.abc import Iterator

from torchpace.basics import units
from torchpace.records.profiles import Import, Profile

# Fewer modules than this are the standard library's small change.
_FEWEST_MODULES = 10


def new_on(side: Profile, other: Profile) -> list[Import]:
    """Other packages' that this side imports and the other does not, the slowest first."""
    known = {row.name for row in other.imports}
    new = (row for row in side.imports if not row.own and row.name not in known)
    return sorted((r for r in new if r.modules >= _FEWEST_MODULES), key=lambda r: -r.seconds)


def lines(base: Profile, head: Profile) -> Iterator[str]:
    for row in new_on(head, base)[:2]:
        cost = f"{units.count(row.modules, 'module')}, {units.seconds(row.seconds, 2)}"
        yield f"imports {row.name} at {row.place} ({cost})"
