"""asv's `regressions_first_commits`: the commits after which a case's changes are listed."""

import re
from collections.abc import Callable, Iterable, Mapping

from torchpace.checkout.git import Repository
from torchpace.errors import UsageError
from torchpace.timeline.series import Timeline


class FirstCommits:
    def __init__(
        self,
        configured: Mapping[str, str | None],
        repository: Repository | None,
        notice: Callable[[str], None],
    ) -> None:
        # By pattern: the first commit's hash, or None to list nothing.
        self.hashes: dict[str, str | None] = {}
        self._too_early: dict[str, set[str]] = {}
        for pattern, name in configured.items():
            try:
                re.compile(pattern)
            except re.error as error:
                raise UsageError(
                    f"regressions_first_commits: {pattern!r} is no regular expression: {error}"
                ) from None
            if name is None:
                self.hashes[pattern] = None
            elif repository and (commit := repository.find(name)):
                self.hashes[pattern] = commit
                self._too_early[pattern] = set(repository.git("rev-list", commit, "--").split())
            else:
                notice(f"regressions_first_commits: {name} is not a known commit, so it is ignored")

    def apply(self, timelines: Iterable[Timeline]) -> None:
        for timeline in timelines:
            endings = [f"@{branch}" for branch in timeline.branches] or [""]
            for pattern in self.hashes:
                first = self._first_listed_point(pattern, timeline)
                for series in timeline.series:
                    if any(re.match(pattern, series.case.key + ending) for ending in endings):
                        series.listed_from = max(series.listed_from, first)
                        series.changes = [change for change in series.changes if change.at >= first]

    def _first_listed_point(self, pattern: str, timeline: Timeline) -> int:
        if self.hashes[pattern] is None:
            return len(timeline.points)
        too_early = self._too_early[pattern]
        hidden = (index for index, point in enumerate(timeline.points) if point.hash in too_early)
        return max(hidden, default=-1) + 1
