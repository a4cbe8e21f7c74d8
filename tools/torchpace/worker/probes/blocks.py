"""Which of a call's allocations are alive at its peak, and which outlive it."""

from __future__ import annotations

import itertools
from typing import Any


def alive(changes: list[Any], addresses: list[int]) -> tuple[list[Any], list[Any]]:
    """The allocations among these memory events that are held at the peak, and after the last."""
    sizes = [event.nbytes() for event in changes]
    held = list(itertools.accumulate(sizes))
    peak = held.index(max(held)) if held else 0
    live: dict[int, Any] = {}
    at_peak: list[Any] = []
    for number, (event, size, address) in enumerate(zip(changes, sizes, addresses)):
        if size > 0:
            live[address] = event
        else:
            live.pop(address, None)
        if number == peak:
            at_peak = list(live.values())
    return at_peak, list(live.values())
