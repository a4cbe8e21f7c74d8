"""Gives the time of a GPU's kernels to the operators that launched them.

An operator returns once its kernels are queued, so its own time says little. The profiler links
each kernel, and each call of the CUDA runtime, to the innermost operator that was running.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from ..compat import torch

WAITS = tuple(
    f"{runtime}{what}Synchronize"
    for runtime in ("cuda", "hip")
    for what in ("Stream", "Device", "Event")
)
# A copy to the host waits too, within its own call and before the wait that is counted.
_BLOCKING = (*WAITS, "cudaMemcpyAsync", "hipMemcpyAsync", "hipMemcpyWithStream")


def on_host(event: Any) -> bool:
    """An allocation is the host's doing, although its event names the device that it is on."""
    return bool(event.device_type() == torch.cpu_events() or event.name() == "[memory]")


class Kernels:
    def __init__(self, events: list[Any]) -> None:
        self._launched: dict[int, list[Any]] = collections.defaultdict(list)
        self._blocked: dict[int, int] = collections.Counter()
        for event in events:
            if not (launcher := event.linked_correlation_id()):
                continue
            if on_host(event):
                self._blocked[launcher] += event.duration_ns() * (event.name() in _BLOCKING)
            # A `record_function` is drawn on the GPU's timeline too, over its kernels.
            elif not event.is_user_annotation():
                self._launched[launcher].append(event)

    def seconds(self, operator: list[Any]) -> float:
        """The longer of its kernels and its work on the host, since the two overlap.

        A wait is not its work: that time belongs to the kernels that were waited for.
        """
        numbers = _numbers(operator) if self._launched or self._blocked else ()
        host = operator[0].duration_ns() - sum(self._blocked[number] for number in numbers)
        device = sum(k.duration_ns() for number in numbers for k in self._launched.get(number, ()))
        return float(max(host, device) / 1e9)

    def outside(
        self, operators: list[list[Any]], events: list[Any]
    ) -> Iterator[tuple[str, list[Any], float]]:
        """Each kernel that no operator launched, such as Triton's, with the event that did."""
        if not self._launched:
            return
        within = {number for operator in operators for number in _numbers(operator)}
        for event in events:
            for number in _numbers([event]) - within:
                for kernel in self._launched.get(number, ()):
                    yield kernel.name(), [event], kernel.duration_ns() / 1e9


def _numbers(events: list[Any]) -> set[int]:
    """The runtime's calls are numbered apart from torch's events, and the numbers collide."""
    ours = (event for event in events if not event.linked_correlation_id())
    return {
        event.correlation_id()
        for event in ours
        if not event.name().startswith(("cuda", "cuL", "hip"))
    }
