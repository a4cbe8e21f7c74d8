"""How the site names a commit, and a range of commits."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import Protocol


class Graph(Protocol):
    def count(self, since: str, commit: str) -> int: ...
    def between(self, since: str, commit: str) -> set[str]: ...
    def places(self, line: Sequence[str]) -> dict[str, int]: ...


@dataclasses.dataclass(frozen=True)
class Commits:
    # What goes before a hash to link to its commit.
    url: str
    length: int
    # In milliseconds.
    dates: Mapping[str, int]
    # Oldest first. Without the project's repository there are no tags, and no graph.
    tags: Mapping[str, Sequence[str]]
    # The commits of HEAD and of the configured branches.
    tips: Mapping[str, str]
    graph: Graph | None

    def label(self, commit: str) -> str:
        return commit[: self.length]

    def day(self, commit: str) -> str:
        return day(self.dates.get(commit))

    def count(self, since: str, commit: str) -> int | None:
        return self.graph.count(since, commit) if self.graph else None

    def count_merged(self, since: str, commit: str) -> int | None:
        """With the commits that merges brought, which `count` leaves out."""
        return len(self.graph.between(since, commit)) if self.graph else None

    @property
    def range_url(self) -> str:
        """What goes before `A...B`. GitHub, GitLab and Gitea all have it beside their commits."""
        start = self.url.removesuffix("/commit/")
        return f"{start}/compare/" if start != self.url else ""


def day(date: int | None) -> str:
    if not date:
        return ""
    return datetime.datetime.fromtimestamp(date / 1000, datetime.timezone.utc).date().isoformat()
