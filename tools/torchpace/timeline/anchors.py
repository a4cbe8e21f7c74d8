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
    # The commit that this level is relative to. Levels with different roots are not comparable.
    root: int
    log_ratio: float
    # Of every measurement between the root and this commit.
    margin: float
    # The last of those measurements: the commit that it was against, and its own margin.
    anchor: int
    own_margin: float


def _search(links: Iterable[Link]) -> dict[int, Level]:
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


_ROOT, _LOG_RATIO, _MARGIN, _ANCHOR, _OWN_MARGIN = range(5)


class Chain:
    """Nearly every commit was measured once and is nobody's anchor. Those need no search."""

    def __init__(self, links: Floats) -> None:
        """`links` has a row for each `Link`."""
        commits, against = links[:, :2].T.astype(np.intp)
        self.anchors: list[int] = np.unique(against).tolist()
        lone = (np.bincount(commits)[commits] == 1) & ~np.isin(commits, self.anchors)
        searched = [Link(int(c), int(a), *rest) for c, a, *rest in links[~lone].tolist()]
        # A link to itself keeps an anchor one, though all that rests on it has been left out.
        inner = _search([*searched, *(Link(one, one, 0, 0) for one in self.anchors)])
        # Anchors first.
        self.commits = np.concatenate([np.array(list(inner), np.intp), commits[lone]])
        # A row for each commit's `Level`.
        self._table = np.zeros((self.commits.max(initial=-1) + 1, len(Level._fields)))
        self._table[list(inner)] = np.reshape(list(inner.values()), (-1, len(Level._fields)))
        base, (ratio, margin) = self._table[against[lone]], links[lone, 2:].T
        level, whole = base[:, _LOG_RATIO] + ratio, np.hypot(base[:, _MARGIN], margin)
        self._table[commits[lone]] = np.stack(
            [base[:, _ROOT], level, whole, against[lone], margin], 1
        )

    def on_line(self, count: int) -> tuple[NDArray[np.int64], Floats]:
        """For the commits below `count`: each root or -1, and the ratio with its interval."""
        roots, logs = np.full(count, -1), np.full((3, count), np.nan)
        linked = self.commits[self.commits < count]
        root, level, margin = self._table[linked, : _MARGIN + 1].T
        roots[linked], logs[:, linked] = root, (level, level - margin, level + margin)
        np.exp(logs, out=logs)
        return roots, logs

    def own_margins(self, commits: NDArray[np.intp]) -> Floats:
        margins: Floats = self._table[commits[commits < len(self._table)], _OWN_MARGIN]
        return np.compress(margins != 0, margins)

    @functools.cached_property
    def in_use(self) -> set[int]:
        """The commits that some level rests on."""
        return set(np.unique(self._table[self.commits, _ANCHOR]).astype(int).tolist())

    @functools.cached_property
    def levels(self) -> dict[int, Level]:
        rows = zip(self.commits.tolist(), self._table[self.commits].tolist(), strict=True)
        return {
            commit: Level(int(root), level, margin, int(anchor), own)
            for commit, (root, level, margin, anchor, own) in rows
        }

    def error_between(self, before: Sequence[int], after: Sequence[int], noise: float) -> float:
        """The standard error of the difference between the mean levels of two sets of commits.

        A link's error is in every level that rests on it, so more commits do not average it away.
        `noise` is a typical measurement's error. A link is taken to have at least that, since a
        margin from a few rounds can be small by chance.
        """
        weights = {commit: -1 / len(before) for commit in before}
        weights |= {commit: 1 / len(after) for commit in after}
        links, variance = set(), 0.0
        for commit, level in reversed(list(self.levels.items())):
            if commit in weights and commit != level.root:
                own = level.own_margin / MARGIN_IN_ERRORS if commit in links else 0.0
                variance += (weights[commit] * max(noise, own)) ** 2
                weights[level.anchor] = weights.get(level.anchor, 0.0) + weights[commit]
                links.add(level.anchor)
        return math.sqrt(variance)
