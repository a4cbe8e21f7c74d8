"""Which commit, if any, says that a step of the history is intended."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence

from torchpace.cases import Case
from torchpace.checkout.git import Repository
from torchpace.compare import acceptance, trailers
from torchpace.records import Acceptance
from torchpace.records.regressions import LATER_TRAILER
from torchpace.regressions.tracking import TrackedStep
from torchpace.timeline.ancestry import Ancestry

# The value of a `Perf-Accept-Commit` trailer: a hash, and perhaps a pattern of cases.
_HASH_AND_PATTERN = re.compile(r"([0-9a-fA-F]{7,64})(?:\s+(.+))?")
# GitHub's "Rebase and merge" takes at most this many commits, and at most this long for each.
_MOST_REBASED, _SECONDS_A_COMMIT = 100, 1


class BranchAcceptances:
    """The `Perf-Accept` and `Perf-Accept-Commit` trailers of one branch.

    The first kind accepts the steps of its own pull request. The second names an earlier commit.
    A trailer that accepts nothing is called idle.
    """

    def __init__(self, repository: Repository, ancestry: Ancestry, tip: str) -> None:
        self._repository, self._ancestry, self._tip = repository, ancestry, tip

    def apply(
        self,
        steps: Sequence[TrackedStep],
        regression_commits: Collection[str],
        all_cases: Collection[Case],
    ) -> Iterator[tuple[str, str | None]]:
        """Marks the accepted steps. Yields a key for each trailer, and a sentence if it is idle.

        `regression_commits` and `all_cases` are of every branch.
        """
        in_changes = trailers.trailers(self._repository, None, self._tip)
        effective = set()
        for trailer in in_changes:
            if covered := self._steps_of_its_change(trailer, steps):
                _accept(covered, trailer)
                effective.add(repr(trailer))
        for trailer in trailers.trailers(self._repository, None, self._tip, LATER_TRAILER):
            covered = self._steps_of_named_commit(trailer, steps, regression_commits)
            _accept(covered, trailer)
            yield f"later {trailer!r}", None if covered else self._why_later_is_idle(trailer)
        still_open = [tracked for tracked in steps if tracked.step.state == "open"]
        for trailer in in_changes:
            key = repr(trailer)
            yield key, None if key in effective else self._why_idle(trailer, still_open, all_cases)

    def _steps_of_its_change(
        self, trailer: Acceptance, steps: Sequence[TrackedStep]
    ) -> list[TrackedStep]:
        """A step that another change may have caused is not accepted until it is narrowed."""
        matching = [tracked for tracked in steps if _covers(trailer, tracked.series.case)]
        if not matching:
            return []
        change = self._commits_of_change(str(trailer.commit), matching)

        def is_only_cause(tracked: TrackedStep) -> bool:
            suspects = self._suspects(tracked)
            return bool(change & suspects) and all(map(self._is_empty, suspects - change))

        return list(filter(is_only_cause, matching))

    def _commits_of_change(self, commit: str, steps: Sequence[TrackedStep]) -> set[str]:
        """A pull request is judged as a whole, whichever of its commits has the trailer."""
        if merged := self._ancestry.merged_with(commit, self._tip):
            return merged
        if rebased := self._rebased_together.get(commit):
            return rebased
        # A trailer in an empty commit can only be about the change just before it.
        parents = self._ancestry.parents
        suspects = set().union(*map(self._suspects, steps))
        oldest = commit
        while oldest not in suspects and self._is_empty(oldest):
            oldest = parents[oldest][0]
        return self._ancestry.between(parents[oldest][0], commit) if parents[oldest] else {commit}

    @functools.cached_property
    def _rebased_together(self) -> dict[str, set[str]]:
        """Each rebased commit's group: commits written earlier, and committed in one go."""
        log = self._repository.git(
            "log", "--no-show-signature", "--first-parent", "--format=%H %at %ct", self._tip, "--"
        )
        groups: list[set[str]] = []
        previous = None
        for commit, written, committed in map(str.split, log.splitlines()):
            was_rebased = int(committed) - int(written) > _SECONDS_A_COMMIT
            rebased_at = int(committed) if was_rebased else None
            if (
                rebased_at is None
                or previous is None
                or abs(previous - rebased_at) > _SECONDS_A_COMMIT
            ):
                groups.append(set())
            groups[-1].add(commit)
            previous = rebased_at
        return {
            commit: group for group in groups if 1 < len(group) <= _MOST_REBASED for commit in group
        }

    def _steps_of_named_commit(
        self, trailer: Acceptance, steps: Sequence[TrackedStep], regression_commits: Collection[str]
    ) -> list[TrackedStep]:
        named, of_cases = self._parse_later(trailer)
        # A step's former id still names it, unless another regression has that id now.
        former_ids = named.difference(regression_commits)
        return [
            tracked
            for tracked in steps
            if (named & self._suspects(tracked) or former_ids & tracked.former_commits)
            and _covers(of_cases, tracked.series.case)
        ]

    def _parse_later(self, trailer: Acceptance) -> tuple[set[str], Acceptance]:
        """The commits that its hash matches, and the trailer with only its pattern of cases."""
        match = _HASH_AND_PATTERN.fullmatch(trailer.pattern)
        if not match:
            return set(), trailer
        prefix, pattern = match[1].lower(), match[2] or "."
        named = {commit for commit in self._ancestry.order if commit.startswith(prefix)}
        return named, trailer.model_copy(update={"pattern": pattern})

    def _why_later_is_idle(self, trailer: Acceptance) -> str:
        named, of_cases = self._parse_later(trailer)
        if named and acceptance.flaw(of_cases.pattern):
            return acceptance.idle(of_cases, "", LATER_TRAILER)
        why = (
            ", as no regression has that commit and such a case"
            if named
            else ", as it does not start with the hash of a commit of this history"
        )
        return acceptance.idle(trailer, why, LATER_TRAILER)

    def _why_idle(
        self, trailer: Acceptance, open_steps: Sequence[TrackedStep], all_cases: Collection[Case]
    ) -> str | None:
        """None if its cases show no step, since many a slowdown is too small to be one."""
        unignored = trailer.model_copy(update={"ignored": None})
        if not any(_covers(unignored, case) for case in all_cases):
            return acceptance.idle(trailer, ", as it matches no case")
        commit = str(trailer.commit)
        for tracked in open_steps:
            # A step that came after the trailer was never its to accept.
            came_later = not self._ancestry.between(tracked.step.since, commit)
            if _covers(unignored, tracked.series.case) and not came_later:
                why = (
                    " until --confirm shows that its change caused"
                    if commit in self._suspects(tracked)
                    else ", as its change did not cause"
                )
                return acceptance.idle(trailer, f"{why} {tracked.step.commit[:8]}")
        return None

    def _suspects(self, tracked: TrackedStep) -> set[str]:
        """The commits that may have caused a step."""
        return self._ancestry.between(tracked.step.since, tracked.step.commit)

    def _is_empty(self, commit: str) -> bool:
        return self._repository.ask("diff-tree", "--quiet", f"{commit}^", commit, "--") is not None


def _covers(trailer: Acceptance, case: Case) -> bool:
    return bool(acceptance.covering([trailer], *case.names))


def _accept(steps: Sequence[TrackedStep], trailer: Acceptance) -> None:
    for tracked in steps:
        step = tracked.step
        # A later line may add the reason that the first one lacked.
        if not step.accepted_by or (trailer.reason and not step.accepted_reason):
            step.accepted_by, step.accepted_reason = trailer.commit, trailer.reason
        if step.state == "open":
            step.state = "accepted"
