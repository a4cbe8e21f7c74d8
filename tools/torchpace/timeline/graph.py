"""Questions about ranges of commits, answered without asking git again."""

import heapq
from collections.abc import Mapping, Sequence


class Graph:
    def __init__(self, parents: Mapping[str, Sequence[str]]) -> None:
        """Each commit must come after its parents."""
        self._parents = parents
        self.order = {commit: number for number, commit in enumerate(parents)}
        self._ranges: dict[tuple[str, str], set[str]] = {}

    def between(self, since: str, commit: str) -> set[str]:
        """The commits of git's `since..commit`."""
        if (since, commit) not in self._ranges:
            excluded = {commit: False, since: True}
            waiting = sorted((-self.order[name], name) for name in excluded)
            wanted, found = int(since != commit), set()
            while wanted:
                _, name = heapq.heappop(waiting)
                if not excluded[name]:
                    found.add(name)
                    wanted -= 1
                for parent in self._parents[name]:
                    if parent not in excluded:
                        excluded[parent] = excluded[name]
                        wanted += not excluded[name]
                        heapq.heappush(waiting, (-self.order[parent], parent))
                    elif excluded[name] and not excluded[parent]:
                        excluded[parent] = True
                        wanted -= 1
            self._ranges[since, commit] = found
        return self._ranges[since, commit]

    def count(self, since: str, commit: str) -> int:
        """How many commits a bisection has to choose from. A merge counts as one."""
        inside, number = self.between(since, commit), 0
        while commit in inside:
            commit, number = next(iter(self._parents[commit]), ""), number + 1
        return number

    def merged_with(self, commit: str, tip: str) -> set[str]:
        """A merge and all that it brought, if `commit` reached `tip` through one."""
        while self.order[tip] > self.order[commit] and (parents := self._parents[tip]):
            if parents[1:] and commit in (brought := self.between(parents[0], tip)):
                return brought
            tip = parents[0]
        return set()

    def places(self, line: Sequence[str]) -> dict[str, int]:
        """For every commit, the place of the newest of `line` that it has; -1 if it has none."""
        found = {commit: place for place, commit in enumerate(line)}
        for commit, parents in self._parents.items():
            if commit not in found:
                found[commit] = max((found[parent] for parent in parents), default=-1)
        return found
