"""`anchors.levels` for a long history, in arrays.

Nearly every commit was measured once and is nobody's anchor. Those need no search.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from torchpace.timeline import anchors
from torchpace.timeline.anchors import Level, Link
from torchpace.timeline.steps import Floats

_ROOT, _LOG_RATIO, _MARGIN, _ANCHOR, _OWN_MARGIN = range(5)


class Chain:
    def __init__(self, links: Floats) -> None:
        """`links` has a row for each `Link`."""
        commits, against = links[:, :2].T.astype(np.intp)
        self.anchors: list[int] = np.unique(against).tolist()
        lone = (np.bincount(commits)[commits] == 1) & ~np.isin(commits, self.anchors)
        searched = [Link(int(c), int(a), *rest) for c, a, *rest in links[~lone].tolist()]
        # A link to itself keeps an anchor one, though all that rests on it has been left out.
        inner = anchors.levels([*searched, *(Link(one, one, 0, 0) for one in self.anchors)])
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
