"""Where a commit falls among a timeline's points, whether or not it was measured."""

from torchpace.timeline.ancestry import Ancestry
from torchpace.timeline.series import Timeline


class PointIndex:
    def __init__(self, timeline: Timeline, ancestry: Ancestry | None) -> None:
        self.hashes = [point.hash for point in timeline.points]
        # For each measured commit, its own point.
        self.measured = {commit: index for index, commit in enumerate(self.hashes)}
        # For every known commit, the newest point in its history, or else -1.
        self.newest = ancestry.newest_points(self.hashes) if ancestry else self.measured

    def first_with(self, commit: str) -> int:
        """The first point that includes this commit. It is one past the last if none does."""
        return self.measured[commit] if commit in self.measured else self.newest[commit] + 1
