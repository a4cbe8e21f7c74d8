"""What a case was seen to use."""

from typing import NamedTuple

from torchpace.measure.traces import UNWATCHED

# A file, and a function of it. A lambda outside any function has no name.
Named = tuple[str, str]


class Footprint(NamedTuple):
    """A `Trace` with names in the place of lines, so that it holds for another commit too."""

    functions: frozenset[Named] = frozenset()
    imported: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()
    outside: frozenset[str] = frozenset()
    escaped: bool = False

    @property
    def files(self) -> frozenset[str]:
        return self.imported | self.read | {file for file, _ in self.functions}

    def may_hide(self, file: str) -> bool:
        """Whether a process of its own, which no trace follows, may have run this file."""
        return self.escaped and not self.read.isdisjoint([file, UNWATCHED])

    def joined(self, other: "Footprint") -> "Footprint":
        return Footprint(
            self.functions | other.functions,
            self.imported | other.imported,
            self.read | other.read,
            self.outside | other.outside,
            self.escaped or other.escaped,
        )
