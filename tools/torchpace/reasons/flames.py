"""The flame graph of a profile, or of the difference between two."""

import collections
import dataclasses
from collections.abc import Sequence

from torchpace.records.profiles import Box, Profile
from torchpace.render.templating import templates

# The most boxes in a graph. A comparison's JSON holds its graphs, so those are the smaller.
IN_A_REPORT = 400
_IN_EXPLAIN = 3000
_WHY_LINES = 8

# Outermost first. The whole call has no frames.
_Frames = tuple[str, ...]


@dataclasses.dataclass
class _Cost:
    """One side's sums over a frame and all that it calls."""

    seconds: float = 0.0
    size: int = 0
    steps: int = 0


def boxes(profiles: Sequence[Profile], most: int = _IN_EXPLAIN) -> list[Box]:
    """The `most` widest boxes, in the order in which they run. The first is the whole call."""
    if not (profiles and all(profile.stacks for profile in profiles)):
        return []
    costs = _costs(profiles)
    totals = [cost.seconds or 1 for cost in costs[()]]

    def widest_first(frames: _Frames) -> tuple[float, int]:
        shares = (cost.seconds / total for cost, total in zip(costs[frames], totals, strict=True))
        return -max(shares), len(frames)

    widest = set(sorted(costs, key=widest_first)[:most])
    shown = [frames for frames in costs if frames in widest]
    indexes = {frames: index for index, frames in enumerate(shown)}
    return [
        Box(
            name=frames[-1] if frames else "the call",
            parent=indexes[frames[:-1]] if frames else -1,
            seconds=[round(cost.seconds, 7) for cost in costs[frames]],
            same_work=_is_same_work(costs[frames][0], costs[frames][-1]),
        )
        for frames in shown
    ]


def _costs(profiles: Sequence[Profile]) -> dict[_Frames, list[_Cost]]:
    costs: dict[_Frames, list[_Cost]] = collections.defaultdict(lambda: [_Cost() for _ in profiles])
    for side, profile in reversed(list(enumerate(profiles))):
        for stack in profile.stacks:
            for depth in range(len(stack.frames) + 1):
                cost = costs[stack.frames[:depth]][side]
                cost.seconds += stack.seconds
                cost.size += stack.size
                cost.steps += stack.steps
    return costs


def _is_same_work(base: _Cost, head: _Cost) -> bool:
    return base.size > 0 and (base.size, base.steps) == (head.size, head.steps)


def page(label: str, sides: Sequence[str], why: Sequence[str], graph: Sequence[Box]) -> str:
    template = templates().get_template("explanation.html")
    return template.render(label=label, sides=sides, why=why[:_WHY_LINES], boxes=graph)
