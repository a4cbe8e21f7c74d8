"""The flame graph of a profile, or of the difference between two."""

import collections
from collections.abc import Sequence

from torchpace.records.profiles import Box, Profile
from torchpace.render.templating import templates

# A comparison's JSON holds its graphs, so those are smaller than `explain`'s.
IN_A_REPORT, _ALONE = 400, 3000
_WHY_LINES = 8


def boxes(profiles: Sequence[Profile], most: int = _ALONE) -> list[Box]:
    """The widest, each after its parent. The first is the whole call."""
    if not (profiles and all(profile.stacks for profile in profiles)):
        return []
    seconds: dict[tuple[str, ...], list[float]] = collections.defaultdict(
        lambda: [0.0] * len(profiles)
    )
    sizes, steps = ([collections.Counter[tuple[str, ...]]() for _ in profiles] for _ in range(2))
    for side, profile in enumerate(profiles):
        for stack in profile.stacks:
            for frames in (stack.frames[:depth] for depth in range(len(stack.frames) + 1)):
                seconds[frames][side] += stack.seconds
                sizes[side][frames] += stack.size
                steps[side][frames] += stack.steps
    totals = [total or 1 for total in seconds[()]]

    def width(frames: tuple[str, ...]) -> tuple[float, int]:
        shares = (part / total for part, total in zip(seconds[frames], totals, strict=True))
        return -max(shares), len(frames)

    numbers = {frames: n for n, frames in enumerate(sorted(seconds, key=width)[:most])}
    return [
        Box(
            frames[-1] if frames else "the call",
            numbers[frames[:-1]] if frames else -1,
            [round(part, 7) for part in seconds[frames]],
            0 < sizes[0][frames] == sizes[-1][frames] and steps[0][frames] == steps[-1][frames],
        )
        for frames in numbers
    ]


def page(label: str, sides: Sequence[str], why: Sequence[str], graph: Sequence[Box]) -> str:
    template = templates().get_template("explanation.html")
    return template.render(label=label, sides=sides, why=why[:_WHY_LINES], boxes=graph)
