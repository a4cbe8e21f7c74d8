"""Ties a backward pass to its forward pass, by the numbers that autograd gives its nodes."""

from __future__ import annotations

import bisect
from typing import Any

_EVALUATING = "autograd::engine::evaluate_function: "


class Passes:
    def __init__(self, events: list[Any], unused: int) -> None:
        """`unused` is the number of the first node that these events did not make."""
        # Operators bear the next node's number until one of them makes that node.
        self.makers: dict[int, Any] = {}
        self._starts: list[int] = []
        # When each node's evaluation ended, and its number.
        self._nodes: list[tuple[int, int]] = []
        node = -1
        for event in events:
            number = event.sequence_nr()
            if event.name().startswith(_EVALUATING):
                # A weight's gradient is added up just after the node that gave it.
                node = number if number >= 0 else node
                self._starts.append(event.start_ns())
                self._nodes.append((event.end_ns(), node))
            elif number >= 0 and not event.fwd_thread_id():
                self.makers[number] = event
        self.makers.pop(unused, None)
        self._making = {id(event) for event in self.makers.values()}

    def records(self, operator: list[Any]) -> bool:
        """Whether autograd made a node for it. Autocast's casts have one even under `no_grad`."""
        nodes = (event.name() for event in operator if id(event) in self._making)
        return any(name != "aten::_to_copy" or operator[0].name() == "aten::to" for name in nodes)

    def node_at(self, time: int) -> int | None:
        """The number of the node whose gradient is being computed, if any is."""
        last = bisect.bisect_right(self._starts, time) - 1
        return self._nodes[last][1] if last >= 0 and time <= self._nodes[last][0] else None
