"""Chains ratios against different anchors into one continuous series."""

import collections
from collections.abc import Iterable
from typing import NamedTuple


class Link(NamedTuple):
    """One paired measurement. Commits are numbered in history's order."""

    commit: int
    anchor: int
    log_ratio: float
    margin: float


class Level(NamedTuple):
    # The commit that this level is relative to. Levels with different roots are not comparable.
    root: int
    log_ratio: float
    # Of the commit's own measurement. The links between anchors move whole stretches together.
    margin: float


def levels(links: Iterable[Link]) -> dict[int, Level]:
    """Each linked commit's level over the oldest anchor that it is chained to."""
    neighbours: dict[int, list[Link]] = collections.defaultdict(list)
    anchors = set()
    for link in links:
        anchors.add(link.anchor)
        neighbours[link.anchor].append(link)
        neighbours[link.commit].append(Link(link.anchor, link.commit, -link.log_ratio, link.margin))
    found: dict[int, Level] = {}
    for root in sorted(anchors):
        if root in found:
            continue
        found[root] = Level(root, 0.0, 0.0)
        # Breadth first, so that each level rests on the fewest measurements.
        waiting = collections.deque([root])
        while waiting:
            for link in neighbours[waiting.popleft()]:
                if link.commit not in found:
                    level = found[link.anchor].log_ratio + link.log_ratio
                    found[link.commit] = Level(root, level, link.margin)
                    waiting.append(link.commit)
    return found
