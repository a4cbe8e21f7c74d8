"""Ties a backward pass to its forward pass, by the numbers that autograd gives its nodes."""

from __future__ import annotations

import bisect
import math
from typing import Any

_EVALUATING = "autograd::engine::evaluate_function: "
Span = tuple[int, int]


class Passes:
    def __init__(self, events: list[Any], unused: int) -> None:
        """`unused` is the number of the first node that these events did not make."""
        # Operators bear the next node's number until one of them makes that node.
        self.makers: dict[int, Any] = {}
        # When each node's evaluation began and ended, and its number.
        self._evaluations: list[Span] = []
        self._nodes: list[int] = []
        node = -1
        for event in events:
            number = event.sequence_nr()
            if event.name().startswith(_EVALUATING):
                # A weight's gradient is added up just after the node that gave it.
                node = number if number >= 0 else node
                self._evaluations.append((event.start_ns(), event.end_ns()))
                self._nodes.append(node)
            elif number >= 0 and not event.fwd_thread_id():
                self.makers[number] = event
            elif number >= 0 and self._nodes:
                # Where a hook runs first, only the node's own event has its number.
                node = self._nodes[-1] = number
        self.makers.pop(unused, None)
        self._making = {id(event) for event in self.makers.values()}
        # When each `forward` of a custom Function began and ended. Its one node is for all within.
        self._functions = sorted(
            (event.start_ns(), event.end_ns())
            for event in self.makers.values()
            if "::" not in event.name()
        )

    def records(self, operator: list[Any]) -> bool:
        """Whether autograd made a node for it. Autocast's casts have one even under `no_grad`."""
        if spanning(self._functions, operator[0].start_ns()) is not None:
            return True
        nodes = (event.name() for event in operator if id(event) in self._making)
        return any(name != "aten::_to_copy" or operator[0].name() == "aten::to" for name in nodes)

    def node_at(self, time: int) -> int | None:
        """The number of the node whose gradient is being computed, if any is."""
        place = spanning(self._evaluations, time)
        return None if place is None else self._nodes[place]


def spanning(spans: list[Span], time: int) -> int | None:
    """The place of the last span that has begun by this time, unless it has ended."""
    last = bisect.bisect_right(spans, (time, math.inf)) - 1
    return last if last >= 0 and time <= spans[last][1] else None
