"""How the site names a commit, and a range of commits."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence

from torchpace.timeline.ancestry import Ancestry


@dataclasses.dataclass(frozen=True)
class CommitCatalogue:
    # What goes before a hash to link to its commit.
    url: str
    # Of a shortened hash.
    length: int
    # In milliseconds.
    dates: Mapping[str, int]
    # Oldest first. Without the project's repository there are no tags, and no ancestry.
    tags: Mapping[str, Sequence[str]]
    # The commits of HEAD and of the configured branches.
    tips: Mapping[str, str]
    ancestry: Ancestry | None

    def label(self, commit: str) -> str:
        return commit[: self.length]

    def day(self, commit: str) -> str:
        return day(self.dates.get(commit))

    def count(self, since: str, commit: str) -> int | None:
        return self.ancestry.count(since, commit) if self.ancestry else None

    def count_merged(self, since: str, commit: str) -> int | None:
        """Includes the commits that merges brought, which `count` leaves out."""
        return len(self.ancestry.between(since, commit)) if self.ancestry else None

    @property
    def range_url(self) -> str:
        """What goes before `A...B`. GitHub, GitLab and Gitea all have it beside their commits."""
        repository_url = self.url.removesuffix("/commit/")
        return f"{repository_url}/compare/" if repository_url != self.url else ""


def day(date: int | None) -> str:
    if not date:
        return ""
    return datetime.datetime.fromtimestamp(date / 1000, datetime.timezone.utc).date().isoformat()
