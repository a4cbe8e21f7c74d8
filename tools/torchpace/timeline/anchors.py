"""Chains ratios against different anchors into one continuous series."""

import collections
import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchpace.timeline.steps import Floats

# A 95% margin from about five rounds, in standard errors.
MARGIN_IN_ERRORS = 2.6


class Link(NamedTuple):
    """One paired measurement. Commits are numbered in history's order."""

    commit: int
    anchor: int
    log_ratio: float
    margin: float


class Level(NamedTuple):
    """A commit's time relative to its root, by way of a chain of links."""

    # Levels with different roots are not comparable.
    root: int
    log_ratio: float
    # Of every link between the root and this commit.
    margin: float
    # The last of those links: the commit that it was against, and its margin alone.
    anchor: int
    link_margin: float


def _search(links: Iterable[Link]) -> dict[int, Level]:
    """Each linked commit's level over the oldest anchor that it is chained to.

    A commit is listed after the anchor that its level rests on.
    """
    neighbours: dict[int, list[Link]] = collections.defaultdict(list)
    anchors = set()
    for link in links:
        anchors.add(link.anchor)
        neighbours[link.anchor].append(link)
        backwards = link._replace(commit=link.anchor, anchor=link.commit, log_ratio=-link.log_ratio)
        neighbours[link.commit].append(backwards)
    levels: dict[int, Level] = {}
    for root in sorted(anchors):
        if root in levels:
            continue
        levels[root] = Level(root=root, log_ratio=0.0, margin=0.0, anchor=root, link_margin=0.0)
        # Breadth first, so that each level rests on the fewest measurements.
        queue = collections.deque([root])
        while queue:
            for link in neighbours[queue.popleft()]:
                if link.commit not in levels:
                    base = levels[link.anchor]
                    levels[link.commit] = Level(
                        root=root,
                        log_ratio=base.log_ratio + link.log_ratio,
                        margin=math.hypot(base.margin, link.margin),
                        anchor=link.anchor,
                        link_margin=link.margin,
                    )
                    queue.append(link.commit)
    return levels


# The columns of a table of levels, which are the fields of `Level`.
_ROOT, _LOG_RATIO, _MARGIN, _ANCHOR, _LINK_MARGIN = range(5)


class AnchorChain:
    """The level of every commit that one case was measured at in pairs.

    Nearly every commit is a leaf: it was measured once, and is no other's anchor. The leaves'
    levels are computed at once with NumPy, and only the rest go through the graph search.
    """

    def __init__(self, links: Floats) -> None:
        """`links` has a row for each `Link`."""
        commits, anchors = links[:, :2].T.astype(np.intp)
        self.anchors: list[int] = np.unique(anchors).tolist()
        is_leaf = (np.bincount(commits)[commits] == 1) & ~np.isin(commits, self.anchors)
        inner_links = [
            Link(int(commit), int(anchor), log_ratio, margin)
            for commit, anchor, log_ratio, margin in links[~is_leaf].tolist()
        ]
        # A link to itself keeps an anchor in the search, even if only leaves rest on it.
        inner_links += [Link(anchor, anchor, log_ratio=0, margin=0) for anchor in self.anchors]
        inner_levels = _search(inner_links)
        # Each comes after its anchor.
        self.commits = np.concatenate([np.array(list(inner_levels), np.intp), commits[is_leaf]])
        # A row for each commit's `Level`.
        width = len(Level._fields)
        self._table = np.zeros((self.commits.max(initial=-1) + 1, width))
        self._table[list(inner_levels)] = np.reshape(list(inner_levels.values()), (-1, width))
        self._table[commits[is_leaf]] = self._leaf_levels(links[is_leaf])

    def _leaf_levels(self, links: Floats) -> Floats:
        _, anchors, log_ratios, link_margins = links.T
        bases = self._table[anchors.astype(np.intp)]
        levels = bases[:, _LOG_RATIO] + log_ratios
        margins = np.hypot(bases[:, _MARGIN], link_margins)
        return np.stack([bases[:, _ROOT], levels, margins, anchors, link_margins], axis=1)

    def roots_and_ratios(self, count: int) -> tuple[NDArray[np.int64], Floats]:
        """For the commits below `count`: each root or -1, and the ratio with its interval."""
        roots, logs = np.full(count, -1), np.full((3, count), np.nan)
        linked = self.commits[self.commits < count]
        root, level, margin = self._table[linked, : _MARGIN + 1].T
        roots[linked] = root
        logs[:, linked] = level, level - margin, level + margin
        return roots, np.exp(logs, out=logs)

    def link_margins(self, commits: NDArray[np.intp]) -> Floats:
        """The margin of each commit's own link, for those that have one."""
        margins: Floats = self._table[commits[commits < len(self._table)], _LINK_MARGIN]
        return np.compress(margins != 0, margins)

    @functools.cached_property
    def used_anchors(self) -> set[int]:
        """The commits that some level rests on."""
        return set(np.unique(self._table[self.commits, _ANCHOR]).astype(int).tolist())

    @functools.cached_property
    def levels(self) -> dict[int, Level]:
        rows = zip(self.commits.tolist(), self._table[self.commits].tolist(), strict=True)
        return {
            commit: Level(int(root), log_ratio, margin, int(anchor), link_margin)
            for commit, (root, log_ratio, margin, anchor, link_margin) in rows
        }

    def error_between(self, before: Sequence[int], after: Sequence[int], noise: float) -> float:
        """The standard error of the difference between the mean levels of two sets of commits.

        A link's error is in every level that rests on it, so more commits do not average it away.
        `noise` is a typical measurement's error. A link is taken to have at least that, since a
        margin from a few rounds can be small by chance.
        """
        weights = {commit: -1 / len(before) for commit in before}
        weights |= {commit: 1 / len(after) for commit in after}
        anchors: set[int] = set()
        variance = 0.0
        # From the leaves to the root, each commit passes its weight on to its anchor.
        for commit, level in reversed(list(self.levels.items())):
            if commit in weights and commit != level.root:
                link_error = level.link_margin / MARGIN_IN_ERRORS if commit in anchors else 0.0
                variance += (weights[commit] * max(noise, link_error)) ** 2
                weights[level.anchor] = weights.get(level.anchor, 0.0) + weights[commit]
                anchors.add(level.anchor)
        return math.sqrt(variance)
