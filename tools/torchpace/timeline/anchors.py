"""Chains ratios against different anchors into one continuous series."""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

# A 95% margin from about five rounds, in standard errors.
MARGIN_IN_ERRORS = 2.6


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
    # Of every measurement between the root and this commit.
    margin: float
    # The last of those measurements: the commit that it was against, and its own margin.
    anchor: int
    own_margin: float


def levels(links: Iterable[Link]) -> dict[int, Level]:
    """Each linked commit's level over the oldest anchor that it is chained to, anchors first."""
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
        found[root] = Level(root, 0.0, 0.0, root, 0.0)
        # Breadth first, so that each level rests on the fewest measurements.
        waiting = collections.deque([root])
        while waiting:
            for link in neighbours[waiting.popleft()]:
                if link.commit not in found:
                    base = found[link.anchor]
                    level = base.log_ratio + link.log_ratio
                    margin = math.hypot(base.margin, link.margin)
                    found[link.commit] = Level(root, level, margin, link.anchor, link.margin)
                    waiting.append(link.commit)
    return found


def error_between(
    found: Mapping[int, Level], before: Sequence[int], after: Sequence[int], noise: float
) -> float:
    """The standard error of the difference between the mean levels of two sets of commits.

    A link's error is in every level that rests on it, so more commits do not average it away.
    `noise` is a typical measurement's error. A link is taken to have at least that, since a margin
    from a few rounds can be small by chance.
    """
    weights = {commit: -1 / len(before) for commit in before}
    weights |= {commit: 1 / len(after) for commit in after}
    links, variance = set(), 0.0
    for commit, level in reversed(list(found.items())):
        if commit in weights and commit != level.root:
            own = level.own_margin / MARGIN_IN_ERRORS if commit in links else 0.0
            variance += (weights[commit] * max(noise, own)) ** 2
            weights[level.anchor] = weights.get(level.anchor, 0.0) + weights[commit]
            links.add(level.anchor)
    return math.sqrt(variance)
