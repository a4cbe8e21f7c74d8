"""Which commit, if any, says that a step of the history is intended."""

import functools
import re
from collections.abc import Collection, Iterator, Sequence

from torchpace.cases import Case
from torchpace.checkout.git import Repository
from torchpace.compare import acceptance, trailers
from torchpace.records import Acceptance
from torchpace.records.regressions import LATER_TRAILER
from torchpace.regressions.tracking import Tracked
from torchpace.timeline.ancestry import Ancestry

_LATER = re.compile(r"([0-9a-fA-F]{7,64})(?:\s+(.+))?")
# GitHub rebases no more commits than this, and it takes no longer for one.
_MOST_REBASED, _SECONDS_A_COMMIT = 100, 1


class Acceptances:
    """The trailers of one branch."""

    def __init__(self, repository: Repository, graph: Ancestry, tip: str) -> None:
        self._repository, self._graph, self._tip = repository, graph, tip

    def apply(
        self, steps: Sequence[Tracked], listed: Collection[str], known: Collection[Case]
    ) -> Iterator[tuple[str, str | None]]:
        """Gives a name for each trailer, and a sentence if it has failed to accept anything.

        `listed` has the commit of every regression, on any branch. `known` has every case.
        """
        own = trailers.trailers(self._repository, None, self._tip)
        taken = {repr(one): _accept(self._of_its_change(one, steps), one) for one in own}
        for one in trailers.trailers(self._repository, None, self._tip, LATER_TRAILER):
            done = _accept(self._named(one, steps, listed), one)
            yield f"later {one!r}", None if done else self._idle_later(one)
        opened = [one for one in steps if one.step.state == "open"]
        for one in own:
            yield repr(one), None if taken[repr(one)] else self._idle(one, opened, known)

    def _of_its_change(self, trailer: Acceptance, steps: Sequence[Tracked]) -> list[Tracked]:
        """A step that another change may have caused is not accepted until it is narrowed."""
        matching = [one for one in steps if _covers(trailer, one.series.case)]
        change = self._change(str(trailer.commit), matching) if matching else set()
        return [
            one
            for one in matching
            if change & self._range(one) and all(map(self._is_empty, self._range(one) - change))
        ]

    def _change(self, commit: str, steps: Sequence[Tracked]) -> set[str]:
        """A pull request is judged as a whole, whichever of its commits has the trailer."""
        if found := self._graph.merged_with(commit, self._tip) or self._rebased.get(commit):
            return found
        # An empty commit can only be speaking of the change just before it.
        last, parents = commit, self._graph.parents
        while not any(last in self._range(one) for one in steps) and self._is_empty(last):
            last = parents[last][0]
        return self._graph.between(parents[last][0], commit) if parents[last] else {commit}

    @functools.cached_property
    def _rebased(self) -> dict[str, set[str]]:
        """The commits that were rebased together: written earlier, and committed in one go."""
        log = self._repository.git(
            "log", "--no-show-signature", "--first-parent", "--format=%H %at %ct", self._tip, "--"
        )
        groups: list[set[str]] = []
        previous = None
        for commit, written, committed in map(str.split, log.splitlines()):
            now = int(committed) if int(committed) - int(written) > _SECONDS_A_COMMIT else None
            if now is None or previous is None or abs(previous - now) > _SECONDS_A_COMMIT:
                groups.append(set())
            groups[-1].add(commit)
            previous = now
        return {name: one for one in groups if 1 < len(one) <= _MOST_REBASED for name in one}

    def _named(
        self, trailer: Acceptance, steps: Sequence[Tracked], listed: Collection[str]
    ) -> list[Tracked]:
        named, narrowed = self._later(trailer)
        # An earlier id that is now another regression's names that one.
        former = named.difference(listed)
        return [
            one
            for one in steps
            if (named & self._range(one) or former & one.formerly)
            and _covers(narrowed, one.series.case)
        ]

    def _later(self, trailer: Acceptance) -> tuple[set[str], Acceptance]:
        """The commit that it names, and what it accepts of that commit's cases."""
        found = _LATER.fullmatch(trailer.pattern)
        if not found:
            return set(), trailer
        named = {commit for commit in self._graph.order if commit.startswith(found[1].lower())}
        return named, trailer.model_copy(update={"pattern": found[2] or "."})

    def _idle_later(self, trailer: Acceptance) -> str:
        named, narrowed = self._later(trailer)
        if named and acceptance.flaw(narrowed.pattern):
            return acceptance.idle(narrowed, "", LATER_TRAILER)
        cause = (
            ", as no regression has that commit and such a case"
            if named
            else ", as it does not start with the hash of a commit of this history"
        )
        return acceptance.idle(trailer, cause, LATER_TRAILER)

    def _idle(
        self, trailer: Acceptance, opened: Sequence[Tracked], known: Collection[Case]
    ) -> str | None:
        """Many a slowdown is too small to be a step, so to have found none is no fault."""
        counting = trailer.model_copy(update={"ignored": None})
        if not any(_covers(counting, case) for case in known):
            return acceptance.idle(trailer, ", as it matches no case")
        commit = str(trailer.commit)
        for one in opened:
            # What came later was never this trailer's to accept.
            later = not self._graph.between(one.step.since, commit)
            if _covers(counting, one.series.case) and not later:
                cause = (
                    " until --confirm shows that its change caused"
                    if commit in self._range(one)
                    else ", as its change did not cause"
                )
                return acceptance.idle(trailer, f"{cause} {one.step.commit[:8]}")
        return None

    def _range(self, one: Tracked) -> set[str]:
        return self._graph.between(one.step.since, one.step.commit)

    def _is_empty(self, commit: str) -> bool:
        return self._repository.ask("diff-tree", "--quiet", f"{commit}^", commit, "--") is not None


def _covers(trailer: Acceptance, case: Case) -> bool:
    return bool(acceptance.covering([trailer], *case.names))


def _accept(steps: Sequence[Tracked], trailer: Acceptance) -> bool:
    for step in (one.step for one in steps):
        # A later line may add the reason that the first one lacked.
        if not step.accepted_by or (trailer.reason and not step.accepted_reason):
            step.accepted_by, step.accepted_reason = trailer.commit, trailer.reason
        if step.state == "open":
            step.state = "accepted"
    return bool(steps)
