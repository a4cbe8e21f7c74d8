"""The commits' graph: ranges of it, and the lines of descent that measured commits lie on."""

import dataclasses
import heapq
from collections.abc import Collection, Mapping, Sequence

from torchpace.checkout.git import Repository


@dataclasses.dataclass
class Line:
    """A step between two lines is nobody's doing, so each has a timeline of its own."""

    # Its own name, then those of the branches whose measured commits it has all of.
    names: list[str]
    # Oldest first.
    commits: list[str]


@dataclasses.dataclass
class Ancestry:
    # Each commit's parents. They come before it.
    parents: Mapping[str, Sequence[str]]
    # The configured branches' newest commits.
    branches: Mapping[str, str]
    head: str | None = None
    # The names of each tagged commit's tags.
    tags: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.order = {commit: number for number, commit in enumerate(self.parents)}
        self._ranges: dict[tuple[str, str], set[str]] = {}

    @classmethod
    def of(cls, repository: Repository, branches: Sequence[str]) -> "Ancestry":
        tips, head = {name: repository.resolve(name) for name in branches}, repository.find("HEAD")
        starts = *tips.values(), "--tags", *filter(None, [head])
        listed = repository.git("rev-list", "--parents", "--date-order", "--reverse", *starts, "--")
        parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
        targets = {}
        # An annotated tag has two lines, and the second names the commit.
        for line in (repository.ask("show-ref", "--tags", "--dereference") or "").split("\n"):
            target, _, name = line.partition(" refs/tags/")
            targets[name.removesuffix("^{}")] = target
        tags: dict[str, list[str]] = {}
        for name, target in targets.items():
            if target in parents:
                tags.setdefault(target, []).append(name)
        return cls(parents, tips, head, tags)

    @property
    def tips(self) -> dict[str, str]:
        return {**self.branches, **({"HEAD": self.head} if self.head else {})}

    def lines(self, measured: Collection[str]) -> list[Line]:
        """One for each branch, and for HEAD and the tags if they have commits that those lack."""
        found = [Line([name], self._path(tip, measured)) for name, tip in self.branches.items()]
        head = self._path(self.head, measured) if self.head else []
        for line in (Line(["HEAD"], head), Line(["tags"], self._tagged(measured))):
            if set(line.commits).difference(*(other.commits for other in found)):
                found.append(line)
        kept: list[Line] = []
        for line in found:
            # A line that is the start of another would only repeat it.
            holders = (other for other in found if set(other.commits) >= set(line.commits))
            longest = max(holders, key=lambda other: len(other.commits))
            if longest is not line:
                longest.names.append(line.names[0])
            if line.commits and longest not in kept:
                kept.append(longest)
        return kept

    def _first_parents(self, tip: str) -> list[str]:
        line = [tip]
        while self.parents[line[-1]]:
            line.append(self.parents[line[-1]][0])
        return line[::-1]

    def _path(self, tip: str, measured: Collection[str]) -> list[str]:
        """The tip's measured first parents, and the merged commits that lie between two of them."""
        own = set(self._first_parents(tip))
        best: dict[str | None, tuple[int, int]] = {None: (0, 0)}
        before: dict[str, str | None] = {}
        for commit, parents in self.parents.items():
            before[commit] = max(parents, key=best.__getitem__, default=None)
            of_own, of_any = best[before[commit]]
            best[commit] = (
                of_own + (commit in measured and commit in own),
                of_any + (commit in measured),
            )
        path = [tip]
        while parent := before[path[-1]]:
            path.append(parent)
        return [commit for commit in reversed(path) if commit in measured]

    def _tagged(self, measured: Collection[str]) -> list[str]:
        """By where each leaves the first branch, so that a late 1.0.1 comes before 2.0."""
        trunk = self._first_parents(next(iter(self.branches.values())))
        fork = {commit: place for place, commit in enumerate(trunk)}
        for commit, parents in self.parents.items():
            fork.setdefault(commit, max((fork[parent] for parent in parents), default=-1))
        tagged = (commit for commit in self.parents if commit in self.tags and commit in measured)
        return sorted(tagged, key=fork.__getitem__)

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
                for parent in self.parents[name]:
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
            commit, number = next(iter(self.parents[commit]), ""), number + 1
        return number

    def merged_with(self, commit: str, tip: str) -> set[str]:
        """A merge and all that it brought, if `commit` reached `tip` through one."""
        while self.order[tip] > self.order[commit] and (parents := self.parents[tip]):
            if parents[1:] and commit in (brought := self.between(parents[0], tip)):
                return brought
            tip = parents[0]
        return set()

    def places(self, line: Sequence[str]) -> dict[str, int]:
        """For every commit, the place of the newest of `line` that it has; -1 if it has none."""
        found = {commit: place for place, commit in enumerate(line)}
        for commit, parents in self.parents.items():
            if commit not in found:
                found[commit] = max((found[parent] for parent in parents), default=-1)
        return found
