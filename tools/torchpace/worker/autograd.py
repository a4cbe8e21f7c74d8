"""Ties a backward pass to its forward pass, by the numbers that autograd gives its nodes."""

from __future__ import annotations

import bisect
import sys
from typing import Any

_EVALUATING = "autograd::engine::evaluate_function: "


def next_number() -> int | None:
    """What this thread's next node will be numbered, where torch tells."""
    read = getattr(sys.modules["torch"].autograd, "_get_sequence_nr", None)
    return read() if read else None


class Passes:
    def __init__(self, events: list[Any], unused: int | None) -> None:
        """`unused` is the number of the first node that the call did not make."""
        # Operators bear the next node's number until one of them makes that node.
        self._makers: dict[int, Any] = {}
        self._starts: list[int] = []
        self._nodes: list[tuple[int, Any]] = []
        forward = None
        for event in events:
            number = event.sequence_nr()
            if event.name().startswith(_EVALUATING):
                # A weight's gradient is added up just after the node that gave it.
                forward = self._makers.get(number) if number >= 0 else forward
                self._starts.append(event.start_ns())
                self._nodes.append((event.end_ns(), forward))
            elif number >= 0 and not event.fwd_thread_id():
                self._makers[number] = event
        self._makers.pop(max(self._makers, default=0) if unused is None else unused, None)
        self._making = {id(event) for event in self._makers.values()}

    def records(self, operator: list[Any]) -> bool:
        """Whether autograd made a node for it. Autocast's casts have one even under `no_grad`."""
        nodes = (event.name() for event in operator if id(event) in self._making)
        return any(name != "aten::_to_copy" or operator[0].name() == "aten::to" for name in nodes)

    def of(self, time: int) -> tuple[bool, Any]:
        """Whether a moment is in a backward pass, and the event that made its node, if known."""
        last = bisect.bisect_right(self._starts, time) - 1
        end, forward = self._nodes[last] if last >= 0 else (0, None)
        return (True, forward) if time <= end else (False, None)
