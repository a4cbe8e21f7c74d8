"""Adds up a call's counts from the profiler's events, a chunk at a time."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from .. import formulas
from . import amounts, waits


class Chunk(NamedTuple):
    """What a chunk's counts came from, for whoever gives them their lines."""

    # One for each outermost operator.
    amounts: list[amounts.Amounts]
    waits: list[Any]
    # The allocation that set a new peak, if one did.
    peak: Any


class Counts:
    def __init__(self) -> None:
        # The outermost operators, views included.
        self.calls = 0
        self.allocated = self.held = self.peak = 0
        self._launches = self._flops = self._moved = self._waited = 0
        self._waits = waits.Waits()

    def add(self, events: list[Any], operators: list[list[Any]], device: str) -> Chunk:
        """`events` are the host's, and `operators` the outermost of them."""
        # Only an allocation or a release has bytes.
        sizes = [event.nbytes() for event in events]
        held = list(itertools.accumulate(sizes, initial=self.held))
        most = max(held)
        chunk = Chunk(
            list(map(amounts.of, operators)),
            self._waits.among(events, operators, device),
            events[held.index(most) - 1] if most > self.peak else None,
        )
        self.held, self.peak = held[-1], max(self.peak, most)
        self.allocated += sum(size for size in sizes if size > 0)
        self.calls += len(operators)
        self._waited += len(chunk.waits)
        for work in chunk.amounts:
            self._launches += work.is_launch
            self._flops += work.flops
            self._moved += work.moved
        return chunk

    def by_name(self) -> dict[str, int]:
        return {
            "operators": self._launches,
            "allocated_bytes": self.allocated,
            "synchronisations": self._waited,
            "flops": self._flops,
            "moved_bytes": self._moved,
            "peak_bytes": self.peak,
            "kept_bytes": max(0, self.held),
            "cost": formulas.cost(self._launches, self._flops, self._moved),
        }
