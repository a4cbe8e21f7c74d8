"""Which of a call's allocations are alive at its peak, and which outlive it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Block = TypeVar("Block")


class Blocks(Generic[Block]):
    """Follows allocations by their addresses, from one of the profiler's chunks to the next."""

    def __init__(self) -> None:
        self.alive: dict[int, Block] = {}
        # The last of these is the one that made the peak.
        self.at_peak: list[Block] = []

    def add(
        self, changes: list[Any], addresses: list[int], peak: Any, described: Callable[[Any], Block]
    ) -> None:
        """Of a chunk's memory events, only those that are still needed get `described`.

        `peak` is the one among them that set a new peak, if any did.
        """
        new: dict[int, Any] = {}
        for event, address in zip(changes, addresses):
            if event.nbytes() > 0:
                new[address] = event
            elif new.pop(address, None) is None:
                self.alive.pop(address, None)
            if event is peak:
                self.at_peak = [*self.alive.values(), *map(described, new.values())]
        self.alive.update({address: described(event) for address, event in new.items()})
