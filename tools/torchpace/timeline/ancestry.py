"""The commit graph: ranges of it, and the lines of descent that measured commits lie on."""

import dataclasses
import heapq
from collections.abc import Collection, Mapping, Sequence

from torchpace.checkout.git import Repository


@dataclasses.dataclass
class Lineage:
    """The measured commits of one branch, of HEAD or of the tags.

    Each gets a timeline of its own, since no commit causes the difference between two branches.
    """

    # Its own name, then those of the branches whose measured commits it contains.
    names: list[str]
    # Oldest first.
    commits: list[str]


@dataclasses.dataclass
class Ancestry:
    # Each commit's parents. A commit is listed after its parents.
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
        tips = {name: repository.resolve(name) for name in branches}
        head = repository.find("HEAD")
        starts = [*tips.values(), "--tags"]
        if head:
            starts.append(head)
        log = repository.git("rev-list", "--parents", "--date-order", "--reverse", *starts, "--")
        parents = {commit: rest for commit, *rest in map(str.split, log.splitlines())}
        tags: dict[str, list[str]] = {}
        for name, target in _tag_targets(repository).items():
            if target in parents:
                tags.setdefault(target, []).append(name)
        return cls(parents=parents, branches=tips, head=head, tags=tags)

    @property
    def tips(self) -> dict[str, str]:
        return {**self.branches, "HEAD": self.head} if self.head else dict(self.branches)

    def lineages(self, measured: Collection[str]) -> list[Lineage]:
        """One for each branch, and for HEAD and the tags if they have commits that those lack."""
        candidates = [
            Lineage([name], self._measured_path(tip, measured))
            for name, tip in self.branches.items()
        ]
        of_head = Lineage(["HEAD"], self._measured_path(self.head, measured) if self.head else [])
        of_tags = Lineage(["tags"], self._measured_tags(measured))
        for lineage in (of_head, of_tags):
            if set(lineage.commits).difference(*(other.commits for other in candidates)):
                candidates.append(lineage)
        return _without_contained(candidates)

    def _first_parents(self, tip: str) -> list[str]:
        commits = [tip]
        while self.parents[commits[-1]]:
            commits.append(self.parents[commits[-1]][0])
        return commits[::-1]

    def _measured_path(self, tip: str, measured: Collection[str]) -> list[str]:
        """The tip's measured first parents, and the merged commits that lie between two of them."""
        mainline = set(self._first_parents(tip))
        # The best path to a commit has the most measured mainline commits, then the most measured.
        scores: dict[str | None, tuple[int, int]] = {None: (0, 0)}
        best_parent: dict[str, str | None] = {}
        for commit, parents in self.parents.items():
            best_parent[commit] = max(parents, key=scores.__getitem__, default=None)
            on_mainline, in_all = scores[best_parent[commit]]
            if commit in measured:
                in_all += 1
                if commit in mainline:
                    on_mainline += 1
            scores[commit] = on_mainline, in_all
        path = [tip]
        while parent := best_parent[path[-1]]:
            path.append(parent)
        return [commit for commit in reversed(path) if commit in measured]

    def _measured_tags(self, measured: Collection[str]) -> list[str]:
        """Ordered by where each leaves the first branch, so that a late 1.0.1 comes before 2.0."""
        trunk = self._first_parents(next(iter(self.branches.values())))
        fork_points = self.newest_points(trunk)
        tagged = (commit for commit in self.parents if commit in self.tags and commit in measured)
        return sorted(tagged, key=fork_points.__getitem__)

    def between(self, since: str, commit: str) -> set[str]:
        """The commits of git's `since..commit`."""
        if (since, commit) not in self._ranges:
            self._ranges[since, commit] = self._walk_range(since, commit)
        return self._ranges[since, commit]

    def _walk_range(self, since: str, commit: str) -> set[str]:
        """Walks back from both ends, newest first, until only ancestors of `since` are queued."""
        excluded = {commit: False, since: True}
        queue = sorted((-self.order[end], end) for end in excluded)
        queued_inside = 0 if since == commit else 1
        inside = set()
        while queued_inside:
            _, current = heapq.heappop(queue)
            if not excluded[current]:
                inside.add(current)
                queued_inside -= 1
            for parent in self.parents[current]:
                if parent not in excluded:
                    excluded[parent] = excluded[current]
                    if not excluded[parent]:
                        queued_inside += 1
                    heapq.heappush(queue, (-self.order[parent], parent))
                elif excluded[current] and not excluded[parent]:
                    excluded[parent] = True
                    queued_inside -= 1
        return inside

    def count(self, since: str, commit: str) -> int:
        """How many commits a bisection has to choose from. A merge counts as one."""
        inside = self.between(since, commit)
        count = 0
        while commit in inside:
            count += 1
            commit = next(iter(self.parents[commit]), "")
        return count

    def merged_with(self, commit: str, tip: str) -> set[str]:
        """A merge and all that it brought, if `commit` reached `tip` through one."""
        while self.order[tip] > self.order[commit] and (parents := self.parents[tip]):
            if len(parents) > 1 and commit in (merged := self.between(parents[0], tip)):
                return merged
            tip = parents[0]
        return set()

    def newest_points(self, points: Sequence[str]) -> dict[str, int]:
        """For every commit, the index of the newest of `points` in its history, or else -1."""
        indices = {commit: index for index, commit in enumerate(points)}
        for commit, parents in self.parents.items():
            if commit not in indices:
                indices[commit] = max((indices[parent] for parent in parents), default=-1)
        return indices


def _tag_targets(repository: Repository) -> dict[str, str]:
    targets = {}
    # An annotated tag has two lines, and the second names the commit.
    for line in (repository.ask("show-ref", "--tags", "--dereference") or "").split("\n"):
        target, _, name = line.partition(" refs/tags/")
        targets[name.removesuffix("^{}")] = target
    return targets


def _without_contained(lineages: Sequence[Lineage]) -> list[Lineage]:
    """A lineage that another contains would only repeat it, so it adds its name to that one."""
    kept: list[Lineage] = []
    for lineage in lineages:
        containing = (other for other in lineages if set(other.commits) >= set(lineage.commits))
        longest = max(containing, key=lambda other: len(other.commits))
        if longest is not lineage:
            longest.names.append(lineage.names[0])
        if lineage.commits and longest not in kept:
            kept.append(longest)
    return kept
