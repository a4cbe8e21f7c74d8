"""Which of a call's allocations are alive at its peak, and which outlive it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Block = TypeVar("Block")


class Blocks(Generic[Block]):
    """Follows allocations by their addresses, from one of the profiler's chunks to the next."""

    def __init__(self) -> None:
        self.alive: dict[int, Block] = {}
        # The last of these is the one that made the peak.
        self.at_peak: list[Block] = []
        self._held = self._peak = 0

    def add(
        self, changes: list[Any], addresses: list[int], described: Callable[[Any], Block]
    ) -> None:
        """Of a chunk's memory events, only those that are still needed get `described`."""
        sizes = [event.nbytes() for event in changes]
        held = list(itertools.accumulate(sizes, initial=self._held))
        peak = held.index(max(held)) - 1 if max(held) > self._peak else None
        self._held, self._peak = held[-1], max(self._peak, *held)
        new: dict[int, Any] = {}
        for number, (event, size, address) in enumerate(zip(changes, sizes, addresses)):
            if size > 0:
                new[address] = event
            elif new.pop(address, None) is None:
                self.alive.pop(address, None)
            if number == peak:
                self.at_peak = [*self.alive.values(), *map(described, new.values())]
        self.alive.update({address: described(event) for address, event in new.items()})
